//! Examines a change: looks for its deliverables, runs its checks, and compares their tests with those of other trees.

mod conclusion;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::cache::{self, CacheEntries};
use super::checks::{self, ChecksRun};
use super::comparisons::{self, ComparisonSpec};
use super::deliverables;
use super::selection::CheckSelection;
use super::trees::SplitChange;
use crate::domain::change::Change;
use crate::domain::run::{ComparedTree, ComparisonProgress, Findings};
use crate::domain::task::Check;
use crate::engine::runner::job::Job;
use crate::error::Result;
use crate::policy::proof::{CheckOutcome, TestRuns, TreeRun};
use crate::workspace::base::Base;

/// A run of the old tests or the old source may hang, so it gets a few times as long as the change took. The base gets
/// more, because a change that cheats may take no time at all.
const COMPARISON_FACTOR: u32 = 3;
const COMPARISON_MARGIN: Duration = Duration::from_secs(10);
const BASE_FACTOR: u32 = 10;
const BASE_MARGIN: Duration = Duration::from_secs(60);

/// The change to examine. Each of its forms starts from the base.
pub struct ExaminedChange<'a> {
    /// The change to apply to the base for the checks.
    pub for_checks: &'a Change,
    /// Each path that the run wrote, with its content in the result.
    pub for_deliverables: &'a Change,
    /// What makes the tree to compare with, if that is not the base itself. For a round it is the earlier rounds' work.
    pub compared_with: Option<&'a Change>,
}

/// How far an examination goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Every comparison is made.
    Full,
    /// Every comparison is made, and no result comes from the cache.
    FullAndFresh,
    /// The base is run only where that decides whether the checks have failed. This is for an apply.
    FailuresOnly,
    /// As for `FailuresOnly`, but a test that fails gets no second try. The merge queue decides on those itself.
    FailuresOnce,
}

impl Depth {
    fn is_only_about_failures(self) -> bool {
        matches!(self, Self::FailuresOnly | Self::FailuresOnce)
    }
}

/// An examination that has gone far enough for a verdict.
pub struct Examination<'a> {
    job: &'a Job,
    base: &'a Arc<Base>,
    checks: &'a [Check],
    depth: Depth,
    not_before: Option<SystemTime>,
    /// The change that makes the tree to compare with. It is usually empty.
    before: Change,
    after: &'a Change,
    selection: CheckSelection<'a>,
    /// This is empty until a check is known or likely to run tests.
    split: SplitChange,
    run: ChecksRun,
    /// The outcomes of the other runs, each with an entry for every check.
    first_try: Option<Vec<CheckOutcome>>,
    on_base: Option<Vec<CheckOutcome>>,
    old_tests: Option<Vec<CheckOutcome>>,
    old_tests_again: Option<Vec<CheckOutcome>>,
    old_source: Option<Vec<CheckOutcome>>,
    findings: Findings,
}

/// Examines a change to the end. A kill of the run is returned as an error.
pub fn examine(
    job: &Job,
    base: &Arc<Base>,
    change: ExaminedChange<'_>,
    checks: &[Check],
    depth: Depth,
) -> Result<Findings> {
    Examination::start(job, base, change, checks, depth)?.finish(|| Ok(false))
}

/// Starts working out the baseline, which is the checks' result on the base, while the agent works.
pub fn start_baseline(job: &Job, base: &Arc<Base>) -> Result<()> {
    let selection = CheckSelection::guess(job, base, &Change::default(), &job.task.spec.checks)?;
    if selection.is_empty() {
        return Ok(());
    }
    let checks = selection.checks_for(ComparedTree::Base);
    comparisons::start(
        job,
        base,
        &ComparisonSpec { tree: ComparedTree::Base, change: Change::default(), checks, not_before: None },
    )
}

