//! The rounds of a long task: which run each round starts from, and when the rounds stop.
//!
//! The first round may be an *initializer*, which writes the list of features. Each later round builds one feature and
//! *marks* it, by setting its `passes` to true.

pub mod features;
pub mod progress;

use serde::{Deserialize, Serialize};

use super::change::Digest;
use super::path::RelPath;
use super::run::{Ending, Run, RunKey, Stage, Verdict};
use super::task::{ApplyMode, TaskSpec, TaskState};
use super::text;

pub const DEFAULT_ROUNDS: u64 = 50;
pub const DEFAULT_IDLE_ROUNDS: u64 = 3;
/// The rounds stop once more than this many in a row have ended as `lost`.
const MAX_LOST_IN_A_ROW: usize = 2;

/// What a run records about being a round of a long task.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Round {
    /// The run whose change the round started from.
    pub from: Option<RunKey>,
    /// The id of the feature that the round was told to build.
    pub feature: Option<String>,
    /// The blob of the feature list when the round started. An initializer has none.
    pub list: Option<Digest>,
    /// The blob of the feature list as the round left it, unless that list was rejected.
    pub next_list: Option<Digest>,
    /// The files of the checks, which no round may change.
    pub frozen: Vec<String>,
    /// Whether the round's files include `init.sh`, the script that starts the project's environment and runs a smoke
    /// test. Until the verdict this describes the files that the round started with, and then those that it left.
    pub has_init: bool,
    /// The number of features in the list.
    pub total: usize,
    /// The number of features that passed when the round started.
    pub passed_before: usize,
    /// The features that the round has marked. They count as passing once the round is a checkpoint.
    pub marked: Vec<String>,
    /// Whether the round needs only the user's approval to become a checkpoint.
    #[serde(rename = "awaits_yes")]
    pub awaits_approval: bool,
    /// Why no round follows this one, although features are left.
    #[serde(rename = "stop")]
    pub stop_reason: Option<String>,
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

    /// Returns whether the run is a round that needs only the user's approval to become a checkpoint.
    pub fn awaits_approval(&self) -> bool {
        self.round.as_ref().is_some_and(|round| round.awaits_approval)
    }
}

/// The paths of a long task's three files, which are in one directory.
pub struct RoundFiles {
    /// The JSON list of features.
    pub list: RelPath,
    /// `init.sh`, which starts the project's environment and runs a smoke test.
    pub init: RelPath,
    /// `progress.md`, in which checkrein and the agents tell later rounds how far the work is.
    pub progress: RelPath,
}

impl RoundFiles {
    /// Returns the paths, or `None` if the task is not a long task.
    pub fn of(spec: &TaskSpec) -> Option<Self> {
        let list = RelPath::new(spec.features.as_ref()?);
        Some(Self { init: list.parent().join("init.sh"), progress: list.parent().join("progress.md"), list })
    }
}

impl Round {
    /// Returns whether this is the round that writes the list of features.
    pub fn is_initializer(&self) -> bool {
        self.list.is_none()
    }

    /// Returns whether every feature passes once this round is accepted.
    pub fn is_last(&self) -> bool {
        !self.is_initializer() && self.passed_before + self.marked.len() == self.total
    }
}

/// Returns the number of features that pass once `run` is over, and the total number of features.
pub fn passing_and_total_features(run: &Run) -> Option<(usize, usize)> {
    let round = run.round.as_ref().filter(|round| round.total > 0)?;
    let newly_passing = if run.is_checkpoint() { round.marked.len() } else { 0 };
    Some((round.passed_before + newly_passing, round.total))
}

/// Returns the run that `run` starts from, which is the last checkpoint that led to it. Until there is a checkpoint, an
/// initializer continues from the initializer before it.
pub fn starting_run<'a>(run: &Run, runs: &'a [Run]) -> Option<&'a Run> {
    let before = match &run.retry {
        Some(retry) => runs.iter().find(|earlier| Some(earlier.key) == retry.from),
        None => runs.iter().rfind(|earlier| earlier.number < run.number),
    }?;
    let is_draft = before.round.as_ref().is_some_and(Round::is_initializer) && before.verdict().is_some();
    if before.is_checkpoint() || is_draft { Some(before) } else { starting_run(before, runs) }
}

/// Returns the checkpoint that the task has reached.
pub fn checkpoint(runs: &[Run]) -> Option<&Run> {
    let latest = runs.last()?;
    if latest.is_checkpoint() {
        return Some(latest);
    }
    starting_run(latest, runs).filter(|run| run.is_checkpoint())
}

/// Returns the state of a long task whose latest run has ended. If the rounds have stopped and the run's own reason
/// does not say why, it also returns the reason.
pub fn state(spec: &TaskSpec, runs: &[Run]) -> (TaskState, Option<String>) {
    let since_retry = &runs[runs.iter().rposition(|run| run.retry.is_some()).unwrap_or(0)..];
    let Some(latest) = since_retry.last() else { return (TaskState::Queued, None) };
    let is_lost = |run: &&Run| run.ending() == Some(Ending::Lost);
    let has_advanced = |run: &&Run| {
        run.is_checkpoint()
            && run.round.as_ref().is_some_and(|round| round.is_initializer() || !round.marked.is_empty())
    };
    let counted_rounds = || since_retry.iter().rev().filter(|run| !is_lost(run));
    let rounds = counted_rounds().count();
    let idle = counted_rounds().take_while(|run| !has_advanced(run)).count();
    let is_used_up = |limit: Option<u64>, used: usize| limit.is_some_and(|limit| used as u64 >= limit);
    let stop_reason = match &latest.round {
        _ if matches!(latest.stage(), Some(Stage::Discarded)) || latest.ending() == Some(Ending::Killed) => {
            return (TaskState::Cancelled, None);
        }
        Some(round) if round.awaits_approval => return (TaskState::Queued, None),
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
        _ if since_retry.iter().rev().take_while(is_lost).count() > MAX_LOST_IN_A_ROW => None,
        _ if is_used_up(spec.budget.rounds, rounds) => {
            Some(format!("it has had its {}, by budget.rounds", text::count(rounds, "round")))
        }
        _ if is_used_up(spec.budget.idle_rounds, idle) => {
            Some(format!("{} in a row advanced nothing, which is budget.idle_rounds", text::count(idle, "round")))
        }
        _ => return (TaskState::Queued, None),
    };
    let was_applied_since =
        runs.iter().any(|run| run.stage() == Some(Stage::Confirmed) && run.decided_at() > latest.ended_at());
    (if was_applied_since { TaskState::Done } else { TaskState::Failed }, stop_reason)
}
