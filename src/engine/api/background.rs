//! The entry points of the two background processes.

use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::engine::{runner, scheduler, store};
use crate::error::Result;

/// Runs the scheduler until it has no work left or is shut down.
pub fn run_scheduler(paths: Paths) -> Result<()> {
    store::disable_busy_timeout();
    scheduler::main(paths)
}

/// Does the job that the run needs next.
pub fn run_runner(paths: Paths, run: RunKey) -> Result<()> {
    store::disable_busy_timeout();
    runner::main(paths, run)
}
