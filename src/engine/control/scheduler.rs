//! Restarts the scheduler, and shuts it down.

use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::task::TaskState;
use crate::engine::Engine;
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::{spawn, wake};
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::policy::queue::admission::AdmissionState;

/// Returns whether a scheduler is needed. If a notify command is set, anything that could raise an alarm needs one too.
pub fn has_work(Engine { paths, store }: &Engine) -> Result<bool> {
    let is_admitting = Switches::of(paths).admission() == AdmissionState::Open;
    if store.has_unfinished_runs()? {
        return Ok(true);
    }
    if is_admitting && (store.has_task_in(TaskState::Queued)? || !store.runs_waiting_for_git()?.is_empty()) {
        return Ok(true);
    }
    if !store.required_secret_variables()?.is_empty() {
        return Ok(true);
    }
    if Settings::load_or_stop_admission(paths).notify.command.is_none() {
        return Ok(false);
    }
    for state in [TaskState::Queued, TaskState::Review, TaskState::Unknown] {
        if store.has_task_in(state)? {
            return Ok(true);
        }
    }
    Ok(!store.open_gates()?.is_empty())
}

/// Starts the scheduler if it has died with work left. A scheduler that was shut down is not restarted.
pub fn revive(engine: &Engine) -> Result<()> {
    if Switches::of(&engine.paths).shut_down.is_raised() || !has_work(engine)? {
        return Ok(());
    }
    spawn::start_scheduler_if_absent(&engine.paths)
}

/// Asks the scheduler to exit, and waits until it has. Live runs continue to their verdicts, and queued tasks wait.
pub fn shut_down(paths: &Paths) -> Result<()> {
    Switches::allocate(paths)?.shut_down.set(true)?;
    wake::announce_change(paths);
    while FileLock::try_acquire(&spawn::scheduler_lock(paths)).cannot("wait for the scheduler")?.is_none() {
        spawn::scheduler_lease(paths).kill_holder_if_expired(|| {});
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    Ok(())
}
