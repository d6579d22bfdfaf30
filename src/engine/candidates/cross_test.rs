//! Runs the tests that the other candidates add on one candidate's source.

use std::sync::Arc;

use jiff::Timestamp;

use crate::domain::candidate::{Candidate, CrossTestResult};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::run::{ComparedTree, Run};
use crate::domain::test_report::{TestReport, TestStatus};
use crate::engine::runner::job::Job;
use crate::engine::verify::selection::CheckSelection;
use crate::engine::verify::trees::SplitChange;
use crate::engine::verify::{cache, checks};
use crate::error::{Error, ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::workspace::base::Base;
use crate::workspace::merge::{ChangeOrigin, MergeStyle, MergeTarget, Merger};

/// Returns the candidates whose new tests have not been tried on `candidate`.
pub fn missing<'a>(candidate: &Candidate, candidates: &'a [Candidate]) -> Vec<&'a Candidate> {
    let results = candidate.run.as_ref().map_or(&[][..], Run::cross_tests);
    let is_missing = |other: &&Candidate| {
        other.task.key != candidate.task.key
            && other.new_test_count() > 0
            && other.judged_run().is_some_and(|run| results.iter().all(|result| result.tests_of != run.key))
    };
    candidates.iter().filter(is_missing).collect()
}

/// Carries out the operation. Tests that cannot be run are recorded as such, and say nothing against the change.
pub fn run(job: &Job) -> Result<()> {
    let candidates = super::ranked(&job.store, &job.task)?;
    let own = Candidate { task: job.task.clone(), run: Some(job.run()?) };
    let prepared = prepare(job);
    for other in missing(&own, &candidates) {
        let Some(other_run) = other.judged_run() else { continue };
        let tests_of = other.task.run_id(other_run.number);
        let result =
            prepared.as_ref().map_err(Error::clone).and_then(|(base, _)| count_passing(job, base, other, other_run));
        let event = match &result {
            Ok(passed) => Some(Event::CrossTest { tests_of, passed: *passed, total: other.new_test_count() }),
            Err(_) if job.kill_reason().is_some() => None,
            Err(error) => {
                Some(Event::Note { text: format!("the tests of {tests_of} were not run on it: {}", error.one_line()) })
            }
        };
        let result = CrossTestResult { tests_of: other_run.key, passed: result.ok() };
        job.update_with_events(event, |run| run.record_cross_test(result))?;
    }
    job.update(|run| run.complete_operation(Timestamp::now()))
}

/// Waits for a turn, because no more candidates are tested at once than the queue has slots. Returns the group's base,
/// and the lock that holds the turn.
fn prepare(job: &Job) -> Result<(Arc<Base>, FileLock)> {
    let number = job.task.spec.group.as_ref().map_or(0, |group| group.number);
    let turn =
        cache::directory(&job.paths)?.join(format!("cross-test-{}", number % job.settings()?.queue.slots.max(1)));
    let lock = FileLock::acquire_unless_cancelled(&turn, &job.project.cancel).cannot("wait for a slot")?;
    let base = super::base::pinned(job)?.ok_or_else(|| Error::host("the base of the candidates is gone"))?;
    Ok((Arc::new(base), lock))
}

/// Runs the checks on the job's source with the tests of `other`, and counts how many of its new tests pass.
fn count_passing(job: &Job, base: &Arc<Base>, other: &Candidate, other_run: &Run) -> Result<usize> {
    if let Some(reason) = job.kill_reason() {
        return Err(Error::refused(reason));
    }
    let checks = job.current_spec()?.checks;
    let merger = Merger::new(&job.project, &job.blobs, MergeStyle::AdjacentEdits);
    let mut target = MergeTarget::base(base);
    let own_source = SplitChange::of(job, &job.store.change(job.key)?, &checks)?.source_part;
    target.push(&merger.merge(&target, &own_source, ChangeOrigin::default())?.into_clean()?);
    let other_tests = SplitChange::of(job, &job.store.change(other_run.key)?, &checks)?.test_part;
    let merged = merger.merge(&target, &other_tests, ChangeOrigin::default())?;
    target.push(&merged.change);
    for conflict in merged.conflicts {
        // In Rust the tests share a file with the source, so the other's file would bring its source along.
        let files = conflict.take_theirs.clone().filter(|_| !conflict.path.as_bytes().ends_with(b".rs"));
        target.push(&Change::from_files(files.ok_or_else(|| Error::refused(format!("they conflict in {conflict}")))?));
    }
    let selected = CheckSelection::guess(job, base, &Change::default(), &checks)?.checks_for(ComparedTree::OldTests);
    // The results of these checks are not the run's own, and must not pass for them in its evidence.
    let side_job = job.for_comparison(ComparedTree::OldTests, Arc::default())?;
    let mut report = TestReport::default();
    let outcomes = checks::run_on_tree(&side_job, base, &target.stacked, &selected)?.outcomes;
    if other.added_tests().is_empty() {
        return Ok(outcomes.iter().all(|outcome| outcome.has_passed()).into());
    }
    for outcome in outcomes {
        report.merge(&outcome.report.unwrap_or_default());
    }
    Ok(other.added_tests().iter().filter(|id| report.status_of(id) == Some(TestStatus::Passed)).count())
}
