//! What the developer has asked for, carried out away from the keys.

use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use super::form::Entry;
use super::state::{Message, Post};
use crate::config::library::Library;
use crate::config::source::Source;
use crate::config::task::{self, Flags, Naming};
use crate::config::{project, values};
use crate::domain::action::ActId;
use crate::domain::gate::{Answer, GateId};
use crate::domain::review::Part;
use crate::domain::task::Task;
use crate::error::{Attempt, Error, Result};
use crate::ops::audit::Audit;
use crate::ops::push::Push;
use crate::ops::target::Target;
use crate::ops::{self, Context};

pub enum Order {
    Answer(GateId, Answer),
    Apply {
        target: Target,
        force: bool,
        part: Part,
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
        wish: ops::branch::Wish,
        push: bool,
    },
    Export(Target, PathBuf),
    Audit(Target),
    PauseAll,
    Shutdown,
    Discard(Target),
    Undo(Target),
    Retry(Target, ops::retry::Wish),
    Resolve(ActId, bool),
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
                let places = context.places.clone();
                let work = move || {
                    drop(
                        post.send(Message::Outcome(Context::open(places).and_then(|own| carry_out(&own, order, post)))),
                    )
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
            return Ok(Some(ops::answer::answer(context, gate, answer.clone())?.request.answered_in_words(&answer)));
        }
        Order::Apply { target, force, part } => ops::apply::request(context, &target, force, part).map(drop),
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
        Order::Branch { target, wish, push: false } => ops::branch::request(context, &target, wish).map(drop),
        Order::Branch { target, wish, .. } => {
            let (run, refusal) = ops::branch::request(context, &target, wish)?.wait(context, |_| {})?;
            refusal.map_or(Ok(()), |why| Err(Error::refused(why)))?;
            return Push { context, task: &target.task, may_prompt: false }
                .push(&run)
                .map(|branch| Some(branch.to_string()));
        }
        Order::Export(Target { task, run, .. }, folder) => {
            let folder = std::path::absolute(&folder).unwrap_or(folder);
            return run
                .map(|run| {
                    ops::export::export(context, &task, &run, &folder)
                        .map(|_| format!("exported to {}", folder.display()))
                })
                .transpose();
        }
        Order::Audit(Target { task, run, .. }) => {
            let tell = |audit: Audit| match &audit.problems[..] {
                [] => Ok(format!("{} is whole: {} events, ending in {}", audit.run, audit.events, audit.head)),
                problems => Err(Error::refused(format!("{}: {}", audit.run, problems.join("; ")))),
            };
            return run.map(|run| ops::audit::in_store(context, &task, &run).and_then(tell)).transpose();
        }
        Order::Leave => Ok(()),
        Order::PauseAll => ops::pause::pause_all(&context.places),
        Order::Shutdown => ops::scheduler::shut_down(&context.places),
        Order::Undo(target) => ops::apply::undo(context, &target).map(drop),
        Order::Discard(target) => ops::discard::discard(context, &target),
        Order::Retry(target, wish) => return ops::retry::retry(context, &target, wish, &|_| false),
        Order::Resolve(act, happened) => {
            return Ok(Some(ops::resolve::resolve(context, &act.to_string(), happened)?.in_words()));
        }
        Order::Kill(target) => ops::kill::kill(context, &target),
        Order::SetPaused(target, paused) => ops::pause::set_paused(&context.places, &target, paused),
        Order::ResumeAll => ops::pause::resume_all(&context.places),
    }
    .map(|()| None)
}

/// Adds the task, unless the developer first has to look at edits to the project's files.
fn start(context: &Context, entry: Entry, post: &Post) -> Result<Option<String>> {
    let library =
        match project::find(Some(&entry.project)).and_then(|project| ops::relocate::library(context, &project)) {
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
        draft.naming = Naming::Fresh(values::slug(&draft.contract.subject()));
    }
    let added = ops::add::add(context, library, &[draft], &|_| false)?.pop();
    added.map(|added| added.task).ok_or_else(|| Error::host("nothing was queued"))
}
