//! What the developer has asked for, carried out away from the keys.

use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use super::form::Entry;
use super::state::{Message, Post};
use crate::config::file::source::Source;
use crate::config::file::values;
use crate::config::library::Library;
use crate::config::project;
use crate::config::task::{self, Flags, Naming};
use crate::domain::action::ActionId;
use crate::domain::gate::{GateAnswer, GateId};
use crate::domain::review::ChangeSelection;
use crate::domain::task::Task;
use crate::engine::Context;
use crate::engine::actions::resolve;
use crate::engine::apply::push::Push;
use crate::engine::apply::{branch, discard, request};
use crate::engine::approvals::answer;
use crate::engine::control::{kill, pause, scheduler};
use crate::engine::evidence::audit::{self, Audit};
use crate::engine::evidence::export;
use crate::engine::tasks::target::Target;
use crate::engine::tasks::{add, relocate, retry};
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
        wish: branch::BranchOptions,
        push: bool,
    },
    Export(Target, PathBuf),
    Audit(Target),
    PauseAll,
    Shutdown,
    Discard(Target),
    Undo(Target),
    Retry(Target, retry::RetryOptions),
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
    pub library: Library,
}

/// Returns once the console has gone and its last order is done.
pub fn serve(context: &Context, orders: &Receiver<Order>, post: &Post) {
    std::thread::scope(|scope| {
        for order in orders {
            // These can take long, and must not keep a gate's answer waiting.
            if matches!(order, Order::Export(..) | Order::Audit(_) | Order::Kill(_) | Order::Branch { push: true, .. })
            {
                let paths = context.paths.clone();
                let work = move || {
                    drop(post.send(Message::Outcome(Context::open(paths).and_then(|own| carry_out(&own, order, post)))))
                };
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            } else {
                let _ = post.send(Message::Outcome(carry_out(context, order, post)));
            }
        }
    });
}

/// Gives what to tell the developer, where the screen will not show it anyway.
fn carry_out(context: &Context, order: Order, post: &Post) -> Result<Option<String>> {
    match order {
        Order::Answer(gate, answer) => {
            return Ok(Some(answer::answer(context, gate, answer.clone())?.request.answered_in_words(&answer)));
        }
        Order::Apply { target, force, part } => request::request(context, &target, force, part).map(drop),
        Order::Add(entry) => return start(context, *entry, post),
        Order::Open(project, agent) => {
            let flags = Flags { agent, open: Some(Vec::new()), ..Flags::default() };
            return start(context, Entry { project, flags, more: String::new() }, post);
        }
        Order::Start { mut task, trusts_edits } => {
            let trusted = if trusts_edits { task.library.trust() } else { Ok(()) };
            return report(
                &task.entry,
                trusted.and_then(|()| add(context, &task)),
                task.library.project_files.warning(),
                post,
            );
        }
        Order::Branch { target, wish, push: false } => branch::request(context, &target, wish).map(drop),
        Order::Branch { target, wish, .. } => {
            let (run, refusal) = branch::request(context, &target, wish)?.wait(context, |_| {})?;
            refusal.map_or(Ok(()), |why| Err(Error::refused(why)))?;
            return Push { context, task: &target.task, may_prompt: false }
                .push(&run)
                .map(|branch| Some(branch.to_string()));
        }
        Order::Export(Target { task, run, .. }, directory) => {
            let directory = std::path::absolute(&directory).unwrap_or(directory);
            return run
                .map(|run| {
                    export::export(context, &task, &run, &directory)
                        .map(|_| format!("exported to {}", directory.display()))
                })
                .transpose();
        }
        Order::Audit(Target { task, run, .. }) => {
            let tell = |audit: Audit| match &audit.problems[..] {
                [] => Ok(format!("{} is whole: {} events, ending in {}", audit.run, audit.events, audit.head)),
                problems => Err(Error::refused(format!("{}: {}", audit.run, problems.join("; ")))),
            };
            return run.map(|run| audit::in_store(context, &task, &run).and_then(tell)).transpose();
        }
        Order::Leave => Ok(()),
        Order::PauseAll => pause::pause_all(&context.paths),
        Order::Shutdown => scheduler::shut_down(&context.paths),
        Order::Undo(target) => request::undo(context, &target).map(drop),
        Order::Discard(target) => discard::discard(context, &target),
        Order::Retry(target, wish) => return retry::retry(context, &target, wish, &|_| false),
        Order::Resolve(act, happened) => {
            return Ok(Some(resolve::resolve(context, &act.to_string(), happened)?.in_words()));
        }
        Order::Kill(target) => kill::kill(context, &target),
        Order::SetPaused(target, paused) => pause::set_paused(&context.paths, &target, paused),
        Order::ResumeAll => pause::resume_all(&context.paths),
    }
    .map(|()| None)
}

/// Adds the task, unless the developer first has to look at edits to the project's files.
fn start(context: &Context, entry: Entry, post: &Post) -> Result<Option<String>> {
    let library = match project::find(Some(&entry.project)).and_then(|project| relocate::library(context, &project)) {
        Ok(library) => library,
        Err(error) => return report(&entry, Err(error), None, post),
    };
    let task = NewTask { entry, library };
    if task.library.project_files.are_edited() {
        let _ = post.send(Message::AskTrust(Box::new(task)));
        return Ok(None);
    }
    report(&task.entry, add(context, &task), task.library.project_files.warning(), post)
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

fn add(context: &Context, NewTask { entry: Entry { flags, more, .. }, library }: &NewTask) -> Result<Task> {
    let unread = |error: toml::de::Error| {
        Error::usage(format!("More: {}", error.message()))
            .hint("write keys of a task file, as in: after = [\"tidy\"], attempts = 2")
    };
    let table = format!("{{ {more} }}").parse::<toml::Value>().map_err(unread)?;
    let mut draft =
        task::from_source(&Source::new("More", &toml::to_string(&table).cannot("read More")?), flags, library)?;
    if let Naming::AfterFile(_) = draft.naming {
        draft.naming = Naming::Fresh(values::slug(&draft.spec.subject()));
    }
    let added = add::add(context, library, &[draft], &|_| false)?.pop();
    added.map(|added| added.task).ok_or_else(|| Error::host("nothing was queued"))
}