impl<'a> Examination<'a> {
    /// Makes every run that can change the verdict.
    pub fn start(
        job: &'a Job,
        base: &'a Arc<Base>,
        change: ExaminedChange<'a>,
        checks: &'a [Check],
        depth: Depth,
    ) -> Result<Self> {
        let before = change.compared_with.cloned().unwrap_or_default();
        let mut examination = Self {
            job,
            base,
            checks,
            depth,
            not_before: (depth == Depth::FullAndFresh).then(SystemTime::now),
            selection: CheckSelection::guess(job, base, &before, checks)?,
            before,
            after: change.for_checks,
            split: SplitChange::default(),
            run: ChecksRun::default(),
            first_try: None,
            on_base: None,
            old_tests: None,
            old_tests_again: None,
            old_source: None,
            findings: Findings {
                deliverables: deliverables::check_all(&job.task, &job.blobs, change.for_deliverables)?,
                ..Findings::default()
            },
        };
        if !checks.is_empty() || job.current_spec()?.setup.is_some() {
            examination.run_for_verdict()?;
            examination.conclude()?;
        }
        Ok(examination)
    }

    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// Makes the runs that can only hold the change, unless `should_give_up` says that nobody waits for them any more.
    pub fn finish(mut self, should_give_up: impl Fn() -> Result<bool>) -> Result<Findings> {
        if self.findings.proof.progress != ComparisonProgress::Running {
            return Ok(std::mem::take(&mut self.findings));
        }
        if self.old_tests.is_none() {
            self.old_tests = self.compare(ComparedTree::OldTests, &should_give_up)?;
        }
        self.old_source = self.compare(ComparedTree::OldSource, &should_give_up)?;
        let runs = self.test_runs(false);
        // A flaky test would look like changed behaviour.
        if let (Some(old_tests), Some(base), Some(_)) = (&runs.old_tests, &runs.base, &runs.old_source)
            && old_tests.has_failure_beyond(base)
            && old_tests.has_failure_beyond(&runs.change)
        {
            self.not_before = Some(SystemTime::now());
            self.old_tests_again = self.compare(ComparedTree::OldTests, &should_give_up)?;
        }
        self.conclude()?;
        if self.findings.proof.progress == ComparisonProgress::Running {
            self.findings.proof.progress = ComparisonProgress::CutShort;
        }
        Ok(std::mem::take(&mut self.findings))
    }

    fn run_for_verdict(&mut self) -> Result<()> {
        let (job, base) = (self.job, self.base);
        if !self.selection.is_empty() {
            self.start_comparisons()?;
        }
        self.run = checks::run_on_tree(job, base, self.after, self.checks)?;
        let has_unexpected_report = self.selection.add_reported(&self.run.outcomes);
        if self.selection.is_empty() || self.run.is_cut_short() || !self.needs_base() {
            return Ok(());
        }
        if has_unexpected_report {
            self.start_comparisons()?;
        }
        self.on_base = self.compare(ComparedTree::Base, &|| Ok(false))?;

        let has_new_failure = |runs: TestRuns<'_>| runs.base.is_some_and(|base| runs.change.has_failure_beyond(&base));
        let has_timed_out = self.run.outcomes.iter().any(|outcome| outcome.exit_code.is_none());
        let may_try_again = !has_timed_out && self.depth != Depth::FailuresOnce;
        if may_try_again && (has_new_failure(self.test_runs(false)) || has_new_failure(self.test_runs(true))) {
            let second = checks::run_on_tree(job, base, self.after, self.checks)?;
            self.first_try = Some(std::mem::replace(&mut self.run, second).outcomes);
        }
        // Once the change is applied, this is the baseline of the next task.
        CacheEntries::of(job, base, self.after, self.checks)?.write(&self.run.outcomes);

        self.conclude()?;
        let is_base_red = self.test_runs(false).base.is_some_and(|base| !base.is_clean());
        if is_base_red && self.findings.proof.progress == ComparisonProgress::Running {
            self.old_tests = self.compare(ComparedTree::OldTests, &|| Ok(false))?;
        }
        Ok(())
    }

    /// Returns whether the result on the base can make any difference to what is said about the change.
    fn needs_base(&self) -> bool {
        let outcomes = || self.selection.compared().map(|index| &self.run.outcomes[index]);
        if outcomes().any(CheckOutcome::has_failed_test) {
            return true;
        }
        let has_lost_tests = |index: usize| {
            self.run.outcomes[index].tests_run() == 0 && cache::has_reported_before(self.job, &self.checks[index])
        };
        outcomes().all(CheckOutcome::has_passed)
            && (!self.depth.is_only_about_failures() || self.selection.compared().any(has_lost_tests))
    }

