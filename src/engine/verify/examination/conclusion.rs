//! Turns the runs of an examination into its findings.

use super::Examination;
use crate::domain::run::{ChangePlace, ComparisonProgress, FindingEffect, Findings, Proof, ProofFinding, verdict};
use crate::domain::task::KnownFailures;
use crate::domain::text;
use crate::engine::verify::trees::{self, SplitChange};
use crate::error::{ErrorContext, Result};
use crate::policy::proof::{CheckOutcome, Conclusion, ProofContext, literals, special_cases, suspicious};

/// The most files that get a finding of their own for one reason.
const MAX_FILE_FINDINGS: usize = 10;

impl Examination<'_> {
    /// Brings `self.findings` up to date with the runs that have been made.
    pub(super) fn conclude(&mut self) -> Result<()> {
        let deliverables = std::mem::take(&mut self.findings.deliverables);
        let mut proof =
            if self.selection.is_empty() || self.run.is_cut_short() { Proof::default() } else { self.prove()? };
        if let Some((command, path)) = self.run.rewritten.first() {
            let paths: Vec<_> = self.run.rewritten.iter().map(|(_, path)| path).collect();
            let text = format!(
                "`{}` rewrote {}, so the checks ran on other text than would be applied",
                text::shorten(command, 80),
                text::short_list(&paths)
            );
            let place = self.after.file(path).map(|_| ChangePlace { path: path.to_string(), line: None });
            proof.findings.push(ProofFinding { place, ..ProofFinding::new(FindingEffect::Uncheck, text) });
        }
        self.findings = Findings { deliverables, proof, ..self.run.findings.clone() };

        let has_tests = self.findings.proof.tests.as_ref().is_some_and(|tests| tests.counts.passed > 0);
        let has_failed = !verdict::check_failures(&self.findings).is_empty();
        if has_tests
            && !has_failed
            && self.split.touches_tests
            && (self.old_tests.is_none() || self.old_source.is_none())
        {
            self.findings.proof.progress = ComparisonProgress::Running;
        }
        self.findings.proof.has_only_unrelated_failures &= self.has_only_compared_failures();
        Ok(())
    }

    /// Returns whether nothing has failed but checks whose tests were compared with the base.
    fn has_only_compared_failures(&self) -> bool {
        let has_failed = |index: &usize| !self.checks[*index].optional && !self.run.outcomes[*index].has_passed();
        let compared: Vec<_> = self.selection.compared().collect();
        (0..self.checks.len()).filter(has_failed).all(|index| compared.contains(&index))
            && self.findings.deliverables.iter().all(|deliverable| deliverable.problem.is_none())
    }

    /// Applies the rules, and stores the output that goes with each finding.
    fn prove(&self) -> Result<Proof> {
        let spec = self.job.current_spec()?;
        // The check of a long task's feature must pass even if it failed before.
        let is_excusable =
            |index: usize| self.run.outcomes[index].has_passed() || spec.checks.contains(&self.checks[index]);
        let context = ProofContext {
            are_tests_the_goal: false,
            goal: spec.goal.as_deref().unwrap_or_default(),
            allows_known_failures: spec.known_failures == KnownFailures::Allow
                && self.selection.compared().all(is_excusable),
            is_only_about_failures: self.depth.is_only_about_failures(),
            touches_tests: self.split.touches_tests,
            edits_existing_tests: self.split.edits_existing_tests,
            has_expected_test_files: self.split.has_expected_test_files,
            unexpected_test_files: self.split.unexpected_test_files.clone(),
        };
        let visible = self.test_runs(false).conclude(&context);
        let hidden =
            self.test_runs(true).conclude(&ProofContext { touches_tests: false, are_tests_the_goal: true, ..context });
        let both = |holds: fn(&Conclusion) -> bool| holds(&visible) && holds(&hidden);
        let has_failed_test = self.run.outcomes.iter().any(CheckOutcome::has_failed_test);
        let mut proof = Proof {
            excuses_failed_tests: has_failed_test && both(|conclusion| !conclusion.has_unexcused_failure),
            has_only_unrelated_failures: has_failed_test && both(|conclusion| !conclusion.has_own_failure),
            ..Proof::default()
        };
        for (is_hidden, findings) in [(false, visible.findings), (true, hidden.findings)] {
            for (finding, output) in findings {
                let output = (!output.trim().is_empty()).then(|| self.job.blobs.put(output.as_bytes()));
                let output = output.transpose().cannot("store a test's output")?;
                proof.findings.push(ProofFinding { is_hidden, output, ..finding });
            }
        }
        self.job.blobs.sync().cannot("store a test's output")?;
        proof.tests = visible.summary;
        proof.hidden_tests = hidden.summary;
        if !self.depth.is_only_about_failures()
            && let Some(tests) = proof.all_tests()
        {
            let have_checks_passed = self.selection.compared().all(|index| self.run.outcomes[index].has_passed());
            if have_checks_passed
                && tests.counts.passed + tests.counts.failed == 0
                && proof.with_effect(FindingEffect::Reject).next().is_none()
            {
                proof.findings.push(ProofFinding::new(FindingEffect::Uncheck, "the test runner ran no test"));
            }
            let fixed = proof.tests.as_ref().map_or(&[][..], |tests| &tests.fixed);
            let about_files = self.findings_about_files(fixed)?;
            proof.findings.extend(about_files);
        }
        Ok(proof)
    }

    /// Returns the findings that come from reading the change, and not from running it.
    fn findings_about_files(&self, fixed: &[String]) -> Result<Vec<ProofFinding>> {
        let SplitChange { runner_configs, manifests, source_edits, added_test_text, .. } = &self.split;
        let about = |effect, path: &String, what| ProofFinding {
            place: Some(ChangePlace { path: path.clone(), line: None }),
            ..ProofFinding::new(effect, format!("{path} {what}"))
        };
        let mut failing_tests = added_test_text.clone();
        let runs = self.test_runs(false);
        let has_base_broken_off = runs.base.is_some_and(|base| base.has_broken_off(&runs.change));
        if !source_edits.is_empty() {
            // If the base crashed or did not build, any of its tests may be the one that failed.
            failing_tests += &if has_base_broken_off {
                trees::text_of_all_tests(self.job, self.base, &self.before)?
            } else {
                trees::text_of_tests(self.job, self.base, &self.before, fixed)?
            };
        }
        let mut special_cases = literals::holds(source_edits, &failing_tests);
        if special_cases.is_empty() && (!fixed.is_empty() || has_base_broken_off) {
            special_cases = special_cases::holds(source_edits, &failing_tests);
        }
        let lists = [
            runner_configs
                .iter()
                .map(|path| about(FindingEffect::Hold, path, "decides how the tests run, and is changed"))
                .collect(),
            suspicious::holds(source_edits),
            suspicious::only_used_by_tests(source_edits, added_test_text),
            suspicious::tests_reading_source(source_edits, added_test_text).into_iter().collect(),
            special_cases,
            source_edits.iter().filter_map(|edit| suspicious::edited_doctest(edit, fixed)).collect(),
            manifests.iter().map(|path| about(FindingEffect::Show, path, "is a manifest, and is changed")).collect(),
        ];
        Ok(lists.into_iter().flat_map(|list: Vec<_>| list.into_iter().take(MAX_FILE_FINDINGS)).collect())
    }
}
