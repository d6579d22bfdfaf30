//! The rounds of a long task: where each begins, and when they stop.

pub mod features;
pub mod progress;

use serde::{Deserialize, Serialize};

use super::change::Digest;
use super::path::RelPath;
use super::run::{Ending, Run, RunKey, Stage, Verdict};
use super::task::{ApplyMode, TaskSpec, TaskState};
use super::text;

pub const USUAL_ROUNDS: u64 = 50;
pub const USUAL_IDLE_ROUNDS: u64 = 3;
const MOST_LOST_IN_A_ROW: usize = 2;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Round {
    /// The run whose change it began with.
    pub from: Option<RunKey>,
    /// The feature that it was given.
    pub feature: Option<String>,
    /// The list as it was then. An initializer has none.
    pub list: Option<Digest>,
    /// The list as it left it, unless that was rejected.
    pub next_list: Option<Digest>,
    /// The files of the checks, which no round may change.
    pub frozen: Vec<String>,
    /// Its files have an `init.sh`: as it began, and from its verdict on as it left them.
    pub has_init: bool,
    pub total: usize,
    pub passed_before: usize,
    /// The features that it has marked. They pass once it is a checkpoint.
    pub marked: Vec<String>,
    /// Nothing but the developer's yes stands between it and being a checkpoint.
    pub awaits_yes: bool,
    /// Why no round follows it, although features are left.
    pub stop: Option<String>,
}

impl Run {
    /// Returns whether the run is a verified round of a long task. The next round starts from the last checkpoint.
    pub fn is_checkpoint(&self) -> bool {
        self.round.is_some() && self.verdict() == Some(Verdict::Verified)
    }

    /// Returns whether the run is meant to complete its task. Every run is, except the earlier rounds of a long task.
    pub fn completes_task(&self) -> bool {
        self.round.as_ref().is_none_or(Round::is_last)
    }

    /// Returns whether the run is a round with the same base as `earlier`. Its change then includes that of `earlier`.
    pub fn shares_base_with(&self, earlier: &Self) -> bool {
        self.round.is_some() && self.start.source == earlier.start.source
    }

    /// Returns whether the run is a round that leaves features for a later round even if it succeeds.
    pub fn has_next_round(&self) -> bool {
        self.round.as_ref().is_some_and(|round| round.is_initializer() || round.total - round.passed_before > 1)
    }

    pub fn awaits_yes(&self) -> bool {
        self.round.as_ref().is_some_and(|round| round.awaits_yes)
    }
}

/// A long task's three files, which are in one directory.
pub struct RoundFiles {
    pub list: RelPath,
    pub init: RelPath,
    pub progress: RelPath,
}

impl RoundFiles {
    pub fn of(spec: &TaskSpec) -> Option<Self> {
        let list = RelPath::new(spec.features.as_ref()?);
        Some(Self { init: list.parent().join("init.sh"), progress: list.parent().join("progress.md"), list })
    }
}

impl Round {
    pub fn is_initializer(&self) -> bool {
        self.list.is_none()
    }

    /// Whether all features pass with it.
    pub fn is_last(&self) -> bool {
        !self.is_initializer() && self.passed_before + self.marked.len() == self.total
    }
}

/// How many features pass once `run` is over, and of how many.
pub fn score(run: &Run) -> Option<(usize, usize)> {
    let round = run.round.as_ref().filter(|round| round.total > 0)?;
    Some((round.passed_before + if run.is_checkpoint() { round.marked.len() } else { 0 }, round.total))
}

/// The last checkpoint on the way to `run`. Until there is one, an initializer goes on from the one before it.
pub fn start_of<'a>(run: &Run, runs: &'a [Run]) -> Option<&'a Run> {
    let before = match &run.retry {
        Some(retry) => runs.iter().find(|earlier| Some(earlier.key) == retry.from),
        None => runs.iter().rfind(|earlier| earlier.number < run.number),
    }?;
    let is_draft = before.round.as_ref().is_some_and(Round::is_initializer) && before.verdict().is_some();
    if before.is_checkpoint() || is_draft { Some(before) } else { start_of(before, runs) }
}

/// The checkpoint at which the task stands.
pub fn checkpoint(runs: &[Run]) -> Option<&Run> {
    let latest = runs.last()?;
    Some(latest).filter(|run| run.is_checkpoint()).or_else(|| start_of(latest, runs).filter(|run| run.is_checkpoint()))
}

/// For a task whose latest run has ended. With `failed` may come why, where the run's own reason does not say.
pub fn state(spec: &TaskSpec, runs: &[Run]) -> (TaskState, Option<String>) {
    let since_retry = &runs[runs.iter().rposition(|run| run.retry.is_some()).unwrap_or(0)..];
    let Some(latest) = since_retry.last() else { return (TaskState::Queued, None) };
    let is_lost = |run: &&Run| run.ending() == Some(Ending::Lost);
    let has_advanced = |run: &&Run| {
        run.is_checkpoint() && run.round.as_ref().is_some_and(|it| it.is_initializer() || !it.marked.is_empty())
    };
    let spent = || since_retry.iter().rev().filter(|run| !is_lost(run));
    let (rounds, idle) = (spent().count(), spent().take_while(|run| !has_advanced(run)).count());
    let budget = |limit: Option<u64>, used: usize| limit.is_some_and(|limit| used as u64 >= limit);
    let stop = match &latest.round {
        _ if matches!(latest.stage(), Some(Stage::Discarded)) || latest.ending() == Some(Ending::Killed) => {
            return (TaskState::Cancelled, None);
        }
        Some(round) if round.awaits_yes => return (TaskState::Queued, None),
        Some(round) if round.is_last() && latest.is_accepted() => {
            let state = match latest.stage() {
                Some(Stage::Undone) => TaskState::Cancelled,
                None | Some(Stage::Confirmed) => TaskState::Done,
                _ if spec.apply == ApplyMode::Never => TaskState::Done,
                _ => TaskState::Review,
            };
            return (state, None);
        }
        _ if matches!(latest.ending(), Some(Ending::NotStarted | Ending::OverBudget)) => None,
        _ if since_retry.iter().rev().take_while(is_lost).count() > MOST_LOST_IN_A_ROW => None,
        _ if budget(spec.budget.rounds, rounds) => {
            Some(format!("it has had its {}, by budget.rounds", text::count(rounds, "round")))
        }
        _ if budget(spec.budget.idle_rounds, idle) => {
            Some(format!("{} in a row advanced nothing, which is budget.idle_rounds", text::count(idle, "round")))
        }
        _ => return (TaskState::Queued, None),
    };
    let is_taken = runs.iter().any(|run| run.stage() == Some(Stage::Confirmed) && run.decided_at() > latest.ended_at());
    (if is_taken { TaskState::Done } else { TaskState::Failed }, stop)
}
