//! Decides how a run ended, and what state its task is in as a result.

use super::{ApplyMode, ReportMode, TaskSpec, TaskState};
use crate::domain::action::ActionRequest;
use crate::domain::review::Branch;
use crate::domain::round;
use crate::domain::run::{AgentReport, Ending, ExitStatus, Run, Stage};

/// How many times a task is tried again, without using up an attempt, after a failure that was not its own fault.
const FREE_RETRIES: usize = 2;

/// Returns the ending and its reason for an agent that exited by itself.
pub fn ending(reporting: ReportMode, report: Option<&AgentReport>, exit: ExitStatus) -> (Ending, Option<String>) {
    match (report, exit, reporting) {
        (Some(report), ..) => (report.ending, report.reason.clone()),
        (None, ExitStatus::Code(0), ReportMode::ExitCode) => (Ending::Done, None),
        (None, ExitStatus::Code(0), ReportMode::Required) => {
            (Ending::NoReport, Some("it exited without calling `checkrein agent report`".into()))
        }
        (None, exit, _) => (Ending::Crashed, Some(format!("it ended with {exit} and no report"))),
    }
}

/// Returns the ending and its reason for a task that `checkrein open` started. Quitting the agent counts as done, even
/// with Ctrl-C, and whatever the agent has reported.
pub fn opened_agent_ending(exit: ExitStatus) -> (Ending, Option<String>) {
    const INTERRUPTED: i32 = 130;
    match exit.code() {
        0 | INTERRUPTED => (Ending::Done, None),
        _ => (Ending::Crashed, Some(format!("it ended with {exit}"))),
    }
}

/// Returns the state of a task. `runs` are its runs, oldest first.
pub fn task_state(spec: &TaskSpec, runs: &[Run]) -> TaskState {
    let Some(latest) = runs.last() else { return TaskState::Queued };
    if latest.is_live() {
        return TaskState::Running;
    }
    if unknown_actions(runs).next().is_some() {
        return TaskState::Unknown;
    }
    if spec.is_long() {
        return round::state(spec, runs).0;
    }
    // A retry reopens the task. What was applied before the retry does not finish it, and earlier attempts do not
    // count.
    let retried = runs.iter().rposition(|run| run.retry.is_some()).unwrap_or(0);
    if latest.stage() == Some(Stage::Confirmed)
        || count_confirmed(runs) > runs[retried].retry.as_ref().map_or(0, |retry| retry.applied)
    {
        return TaskState::Done;
    }
    let runs = &runs[retried..];
    if matches!(latest.stage(), Some(Stage::Discarded | Stage::Undone)) || latest.ending() == Some(Ending::Killed) {
        return TaskState::Cancelled;
    }
    if latest.is_accepted() {
        let needs_review = latest.stage().is_some() && spec.apply != ApplyMode::Never;
        return if needs_review { TaskState::Review } else { TaskState::Done };
    }
    let faultless_failures =
        runs.iter().filter(|run| run.was_disturbed() || run.ending() == Some(Ending::Lost)).count();
    let attempts_used = runs.len() - faultless_failures.min(FREE_RETRIES);
    let tries_again = match latest.ending() {
        Some(Ending::Lost) => faultless_failures <= FREE_RETRIES,
        // Another attempt would start without the user's edits to the change.
        _ if !latest.edited().is_empty() => false,
        // The user asked for the checks, and not for the agent.
        _ if latest.was_verified_again() => false,
        Some(Ending::GaveUp | Ending::Blocked | Ending::OverBudget | Ending::NotStarted) => false,
        _ => attempts_used < spec.attempts as usize,
    };
    if tries_again { TaskState::Queued } else { TaskState::Failed }
}

/// Returns the requests for actions that may or may not have taken effect.
pub fn unknown_actions(runs: &[Run]) -> impl Iterator<Item = &ActionRequest> {
    runs.iter().flat_map(|run| &run.actions).filter(|action| action.stage == Stage::Unknown)
}

