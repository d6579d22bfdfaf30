//! Runs the checks on the trees that a change is compared with. Each such run has a thread and a sandbox of its own. It
//! starts early if the queue has a free slot, and otherwise when its result is needed.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use super::cache::{self, CacheEntries};
use super::checks;
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::run::ComparedTree;
use crate::domain::task::{Check, TaskState};
use crate::domain::text;
use crate::engine::runner::job::{ComparisonControl, Job, JobMessage};
use crate::error::{Error, ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::os::{progress, thread};
use crate::policy::proof::{self, CheckOutcome};
use crate::workspace::base::Base;

/// How often a comparison that waits looks for a free slot, and for another runner's result.
const SLOT_POLL_INTERVAL: Duration = Duration::from_secs(1);
const CACHE_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The most comparisons that run early at one time, however many slots are free.
const MAX_EARLY_RUNS: usize = 16;

/// What one comparison is to run.
#[derive(Clone, PartialEq)]
pub struct ComparisonSpec {
    pub tree: ComparedTree,
    /// The change that turns the base into the tree.
    pub change: Change,
    pub checks: Vec<Check>,
    /// A cached result from before this time is not used. `None` allows any that has not expired.
    pub not_before: Option<SystemTime>,
}

/// The comparisons that a job has started, at most one for each tree. Dropping one ends it.
#[derive(Default)]
pub struct Comparisons(Vec<Comparison>);

struct Comparison {
    spec: ComparisonSpec,
    control: Arc<ComparisonControl>,
    wake: Sender<JobMessage>,
    result: Receiver<Result<ComparisonResult>>,
    thread: Option<JoinHandle<()>>,
}

struct ComparisonResult {
    outcomes: Vec<CheckOutcome>,
    was_cached: bool,
}

/// Starts a comparison, unless the same one has been started already.
pub fn start(job: &Job, base: &Arc<Base>, spec: &ComparisonSpec) -> Result<()> {
    let running = &mut job.comparisons.borrow_mut().0;
    if running.iter().any(|comparison| comparison.spec == *spec) {
        return Ok(());
    }
    running.retain(|comparison| comparison.spec.tree != spec.tree);
    let control = Arc::<ComparisonControl>::default();
    let side_job = job.for_comparison(spec.tree, control.clone())?;
    let wake = side_job.sender.clone();
    let (sender, result) = channel();
    let work = {
        let (base, spec, control, owner) = (base.clone(), spec.clone(), control.clone(), job.sender.clone());
        move || {
            let _watched = progress::watch_this_thread();
            let _span = tracing::error_span!("comparison", tree = %spec.tree).entered();
            // Sending fails only if nobody waits for the result any more.
            let _ = sender.send(compare(&side_job, &base, &spec, &control));
            let _ = owner.send(JobMessage::Wake);
        }
    };
    let thread = Some(thread::spawn("comparison", work).cannot("start a comparison")?);
    running.push(Comparison { spec: spec.clone(), control, wake, result, thread });
    Ok(())
}

/// Returns the outcomes of a comparison, which may take `time_limit` in all. Returns `None` as soon as `should_give_up`
/// says so. A kill of the run is returned as an error.
pub fn wait(
    job: &Job,
    base: &Arc<Base>,
    spec: &ComparisonSpec,
    time_limit: Duration,
    should_give_up: impl Fn() -> Result<bool>,
) -> Result<Option<Vec<CheckOutcome>>> {
    start(job, base, spec)?;
    let comparison = job.comparisons.borrow_mut().0.extract_if(.., |comparison| comparison.spec == *spec).next();
    let comparison = comparison.ok_or_else(|| Error::host("a comparison did not start"))?;
    comparison.control.require_within(time_limit);
    // The thread may have ended already.
    let _ = comparison.wake.send(JobMessage::Wake);
    job.set_activity(format!("checking: {}", spec.tree.describe()))?;
    loop {
        if let Some(reason) = job.kill_reason() {
            return Err(Error::refused(reason));
        }
        match comparison.result.try_recv() {
            Ok(result) => return record(job, spec, result?).map(Some),
            Err(TryRecvError::Disconnected) => return Err(Error::host("the thread of a comparison failed")),
            Err(TryRecvError::Empty) if should_give_up()? => return Ok(None),
            Err(TryRecvError::Empty) => drop(job.next_message(Some(SLOT_POLL_INTERVAL))),
        }
    }
}

/// Ends every comparison that the job has started, and waits until their sandboxes are gone.
pub fn stop_all(job: &Job) {
    job.comparisons.take();
}

/// Records the outcomes as evidence, and returns them.
fn record(job: &Job, spec: &ComparisonSpec, result: ComparisonResult) -> Result<Vec<CheckOutcome>> {
    for (check, outcome) in spec.checks.iter().zip(&result.outcomes) {
        job.event_writer.record(Event::Comparison {
            tree: spec.tree,
            check: check.name.clone(),
            exit_code: outcome.exit_code,
            tests: outcome.report.as_ref().map(proof::counts),
            millis: outcome.millis,
            cached: result.was_cached,
            output: if outcome.has_passed() { String::new() } else { text::last_lines(&outcome.end_of_output, 20) },
        });
    }
    Ok(result.outcomes)
}

/// Does the work of a comparison's thread.
fn compare(
    job: &Job,
    base: &Arc<Base>,
    spec: &ComparisonSpec,
    control: &ComparisonControl,
) -> Result<ComparisonResult> {
    let entries = CacheEntries::of(job, base, &spec.change, &spec.checks)?;
    let mut needed_since = None;
    let _locks = loop {
        if let Some(reason) = job.kill_reason() {
            return Err(Error::refused(reason));
        }
        let lock = entries.try_lock()?;
        if let Some(outcomes) = entries.read(spec.not_before) {
            return Ok(ComparisonResult { outcomes, was_cached: true });
        }
        match control.time_limit() {
            // The runner that has the lock may be paused, so the wait for it is limited.
            Some(limit) if lock.is_some() || needed_since.get_or_insert_with(Instant::now).elapsed() > limit => {
                break [lock, None];
            }
            Some(_) => drop(job.next_message(Some(CACHE_POLL_INTERVAL))),
            None => {
                if lock.is_some()
                    && let Some(slot) = take_free_slot(job)?
                {
                    break [lock, Some(slot)];
                }
                drop(lock);
                job.sleep_until_woken(SLOT_POLL_INTERVAL);
            }
        }
    };
    let outcomes = checks::run_on_tree(job, base, &spec.change, &spec.checks)?.outcomes;
    entries.write(&outcomes);
    Ok(ComparisonResult { outcomes, was_cached: false })
}

/// Takes one of the queue's slots that no task is using. A task that is admitted later does not wait for it.
fn take_free_slot(job: &Job) -> Result<Option<FileLock>> {
    // Two sandboxes at once could disturb each other through a claimed resource or a server on the host.
    let uses_shared_resource =
        job.task.spec.claims.iter().any(|claim| claim.contains(':')) || !job.task.role.network.ports.is_empty();
    if uses_shared_resource || job.is_paused() {
        return Ok(None);
    }
    let running = job.store.queue_entries(TaskState::Running)?;
    let worker = &job.task.spec.on;
    let used = running.iter().filter(|entry| !entry.scheduling.is_open && entry.scheduling.worker == *worker).count();
    let rules = job.settings()?.queue;
    let slots = worker.as_ref().map_or(Some(&rules.slots), |name| rules.workers.get(name)).copied().unwrap_or(0);
    let free = slots.saturating_sub(used).min(MAX_EARLY_RUNS);
    let directory = cache::directory(&job.paths)?;
    for number in 0..free {
        if let Some(slot) =
            FileLock::try_acquire(&directory.join(format!("slot-{number}{}", worker.as_deref().unwrap_or_default())))
                .cannot("take a slot")?
        {
            return Ok(Some(slot));
        }
    }
    Ok(None)
}

impl Drop for Comparison {
    fn drop(&mut self) {
        self.control.cancel();
        // The thread may have ended already, and a panic in it has been logged.
        let _ = self.wake.send(JobMessage::Wake);
        if let Some(thread) = self.thread.take() {
            let _ = progress::while_waiting(|| thread.join());
        }
    }
}
