//! The thread that carries out the user's operations and syncs on a run while its agent keeps working.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use super::execute;
use crate::domain::event::Event;
use crate::engine::ipc::commands::{CommandResponder, RunReply};
use crate::engine::runner::job::{Job, JobMessage};
use crate::engine::sync::LiveSync;
use crate::engine::sync::automatic::ProjectWatcher;
use crate::error::{ErrorContext, Result};
use crate::os::{progress, thread};
use crate::workspace::base::Base;
use crate::workspace::remove::remove_tree;

/// How long the automatic sync waits after it could not read the project.
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// A handle on the thread. Dropping the handle waits for the operation in progress.
pub struct LiveApplyWorker {
    should_stop: Arc<AtomicBool>,
    sender: Sender<JobMessage>,
    /// The requests for a sync. They have their own channel, because running the checks empties the job's inbox.
    sync_requests: Sender<CommandResponder>,
    thread: Option<JoinHandle<()>>,
}

impl LiveApplyWorker {
    pub fn start(main: &Job, sync: LiveSync) -> Result<Self> {
        let job = main.for_live_apply()?;
        let sender = job.sender.clone();
        let should_stop = Arc::<AtomicBool>::default();
        let stop_flag = should_stop.clone();
        let (sync_requests, requested_syncs) = channel::<CommandResponder>();
        let serve = move || {
            let _watched = progress::watch_this_thread();
            let mut watcher = ProjectWatcher::default();
            loop {
                // An operation that was requested before the agent ended is still carried out.
                let is_last = stop_flag.load(Ordering::SeqCst);
                match run_pending_operation(&job) {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => tracing::error!("cannot carry out an operation: {}", error.chain()),
                }
                if is_last {
                    break;
                }
                if let Ok(responder) = requested_syncs.try_recv() {
                    responder.send(sync.run(&job, false).map(RunReply::Done));
                    continue;
                }
                let timeout = watcher.poll(&job, &sync).unwrap_or_else(|error| {
                    tracing::error!("cannot watch the project: {}", error.chain());
                    Some(RETRY_DELAY)
                });
                job.next_message(timeout);
            }
        };
        let thread = Some(thread::spawn("live-apply", serve).cannot("start the run")?);
        Ok(Self { should_stop, sender, sync_requests, thread })
    }

    /// Has the thread sync the sandbox, after any operation that is in progress.
    pub fn request_sync(&self, responder: CommandResponder) {
        // If the thread is gone, the responder is dropped, which tells the user so.
        let _ = self.sync_requests.send(responder);
        let _ = self.sender.send(JobMessage::Wake);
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
