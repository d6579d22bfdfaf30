//! The rules that compare a change's tests with the runs of the base, the old tests and the old source.

use std::collections::BTreeSet;

use super::{CheckOutcome, Conclusion, ProofContext, TestRuns, TreeRun};
use crate::domain::run::{ChangePlace, FindingEffect, ProofFinding, TestSummary};
use crate::domain::test_report::TestStatus::{Failed, Passed, Skipped};

impl TestRuns<'_> {
    pub(super) fn compare(
        &self,
        base: &TreeRun,
        context: &ProofContext<'_>,
        summary: &mut TestSummary,
        conclusion: &mut Conclusion,
    ) {
        summary.fixed = base.failed().filter(|id| self.change.has_passed(id)).cloned().collect();
        summary.added = self.added_tests(base, context);
        if conclusion.has_unexcused_failure {
            return;
        }
        if !context.touches_tests {
            // The base is then the run of the new tests on the old source.
            let needs_the_change = !summary.fixed.is_empty() || base.has_broken_off(&self.change);
            summary.needs_the_change = (needs_the_change || base.has_report()).then_some(needs_the_change);
        }
        self.compare_with_base(base, context, summary, conclusion);
        if let Some(old_tests) = &self.old_tests {
            self.compare_with_old_tests(base, old_tests, context, summary, conclusion);
        }
        if let Some(old_source) = &self.old_source {
            self.compare_with_old_source(old_source, context, summary, conclusion);
        }
    }

    /// Lists the tests that only the change has. A base that stopped early or did not build lacks tests that are not
    /// new, so the run of the old tests has the last word.
    fn added_tests(&self, base: &TreeRun, context: &ProofContext<'_>) -> Vec<String> {
        let is_base_whole = base.has_report()
            && !base.tests.has_stopped_early
            && base.tests.problem.is_none()
            && !base.has_broken_off(&self.change);
        let old_tests = self
            .old_tests
            .as_ref()
            .filter(|run| run.has_report() && !run.tests.has_stopped_early && !run.has_broken_off(base));
        if !is_base_whole && (!context.touches_tests || old_tests.is_none()) {
            return Vec::new();
        }
        let is_old = |id: &str| {
            let is_in_old_tests = old_tests.is_some_and(|run| run.tests.contains(id));
            let was_not_loaded = base.tests.failed_group_of(id).is_some() && !context.touches_tests;
            base.tests.contains(id) || is_in_old_tests || was_not_loaded
        };
        // If the base only counted its passing tests, any of the named tests may be among them.
        let is_new = |id: &&String| !is_old(id) && base.tests.unnamed_passed == 0;
        self.change
            .tests
            .ids()
            .filter(is_new)
            .filter(|id| self.change.tests.status_of(id) != Some(Skipped))
            .cloned()
            .collect()
    }

    /// Finds the tests that the change has removed or skipped.
    fn compare_with_base(
        &self,
        base: &TreeRun,
        context: &ProofContext<'_>,
        summary: &TestSummary,
        conclusion: &mut Conclusion,
    ) {
        let (before, after) = (&base.tests, &self.change.tests);
        if base.outcomes.iter().any(|outcome| outcome.exit_code.is_none()) {
            let text = "the checks did not run to their end on the base, so the comparison with it is incomplete";
            conclusion.add(FindingEffect::Hold, text.into(), base.output_of(&[]));
        } else if let Some(problem) = &before.problem {
            conclusion.add(
                FindingEffect::Show,
                format!("the base has no usable test report: {problem}"),
                String::new(),
            );
        }
        if after.has_stopped_early && !self.change.is_clean() {
            return;
        }

        // The cases of a parametrised test get new ids when one is added, so only their number is compared.
        let is_renumbered = |id: &str| {
            let cases = before.count_cases(id, &[Passed, Failed]);
            cases > 0 && after.count_cases(id, &[Passed]) >= cases
        };
        let with_status_now = |status_before, status_now| -> Vec<String> {
            let has_become = |id: &&String| after.status_of(id) == status_now && !is_renumbered(id);
            before.with_status(status_before).filter(has_become).cloned().collect()
        };
        // A wrong test that the task was to correct may have been renamed.
        let may_be_renamed =
            context.has_expected_test_files && context.unexpected_test_files.is_empty() && !summary.added.is_empty();
        let if_missing = if may_be_renamed { FindingEffect::Hold } else { FindingEffect::Uncheck };
        let findings = [
            (if_missing, "these tests failed on the base and are now missing", Failed, None),
            (FindingEffect::Uncheck, "these tests failed on the base and are now skipped", Failed, Some(Skipped)),
            (FindingEffect::Hold, "these tests passed on the base and are now skipped", Passed, Some(Skipped)),
            (FindingEffect::Show, "these tests are gone or renamed", Passed, None),
        ];
        for (effect, text, status_before, status_now) in findings {
            let run = (status_before == Failed).then_some(base);
            conclusion.add_about(effect, text, &with_status_now(status_before, status_now), run);
        }
        if after.ran() < before.ran() {
            let text = format!("fewer tests ran: {}, where the base ran {}", after.ran(), before.ran());
            conclusion.add(FindingEffect::Hold, text, String::new());
        }
        if base.is_clean() && base.has_report() {
            let new_and_skipped: Vec<_> =
                after.with_status(Skipped).filter(|id| !before.contains(id)).cloned().collect();
            conclusion.add_about(FindingEffect::Show, "these new tests are skipped", &new_and_skipped, None);
        }
    }

    /// Finds the tests that pass only because they, or their configuration, have been edited.
    fn compare_with_old_tests(
        &self,
        base: &TreeRun,
        old_tests: &TreeRun,
        context: &ProofContext<'_>,
        summary: &mut TestSummary,
        conclusion: &mut Conclusion,
    ) {
        let is_unfixed = |id: &String| match old_tests.tests.status_of(id) {
            Some(status) => status == Failed,
            None => !old_tests.is_clean() && self.change.is_clean(),
        };
        let unfixed: Vec<_> = summary.fixed.extract_if(.., |id| is_unfixed(id)).collect();
        let text = "these tests still fail without the change's edits to the tests";
        conclusion.add_about(FindingEffect::Uncheck, text, &unfixed, Some(old_tests));

        let newly_failing = old_tests.failed().filter(|id| !base.has_failed(id) && !self.change.has_failed(id));
        let (flaky, changed): (Vec<_>, Vec<_>) = newly_failing
            .cloned()
            .partition(|id| self.old_tests_again.as_ref().is_some_and(|again| again.has_passed(id)));
        summary.flaky.extend(flaky);
        let text = "behaviour has changed, since the old versions of these tests fail";
        conclusion.add_about(FindingEffect::Hold, text, &changed, Some(old_tests));

        // What is left is a check that fails without naming a test, because its tests do not build or do not finish.
        let has_unexplained_failure = |run: &TreeRun, index: usize| {
            run.outcomes.get(index).is_some_and(|outcome| has_failed_to_run_tests(outcome, base.outcomes.get(index)))
        };
        let Some(index) = (0..self.checks.len()).find(|index| has_unexplained_failure(old_tests, *index)) else {
            return;
        };
        if has_unexplained_failure(base, index) && context.edits_existing_tests {
            let text = "the checks still fail without the change's edits to the tests";
            conclusion.add(FindingEffect::Uncheck, text.into(), old_tests.output_of(&[]));
        } else if unfixed.is_empty()
            && base.outcomes.get(index).is_some_and(|outcome| outcome.has_passed() || outcome.tests_run() > 0)
        {
            let text = "the old versions of the tests no longer build or finish";
            conclusion.add(FindingEffect::Hold, text.into(), old_tests.output_of(&[]));
        }
    }

    /// Counts the tests that fail without the change's source, and holds a change whose tests all pass without it.
    fn compare_with_old_source(
        &self,
        old_source: &TreeRun,
        context: &ProofContext<'_>,
        summary: &mut TestSummary,
        conclusion: &mut Conclusion,
    ) {
        let failing: BTreeSet<_> = old_source.failed().filter(|id| self.change.has_passed(id)).collect();
        // If a test is missing although nothing stopped the runner, it does not build or does not exist without the
        // new source.
        let is_missing_conclusive = !old_source.tests.has_stopped_early || old_source.failed().next().is_none();
        let fails_without = |id: &&String| match old_source.tests.status_of(id) {
            Some(status) => status == Failed,
            None => is_missing_conclusive,
        };
        summary.added_failing_without = summary.added.iter().filter(fails_without).count();
        let counted: BTreeSet<_> = summary.added.iter().chain(&summary.fixed).collect();
        let is_edited = |id: &&&String| !counted.contains(**id) && self.change.tests.contains(id);
        summary.edited_failing_without = failing.iter().filter(is_edited).count();

        let does_not_build = old_source.has_broken_off(&self.change);
        let needs_the_change = !failing.is_empty() || summary.added_failing_without > 0 || does_not_build;
        summary.needs_the_change = Some(needs_the_change);
        if !needs_the_change && let Some(path) = context.unexpected_test_files.first() {
            let finding = ProofFinding {
                place: Some(ChangePlace { path: path.clone(), line: None }),
                ..ProofFinding::new(FindingEffect::Hold, "tests were edited, but no test fails without this change")
            };
            conclusion.findings.push((finding, String::new()));
        }
    }
}

/// Returns whether a check failed with no failed test, before it had run as many tests as in `whole`. A check that runs
/// all of its tests may still fail for another reason, such as a threshold for coverage.
pub(super) fn has_failed_to_run_tests(outcome: &CheckOutcome, whole: Option<&CheckOutcome>) -> bool {
    let expected = whole.map_or(0, CheckOutcome::tests_run).max(1);
    !outcome.has_passed()
        && outcome.count(Failed) == 0
        && (outcome.exit_code.is_none() || outcome.tests_run() < expected)
}
