//! Checks a sandbox's resource use against its limits: often while the sandbox is busy, and seldom while it is idle.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::job::JobMessage;
use crate::error::{ErrorContext, Result};
use crate::os::thread;
use crate::sandbox::limits::{MeterReading, ResourceMeter};

const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_secs(2);

/// The watchdog sleeps at least this many times as long as a reading took, or one second if that is less.
const SLEEP_FACTOR: u32 = 10;

/// A handle on the watchdog's thread. Dropping it stops the thread.
pub struct Watchdog {
    state: Arc<WatchdogState>,
    _stop: Sender<()>,
}

struct WatchdogState {
    meter: Arc<Mutex<ResourceMeter>>,
    /// The first limit that was exceeded since the last call to [`Watchdog::take_breach`].
    breach: Mutex<Option<String>>,
}

impl Watchdog {
    pub fn start(sender: Sender<JobMessage>, meter: Arc<Mutex<ResourceMeter>>) -> Result<Self> {
        let state = Arc::new(WatchdogState { meter, breach: Mutex::default() });
        let (stop, stopped) = channel();
        let thread_state = state.clone();
        let watch = move || {
            let mut interval = BUSY_INTERVAL;
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let started_at = Instant::now();
                let reading = thread_state.read(false);
                if reading.exceeded_limit.is_some() {
                    let _ = sender.send(JobMessage::Wake);
                }
                let by_activity = if reading.is_busy { BUSY_INTERVAL } else { (interval * 2).min(IDLE_INTERVAL) };
                let by_cost = (started_at.elapsed() * SLEEP_FACTOR).min(IDLE_INTERVAL / 2);
                interval = by_activity.max(by_cost);
            }
        };
        thread::spawn("watchdog", watch).cannot("watch the limits")?;
        Ok(Self { state, _stop: stop })
    }

    /// Returns the limit that has been exceeded since the last call, if any.
    pub fn take_breach(&self) -> Option<String> {
        self.state.breach.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Takes one last reading, and then returns any exceeded limit. A command may exceed a limit and end between two
    /// readings.
    pub fn take_breach_at_end(&self) -> Option<String> {
        self.state.read(true);
        self.take_breach()
    }
}

impl WatchdogState {
    fn read(&self, thorough: bool) -> MeterReading {
        // The lock is held to the end, so that a reading from before a command ended cannot be recorded after its last
        // one.
        let mut meter = self.meter.lock().unwrap_or_else(PoisonError::into_inner);
        let reading = meter.read(thorough);
        if let Some(breach) = &reading.exceeded_limit {
            self.breach.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| breach.clone());
        }
        reading
    }
}
