//! What the developer has asked for, carried out away from the keys.

use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use super::form::Entry;
use super::state::{Message, Post};
use crate::config::file::source::TomlSource;
use crate::config::file::values;
use crate::config::library::DefinitionLibrary;
use crate::config::project;
use crate::config::task::{self, TaskFlags, TaskNaming};
use crate::domain::action::ActionId;
use crate::domain::gate::{GateAnswer, GateId};
use crate::domain::review::ChangeSelection;
use crate::domain::task::Task;
use crate::engine::Audit;
use crate::engine::{BranchOptions, Engine, FinishedOperation, RetryOptions, Target};
use crate::error::{Error, ErrorContext, Result};

pub enum Order {
    Answer(GateId, GateAnswer),
    Apply {
        target: Target,
        force: bool,
        part: ChangeSelection,
    },
    Add(Box<Entry>),
    /// An agent, or else the usual one, in this project.
    Open(PathBuf, Option<String>),
    /// Goes on with a task once the developer has decided about the project's edited files.
    Start {
        task: Box<NewTask>,
        trusts_edits: bool,
    },
    Branch {
        target: Target,
        wish: BranchOptions,
        push: bool,
    },
    Export(Target, PathBuf),
    Audit(Target),
    PauseAll,
    Shutdown,
    Discard(Target),
    Undo(Target),
    Retry(Target, RetryOptions),
    Resolve(ActionId, bool),
    Kill(Target),
    SetPaused(Target, bool),
    ResumeAll,
    /// Only ever a question, which the console itself acts on.
    Leave,
}

/// A task that is about to be added, with its project's files as they were read for it.
pub struct NewTask {
    pub entry: Entry,
    pub library: DefinitionLibrary,
}

/// Returns once the console has gone and its last order is done.
pub fn serve(engine: &Engine, orders: &Receiver<Order>, post: &Post) {
    std::thread::scope(|scope| {
        for order in orders {
            // These can take long, and must not keep a gate's answer waiting.
            if matches!(order, Order::Export(..) | Order::Audit(_) | Order::Kill(_) | Order::Branch { push: true, .. })
            {
                let paths = engine.paths().clone();
                let work = move || {
                    drop(post.send(Message::Outcome(Engine::open(paths).and_then(|own| carry_out(&own, order, post)))))
                };
                let _ = std::thread::Builder::new().name("slow-command".into()).spawn_scoped(scope, work);
            } else {
                let _ = post.send(Message::Outcome(carry_out(engine, order, post)));
            }
        }
    });
}

/// Gives what to tell the developer, where the screen will not show it anyway.
fn carry_out(engine: &Engine, order: Order, post: &Post) -> Result<Option<String>> {
    match order {
        Order::Answer(gate, answer) => {
            return Ok(Some(engine.answer_gate(gate, answer.clone())?.request.answered_in_words(&answer)));
        }
        Order::Apply { target, force, part } => engine.apply(&target, part, force).map(drop),
        Order::Add(entry) => return start(engine, *entry, post),
        Order::Open(project, agent) => {
            let flags = TaskFlags { agent, open: Some(Vec::new()), ..TaskFlags::default() };
            return start(engine, Entry { project, flags, more: String::new() }, post);
        }
        Order::Start { mut task, trusts_edits } => {
            let trusted = if trusts_edits { task.library.trust() } else { Ok(()) };
            return report(
                &task.entry,
                trusted.and_then(|()| add(engine, &task)),
                task.library.project_files.warning(),
                post,
            );
        }
        Order::Branch { target, wish, push: false } => engine.commit_to_branch(&target, wish).map(drop),
        Order::Branch { target, wish, .. } => {
            let FinishedOperation { run, operation } =
                engine.wait_for(engine.commit_to_branch(&target, wish)?, |_| {})?;
            if let Some(why) = operation.refusal() {
                return Err(Error::refused(why));
            }
            return engine.push(&target.task, &run, false).map(|branch| Some(branch.to_string()));
        }
        Order::Export(Target { task, run, .. }, directory) => {
            let directory = std::path::absolute(&directory).unwrap_or(directory);
            return run
                .map(|run| {
                    engine.export(&task, &run, &directory).map(|_| format!("exported to {}", directory.display()))
                })
                .transpose();
        }
        Order::Audit(Target { task, run, .. }) => {
            let tell = |audit: Audit| match &audit.problems[..] {
                [] => Ok(format!("{} is whole: {} events, ending in {}", audit.run, audit.events, audit.head)),
                problems => Err(Error::refused(format!("{}: {}", audit.run, problems.join("; ")))),
            };
            return run.map(|run| engine.audit(&task, &run).and_then(tell)).transpose();
        }
        Order::Leave => Ok(()),
        Order::PauseAll => engine.controls().pause_all(),
        Order::Shutdown => engine.controls().shut_down(),
        Order::Undo(target) => engine.undo(&target).map(drop),
        Order::Discard(target) => engine.discard(&target),
        Order::Retry(target, wish) => return engine.retry(&target, wish, &|_| false),
        Order::Resolve(act, happened) => {
            return Ok(Some(engine.resolve_action(&act.to_string(), happened)?.in_words()));
        }
        Order::Kill(target) => engine.kill(&target),
        Order::SetPaused(target, paused) => engine.set_paused(&target, paused),
        Order::ResumeAll => engine.controls().resume_all(),
    }
    .map(|()| None)
}

/// Adds the task, unless the developer first has to look at edits to the project's files.
fn start(engine: &Engine, entry: Entry, post: &Post) -> Result<Option<String>> {
    let library = match project::find(Some(&entry.project)).and_then(|project| engine.library(&project)) {
        Ok(library) => library,
        Err(error) => return report(&entry, Err(error), None, post),
    };
    let task = NewTask { entry, library };
    if task.library.project_files.are_edited() {
        let _ = post.send(Message::AskTrust(Box::new(task)));
        return Ok(None);
    }
    report(&task.entry, add(engine, &task), task.library.project_files.warning(), post)
}

/// Sending fails only if the console has gone.
fn report(entry: &Entry, added: Result<Task>, warning: Option<String>, post: &Post) -> Result<Option<String>> {
    if entry.flags.open.is_some() {
        let _ = post.send(Message::Opened(added.map(|task| task.key)));
        return Ok(warning);
    }
    let task = added?;
    let _ = post.send(Message::Added(task.key));
    Ok(Some(warning.iter().fold(format!("queued {}", task.id), |news, warning| format!("{news}; {warning}"))))
}

fn add(engine: &Engine, NewTask { entry: Entry { flags, more, .. }, library }: &NewTask) -> Result<Task> {
    let unread = |error: toml::de::Error| {
        Error::usage(format!("More: {}", error.message()))
            .hint("write keys of a task file, as in: after = [\"tidy\"], attempts = 2")
    };
    let table = format!("{{ {more} }}").parse::<toml::Value>().map_err(unread)?;
    let mut draft =
        task::from_source(&TomlSource::new("More", &toml::to_string(&table).cannot("read More")?), flags, library)?;
    if let TaskNaming::FromFileName(_) = draft.naming {
        draft.naming = TaskNaming::Generated(values::slug(&draft.spec.subject()));
    }
    let added = engine.add(library, &[draft], &|_| false)?.pop();
    added.map(|added| added.task).ok_or_else(|| Error::host("nothing was queued"))
}
