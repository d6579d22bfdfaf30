//! Decides what the tests prove about a change, from up to four runs of its checks. `docs/verdict.md` lists the rules.
//!
//! | Run | Source | Tests and their configuration |
//! |---|---|---|
//! | base | old | old |
//! | change | new | new |
//! | old tests | new | old |
//! | old source | old | new |

mod comparison;
mod failures;
pub mod files;
pub mod literals;
pub mod rust_source;
pub mod special_cases;
pub mod suspicious;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::domain::run::{FindingEffect, ProofFinding, TestCounts, TestSummary};
use crate::domain::task::Check;
use crate::domain::test_report::{ReportProblem, TestReport, TestStatus};
use crate::domain::text;

/// The most ids in each list of a [`TestSummary`], which is stored with the run.
const MAX_LISTED_TESTS: usize = 5000;
/// How many tests' output a finding includes.
const MAX_OUTPUTS: usize = 10;

/// How one check ended on one tree.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckOutcome {
    /// This is `None` if the check did not end by itself, or never started.
    pub exit_code: Option<i32>,
    pub millis: u64,
    pub report: Option<TestReport>,
    pub end_of_output: String,
}

/// The outcomes of a list of checks on one tree.
pub struct TreeRun {
    outcomes: Vec<CheckOutcome>,
    /// The tests of all the checks.
    tests: TestReport,
}

/// The runs that have been made of a list of required checks. Each has one outcome for each of the checks.
pub struct TestRuns<'a> {
    pub checks: Vec<&'a Check>,
    pub change: TreeRun,
    /// The change's earlier run, if it was run twice because a test newly failed.
    pub first_try: Option<TreeRun>,
    pub base: Option<TreeRun>,
    pub old_tests: Option<TreeRun>,
    /// The second run of the old tests, if the first had a new failure.
    pub old_tests_again: Option<TreeRun>,
    pub old_source: Option<TreeRun>,
}

/// What the rules need to know about the task and the change.
#[derive(Default)]
pub struct ProofContext<'a> {
    pub goal: &'a str,
    /// Whether making these tests pass is the goal, whatever `goal` says. That is so for the tests of hidden checks.
    pub are_tests_the_goal: bool,
    pub allows_known_failures: bool,
    /// Whether all that matters is if the checks have failed, as when they run again for an apply.
    pub is_only_about_failures: bool,
    /// Whether the change touches a test or the tests' configuration.
    pub touches_tests: bool,
    /// Whether it edits or deletes a test file that the base has. A base may also fail only because it has no tests
    /// yet.
    pub edits_existing_tests: bool,
    /// Whether it touches a test file that the task names under `deliver`, and so expects to change.
    pub has_expected_test_files: bool,
    /// The other test files that it touches.
    pub unexpected_test_files: Vec<String>,
}

/// What the rules conclude.
#[derive(Default)]
pub struct Conclusion {
    /// This is `None` if none of the checks had a test report.
    pub summary: Option<TestSummary>,
    /// Each finding, with the output that shows it, which may be empty.
    pub findings: Vec<(ProofFinding, String)>,
    /// Whether a check failed, or has failed tests, in a way that counts against the change.
    pub has_unexcused_failure: bool,
    /// Whether a check failed for another reason than tests that fail on the base too and were not the goal.
    pub has_own_failure: bool,
}

impl CheckOutcome {
    pub fn has_passed(&self) -> bool {
        self.exit_code == Some(0)
    }

    fn count(&self, status: TestStatus) -> usize {
        self.report.as_ref().map_or(0, |report| report.count(status))
    }

    pub fn is_worth_caching(&self) -> bool {
        self.has_passed() || (self.exit_code.is_some() && self.count(TestStatus::Passed) > 0)
    }

    pub fn has_failed_test(&self) -> bool {
        self.count(TestStatus::Failed) > 0
    }

    pub fn tests_run(&self) -> usize {
        self.report.as_ref().map_or(0, TestReport::ran)
    }

    fn problem(&self) -> Option<&ReportProblem> {
        self.report.as_ref()?.problem.as_ref()
    }
}

impl TreeRun {
    pub fn new(outcomes: Vec<CheckOutcome>) -> Self {
        let mut tests = TestReport::default();
        for report in outcomes.iter().filter_map(|outcome| outcome.report.as_ref()) {
            tests.merge(report);
        }
        Self { outcomes, tests }
    }

    pub fn has_report(&self) -> bool {
        self.outcomes.iter().any(|outcome| outcome.report.is_some())
    }

    /// Returns whether every check exited 0 and no test failed.
    pub fn is_clean(&self) -> bool {
        self.outcomes.iter().all(CheckOutcome::has_passed) && self.failed().next().is_none()
    }

    pub fn failed(&self) -> impl Iterator<Item = &String> {
        self.tests.with_status(TestStatus::Failed)
    }

