//! Carries out the user's commands through the engine. This runs on its own thread, so that the keys stay responsive.

use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use super::paste::{self, PasteCommand};
use super::state::form::TaskInput;
use super::state::modes::LandDialog;
use super::state::{ConsoleMessage, MessageSender};
use crate::config::file::source::TomlSource;
use crate::config::file::values;
use crate::config::library::DefinitionLibrary;
use crate::config::project;
use crate::config::task::{self, TaskFlags, TaskNaming};
use crate::domain::action::ActionId;
use crate::domain::change::conflict::{CONFLICT_REFUSAL, Conflict};
use crate::domain::gate::{GateAnswer, GateId};
use crate::domain::review::{ChangeSelection, DraftReview};
use crate::domain::run::{LandOptions, Run, RunKey};
use crate::domain::task::Task;
use crate::engine::{
    Audit, BranchOptions, ConflictChoice, Engine, FinishedOperation, OperationHandle, RetryOptions, Target, TaskStatus,
    is_left_for_agent, is_left_for_predecessor, require_landable,
};
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;

/// Something that the user has asked the engine to do.
pub enum EngineCommand {
    Answer(GateId, GateAnswer),
    Apply {
        target: Target,
        force: bool,
        part: ChangeSelection,
    },
    /// Records how the user has resolved each conflict, and applies the change.
    ApplyResolved {
        target: Target,
        part: ChangeSelection,
        choices: Vec<(Conflict, ConflictChoice)>,
    },
    Land(Box<LandDialog>),
    SaveReview(RunKey, DraftReview),
    Add(Box<TaskInput>),
    /// Opens an agent in a project. With no name, it opens the default agent.
    OpenAgent(PathBuf, Option<String>),
    /// Adds a task once the user has decided whether to trust the edits to the project's `.checkrein/` files.
    AddAfterTrustDialog {
        task: Box<NewTask>,
        trusts_edits: bool,
    },
    Branch(Target, BranchOptions),
    Export(Target, PathBuf),
    Audit(Target),
    PauseAll,
    Shutdown,
    Discard(Target),
    Undo(Target),
    Verify(Target),
    Retry(Target, RetryOptions),
    /// Records whether an action with an unknown outcome took effect.
    Resolve(ActionId, bool),
    Kill(Target),
    /// Pauses a run, or resumes it if the value is false.
    SetPaused(Target, bool),
    ResumeAll,
    /// Syncs a live run, after recording how the user has resolved its conflicts, if they have.
    Sync(Target, Vec<(Conflict, ConflictChoice)>),
    SetAutoSync(Target, bool),
    Say(Target, String),
    /// Publishes a port of a live run, or closes it if the value is false.
    SetPublished(Target, u16, bool),
    TakeOver(Target),
    Paste(Target, PasteCommand),
}

/// A task that is about to be added, with the project's `.checkrein/` files as they were when it was read.
pub struct NewTask {
    pub input: TaskInput,
    pub library: DefinitionLibrary,
}

/// Carries out commands until the console has closed and its last command is done.
pub fn serve(engine: &Engine, commands: &Receiver<EngineCommand>, messages: &MessageSender) {
    std::thread::scope(|scope| {
        for command in commands {
            // These commands can take long, so they get their own thread. Otherwise they would delay the answer to a
            // gate.
            if matches!(
                command,
                EngineCommand::Export(..)
                    | EngineCommand::Audit(_)
                    | EngineCommand::Kill(_)
                    | EngineCommand::Retry(..)
                    | EngineCommand::Sync(..)
                    | EngineCommand::TakeOver(_)
                    | EngineCommand::Paste(..)
                    | EngineCommand::Branch(_, BranchOptions { push: Some(_), .. })
            ) {
                let paths = engine.paths().clone();
                let work = move || {
                    let is_paste = matches!(command, EngineCommand::Paste(..));
                    let _ = messages.send(match Engine::open(paths) {
                        Ok(engine) => ConsoleMessage::Outcome(execute(&engine, command, messages)),
                        // The user's input is held back until the paste is answered.
                        Err(error) if is_paste => ConsoleMessage::Paste(Err(error)),
                        Err(error) => ConsoleMessage::Outcome(Err(error)),
                    });
                };
                let started = std::thread::Builder::new().name("slow-command".into()).spawn_scoped(scope, work);
                if let Err(error) = started.cannot("start a thread for the command") {
                    let _ = messages.send(ConsoleMessage::Outcome(Err(error)));
                }
            } else {
                let _ = messages.send(ConsoleMessage::Outcome(execute(engine, command, messages)));
            }
        }
    });
}

