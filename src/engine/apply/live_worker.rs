//! The thread that carries out the user's operations on a run while its agent keeps working.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use super::execute;
use crate::domain::event::Event;
use crate::engine::runner::job::{Job, JobMessage};
use crate::error::{ErrorContext, Result};
use crate::os::{progress, thread};
use crate::workspace::base::Base;
use crate::workspace::remove::remove_tree;

/// A handle on the thread. Dropping the handle waits for the operation in progress.
pub struct LiveApplyWorker {
    should_stop: Arc<AtomicBool>,
    sender: Sender<JobMessage>,
    thread: Option<JoinHandle<()>>,
}

impl LiveApplyWorker {
    pub fn start(main: &Job) -> Result<Self> {
        let job = main.for_live_apply()?;
        let sender = job.sender.clone();
        let should_stop = Arc::<AtomicBool>::default();
        let stop_flag = should_stop.clone();
        let serve = move || {
            let _watched = progress::watch_this_thread();
            loop {
                // An operation that was requested before the agent ended is still carried out.
                let is_last = stop_flag.load(Ordering::SeqCst);
                match run_pending_operation(&job) {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => tracing::error!("cannot carry out an operation: {}", error.chain()),
                }
                if is_last || job.next_message(None).is_none() {
                    break;
                }
            }
        };
        Ok(Self { should_stop, sender, thread: Some(thread::spawn("live-apply", serve).cannot("start the run")?) })
    }
}

impl Drop for LiveApplyWorker {
    fn drop(&mut self) {
        self.should_stop.store(true, Ordering::SeqCst);
        let _ = self.sender.send(JobMessage::Wake);
        if let Some(thread) = self.thread.take() {
            // A panic in the thread has already been logged.
            let _ = progress::while_waiting(|| thread.join());
        }
    }
}

/// Carries out the run's pending operation. Returns false if there was none.
fn run_pending_operation(job: &Job) -> Result<bool> {
    let Some(operation) = job.store.run(job.key)?.pending_operation().cloned() else { return Ok(false) };
    let result = execute::carry_out(job, &operation);
    // Anything that cannot be removed here is removed with the run's workspace, or by retention.
    let _ = Base::release(&job.project, job.holder).and_then(|()| remove_tree(&job.paths.checks_workspace(job.key)));
    if let Err(error) = result {
        let reason = error.one_line();
        let event = Event::ApplyRefused { reason: reason.clone() };
        job.update_with_events([event], |run| {
            // If this operation was recorded as done before it failed, the user may already have requested the next.
            if run.pending_operation().is_some_and(|pending| pending.id == operation.id) {
                run.refuse_operation(reason, jiff::Timestamp::now());
            }
        })?;
    }
    Ok(true)
}
