//! Bringing the scheduler back, and sending it away.

use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::task::TaskState;
use crate::engine::Engine;
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::{spawn, wake};
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::policy::queue::admission::AdmissionState;

/// With a notify command, anything that could come to be neglected is work too.
pub fn has_work(Engine { paths, store }: &Engine) -> Result<bool> {
    let any = |state| store.has_task_in(state);
    let is_open = Switches::of(paths).admission() == AdmissionState::Open;
    let notifies = || Settings::load_or_stop_admission(paths).notify.is_some();
    Ok(store.has_unfinished_runs()?
        || (is_open && (any(TaskState::Queued)? || !store.runs_waiting_for_git()?.is_empty()))
        || !store.key_variables()?.is_empty()
        || (notifies()
            && (any(TaskState::Queued)?
                || any(TaskState::Review)?
                || any(TaskState::Unknown)?
                || !store.open_gates()?.is_empty())))
}

/// Starts the scheduler if it died with work in hand. One that was shut down stays away.
pub fn revive(engine: &Engine) -> Result<()> {
    if Switches::of(&engine.paths).shut_down.is_raised() || !has_work(engine)? {
        return Ok(());
    }
    spawn::start_scheduler_if_absent(&engine.paths)
}

/// Returns once the scheduler has left. Live runs go on to their verdicts, and queued tasks wait.
pub fn shut_down(paths: &Paths) -> Result<()> {
    Switches::allocate(paths)?.shut_down.set(true)?;
    wake::announce(paths);
    while FileLock::try_acquire(&spawn::scheduler_lock(paths)).cannot("wait for the scheduler")?.is_none() {
        spawn::scheduler_lease(paths).enforce(|| {});
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    Ok(())
}
