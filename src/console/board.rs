//! What the store says now, and the thread that keeps the console told of it.

use std::time::Duration;

use super::state::{Message, Post};
use crate::config::settings::Settings;
use crate::domain::run::Phase;
use crate::domain::task::TaskState;
use crate::error::Result;
use crate::ipc::flag::Switches;
use crate::ipc::wake::Watcher;
use crate::ops::status::{self, Status};
use crate::ops::{self, Context};
use crate::policy::admission::Capacity;

/// `checkrein list` has them all.
const MOST_FINISHED: u32 = 200;

/// A busy store is read no more often than this allows.
const GAP: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Board {
    /// In the order of the list.
    pub tasks: Vec<Status>,
    /// Absent until the store has been read.
    pub capacity: Option<Capacity>,
    pub shut_down: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    NeedsYou,
    Running,
    Queued,
    Finished,
}

impl Group {
    pub fn of(status: &Status) -> Self {
        match status.task.state {
            _ if status.needs_you() => Self::NeedsYou,
            _ if status.runs.iter().any(|run| run.phase != Phase::Finished) => Self::Running,

            TaskState::Queued => Self::Queued,
            _ => Self::Finished,
        }
    }
}

impl Board {
    pub fn needs(&self) -> usize {
        self.tasks.iter().filter(|status| Group::of(status) == Group::NeedsYou).count()
    }

    fn read(context: &Context) -> Result<Self> {
        let mut tasks = status::of(context, || context.store.recent_tasks(MOST_FINISHED))?;
        tasks.sort_by_key(|status| match (Group::of(status), &status.task) {
            (Group::Finished, task) => (Group::Finished, 0, -task.key),
            (Group::Queued, task) => (Group::Queued, task.contract.priority.saturating_neg(), task.key),
            (group, task) => (group, status.gates.first().map_or(i64::MAX, |gate| gate.id), task.key),
        });
        let capacity = status::capacity(context, &Settings::load(&context.places).unwrap_or_default())?;
        Ok(Self { tasks, capacity: Some(capacity), shut_down: Switches::of(&context.places).shut_down.is_raised() })
    }
}

pub fn feed(context: &Context, watcher: &Watcher, post: &Post) {
    loop {
        let read = Board::read(context).map_or_else(|error| Message::Outcome(Err(error)), Message::Board);
        if post.send(read).is_err() {
            return;
        }
        let _ = ops::scheduler::revive(context);
        std::thread::sleep(GAP);
        watcher.wait(None);
        if post.is_closed() {
            return;
        }
    }
}
