//! The global switches. They are flag files, so they work while the store is locked or the disk is full.

use std::fs;

use crate::config::paths::Paths;
use crate::error::{ErrorContext, Result};
use crate::os::flag::FlagFile;
use crate::policy::queue::admission::AdmissionState;

/// The flag files that concern every run.
pub struct Switches {
    /// Raised when the kill switch has been used.
    pub stopped: FlagFile,
    /// Raised when `pause --all` has paused admission.
    pub paused: FlagFile,
    /// Raised while a console has frozen every run and is asking whether to kill them.
    pub frozen: FlagFile,
    /// Raised when the scheduler was asked to exit, so that runners do not restart it.
    pub shut_down: FlagFile,
}

impl Switches {
    pub fn of(paths: &Paths) -> Self {
        let flag = |name: &str| FlagFile::new(paths.state.join("flags").join(name));
        Self { stopped: flag("stopped"), paused: flag("paused"), frozen: flag("frozen"), shut_down: flag("shut-down") }
    }

    /// Creates the flag files in advance, so that raising one later needs no free disk space.
    pub fn allocate(paths: &Paths) -> Result<Self> {
        let switches = Self::of(paths);
        fs::create_dir_all(paths.state.join("flags")).cannot("prepare the kill switch's flags")?;
        for flag in [&switches.stopped, &switches.paused, &switches.frozen, &switches.shut_down] {
            flag.allocate().cannot("prepare the kill switch's flags")?;
        }
        Ok(switches)
    }

    /// Returns whether the switches allow queued tasks to start.
    pub fn admission(&self) -> AdmissionState {
        if self.stopped.is_raised() {
            AdmissionState::Stopped
        } else if self.paused.is_raised() || self.frozen.is_raised() {
            AdmissionState::Paused
        } else {
            AdmissionState::Open
        }
    }
}