    /// Returns whether a check failed here without naming a failed test, before it had run as many tests as in `whole`.
    pub fn has_broken_off(&self, whole: &Self) -> bool {
        let mut pairs = self.outcomes.iter().zip(&whole.outcomes);
        pairs.any(|(outcome, whole)| whole.tests_run() > 0 && comparison::has_failed_to_run_tests(outcome, Some(whole)))
    }

    /// Returns whether a test fails here that does not fail in `other`.
    pub fn has_failure_beyond(&self, other: &Self) -> bool {
        self.failed().any(|id| !other.has_failed(id))
    }

    /// Returns whether the test `id` itself failed, or the group that it belongs to failed to load.
    fn has_failed(&self, id: &str) -> bool {
        let is_listed = self.tests.contains(id) || self.tests.failed_group_of(id).is_some();
        is_listed && self.tests.status_of(id) == Some(TestStatus::Failed)
    }

    fn has_passed(&self, id: &str) -> bool {
        self.tests.status_of(id) == Some(TestStatus::Passed)
    }

    /// Returns the output of the tests `ids`, or else the end of the output of the checks that failed.
    fn output_of(&self, ids: &[String]) -> String {
        let outputs = ids.iter().filter_map(|id| Some(format!("── {id}\n{}\n", self.tests.output(id)?.trim_end())));
        let outputs: Vec<_> = outputs.take(MAX_OUTPUTS).collect();
        if !outputs.is_empty() {
            return outputs.join("\n");
        }
        let failed = self.outcomes.iter().filter(|outcome| !outcome.has_passed());
        failed.map(|outcome| outcome.end_of_output.as_str()).collect()
    }
}

impl Conclusion {
    fn add(&mut self, effect: FindingEffect, text: String, output: String) {
        self.findings.push((ProofFinding::new(effect, text), output));
    }

    /// Adds a finding that names the tests `ids`, if there are any. `run` is the run whose output shows it.
    fn add_about(&mut self, effect: FindingEffect, text: &str, ids: &[String], run: Option<&TreeRun>) {
        if !ids.is_empty() {
            let names: Vec<_> = ids.iter().map(|id| text::shorten(id, 150)).collect();
            let output = run.map(|run| run.output_of(ids)).unwrap_or_default();
            self.add(effect, format!("{text}: {}", text::short_list(&names)), output);
        }
    }
}

impl TestRuns<'_> {
    /// Applies the rules to the runs that have been made so far.
    pub fn conclude(&self, context: &ProofContext<'_>) -> Conclusion {
        let mut conclusion = Conclusion::default();
        let tests = &self.change.tests;
        let mut summary = TestSummary { counts: counts(tests), ..TestSummary::default() };
        self.judge_reports(&mut conclusion);
        self.judge_failures(context, &mut summary, &mut conclusion);
        // A comparison with a report that is partly unread would find tests missing that are not.
        let is_comparable = tests.problem.is_none() && tests.ran() > 0 && !context.is_only_about_failures;
        if is_comparable && let Some(base) = &self.base {
            self.compare(base, context, &mut summary, &mut conclusion);
        }
        conclusion.add_about(
            FindingEffect::Hold,
            "flaky tests failed once and passed once",
            &summary.flaky,
            self.first_try.as_ref().or(self.old_tests.as_ref()),
        );
        let lists = [
            &mut summary.fixed,
            &mut summary.added,
            &mut summary.broken,
            &mut summary.already_failing,
            &mut summary.flaky,
        ];
        for list in lists {
            list.truncate(MAX_LISTED_TESTS);
        }
        let is_unread = tests.problem.is_some() && tests.ran() == 0;
        conclusion.summary = (self.change.has_report() && !is_unread).then_some(summary);
        conclusion
    }

    /// Finds the checks that exited 0 with no test results, or with results that cannot be read.
    fn judge_reports(&self, conclusion: &mut Conclusion) {
        for (index, (check, outcome)) in self.checks.iter().zip(&self.change.outcomes).enumerate() {
            let name = text::shorten(&check.name, 80);
            if let Some(problem) = outcome.problem() {
                let effect = if outcome.has_passed() { FindingEffect::Hold } else { FindingEffect::Show };
                conclusion.add(effect, format!("check `{name}` has no usable test report: {problem}"), String::new());
            }
            let on_base =
                self.base.as_ref().and_then(|base| base.outcomes.get(index)).map_or(0, CheckOutcome::tests_run);
            let is_unreadable = matches!(outcome.problem(), Some(ReportProblem::Unreadable(_)));
            if outcome.has_passed() && outcome.tests_run() == 0 && on_base > 0 && !is_unreadable {
                let text = format!("check `{name}` exited 0 but no test ran, and on the base it ran {on_base}");
                conclusion.add(FindingEffect::Reject, text, outcome.end_of_output.clone());
                conclusion.has_own_failure = true;
            }
        }
    }
}

pub fn counts(report: &TestReport) -> TestCounts {
    TestCounts {
        passed: report.count(TestStatus::Passed),
        failed: report.count(TestStatus::Failed),
        skipped: report.count(TestStatus::Skipped),
    }
}
