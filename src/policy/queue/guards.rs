//! Works out which alarms are active, and when the next one would be raised. The `[guards]` table of `config.toml` sets
//! the thresholds.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::admission::{AdmissionDecision, PREDECESSOR_FAILED_PREFIX, QueueSnapshot};
use crate::domain::alarm::{Alarm, AlarmKind};
use crate::domain::gate::Gate;
use crate::domain::queue::{BlockReason, QueueEntry};
use crate::domain::run::{Ending, Run};
use crate::domain::text;

/// How long a failed run counts towards the same-failure alarm.
const SAME_FAILURE_WINDOW: Duration = Duration::from_secs(24 * 3600);

/// The thresholds at which alarms are raised, from the `[guards]` table of `config.toml`.
#[derive(Debug, Clone, Copy)]
pub struct AlarmThresholds {
    /// How long tasks may wait while nothing runs.
    pub stalled: Duration,
    /// How long a live run may show no activity.
    pub silent: Duration,
    /// How long a gate that a run is waiting at may stay unanswered.
    pub gate: Duration,
    /// How long a change may wait for review. A gate that never expires gets the same time.
    pub review: Duration,
    /// How many tasks must fail in the same way.
    pub same_failure: usize,
    /// The minimum free space for the state directory, in bytes.
    pub disk: u64,
}

/// The state from which alarms are worked out. Each `String` in a pair is the id of the task that the pair is about.
#[derive(Default)]
pub struct AlarmInputs {
    pub queue: QueueSnapshot,
    /// The runs that are live and not paused.
    pub working: Vec<(String, Run)>,
    /// The finished runs, with the most recently ended first.
    pub finished: Vec<(String, Run)>,
    /// The open gates.
    pub gates: Vec<(String, Gate)>,
    /// The tasks in review, each with the time at which its review began, oldest first.
    pub reviews: Vec<(String, Timestamp)>,
    /// The tasks that have an action whose outcome is unknown, each with the time from which it has been unknown.
    pub unknown_actions: Vec<(String, Timestamp)>,
    /// Why no scheduler is running, if there is work for one.
    pub scheduler_problem: Option<String>,
    /// When the scheduler last started or exited.
    pub scheduler_since: Option<Timestamp>,
}

impl Default for AlarmThresholds {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(count * 60);
        Self {
            stalled: minutes(1),
            silent: minutes(10),
            gate: minutes(10),
            review: minutes(24 * 60),
            same_failure: 3,
            disk: 1 << 30,
        }
    }
}

