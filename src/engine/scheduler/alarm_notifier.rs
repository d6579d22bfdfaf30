//! Running the notify command once for each alarm. It has a thread of its own and writes nothing to the store, since a
//! store that is locked or full is one of the things to tell of.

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
use crate::engine::ipc::wake::Watcher;
use crate::error::{ErrorContext, Result};
use crate::os::thread;
use crate::policy::queue::guards;

/// However busy the store is, the guards look no more often than this allows.
const GAP: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct AlarmNotifier(Arc<Mutex<NotifierState>>);

struct NotifierState {
    paths: Paths,
    /// Opened once there is a notify command.
    engine: Option<Engine>,
    keyring: Keyring,
    /// The alarms that are on and have been told, which the file keeps for the next scheduler.
    told: BTreeSet<String>,
    file: PathBuf,
    follows_a_death: bool,
}

impl AlarmNotifier {
    pub fn start(paths: &Paths, keyring: Keyring, follows_a_death: bool) -> Result<Self> {
        let (file, watcher) = (paths.state.join("notified"), Watcher::of_outcomes(paths)?);
        // Without this file an alarm is sent a second time, and none is missed.
        let told = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let notifier = Self(Arc::new(Mutex::new(NotifierState {
            paths: paths.clone(),
            engine: None,
            keyring,
            told,
            file,
            follows_a_death,
        })));
        let own = notifier.clone();
        let serve = move || {
            loop {
                let next = own.pass().map(super::soon);
                std::thread::sleep(GAP);
                watcher.wait(next);
            }
        };
        thread::spawn("alarms", serve).cannot("start the guards").map(|_| notifier)
    }

    /// Gives when to look again unasked. `None` if there is no notify command.
    pub fn pass(&self) -> Option<Timestamp> {
        let NotifierState { paths, engine, keyring, told, file, follows_a_death } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (settings, has_died) = (Settings::load_or_stop_admission(paths), std::mem::take(follows_a_death));
        let line = settings.notify.as_ref()?;
        // If the store cannot be opened or read, the next pass tries again, and the main loop logs the cause.
        *engine = engine.take().or_else(|| Engine::open(paths.clone()).ok());
        let Some(engine) = engine else { return Some(Timestamp::MAX) };
        if has_died {
            let message = "the scheduler had died or hung, and has been started again".into();
            notify::send(engine, line, &guards::alarm(AlarmKind::Scheduler, "", None, Some(Timestamp::now()), message));
        }
        let found = keyring.lacking(&engine.store).and_then(|keyless| alarms::read(engine, &settings, keyless, None));
        let Ok((alarms, next)) = found else { return Some(Timestamp::MAX) };
        let before = std::mem::replace(told, alarms.iter().map(|alarm| alarm.identity.clone()).collect());
        alarms
            .iter()
            .filter(|alarm| !before.contains(&alarm.identity))
            .for_each(|alarm| notify::send(engine, line, alarm));
        if before != *told {
            // A full disk is one of the things to tell of. The next scheduler then sends these alarms again.
            let _ = serde_json::to_vec(told).map(|bytes| std::fs::write(file, bytes));
        }
        Some(next.unwrap_or(Timestamp::MAX))
    }
}
