//! The thread that carries out orders while the agent goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use crate::domain::event::Event;
use crate::engine;
use crate::engine::runner::job::{Job, Signal};
use crate::error::{ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::remove::remove_tree;

/// Dropping it waits for the order in hand.
pub struct LiveApplyWorker {
    is_over: Arc<AtomicBool>,
    post: Sender<Signal>,
    thread: Option<JoinHandle<()>>,
}

impl LiveApplyWorker {
    pub fn start(main: &Job) -> Result<Self> {
        let (job, is_over) = (main.on_the_side()?, Arc::<AtomicBool>::default());
        let (post, told) = (job.post.clone(), is_over.clone());
        let serve = move || {
            loop {
                // An order that was given before the agent ended is still carried out.
                let is_last = told.load(Ordering::SeqCst);
                match take_order(&job) {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => engine::log(error.one_line()),
                }
                if is_last || job.next_signal(None).is_none() {
                    break;
                }
            }
        };
        Ok(Self { is_over, post, thread: Some(std::thread::Builder::new().spawn(serve).cannot("start the run")?) })
    }
}

impl Drop for LiveApplyWorker {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        let _ = self.post.send(Signal::Wake);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// False if there was none.
fn take_order(job: &Job) -> Result<bool> {
    if job.store.run(job.key)?.order.is_none() {
        return Ok(false);
    }
    let refusal = super::carry_out(job).err().map(|error| error.one_line());
    // What stays is cleared away with the run, or by retention.
    let _ = Base::release(&job.project, job.holder).and_then(|()| remove_tree(&job.paths.checks_workspace(job.key)));
    job.commit(refusal.clone().map(|reason| Event::ApplyRefused { reason }), |run| {
        refusal.into_iter().for_each(|reason| super::refuse(run, reason));
        run.activity = None;
    })?;
    Ok(true)
}