/// Carries out one command. Returns a notice for the user, unless the screen will show the result anyway.
fn execute(engine: &Engine, command: EngineCommand, messages: &MessageSender) -> Result<Option<String>> {
    match command {
        EngineCommand::Answer(gate, answer) => {
            return Ok(Some(engine.answer_gate(gate, answer.clone())?.request.describe_answer(&answer)));
        }
        EngineCommand::Apply { target, force, part } => engine.apply(&target, part, force).map(drop),
        EngineCommand::ApplyResolved { target, part, choices } => apply_resolved(engine, target, part, choices),
        EngineCommand::Land(dialog) => return land(engine, *dialog, messages),
        EngineCommand::SaveReview(run, review) => engine.save_draft_review(run, review),
        EngineCommand::Add(input) => return add_or_ask_for_trust(engine, *input, messages),
        EngineCommand::OpenAgent(project, agent) => {
            let flags = TaskFlags { agent, open: Some(Vec::new()), ..TaskFlags::default() };
            return add_or_ask_for_trust(engine, TaskInput { project, flags, extra_keys: String::new() }, messages);
        }
        EngineCommand::AddAfterTrustDialog { mut task, trusts_edits } => {
            let trusted = if trusts_edits { task.library.trust() } else { Ok(()) };
            let added = trusted.and_then(|()| add(engine, &task));
            return report_added(&task.input, added, task.library.project_files.warning(), messages);
        }
        EngineCommand::Branch(target, options) => {
            let Some(push) = options.push else { return engine.commit_to_branch(&target, options).map(|_| None) };
            let FinishedOperation { run, operation } =
                engine.wait_for(engine.commit_to_branch(&target, options)?, |_| {})?;
            if let Some(reason) = operation.refusal() {
                return Err(Error::refused(reason));
            }
            return engine.push(&target.task, &run, push).map(Some);
        }
        EngineCommand::Export(Target { task, run, .. }, directory) => {
            let directory = std::path::absolute(&directory).unwrap_or(directory);
            let Some(run) = run else { return Ok(None) };
            engine.export(&task, &run, &directory)?;
            return Ok(Some(format!("exported to {}", directory.display())));
        }
        EngineCommand::Audit(Target { task, run, .. }) => {
            let Some(run) = run else { return Ok(None) };
            let Audit { run, events, head, problems, .. } = engine.audit(&task, &run)?;
            if !problems.is_empty() {
                return Err(Error::refused(format!("{run}: {}", problems.join("; "))));
            }
            return Ok(Some(format!("{run} is intact: {events} events, ending in {head}")));
        }
        EngineCommand::PauseAll => engine.controls().pause_all(),
        EngineCommand::Shutdown => engine.controls().shut_down(),
        EngineCommand::Undo(target) => engine.undo(&target).map(drop),
        EngineCommand::Verify(target) => engine.verify(&target, None, None).map(drop),
        EngineCommand::Discard(target) => engine.discard(&target),
        EngineCommand::Retry(target, options) => return engine.retry(&target, options, &|_| false),
        EngineCommand::Resolve(action_id, happened) => {
            return Ok(Some(engine.resolve_action(&action_id.to_string(), happened)?.describe()));
        }
        EngineCommand::Kill(target) => engine.kill(&target),
        EngineCommand::SetPaused(target, paused) => engine.set_paused(&target, paused),
        EngineCommand::ResumeAll => engine.controls().resume_all(),
        EngineCommand::Sync(target, choices) => return sync(engine, target, choices, messages),
        EngineCommand::SetAutoSync(target, is_on) => {
            engine.set_auto_sync(&target, is_on)?;
            let what = if is_on { "now syncs whenever its agent waits for input" } else { "no longer syncs by itself" };
            return Ok(Some(format!("{} {what}", target.task.id)));
        }
        EngineCommand::Say(target, text) => return engine.say(&target, &text).map(Some),
        EngineCommand::SetPublished(target, port, true) => {
            return Ok(Some(engine.publish_port(&target, port)?.to_string()));
        }
        EngineCommand::SetPublished(target, port, false) => return engine.close_port(&target, port).map(Some),
        EngineCommand::TakeOver(target) => {
            let queued =
                engine.retry(&target, RetryOptions { is_takeover: true, ..RetryOptions::default() }, &|_| false);
            let _ = messages.send(ConsoleMessage::Opened(queued.map(|_| target.task.key)));
            Ok(())
        }
        EngineCommand::Paste(target, command) => {
            let _ = messages.send(ConsoleMessage::Paste(paste::execute(engine, &target, command)));
            Ok(())
        }
    }
    .map(|()| None)
}

