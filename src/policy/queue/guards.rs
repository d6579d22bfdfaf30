//! The guards: which alarms are on, and when the next would go off.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::admission::{AdmissionStep, CAME_AFTER, QueueSnapshot};
use crate::domain::alarm::{Alarm, AlarmKind};
use crate::domain::gate::Gate;
use crate::domain::queue::BlockReason;
use crate::domain::run::{Ending, Run};
use crate::domain::text;

/// Failures older than this are history.
const RECENT: Duration = Duration::from_secs(24 * 3600);

/// `[guards]` in config.
#[derive(Debug, Clone, Copy)]
pub struct Guards {
    pub stalled: Duration,
    pub silent: Duration,
    pub gate: Duration,
    pub review: Duration,
    pub same_failure: usize,
    pub disk: u64,
}

/// Each run and gate comes with its task's id.
#[derive(Default)]
pub struct Facts {
    pub scene: QueueSnapshot,
    /// Those that are live and not paused.
    pub working: Vec<(String, Run)>,
    /// The latest to end come first.
    pub finished: Vec<(String, Run)>,
    pub gates: Vec<(String, Gate)>,
    /// The tasks in review, with since when. Oldest first.
    pub reviews: Vec<(String, Timestamp)>,
    pub unknown: Vec<(String, Timestamp)>,
    /// What has become of the scheduler, if there is work and none to do it.
    pub scheduler: Option<String>,
    /// When the scheduler last started or left.
    pub scheduler_since: Option<Timestamp>,
}

impl Default for Guards {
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

impl Guards {
    /// With the moment at which time alone would set off another.
    pub fn alarms(&self, facts: &Facts) -> (Vec<Alarm>, Option<Timestamp>) {
        let mut all = Vec::from_iter(self.stall(facts));
        for (task, run) in &facts.working {
            let message =
                format!("{task} has printed, started and written nothing for over {}", text::duration(self.silent));
            all.extend(
                run.silent_since().map(|since| {
                    alarm(AlarmKind::Silent, run.key, Some(task), Some(since.min(facts.scene.now)), message)
                }),
            );
        }
        for (task, gate) in &facts.gates {
            let timeout = if gate.expires_at.is_some() { self.gate } else { self.review };
            let message = format!(
                "gate {} of {task} has waited for over {}: {}",
                gate.id,
                text::duration(timeout),
                text::shorten(&gate.request.subject, 100)
            );
            all.push(alarm(AlarmKind::Gate, gate.id, Some(task), later(gate.opened_at, timeout), message));
        }
        if let Some((task, since)) = facts.reviews.first() {
            let others = if facts.reviews.len() > 1 {
                format!(", and {} more wait behind it", facts.reviews.len() - 1)
            } else {
                String::new()
            };
            let message = format!("{task} has waited for review for over {}{others}", text::duration(self.review));
            all.push(alarm(AlarmKind::Review, "", Some(task), later(*since, self.review), message));
        }
        for (task, since) in &facts.unknown {
            let message = format!(
                "an action of {task} may or may not have happened: look, and say which with `checkrein resolve {task}`"
            );
            all.push(alarm(AlarmKind::Unknown, task, Some(task), Some(*since.min(&facts.scene.now)), message));
        }
        all.extend(self.same_failures(facts));
        all.extend(facts.scheduler.iter().map(|why| alarm(AlarmKind::Scheduler, "", None, None, why.clone())));
        if let Some(error) = &facts.scene.rules.config_error {
            let message = format!("no task starts until config.toml is mended: {error}");
            all.push(alarm(AlarmKind::Config, "", None, None, message));
        }
        let low = facts.scene.free_disk.filter(|free| *free < self.disk);
        all.extend(low.map(|free| {
            alarm(AlarmKind::Disk, "", None, None, format!("only {} is free for checkrein's state", text::size(free)))
        }));

        let (on, coming): (Vec<_>, Vec<_>) = all.into_iter().partition(|alarm| alarm.since <= Some(facts.scene.now));
        (on, coming.iter().filter_map(|alarm| alarm.since).min())
    }

