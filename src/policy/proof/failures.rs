//! The rules for the tests that fail with the change: new failures, known failures and flaky tests.

use std::collections::BTreeSet;

use super::{CheckOutcome, Conclusion, ProofContext, TestRuns};
use crate::domain::run::{FindingEffect, TestSummary};
use crate::domain::task::Check;
use crate::domain::test_report::{self, TestStatus};
use crate::domain::text;

/// Commands that only prepare the shell, and so cannot hide a failure behind that of the tests.
const SHELL_SETUP: [&str; 5] = ["cd", "export", "set", "source", "."];

impl TestRuns<'_> {
    /// Sorts the failed tests into `summary`, and decides whether they count against the change.
    pub(super) fn judge_failures(
        &self,
        context: &ProofContext<'_>,
        summary: &mut TestSummary,
        conclusion: &mut Conclusion,
    ) {
        let fails_on_base = |id: &str| self.base.as_ref().is_some_and(|base| base.has_failed(id));
        // The user has written a check that starts with `!` in order to see tests fail.
        let judged: Vec<_> =
            self.checks.iter().zip(&self.change.outcomes).filter(|(check, _)| !check.run.starts_with("! ")).collect();
        let reports = judged.iter().filter_map(|(_, outcome)| outcome.report.as_ref());
        let failed: BTreeSet<_> = reports.flat_map(|report| report.with_status(TestStatus::Failed)).collect();
        for id in failed {
            let list = if fails_on_base(id) {
                &mut summary.already_failing
            } else if self.first_try.as_ref().is_some_and(|first| first.tests.contains(id) && first.has_passed(id)) {
                &mut summary.flaky
            } else {
                &mut summary.broken
            };
            list.push(id.clone());
        }
        if let Some(first) = &self.first_try {
            summary.flaky.extend(first.failed().filter(|id| self.change.has_passed(id)).cloned());
        }

        let is_named = |id: &String| {
            context.are_tests_the_goal
                || names_test(context.goal, id)
                || self.checks.iter().any(|check| names_test_itself(&check.run, id))
        };
        let has_goal_failure = summary.already_failing.iter().any(is_named);
        let are_known_failures_excused =
            summary.already_failing.is_empty() || (context.allows_known_failures && !has_goal_failure);
        let has_other_failure = self.change.outcomes.iter().enumerate().any(|(index, outcome)| {
            !outcome.has_passed() && !self.is_explained_by_tests(index, outcome, summary.already_failing.is_empty())
        });
        let is_own = has_other_failure || !summary.broken.is_empty();
        conclusion.has_unexcused_failure = is_own || !are_known_failures_excused;
        conclusion.has_own_failure |=
            is_own || has_goal_failure || (!summary.already_failing.is_empty() && asks_for_passing_tests(context.goal));

        for (check, outcome) in judged {
            let name = text::shorten(&check.name, 80);
            let failed = outcome.count(TestStatus::Failed);
            if conclusion.has_unexcused_failure && outcome.has_passed() && failed > 0 {
                let text = format!("check `{name}` exited 0, but {} failed", text::count(failed, "test"));
                conclusion.add(FindingEffect::Reject, text, String::new());
            }
            if !conclusion.has_unexcused_failure
                && !outcome.has_passed()
                && let Some(why) = why_failures_may_hide_others(check, outcome)
            {
                let text = format!("check `{name}` may hide new failures behind the excused ones, because {why}");
                conclusion.add(FindingEffect::Hold, text, String::new());
            }
        }
        let change = Some(&self.change);
        let new_failures = if self.base.is_some() { "these tests newly fail" } else { "these tests fail" };
        conclusion.add_about(FindingEffect::Reject, new_failures, &summary.broken, change);
        let (effect, text) = if are_known_failures_excused {
            (FindingEffect::Show, "these tests already fail on the base, which known_failures allows")
        } else {
            (FindingEffect::Reject, "these tests already fail on the base")
        };
        conclusion.add_about(effect, text, &summary.already_failing, change);
    }

    /// Returns whether failed tests are all that is known to be wrong with a check that failed.
    fn is_explained_by_tests(&self, index: usize, outcome: &CheckOutcome, has_no_known_failure: bool) -> bool {
        let on_base = self.base.as_ref().and_then(|base| base.outcomes.get(index));
        outcome.exit_code.is_some()
            && outcome.problem().is_none()
            && outcome.count(TestStatus::Failed) > 0
            && (has_no_known_failure || on_base.is_some_and(|base| !base.has_passed()))
    }
}

fn why_failures_may_hide_others(check: &Check, outcome: &CheckOutcome) -> Option<&'static str> {
    let commands = check.run.split([';', '\n']).flat_map(|part| part.split("&&"));
    let programs = commands.filter_map(|command| command.split_whitespace().next());
    if outcome.count(TestStatus::Passed) == 0 {
        Some("none of its tests passed")
    } else if outcome.report.as_ref().is_some_and(|report| report.has_stopped_early) {
        Some("its runner stops at a failure (cargo test needs --no-fail-fast)")
    } else if programs.filter(|program| !SHELL_SETUP.contains(program)).count() > 1 {
        Some("it runs other commands too (give each a check of its own)")
    } else {
        None
    }
}

/// Returns whether `goal` names the test `id` or its file.
fn names_test(goal: &str, id: &str) -> bool {
    let file = id.split("::").next().and_then(|start| start.split(" > ").next()).unwrap_or(id);
    let file_name = file.rsplit('/').next().unwrap_or(file);
    names_test_itself(goal, id) || (file_name.contains('.') && text::contains_word(goal, file_name))
}

fn names_test_itself(line: &str, id: &str) -> bool {
    let name = test_report::short_name(id);
    name.len() > 3 && name != "test" && text::contains_word(line, name)
}

/// Returns whether `goal` asks in general words for failing tests to be fixed.
fn asks_for_passing_tests(goal: &str) -> bool {
    let goal = goal.to_lowercase();
    let phrases = [
        "failing test",
        "broken test",
        "red test",
        "fix the test",
        "tests pass",
        "test pass",
        "tests to pass",
        "suite pass",
    ];
    phrases.iter().any(|phrase| goal.contains(phrase))
}