/// Records the resolutions and syncs. A conflict is sent to the console, which opens it for the user.
fn sync(
    engine: &Engine,
    target: Target,
    choices: Vec<(Conflict, ConflictChoice)>,
    messages: &MessageSender,
) -> Result<Option<String>> {
    for (conflict, choice) in choices {
        engine.resolve_conflict(&target, &conflict, choice)?;
    }
    match engine.sync(&target) {
        Ok(summary) => Ok(Some(format!("synced {}: {summary}", target.task.id))),
        Err(error) if error.message.starts_with(CONFLICT_REFUSAL) => {
            let _ = messages.send(ConsoleMessage::SyncConflict(Box::new(target)));
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Records the resolutions and applies the change. If it can, it takes the merge queue, which keeps the order in which
/// the user has resolved several changes.
fn apply_resolved(
    engine: &Engine,
    target: Target,
    part: ChangeSelection,
    choices: Vec<(Conflict, ConflictChoice)>,
) -> Result<()> {
    for (conflict, choice) in choices {
        engine.resolve_conflict(&target, &conflict, choice)?;
    }
    if part.is_whole() && require_landable(&target.task, target.run.as_ref()).is_ok() {
        return engine
            .land(vec![target], LandOptions::default())?
            .into_iter()
            .try_for_each(|(_, handle)| handle.map(drop));
    }
    engine.apply(&target, part, false).map(drop)
}

/// Puts changes in the merge queue. Returns an error that names any which could not join it.
fn land(engine: &Engine, dialog: LandDialog, messages: &MessageSender) -> Result<Option<String>> {
    let LandDialog { mut targets, project, commit, retry } = dialog;
    let options = LandOptions { commit };
    let mut refusals = Vec::new();
    if let Some(project) = project {
        for (other, reason) in engine.ready_changes(&project)?.passed_over {
            let dropped = targets.extract_if(.., |target| target.task.key == other.task.key);
            refusals.extend(dropped.map(|target| format!("{} stays in review: {reason}", target.name())));
        }
    }
    let mut queued = Vec::new();
    for (target, handle) in engine.land(targets, options)? {
        match handle {
            Ok(handle) => queued.push((target, handle)),
            Err(error) => refusals.push(error.one_line()),
        }
    }
    if retry {
        let paths = engine.paths().clone();
        let messages = messages.clone();
        let retry_the_rest = move || retry_the_rest(&Engine::open(paths)?, queued, options);
        // This thread is not waited for, so that it cannot keep the console from closing.
        let report = move || drop(messages.send(ConsoleMessage::Outcome(retry_the_rest().map(|()| None))));
        thread::spawn("retry-the-rest", report).cannot("start a thread for the retries")?;
    }
    if refusals.is_empty() { Ok(None) } else { Err(Error::refused(refusals.join("; "))) }
}

/// Waits for the `queued` changes, and retries those that are left for their agents. Then it queues again those that only
/// waited for them.
fn retry_the_rest(engine: &Engine, mut queued: Vec<(Target, OperationHandle)>, options: LandOptions) -> Result<()> {
    loop {
        let mut for_agents = Vec::new();
        let mut waiting = Vec::new();
        for (target, handle) in queued {
            let run = engine.wait_for(handle, |_| {})?.run;
            if is_left_for_agent(&run) {
                for_agents.push(target);
            } else if is_left_for_predecessor(&run) {
                waiting.push(target);
            }
        }
        engine.retry_in_turn(&for_agents, options, &|_| false).into_iter().try_for_each(|result| result.map(drop))?;
        if for_agents.is_empty() || waiting.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = for_agents.iter().map(|target| target.task.key).collect();
        let is_over = |status: &TaskStatus| !status.task.state.is_active() && status.runs.iter().all(Run::is_settled);
        engine.wait_until(|_| Ok(engine.statuses(&keys)?.iter().all(is_over).then_some(())))?;
        let handles = engine.land(waiting, options)?.into_iter();
        queued = handles.map(|(target, handle)| Ok((target, handle?))).collect::<Result<_>>()?;
    }
}

/// Adds a task, unless the user first has to review edits to the project's `.checkrein/` files.
fn add_or_ask_for_trust(engine: &Engine, input: TaskInput, messages: &MessageSender) -> Result<Option<String>> {
    let library = match project::find(Some(&input.project)).and_then(|project| engine.library(&project)) {
        Ok(library) => library,
        Err(error) => return report_added(&input, Err(error), None, messages),
    };
    let task = NewTask { input, library };
    if task.library.project_files.are_edited() {
        let _ = messages.send(ConsoleMessage::AskTrust(Box::new(task)));
        return Ok(None);
    }
    let added = add(engine, &task);
    let warning = task.library.project_files.warning().or_else(|| engine.take_terms_notice(added.as_ref().ok()?));
    report_added(&task.input, added, warning, messages)
}

/// Tells the console the result of adding a task, and returns the notice to show. Sending fails only if the console has
/// closed.
fn report_added(
    input: &TaskInput,
    added: Result<Task>,
    warning: Option<String>,
    messages: &MessageSender,
) -> Result<Option<String>> {
    if input.flags.open.is_some() {
        let _ = messages.send(ConsoleMessage::Opened(added.map(|task| task.key)));
        return Ok(warning);
    }
    let task = added?;
    let _ = messages.send(ConsoleMessage::Added(task.key));
    Ok(Some(match warning {
        Some(warning) => format!("queued {}; {warning}", task.id),
        None => format!("queued {}", task.id),
    }))
}

/// Queues a task. The text of the field "More" in the new-task form holds TOML keys, which are read as its task file.
fn add(engine: &Engine, NewTask { input: TaskInput { flags, extra_keys, .. }, library }: &NewTask) -> Result<Task> {
    let parse_error = |error: toml::de::Error| {
        Error::usage(format!("More: {}", error.message()))
            .hint("write keys of a task file, as in: after = [\"tidy\"], attempts = 2")
    };
    let table = format!("{{ {extra_keys} }}").parse::<toml::Value>().map_err(parse_error)?;
    let mut draft =
        task::from_source(&TomlSource::new("More", &toml::to_string(&table).cannot("read More")?), flags, library)?;
    if let TaskNaming::FromFileName(_) = draft.naming {
        draft.naming = TaskNaming::Generated(values::slug(&draft.spec.subject()));
    }
    let added = engine.add(library, &[draft], &|_| false)?.into_iter().next();
    added.map(|added| added.task).ok_or_else(|| Error::host("nothing was queued"))
}
