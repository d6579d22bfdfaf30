//! Bringing the scheduler back, and sending it away.

use super::Context;
use crate::config::places::Places;
use crate::domain::task::TaskState;
use crate::error::{Attempt, Result};
use crate::ipc::flag::Switches;
use crate::ipc::lock::Lock;
use crate::ipc::{spawn, wake};
use crate::policy::admission::Admission;

pub fn has_work(context: &Context) -> Result<bool> {
    let is_open = Switches::of(&context.places).admission() == Admission::Open;
    Ok(!context.store.unfinished_runs()?.is_empty()
        || !context.store.key_variables()?.is_empty()
        || (is_open && !context.store.task_keys(TaskState::Queued)?.is_empty()))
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
    Lock::wait(&spawn::scheduler_lock(places)).map(drop).cannot("wait for the scheduler")
}
