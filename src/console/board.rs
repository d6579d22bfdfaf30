//! The board, which is the console's copy of the current tasks, alarms and queue figures, and the thread that keeps it
//! up to date.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::state::{ConsoleMessage, MessageSender};
use crate::config::settings::Settings;
use crate::domain::alarm::{Alarm, AlarmKind};
use crate::domain::task::{TaskKey, TaskState};
use crate::error::Result;
use crate::policy::queue::admission::AdmissionState;

use crate::engine::{Engine, Subscription, TaskStatus};
use jiff::Timestamp;
use tokio::sync::watch;

/// The number of finished tasks on the board. The History view has the older ones.
const MAX_FINISHED: u32 = 200;

/// The shortest time between two reads, however often the store changes.
const MIN_READ_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct TaskBoard {
    /// The tasks, in the order of the list.
    pub tasks: Vec<TaskStatus>,
    /// The queue's figures, or `None` until the store has been read.
    pub capacity: Option<QueueCapacity>,
    pub shut_down: bool,
    pub alarms: Vec<Alarm>,
}

/// The figures about the queue that the header shows.
#[derive(Debug, Clone, Copy)]
pub struct QueueCapacity {
    pub admission: AdmissionState,
    pub slots: usize,
    pub running: usize,
    pub queued: usize,
    /// The dollars spent in the last 24 hours.
    pub spent: f64,
}

/// A section of the task list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskGroup {
    NeedsYou,
    Running,
    Queued,
    Finished,
}

impl TaskGroup {
    pub fn of(status: &TaskStatus) -> Self {
        match status.task.state {
            _ if status.needs_attention() => Self::NeedsYou,
            _ if status.runs.iter().any(|run| !run.is_settled()) => Self::Running,
            TaskState::Queued => Self::Queued,
            _ => Self::Finished,
        }
    }
}

impl TaskBoard {
    /// Returns the number of tasks and alarms that need the user.
    pub fn attention_count(&self) -> usize {
        self.tasks.iter().filter(|status| TaskGroup::of(status) == TaskGroup::NeedsYou).count()
            + self.alarms.iter().filter(|alarm| alarm.task.is_none() || alarm.kind == AlarmKind::Silent).count()
    }

    /// Returns the section in which a task is listed. The candidates of a group stay together, in the first section
    /// that any of them belongs to.
    pub fn section_of(&self, status: &TaskStatus) -> TaskGroup {
        section_among(&self.tasks, status)
    }

    /// Reads the board, with the `pinned` task on it however old that is. Also returns when to read the board again
    /// even if no wake-up arrives.
    fn read(engine: &Engine, pinned: Option<TaskKey>) -> Result<(Self, Option<Instant>)> {
        let (alarms, next_alarm) = engine.alarms()?;
        let mut tasks = engine.recent_statuses(MAX_FINISHED, pinned)?;
        sort_for_list(&mut tasks);
        let controls = engine.controls();
        let count =
            |state| tasks.iter().filter(|status| status.task.state == state && !status.task.scheduling.is_open).count();
        let rules = Settings::load_or_stop_admission(engine.paths()).queue;
        let slots = rules.slots + rules.workers.values().sum::<usize>();
        let capacity = QueueCapacity {
            admission: controls.admission(),
            slots,
            running: count(TaskState::Running),
            queued: count(TaskState::Queued),
            spent: engine.daily_cost()?,
        };
        let mut refresh_in = next_alarm.map(|at| {
            Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default().min(Duration::from_secs(60))
        });
        // The text of an alarm, or of what a queued task waits for, may hold a time that changes every second.
        if capacity.queued > 0 || !alarms.is_empty() {
            let second = Duration::from_secs(1);
            refresh_in = Some(refresh_in.map_or(second, |delay| delay.min(second)));
        }
        let board = Self { tasks, capacity: Some(capacity), shut_down: controls.is_shut_down(), alarms };
        Ok((board, refresh_in.map(|delay| Instant::now() + delay)))
    }
}

fn section_among(tasks: &[TaskStatus], status: &TaskStatus) -> TaskGroup {
    let candidates = &status.task.scheduling.candidates;
    if candidates.is_empty() {
        return TaskGroup::of(status);
    }
    let group = tasks.iter().filter(|other| candidates.contains(&other.task.key));
    group.map(TaskGroup::of).min().unwrap_or(TaskGroup::of(status))
}

/// Sorts finished tasks newest first, queued ones by priority, and the others by their oldest gate. The candidates of a
/// group follow each other by rank.
fn sort_for_list(tasks: &mut [TaskStatus]) {
    let sort_key = |status: &TaskStatus| {
        let task = &status.task;
        let age = task.scheduling.candidates.first().unwrap_or(&task.key).0;
        let oldest_gate = match status.rank {
            None => status.gates.first(),
            Some(_) => {
                let group = tasks.iter().filter(|other| task.scheduling.candidates.contains(&other.task.key));
                group.filter_map(|other| other.gates.first()).min_by_key(|gate| gate.id)
            }
        };
        match section_among(tasks, status) {
            TaskGroup::Finished => (TaskGroup::Finished, 0, -age, status.rank),
            TaskGroup::Queued => (TaskGroup::Queued, task.spec.priority.saturating_neg(), age, status.rank),
            section => (section, oldest_gate.map_or(i64::MAX, |gate| gate.id.0), age, status.rank),
        }
    };
    let keys: HashMap<_, _> = tasks.iter().map(|status| (status.task.key, sort_key(status))).collect();
    tasks.sort_by_key(|status| keys.get(&status.task.key).copied());
}

/// Sends the console a new board after each change, until the console closes. The `pinned` task is included however old
/// it is.
pub fn send_updates(
    engine: &Engine,
    subscription: &Subscription,
    pinned: &watch::Receiver<Option<TaskKey>>,
    messages: &MessageSender,
) {
    loop {
        let task = *pinned.borrow();
        let (message, refresh_at) = match TaskBoard::read(engine, task) {
            Ok((board, refresh_at)) => (ConsoleMessage::Board(board), refresh_at),
            Err(error) => (ConsoleMessage::Outcome(Err(error)), None),
        };
        if messages.send(message).is_err() {
            return;
        }

        std::thread::sleep(MIN_READ_INTERVAL);
        subscription.wait(refresh_at);
        if messages.is_closed() {
            return;
        }
    }
}
