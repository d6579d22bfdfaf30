//! Runs the notify command once for each alarm. This has its own thread and writes nothing to the store, because a
//! locked or full store is one of the problems that it must report.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;

use super::keys::Keyring;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::alarm::AlarmKind;
use crate::engine::Engine;
use crate::engine::control::{alarms, notify};
use crate::engine::ipc::wake::WakeListener;
use crate::error::{ErrorContext, Result};
use crate::os::thread;
use crate::policy::queue::guards;

/// The shortest time between two checks for alarms, however busy the store is.
const MIN_INTERVAL: Duration = Duration::from_millis(200);

/// A handle on the state that the alarm thread and the scheduler's main loop share.
#[derive(Clone)]
pub struct AlarmNotifier(Arc<Mutex<NotifierState>>);

struct NotifierState {
    paths: Paths,
    /// The connection to the store, which is opened once there is a notify command.
    engine: Option<Engine>,
    keyring: Keyring,
    /// The identities of the raised alarms that have been sent. `file` keeps them for the next scheduler.
    sent: BTreeSet<String>,
    file: PathBuf,
    /// Whether the previous scheduler died, and the user has not been told yet.
    previous_scheduler_died: bool,
}

impl AlarmNotifier {
    pub fn start(paths: &Paths, keyring: Keyring, previous_scheduler_died: bool) -> Result<Self> {
        let file = paths.state.join("notified");
        let watcher = WakeListener::ignoring_progress(paths)?;
        // Without this file an alarm is sent a second time, and none is missed.
        let sent = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let notifier = Self(Arc::new(Mutex::new(NotifierState {
            paths: paths.clone(),
            engine: None,
            keyring,
            sent,
            file,
            previous_scheduler_died,
        })));
        let thread_notifier = notifier.clone();
        let serve = move || {
            loop {
                let next = thread_notifier.send_new_alarms().map(super::wake_time);
                std::thread::sleep(MIN_INTERVAL);
                watcher.wait(next);
            }
        };
        thread::spawn("alarms", serve).cannot("start watching for alarms")?;
        Ok(notifier)
    }

    /// Sends each newly raised alarm. Returns when to check again, or `None` if there is no notify command.
    pub fn send_new_alarms(&self) -> Option<Timestamp> {
        let NotifierState { paths, engine, keyring, sent, file, previous_scheduler_died } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let settings = Settings::load_or_stop_admission(paths);
        let has_died = std::mem::take(previous_scheduler_died);
        let line = settings.notify.as_ref()?;
        // If the store cannot be opened or read, the next call tries again, and the main loop logs the cause.
        if engine.is_none() {
            *engine = Engine::open(paths.clone()).ok();
        }
        let Some(engine) = engine else { return Some(Timestamp::MAX) };
        if has_died {
            let message = "the scheduler had died or hung, and has been started again".into();
            notify::send(engine, line, &guards::alarm(AlarmKind::Scheduler, "", None, Some(Timestamp::now()), message));
        }
        let found = keyring
            .tasks_without_keys(&engine.store)
            .and_then(|keyless| alarms::read(engine, &settings, keyless, None));
        let Ok((alarms, next)) = found else { return Some(Timestamp::MAX) };
        let already_sent = std::mem::replace(sent, alarms.iter().map(|alarm| alarm.identity.clone()).collect());
        for alarm in alarms.iter().filter(|alarm| !already_sent.contains(&alarm.identity)) {
            notify::send(engine, line, alarm);
        }
        if already_sent != *sent {
            // The write may fail because the disk is full. The next scheduler then only sends these alarms again.
            if let Ok(json) = serde_json::to_vec(sent) {
                let _ = std::fs::write(file, json);
            }
        }
        Some(next.unwrap_or(Timestamp::MAX))
    }
}