impl AlarmThresholds {
    /// Returns the active alarms, and the earliest time at which another alarm is raised if nothing else changes.
    pub fn alarms(&self, facts: &AlarmInputs) -> (Vec<Alarm>, Option<Timestamp>) {
        // This list also holds alarms whose `since` is still in the future. They are split off at the end.
        let mut all = Vec::new();
        if let Some(stalled) = self.stalled_alarm(facts) {
            all.push(stalled);
        }
        for (task, run) in &facts.working {
            let message =
                format!("{task} has printed, started and written nothing for over {}", text::duration(self.silent));
            if let Some(since) = run.silent_since() {
                all.push(alarm(AlarmKind::Silent, run.key, Some(task), Some(since.min(facts.queue.now)), message));
            }
        }
        for (task, gate) in &facts.gates {
            let timeout = if gate.blocks_run() { self.gate } else { self.review };
            let message = format!(
                "gate {} of {task} has waited for over {}: {}",
                gate.id,
                text::duration(timeout),
                text::shorten(&gate.request.subject, 100)
            );
            all.push(alarm(AlarmKind::Gate, gate.id, Some(task), time_after(gate.opened_at, timeout), message));
        }
        if let Some((task, since)) = facts.reviews.first() {
            let others = if facts.reviews.len() > 1 {
                format!(", and {} more wait behind it", facts.reviews.len() - 1)
            } else {
                String::new()
            };
            let message = format!("{task} has waited for review for over {}{others}", text::duration(self.review));
            all.push(alarm(AlarmKind::Review, "", Some(task), time_after(*since, self.review), message));
        }
        for (task, since) in &facts.unknown_actions {
            let message = format!(
                "an action of {task} may or may not have happened: find out which, and record that with `checkrein resolve {task}`"
            );
            all.push(alarm(AlarmKind::Unknown, task, Some(task), Some(*since.min(&facts.queue.now)), message));
        }
        all.extend(self.same_failure_alarms(facts));
        if let Some(problem) = &facts.scheduler_problem {
            all.push(alarm(AlarmKind::Scheduler, "", None, None, problem.clone()));
        }
        if let Some(error) = &facts.queue.rules.config_error {
            let message = format!("no task starts until config.toml is fixed: {error}");
            all.push(alarm(AlarmKind::Config, "", None, None, message));
        }
        if let Some(free) = facts.queue.free_disk
            && free < self.disk
        {
            let message = format!("only {} is free for checkrein's state", text::size(free));
            all.push(alarm(AlarmKind::Disk, "", None, None, message));
        }

        let (active, upcoming): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|alarm| alarm.since <= Some(facts.queue.now));
        (active, upcoming.iter().filter_map(|alarm| alarm.since).min())
    }

    /// Returns the alarm for a queue in which tasks are stuck while nothing runs. A task that waits for a set time is
    /// not stuck, and neither is a task that waits for such a task.
    fn stalled_alarm(&self, facts: &AlarmInputs) -> Option<Alarm> {
        let AlarmInputs { queue, working, finished, scheduler_problem, scheduler_since, .. } = facts;
        let plan = queue.plan();
        let is_stuck = |decision: &AdmissionDecision| match decision {
            AdmissionDecision::Wait(BlockReason::Predecessor { state, .. }) => !state.is_active(),
            AdmissionDecision::Wait(block_reason) => {
                block_reason.until().is_none()
                    && !matches!(block_reason, BlockReason::PreviousRepetition(_) | BlockReason::RoundApproval(_))
            }
            _ => true,
        };
        if !working.is_empty() {
            return None;
        }
        let stuck: Vec<_> = plan.iter().filter(|(_, decision)| is_stuck(decision)).collect();
        let (first, decision) = stuck.first()?;
        // A task that had to wait, before another attempt or for its `every` period, has been ready only since that
        // wait ended.
        let due = |(entry, decision): &&(&QueueEntry, AdmissionDecision)| match decision {
            AdmissionDecision::Start | AdmissionDecision::QueueFromTemplate if entry.tries > 0 => {
                time_after(entry.since, entry.scheduling.every.unwrap_or(Duration::from_secs(600)))
                    .unwrap_or(entry.since)
            }
            _ => entry.since,
        };
        let began = stuck.iter().map(due).min().max(finished.first().and_then(|(_, run)| run.ended_at()))?;
        // A scheduler that has just started gets the full threshold to start the tasks that are ready.
        let is_ready = !matches!(decision, AdmissionDecision::Wait(_));
        let began = match scheduler_since {
            Some(started) if is_ready && scheduler_problem.is_none() => began.max(*started),
            _ => began,
        };
        let cause = match (decision, scheduler_problem) {
            (AdmissionDecision::Wait(block_reason), _) => format!("{} waits for {block_reason}", first.id),
            (_, Some(why)) => why.clone(),
            _ => "the scheduler does not start any; see whether a checkrein command is stopped, and read checkrein.log"
                .into(),
        };
        let waiting = if stuck.len() == 1 { "1 task waits".into() } else { format!("{} tasks wait", stuck.len()) };
        Some(alarm(
            AlarmKind::Stalled,
            "",
            None,
            time_after(began, self.stalled),
            format!("{waiting} and nothing runs: {cause}"),
        ))
    }

    /// Returns an alarm for each failure reason that enough different tasks share. Only recent runs that ended after
    /// the last accepted run count. Two reasons are the same if they differ only in digits, punctuation and the task's
    /// id.
    fn same_failure_alarms(&self, facts: &AlarmInputs) -> Vec<Alarm> {
        let is_recent =
            |run: &Run| run.ended_at().and_then(|ended| time_after(ended, SAME_FAILURE_WINDOW)) > Some(facts.queue.now);
        let mut tasks_by_reason: BTreeMap<String, Vec<(&String, &Run)>> = BTreeMap::new();
        for (task, run) in facts.finished.iter().take_while(|(_, run)| !run.is_accepted() && is_recent(run)) {
            let Some(reason) = run.reason().filter(|reason| {
                run.ending() != Some(Ending::Killed) && !reason.starts_with(PREDECESSOR_FAILED_PREFIX)
            }) else {
                continue;
            };
            let words = reason.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).filter(|word| word != task);
            let tasks =
                tasks_by_reason.entry(words.map(|word| word.replace(char::is_numeric, "")).collect()).or_default();
            if !tasks.iter().any(|(_, known)| known.task == run.task) {
                tasks.push((task, run));
            }
        }
        let found = tasks_by_reason.iter().filter_map(|(cause, tasks)| {
            // The newest run is first, so this is the run whose failure reached the threshold.
            let (_, tipping) = tasks.get(tasks.len().checked_sub(self.same_failure)?)?;
            let names: Vec<_> = tasks.iter().rev().map(|(task, _)| task).collect();
            let reason = tasks.first()?.1.reason()?;
            let message =
                format!("{} failed in the same way: {}", text::short_list(&names), text::shorten(reason, 300));
            Some(alarm(AlarmKind::SameFailure, cause, None, tipping.ended_at().min(Some(facts.queue.now)), message))
        });
        found.collect()
    }
}

/// Builds an alarm. `about` tells it apart from other alarms of the same kind, so that each is notified only once.
pub fn alarm(
    kind: AlarmKind,
    about: impl std::fmt::Display,
    task: Option<&String>,
    since: Option<Timestamp>,
    message: String,
) -> Alarm {
    Alarm { kind, task: task.cloned(), message, since, identity: format!("{kind} {about}") }
}

/// Adds a duration to a time, and stops at the latest possible time. The result is always `Some`, to suit an alarm's
/// `since`.
fn time_after(moment: Timestamp, duration: Duration) -> Option<Timestamp> {
    Some(moment.checked_add(duration).unwrap_or(Timestamp::MAX))
}