    /// Starts the comparisons that are likely to be needed, so that they use any free slots.
    fn start_comparisons(&mut self) -> Result<()> {
        if self.depth.is_only_about_failures() {
            return Ok(());
        }
        self.split = SplitChange::of(self.job, &self.after.since(&self.before), self.checks)?;
        for tree in [ComparedTree::Base, ComparedTree::OldTests, ComparedTree::OldSource] {
            let spec = self.spec_for(tree);
            let is_needed =
                tree == ComparedTree::Base || (self.split.touches_tests && self.known_outcomes(&spec).is_none());
            if is_needed && !spec.checks.is_empty() {
                comparisons::start(self.job, self.base, &spec)?;
            }
        }
        Ok(())
    }

    fn spec_for(&self, tree: ComparedTree) -> ComparisonSpec {
        let change = match tree {
            ComparedTree::Base => self.before.clone(),
            ComparedTree::OldTests => self.before.then(&self.split.source_part),
            ComparedTree::OldSource => self.before.then(&self.split.test_part),
        };
        ComparisonSpec { tree, change, checks: self.selection.checks_for(tree), not_before: self.not_before }
    }

    /// If the tree of `spec` is that of the change or of the base, returns where its outcomes are kept.
    fn known_outcomes(&self, spec: &ComparisonSpec) -> Option<&[CheckOutcome]> {
        if spec.change.files == self.after.files {
            Some(&self.run.outcomes)
        } else if spec.tree != ComparedTree::Base && spec.change.files == self.before.files {
            Some(self.on_base.as_deref().unwrap_or_default())
        } else {
            None
        }
    }

    /// Returns the outcome of each check on `tree`, or `None` if the wait was given up.
    fn compare(
        &self,
        tree: ComparedTree,
        should_give_up: &dyn Fn() -> Result<bool>,
    ) -> Result<Option<Vec<CheckOutcome>>> {
        let spec = self.spec_for(tree);
        if let Some(known) = self.known_outcomes(&spec) {
            return Ok(Some(known.to_vec()));
        }
        if should_give_up()? {
            return Ok(None);
        }
        let on_base = self.on_base.iter().flatten().map(|outcome| Duration::from_millis(outcome.millis)).sum();
        let time_limit = match tree {
            ComparedTree::Base => self.run.duration().saturating_mul(BASE_FACTOR) + BASE_MARGIN,
            _ => self.run.duration().max(on_base).saturating_mul(COMPARISON_FACTOR) + COMPARISON_MARGIN,
        };
        let outcomes = comparisons::wait(self.job, self.base, &spec, time_limit, should_give_up)?;
        Ok(outcomes.map(|outcomes| self.selection.spread(tree, outcomes)))
    }

    /// Returns the runs of the hidden checks, or of the others.
    fn test_runs(&self, hidden: bool) -> TestRuns<'a> {
        let indexes: Vec<_> = self.selection.compared().filter(|index| self.checks[*index].hidden == hidden).collect();
        let pick = |outcomes: &Vec<CheckOutcome>| {
            TreeRun::new(indexes.iter().filter_map(|index| outcomes.get(*index)).cloned().collect())
        };
        let if_visible = |outcomes: &Option<Vec<CheckOutcome>>| outcomes.as_ref().filter(|_| !hidden).map(pick);
        TestRuns {
            checks: indexes.iter().map(|index| &self.checks[*index]).collect(),
            change: pick(&self.run.outcomes),
            first_try: self.first_try.as_ref().map(pick),
            base: self.on_base.as_ref().map(pick),
            old_tests: if_visible(&self.old_tests),
            old_tests_again: if_visible(&self.old_tests_again),
            old_source: if_visible(&self.old_source),
        }
    }
}

impl Drop for Examination<'_> {
    fn drop(&mut self) {
        comparisons::stop_all(self.job);
    }
}
