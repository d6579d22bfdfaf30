//! Chooses the checks that are compared with other trees. Those are the required checks that run tests.

use super::cache;
use crate::domain::change::Change;
use crate::domain::path::RelPath;
use crate::domain::run::ComparedTree;
use crate::domain::task::Check;
use crate::engine::runner::job::Job;
use crate::error::{ErrorContext, Result};
use crate::policy::proof::{CheckOutcome, files};
use crate::workspace::base::Base;

/// A list of checks, and which of them run tests.
pub struct CheckSelection<'a> {
    checks: &'a [Check],
    runs_tests: Vec<bool>,
}

impl<'a> CheckSelection<'a> {
    /// Guesses which checks run tests, before any has run. It reads their scripts from `base` with `before` applied, so
    /// that a change cannot hide a test runner by editing them.
    pub fn guess(job: &Job, base: &Base, before: &Change, checks: &'a [Check]) -> Result<Self> {
        let mut runs_tests = Vec::new();
        for check in checks {
            let mut is_likely =
                check.report.is_some() || files::mentions_runner(&check.run) || cache::has_reported_before(job, check);
            for script in files::scripts_of(&check.run, &job.task.spec.dir) {
                let content =
                    base.read(before, &RelPath::new(&script), &job.blobs).cannot(format_args!("read {script}"))?;
                is_likely |= content.is_some_and(|content| files::mentions_runner(&String::from_utf8_lossy(&content)));
            }
            runs_tests.push(is_likely && !check.optional);
        }
        Ok(Self { checks, runs_tests })
    }

    /// Adds the required checks that have had a test report against expectation. Returns whether there were any.
    pub fn add_reported(&mut self, outcomes: &[CheckOutcome]) -> bool {
        let before = self.runs_tests.clone();
        for ((check, outcome), runs_tests) in self.checks.iter().zip(outcomes).zip(&mut self.runs_tests) {
            *runs_tests |= outcome.report.is_some() && !check.optional;
        }
        self.runs_tests != before
    }

    pub fn is_empty(&self) -> bool {
        !self.runs_tests.contains(&true)
    }

    /// Returns the indexes of the checks to compare. Beside a check with a test runner, that includes one that only
    /// names a test file, because an edit to that file no longer holds the change by itself.
    pub fn compared(&self) -> impl Iterator<Item = usize> {
        let names_test = |check: &Check| {
            !check.optional
                && !self.is_empty()
                && files::scripts_of(&check.run, "").iter().any(|path| path.contains('/') && files::is_test_path(path))
        };
        (0..self.checks.len()).filter(move |index| self.runs_tests[*index] || names_test(&self.checks[*index]))
    }

    /// Returns the checks to run on `tree`: the compared ones, and any that may build something for them. A hidden
    /// check is compared only with the base.
    pub fn checks_for(&self, tree: ComparedTree) -> Vec<Check> {
        self.indexes_for(tree).into_iter().map(|index| self.checks[index].clone()).collect()
    }

    /// Turns the outcomes of [`Self::checks_for`] into a list with one entry for every check.
    pub fn spread(&self, tree: ComparedTree, outcomes: Vec<CheckOutcome>) -> Vec<CheckOutcome> {
        let mut spread = vec![CheckOutcome::default(); self.checks.len()];
        for (index, outcome) in self.indexes_for(tree).into_iter().zip(outcomes) {
            spread[index] = outcome;
        }
        spread
    }

    fn indexes_for(&self, tree: ComparedTree) -> Vec<usize> {
        let wanted: Vec<_> =
            self.compared().filter(|index| tree == ComparedTree::Base || !self.checks[*index].hidden).collect();
        let last_in_shared_sandbox = wanted.iter().copied().rfind(|index| self.checks[*index].files.is_none());
        let is_run = |index: &usize| {
            wanted.contains(index)
                || (self.checks[*index].may_prepare_later_checks() && Some(*index) < last_in_shared_sandbox)
        };
        (0..self.checks.len()).filter(is_run).collect()
    }
}
