//! Reads a sandbox's meter: often while it is busy, and seldom while it sleeps.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::job::{Job, Signal};
use crate::error::{ErrorContext, Result};
use crate::os::thread;
use crate::sandbox::limits::{MeterReading, ResourceMeter};

const WHILE_BUSY: Duration = Duration::from_millis(100);
const WHILE_ASLEEP: Duration = Duration::from_secs(2);

/// The watchdog rests at least this many times as long as a reading took.
const REST: u32 = 10;

/// Dropping it stops the thread.
pub struct Watchdog {
    gauges: Arc<Gauges>,
    _stop: Sender<()>,
}

struct Gauges {
    meter: Arc<Mutex<ResourceMeter>>,

    breach: Mutex<Option<String>>,
}

impl Watchdog {
    pub fn start(job: &Job, meter: Arc<Mutex<ResourceMeter>>) -> Result<Self> {
        let gauges = Arc::new(Gauges { meter, breach: Mutex::default() });
        let ((stop, stopped), watched, post) = (channel(), gauges.clone(), job.post.clone());
        let watch = move || {
            let mut pause = WHILE_BUSY;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let reading = watched.read(false);
                if reading.exceeded_limit.is_some() {
                    let _ = post.send(Signal::Wake);
                }
                pause = if reading.is_busy { WHILE_BUSY } else { (pause * 2).min(WHILE_ASLEEP) }
                    .max((began.elapsed() * REST).min(WHILE_ASLEEP / 2));
            }
        };
        thread::spawn("watchdog", watch).cannot("watch the limits")?;
        Ok(Self { gauges, _stop: stop })
    }

    /// The limit that has been passed since this was last asked.
    pub fn take_breach(&self) -> Option<String> {
        self.gauges.breach.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// The same, after a last look: a command may pass a limit and end between two readings.
    pub fn take_breach_at_end(&self) -> Option<String> {
        self.gauges.read(true);
        self.take_breach()
    }
}

impl Gauges {
    fn read(&self, thorough: bool) -> MeterReading {
        // Held to the end, so that a reading from before a command ended cannot be noted after its last look.
        let mut meter = self.meter.lock().unwrap_or_else(PoisonError::into_inner);
        let reading = meter.read(thorough);
        if let Some(breach) = &reading.exceeded_limit {
            self.breach.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| breach.clone());
        }
        reading
    }
}