/// Returns how many attempts in a row have failed by their own fault. The wait before the next attempt grows with this.
pub fn failures_in_a_row(runs: &[Run]) -> u32 {
    let since_retry = &runs[runs.iter().rposition(|run| run.retry.is_some()).unwrap_or(0)..];
    // A round that got a verdict does not count, because waiting would not make the next round go better.
    let is_judged_round = |run: &Run| run.round.is_some() && run.verdict().is_some();
    let has_failed = |run: &&Run| {
        !run.was_disturbed() && run.ending() != Some(Ending::Lost) && !run.is_accepted() && !is_judged_round(run)
    };
    since_retry.iter().rev().take_while(has_failed).count() as u32
}

/// Returns the run whose work `run` continues: the run that a retry names, or a lost run just before it.
pub fn continued_run<'a>(run: &Run, runs: &'a [Run]) -> Option<&'a Run> {
    if let Some(round) = &run.round {
        return runs.iter().find(|earlier| Some(earlier.key) == round.from);
    }
    let from = match &run.retry {
        Some(retry) => runs.iter().find(|earlier| Some(earlier.key) == retry.from),
        None => runs
            .iter()
            .rfind(|earlier| earlier.number < run.number)
            .filter(|earlier| earlier.ending() == Some(Ending::Lost)),
    }?;
    // The search passes over a run that has no work to continue, and goes on to the run that it continued. A run that
    // never had a workspace has none. A run that must be redone counts as having none, unless it stored a change and
    // the user asked to retry from it.
    let is_redone_from_start = from.must_be_redone() && (run.retry.is_none() || from.stage().is_none());
    if from.had_workspace() && !is_redone_from_start { Some(from) } else { continued_run(from, runs) }
}

/// Returns the runs whose work `run` continues, oldest first, followed by `run` itself.
pub fn lineage<'a>(run: &'a Run, runs: &'a [Run]) -> Vec<&'a Run> {
    let mut all: Vec<_> = std::iter::successors(Some(run), |run| continued_run(run, runs)).collect();
    all.reverse();
    all
}

/// Returns the last retry up to `run`. A further attempt of that retry has no request of its own.
pub fn last_retry<'a>(run: &Run, runs: &'a [Run]) -> Option<&'a Run> {
    runs.iter().rfind(|earlier| earlier.number <= run.number && earlier.retry.is_some())
}

/// Returns the branch that `run`, or the latest of the runs that it continues, was committed to.
pub fn branch_of_lineage<'a>(run: &'a Run, runs: &'a [Run]) -> Option<&'a Branch> {
    lineage(run, runs).into_iter().rev().find_map(|member| {
        // A further attempt continues no run, but has begun on the branch as its retry did.
        let name = member.start.continued_branch.as_ref();
        let mut earlier = runs.iter().rev().filter(|earlier| earlier.number < member.number).flat_map(Run::branches);
        member.branch().or_else(|| earlier.find(|branch| Some(&branch.name) == name))
    })
}

/// Returns the branch that `run` belongs on, if it answers the feedback on that branch or continues a run that does.
pub fn feedback_branch<'a>(run: &'a Run, runs: &[Run]) -> Option<&'a str> {
    let has_feedback = |run: &&Run| run.retry.as_ref().is_some_and(|retry| retry.feedback.is_some());
    let answers_feedback = lineage(last_retry(run, runs)?, runs).iter().any(has_feedback);
    run.start.continued_branch.as_deref().filter(|_| answers_feedback)
}

/// Says which text by other people the task's agent has been given, if any. Such text may have steered it.
pub fn outside_text(spec: &TaskSpec, runs: &[Run]) -> Option<&'static str> {
    if spec.issue.is_some() {
        Some("its goal comes from an issue")
    } else if runs.iter().filter_map(|run| run.retry.as_ref()).any(|retry| retry.feedback.is_some()) {
        Some("its agent was given the feedback on a pull request")
    } else {
        runs.iter().any(|run| run.observed.has_read_forge).then_some("its agent has read an issue or a pull request")
    }
}