    /// A task that waits for its time is not stuck, and nor is one that waits for such a task.
    fn stall(&self, Facts { scene, working, finished, scheduler, scheduler_since, .. }: &Facts) -> Option<Alarm> {
        let plan = scene.plan();
        let is_stuck = |step: &AdmissionStep| match step {
            AdmissionStep::Wait(BlockReason::Predecessor { state, .. }) => !state.is_active(),
            AdmissionStep::Wait(block_reason) => {
                block_reason.until().is_none()
                    && !matches!(block_reason, BlockReason::LastTurn(_) | BlockReason::SignOff(_))
            }
            _ => true,
        };
        let stuck: Vec<_> = plan.iter().filter(|(_, step)| working.is_empty() && is_stuck(step)).collect();
        let (first, step) = stuck.first()?;
        // One whose time has only just come has not been waiting since it was queued.
        let due = |(entry, step): &&(&crate::domain::queue::QueueEntry, AdmissionStep)| match step {
            AdmissionStep::Start | AdmissionStep::TakeTurn if entry.tries > 0 => {
                later(entry.since, entry.scheduling.every.unwrap_or(Duration::from_secs(600))).unwrap_or(entry.since)
            }
            _ => entry.since,
        };
        let began = stuck.iter().map(due).min().max(finished.first().and_then(|(_, run)| run.ended_at()))?;
        // One that has only just started is given its time to admit what is ready.
        let began = scheduler_since
            .filter(|_| scheduler.is_none() && !matches!(step, AdmissionStep::Wait(_)))
            .map_or(began, |since| began.max(since));
        let cause = match (step, scheduler) {
            (AdmissionStep::Wait(block_reason), _) => format!("{} waits for {block_reason}", first.id),
            (_, Some(why)) => why.clone(),
            _ => {
                "the scheduler does not start any; see whether a checkrein command is stopped, and checkrein.log".into()
            }
        };
        let waiting = if stuck.len() == 1 { "1 task waits".into() } else { format!("{} tasks wait", stuck.len()) };
        Some(alarm(
            AlarmKind::Stalled,
            "",
            None,
            later(began, self.stalled),
            format!("{waiting} and nothing runs: {cause}"),
        ))
    }

    /// Among the runs that have ended since the last one that was accepted.
    fn same_failures(&self, facts: &Facts) -> Vec<Alarm> {
        let is_recent = |run: &Run| run.ended_at().and_then(|ended| later(ended, RECENT)) > Some(facts.scene.now);
        let mut alike: BTreeMap<String, Vec<(&String, &Run)>> = BTreeMap::new();
        for (task, run) in facts.finished.iter().take_while(|(_, run)| !run.is_accepted() && is_recent(run)) {
            let Some(reason) =
                run.reason().filter(|reason| run.ending() != Some(Ending::Killed) && !reason.starts_with(CAME_AFTER))
            else {
                continue;
            };
            let words = reason.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).filter(|word| word != task);
            let tasks = alike.entry(words.map(|word| word.replace(char::is_numeric, "")).collect()).or_default();
            tasks.extend((!tasks.iter().any(|(_, known)| known.task == run.task)).then_some((task, run)));
        }
        let found = alike.iter().filter_map(|(cause, tasks)| {
            let (_, tipping) = tasks.get(tasks.len().checked_sub(self.same_failure)?)?;
            let (names, reason) =
                (tasks.iter().rev().map(|(task, _)| task).collect::<Vec<_>>(), tasks.first()?.1.reason()?);
            let message = format!("{} failed in the same way: {}", text::some_of(&names), text::shorten(reason, 300));
            Some(alarm(AlarmKind::SameFailure, cause, None, tipping.ended_at().min(Some(facts.scene.now)), message))
        });
        found.collect()
    }
}

pub fn alarm(
    kind: AlarmKind,
    about: impl std::fmt::Display,
    task: Option<&String>,
    since: Option<Timestamp>,
    message: String,
) -> Alarm {
    Alarm { kind, task: task.cloned(), message, since, identity: format!("{kind} {about}") }
}

fn later(moment: Timestamp, by: Duration) -> Option<Timestamp> {
    Some(moment.checked_add(by).unwrap_or(Timestamp::MAX))
}
