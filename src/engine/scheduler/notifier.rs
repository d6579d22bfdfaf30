//! Runs the notify command once for each event that the user has chosen. This has its own thread and writes nothing to
//! the store, because a locked or full store is one of the problems that it must report.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;

use super::keys::Keyring;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::alarm::AlarmKind;
use crate::domain::notification::{Notification, NotifyEvent};
use crate::domain::task::TaskKey;
use crate::engine::Engine;
use crate::engine::control::{alarms, notify};
use crate::engine::ipc::wake::WakeListener;
use crate::engine::tasks::status;
use crate::error::{ErrorContext, Result};
use crate::os::thread;
use crate::policy::queue::guards;

/// The shortest time between two checks, however busy the store is.
const MIN_INTERVAL: Duration = Duration::from_millis(200);

/// How many of the latest finished runs are looked at.
const RECENT_RUN_COUNT: u32 = 200;

/// A handle on the state that the notifier's thread and the scheduler's main loop share.
#[derive(Clone)]
pub struct Notifier(Arc<Mutex<NotifierState>>);

struct NotifierState {
    paths: Paths,
    /// The connection to the store, which is opened once there is a notify command.
    engine: Option<Engine>,
    keyring: Keyring,
    /// The identities of the current notifications that have been sent. `file` keeps them for the next scheduler.
    sent: BTreeSet<String>,
    file: PathBuf,
    /// Whether the previous scheduler died, and the user has not been told yet.
    previous_scheduler_died: bool,
    started_at: Timestamp,
}

impl Notifier {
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
            started_at: Timestamp::now(),
        })));
        let thread_notifier = notifier.clone();
        let serve = move || {
            loop {
                let next = thread_notifier.send_new().map(super::wake_time);
                std::thread::sleep(MIN_INTERVAL);
                watcher.wait(next);
            }
        };
        thread::spawn("alarms", serve).cannot("start watching for alarms")?;
        Ok(notifier)
    }

    /// Sends each new notification. Returns when to check again, or `None` if there is no notify command.
    pub fn send_new(&self) -> Option<Timestamp> {
        let NotifierState { paths, engine, keyring, sent, file, previous_scheduler_died, started_at } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let settings = Settings::load_or_stop_admission(paths);
        let has_died = std::mem::take(previous_scheduler_died);
        let line = settings.notify.command.as_ref()?;
        let events = &settings.notify.command_events;
        // If the store cannot be opened or read, the next call tries again, and the main loop logs the cause.
        if engine.is_none() {
            *engine = Engine::open(paths.clone()).ok();
        }
        let Some(engine) = engine else { return Some(Timestamp::MAX) };
        if has_died && events.contains(&NotifyEvent::Alarm) {
            let message = "the scheduler had died or hung, and has been started again".into();
            notify::send(
                engine,
                line,
                &guards::alarm(AlarmKind::Scheduler, "", None, Some(Timestamp::now()), message).into(),
            );
        }
        let found =
            keyring.tasks_without_keys(&engine.store).and_then(|keyless| read(engine, &settings, keyless, *started_at));
        let Ok((current, next)) = found else { return Some(Timestamp::MAX) };
        let already_sent = std::mem::replace(sent, current.iter().map(|it| it.identity.clone()).collect());
        for notification in current.iter().filter(|it| !already_sent.contains(&it.identity)) {
            notify::send(engine, line, notification);
        }
        if already_sent != *sent {
            // The write may fail because the disk is full. The next scheduler then only sends these again.
            if let Ok(json) = serde_json::to_vec(sent) {
                let _ = std::fs::write(file, json);
            }
        }
        Some(next.unwrap_or(Timestamp::MAX))
    }
}

/// Returns the current notifications that the command is for, and when another alarm will be raised if nothing changes.
fn read(
    engine: &Engine,
    settings: &Settings,
    missing_keys: Vec<(TaskKey, String)>,
    since: Timestamp,
) -> Result<(Vec<Notification>, Option<Timestamp>)> {
    let store = &engine.store;
    let events = &settings.notify.command_events;
    let (alarms, next) = alarms::read(engine, settings, missing_keys.clone(), None)?;
    let mut all: Vec<_> = alarms.into_iter().map(Notification::from).collect();
    if events.iter().any(|event| *event != NotifyEvent::Alarm) {
        let mut keys: BTreeSet<_> = missing_keys.iter().map(|(task, _)| *task).collect();
        let select = || {
            let finished =
                store.last_finished_runs(RECENT_RUN_COUNT)?.into_iter().filter(|run| run.ended_at() >= Some(since));
            keys.extend(store.unfinished_runs()?.into_iter().chain(finished).map(|run| run.task));
            for gate in store.open_gates()? {
                keys.insert(store.run(gate.run)?.task);
            }
            keys.iter().map(|key| store.task(*key)).collect()
        };
        let statuses = status::read_with_missing_keys(engine, missing_keys, select)?;
        all.extend(statuses.iter().flat_map(|status| notify::notifications_of(status, since)));
    }
    all.retain(|notification| events.contains(&notification.event));
    Ok((all, next))
}
