//! What the store says now, and the thread that keeps the console told of it.

use std::time::{Duration, Instant};

use super::state::{Message, Post};
use crate::config::settings::Settings;
use crate::domain::alarm::{Alarm, AlarmKind};
use crate::domain::task::{TaskKey, TaskState};
use crate::error::Result;
use crate::policy::queue::admission::AdmissionState;

use crate::engine::{Engine, Status, Subscription};
use jiff::Timestamp;
use tokio::sync::watch;

/// History has the rest.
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
    pub alarms: Vec<Alarm>,
}

#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub admission: AdmissionState,
    pub slots: usize,
    pub running: usize,
    pub queued: usize,
    /// In the last 24 hours.
    pub spent: f64,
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
            _ if status.runs.iter().any(|run| !run.is_settled()) => Self::Running,

            TaskState::Queued => Self::Queued,
            _ => Self::Finished,
        }
    }
}

impl Board {
    pub fn needs(&self) -> usize {
        self.tasks.iter().filter(|status| Group::of(status) == Group::NeedsYou).count()
            + self.alarms.iter().filter(|alarm| alarm.task.is_none() || alarm.kind == AlarmKind::Silent).count()
    }

    /// With when it is to be read again, though nothing is announced.
    fn read(engine: &Engine, pinned: Option<TaskKey>) -> Result<(Self, Option<Instant>)> {
        let (alarms, next_alarm) = engine.alarms()?;
        let mut tasks = engine.recent_statuses(MOST_FINISHED, pinned)?;
        tasks.sort_by_key(|status| match (Group::of(status), &status.task) {
            (Group::Finished, task) => (Group::Finished, 0, -task.key.0),
            (Group::Queued, task) => (Group::Queued, task.spec.priority.saturating_neg(), task.key.0),
            (group, task) => (group, status.gates.first().map_or(i64::MAX, |gate| gate.id.0), task.key.0),
        });
        let (controls, count) = (engine.controls(), |state| {
            tasks.iter().filter(|status| status.task.state == state && !status.task.scheduling.is_open).count()
        });
        let slots = Settings::load_or_stop_admission(engine.paths()).queue.slots;
        let capacity = Capacity {
            admission: controls.admission(),
            slots,
            running: count(TaskState::Running),
            queued: count(TaskState::Queued),
            spent: engine.daily_cost()?,
        };
        // What a queued task waits for may be a count-down.
        let next_alarm = next_alarm.map(|at| {
            Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default().min(Duration::from_secs(60))
        });
        let next = next_alarm
            .into_iter()
            .chain((count(TaskState::Queued) > 0 || !alarms.is_empty()).then_some(Duration::from_secs(1)))
            .min();
        Ok((
            Self { tasks, capacity: Some(capacity), shut_down: controls.is_shut_down(), alarms },
            next.map(|left| Instant::now() + left),
        ))
    }
}

/// The `pinned` task is on the board however old it is.
pub fn feed(engine: &Engine, subscription: &Subscription, pinned: &watch::Receiver<Option<TaskKey>>, post: &Post) {
    loop {
        let task = *pinned.borrow();
        let (read, next) = Board::read(engine, task)
            .map_or_else(|error| (Message::Outcome(Err(error)), None), |(board, next)| (Message::Board(board), next));
        if post.send(read).is_err() {
            return;
        }

        std::thread::sleep(GAP);
        subscription.wait(next);
        if post.is_closed() {
            return;
        }
    }
}