/// Returns how many of the runs have been applied or committed to a branch.
pub fn count_confirmed(runs: &[Run]) -> usize {
    runs.iter().filter(|run| run.stage() == Some(Stage::Confirmed)).count()
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::domain::run::tests::{self as runs, judged};
    use crate::domain::run::{RunEnd, Verdict};
    use crate::domain::task::TaskCommand;

    pub fn spec() -> TaskSpec {
        TaskSpec {
            dir: String::new(),
            agent_dir: None,
            group: None,
            issue: None,
            auto_sync: false,
            taken_over: None,
            on: None,
            goal: None,
            stop_when: None,
            inputs: vec![],
            audience: None,
            command: Some(TaskCommand::Shell("true".into())),
            agent: None,
            interactive: false,
            provider: None,
            model: None,
            role: "coder".into(),
            report: ReportMode::ExitCode,
            priority: 0,
            after: vec![],
            claims: vec![],
            every: None,
            reviewers: vec![],
            actions: vec![],
            setup: None,
            attempts: 1,
            apply: ApplyMode::Ask,
            budget: Default::default(),
            deliver: vec![],
            checks: vec![],
            open: false,
            arguments: vec![],
            from: None,
            trial: false,
            services: vec![],
            features: None,
            known_failures: Default::default(),
        }
    }

    fn ended(ending: Ending) -> Run {
        runs::ended(RunEnd::new(ending, None))
    }

    fn verified_and(transition: impl FnOnce(&mut Run)) -> Run {
        let mut run = judged(Verdict::Verified, true);
        transition(&mut run);
        run
    }

    fn state(attempts: u32, runs: &[Run]) -> TaskState {
        task_state(&TaskSpec { attempts, ..spec() }, runs)
    }

    #[test]
    fn a_report_decides_the_ending_whatever_the_exit_status() {
        let report = AgentReport { ending: Ending::Done, summary: None, reason: None, next: None };
        assert_eq!(ending(ReportMode::Required, Some(&report), ExitStatus::Signal(9)).0, Ending::Done);
        assert_eq!(ending(ReportMode::Required, None, ExitStatus::Code(0)).0, Ending::NoReport);
        assert_eq!(ending(ReportMode::ExitCode, None, ExitStatus::Code(0)).0, Ending::Done);
        assert_eq!(ending(ReportMode::ExitCode, None, ExitStatus::Code(1)).0, Ending::Crashed);
    }

    #[test]
    fn an_accepted_change_waits_for_review_until_it_is_confirmed() {
        assert_eq!(state(1, &[judged(Verdict::Verified, true)]), TaskState::Review);
        assert_eq!(state(1, &[judged(Verdict::Unchecked, true)]), TaskState::Review);
        assert_eq!(state(1, &[verified_and(Run::mark_written)]), TaskState::Review);
        assert_eq!(state(1, &[verified_and(|run| run.mark_applied(false, Default::default()))]), TaskState::Done);
        assert_eq!(state(1, &[verified_and(|run| run.discard(Default::default()))]), TaskState::Cancelled);
        assert_eq!(state(1, &[judged(Verdict::Verified, false)]), TaskState::Done);
        let never = TaskSpec { apply: ApplyMode::Never, ..spec() };
        assert_eq!(task_state(&never, &[judged(Verdict::Verified, true)]), TaskState::Done);
    }

    #[test]
    fn only_some_endings_earn_another_attempt() {
        for run in
            [judged(Verdict::Rejected, false), ended(Ending::Crashed), ended(Ending::NoReport), ended(Ending::Idle)]
        {
            assert_eq!(state(2, std::slice::from_ref(&run)), TaskState::Queued);
            assert_eq!(state(2, &[run.clone(), run]), TaskState::Failed);
        }
        for ending in [Ending::GaveUp, Ending::Blocked, Ending::OverBudget, Ending::NotStarted] {
            assert_eq!(state(5, &[ended(ending)]), TaskState::Failed);
        }
        assert_eq!(state(5, &[ended(Ending::Killed)]), TaskState::Cancelled);
    }

    #[test]
    fn two_lost_or_disturbed_runs_use_up_no_attempt() {
        let disturbed = runs::ended(RunEnd { was_disturbed: true, ..RunEnd::new(Ending::Crashed, None) });
        for run in [ended(Ending::Lost), disturbed] {
            assert_eq!(state(1, &vec![run.clone(); 2]), TaskState::Queued);
            assert_eq!(state(1, &vec![run.clone(); 3]), TaskState::Failed);
            assert_eq!(state(1, &[run, ended(Ending::Crashed)]), TaskState::Failed);
        }
    }
}
