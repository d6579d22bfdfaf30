//! The global switches. They are flag files, so they work while the store is locked or the disk is full.

use std::fs;

use crate::config::paths::Paths;
use crate::error::{ErrorContext, Result};
use crate::os::flag::FlagFile;
use crate::policy::queue::admission::AdmissionState;

/// The flags that concern every run.
pub struct Switches {
    /// The kill switch was thrown.
    pub stopped: FlagFile,
    /// `pause --all` holds admission.
    pub paused: FlagFile,
    /// A console has frozen every run, and is asking whether to kill them.
    pub frozen: FlagFile,
    /// The scheduler was asked to leave, so runners do not bring it back.
    pub shut_down: FlagFile,
}

impl Switches {
    pub fn of(paths: &Paths) -> Self {
        let flag = |name: &str| FlagFile::new(paths.state.join("flags").join(name));
        Self { stopped: flag("stopped"), paused: flag("paused"), frozen: flag("frozen"), shut_down: flag("shut-down") }
    }

    pub fn allocate(paths: &Paths) -> Result<Self> {
        let switches = Self::of(paths);
        let flags = [&switches.stopped, &switches.paused, &switches.frozen, &switches.shut_down];
        fs::create_dir_all(paths.state.join("flags"))
            .and_then(|()| flags.iter().try_for_each(|flag| flag.allocate()))
            .cannot("prepare the kill switch's flags")?;
        Ok(switches)
    }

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
