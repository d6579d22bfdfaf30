//! The switches that act on all runs at once.

use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::engine::control::{kill, pause, scheduler};
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::switches::Switches;
use crate::engine::workers;
use crate::error::Result;
use crate::policy::queue::admission::AdmissionState;

/// The kill switch and the other global switches. They never open the store, so they work while it is locked or
/// damaged.
pub struct Controls {
    paths: Paths,
}

impl Controls {
    pub fn new(paths: Paths) -> Self {
        Self { paths }
    }

    /// Ends every sandbox and stops admission until [`Self::resume_all`]. Returns how many runs were ended.
    pub fn kill_all(&self) -> Result<usize> {
        kill::kill_all(&self.paths)
    }

    /// Pauses every run, and admission too.
    pub fn pause_all(&self) -> Result<()> {
        pause::pause_all(&self.paths)
    }

    /// Returns a warning if a pause cannot reach the worker of `run`, or that of any run.
    pub fn unreached_by_pause(&self, run: Option<RunKey>) -> Option<String> {
        let runs = run.map_or_else(|| LiveDirectory::all(&self.paths), |run| vec![LiveDirectory::of(&self.paths, run)]);
        workers::kill::unreached_by_pause(&runs)
    }

    /// Undoes every pause, the kill switch's stop of admission, and a shutdown.
    pub fn resume_all(&self) -> Result<()> {
        pause::resume_all(&self.paths)
    }

    /// Suspends every run while the console asks whether to kill them, or lets them continue. This is separate from
    /// pausing, so a run that was paused before stays paused.
    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        pause::set_frozen(&self.paths, is_frozen)
    }

    /// Stops the scheduler, and returns once it has exited. Live runs go on.
    pub fn shut_down(&self) -> Result<()> {
        scheduler::shut_down(&self.paths)
    }

    pub fn is_shut_down(&self) -> bool {
        Switches::of(&self.paths).shut_down.is_raised()
    }

    /// Returns whether queued tasks may start.
    pub fn admission(&self) -> AdmissionState {
        Switches::of(&self.paths).admission()
    }
}
