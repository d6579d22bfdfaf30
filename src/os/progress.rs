//! Tells whether the threads that do a process's work are making progress. The lease is renewed only while they are.
//!
//! A watched thread makes progress while it runs, waits for the disk, wakes up now and then, or is inside
//! [`while_waiting`]. One that sleeps anywhere else, as it does in a deadlock, is stalled. The kernel's own counters
//! are used, so that long work such as storing a large change need not report progress. An endless busy loop is not
//! detected.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

static WATCHED: Mutex<Vec<Weak<WatchedThread>>> = Mutex::new(Vec::new());

thread_local! {
    static CURRENT: OnceCell<Weak<WatchedThread>> = const { OnceCell::new() };
}

/// A thread is watched for as long as it holds this value.
pub struct WatchedThread {
    name: String,
    status_file: String,
    is_waiting: AtomicBool,
    /// The thread's counts of context switches when it was last looked at.
    last_switches: Mutex<String>,
}

/// Starts watching the calling thread. Call this at most once in a thread.
pub fn watch_this_thread() -> Arc<WatchedThread> {
    let watched = Arc::new(WatchedThread {
        name: std::thread::current().name().unwrap_or("unnamed").into(),
        status_file: format!("/proc/self/task/{}/status", rustix::thread::gettid().as_raw_nonzero()),
        is_waiting: AtomicBool::new(false),
        last_switches: Mutex::default(),
    });
    CURRENT.with(|current| {
        current.get_or_init(|| Arc::downgrade(&watched));
    });
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&watched));
    watched
}

/// Runs `wait` without counting the thread as stalled meanwhile. Use this for a wait that may be long, such as one for
/// an event, a timeout or another process.
pub fn while_waiting<T>(wait: impl FnOnce() -> T) -> T {
    let Some(watched) = CURRENT.with(|current| current.get().and_then(Weak::upgrade)) else { return wait() };
    let was_waiting = watched.is_waiting.swap(true, Ordering::Relaxed);
    let result = wait();
    watched.is_waiting.store(was_waiting, Ordering::Relaxed);
    result
}

/// Returns the name of a watched thread that has made no progress since the last call, if there is one.
pub fn stalled_thread() -> Option<String> {
    let threads: Vec<_> =
        WATCHED.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect();
    threads.iter().find(|thread| thread.is_stalled()).map(|thread| thread.name.clone())
}

impl WatchedThread {
    fn is_stalled(&self) -> bool {
        if self.is_waiting.load(Ordering::Relaxed) {
            return false;
        }
        // Without the kernel's report the thread gets the benefit of the doubt, since an expired lease ends a run.
        let Ok(status) = std::fs::read_to_string(&self.status_file) else { return false };
        let is_asleep = status.lines().any(|line| line.starts_with("State:\tS"));
        let switches: String = status.lines().filter(|line| line.contains("ctxt_switches")).collect();
        let mut last_switches = self.last_switches.lock().unwrap_or_else(PoisonError::into_inner);
        let has_run = switches.is_empty() || switches != *last_switches;
        *last_switches = switches;
        is_asleep && !has_run
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::time::{Duration, Instant};

    use super::*;

    fn becomes_stalled(thread: &WatchedThread) -> bool {
        let deadline = Instant::now() + Duration::from_secs(30);
        while Instant::now() < deadline {
            if thread.is_stalled() {
                return true;
            }
            std::thread::yield_now();
        }
        false
    }

    #[test]
    fn a_thread_that_waits_for_a_mutex_is_stalled_unless_it_has_declared_the_wait() {
        let (first, second) = (Mutex::new(()), Mutex::new(()));
        let (first_guard, second_guard) = (first.lock(), second.lock());
        let (sender, receiver) = channel();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let watched = watch_this_thread();
                sender.send(watched.clone()).unwrap();
                drop(first.lock());
                while_waiting(|| {
                    sender.send(watched.clone()).unwrap();
                    drop(second.lock());
                });
            });
            let is_stalled_in_deadlock = becomes_stalled(&receiver.recv().unwrap());
            drop(first_guard);
            let waiting = receiver.recv().unwrap();
            let is_stalled_in_wait = (0..1000).any(|_| waiting.is_stalled());
            drop(second_guard);
            assert!(is_stalled_in_deadlock && !is_stalled_in_wait);
        });
    }
}
