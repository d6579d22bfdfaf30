//! Bringing the scheduler back, and sending it away.

use super::Context;
use crate::config::places::Places;
use crate::config::settings::Settings;
use crate::domain::task::TaskState;
use crate::error::{Attempt, Result};
use crate::ipc::flag::Switches;
use crate::ipc::lock::Lock;
use crate::ipc::{spawn, wake};
use crate::policy::admission::Admission;

/// With a notify command, anything that could come to be neglected is work too.
pub fn has_work(Context { places, store }: &Context) -> Result<bool> {
    let any = |state| store.has_task_in(state);
    let is_open = Switches::of(places).admission() == Admission::Open;
    let notifies = || Settings::load_or_stop_admission(places).notify.is_some();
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
pub fn revive(context: &Context) -> Result<()> {
    if Switches::of(&context.places).shut_down.is_raised() || !has_work(context)? {
        return Ok(());
    }
    spawn::start_scheduler_if_absent(&context.places)
}

/// Returns once the scheduler has left. Live runs go on to their verdicts, and queued tasks wait.
pub fn shut_down(places: &Places) -> Result<()> {
    Switches::allocate(places)?.shut_down.set(true)?;
    wake::announce(places);
    while Lock::take(&spawn::scheduler_lock(places)).cannot("wait for the scheduler")?.is_none() {
        spawn::scheduler_lease(places).enforce(|| {});
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    Ok(())
}
