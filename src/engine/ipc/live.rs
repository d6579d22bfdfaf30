//! The directory of a run that has a runner: its lock, flags, sockets, and the pid of its sandbox.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use super::lease::Lease;
use super::wake;
use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::os::flag::FlagFile;
use crate::os::process::{PidFile, ProcessId};

#[derive(Debug, Clone)]
pub struct LiveRun {
    pub key: RunKey,
    directory: PathBuf,
}

/// A runner works in two at once while a live agent's change is being applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Main,
    Side,
}

const LANES: [Lane; 2] = [Lane::Main, Lane::Side];

impl LiveRun {
    pub fn of(paths: &Paths, key: RunKey) -> Self {
        Self { key, directory: paths.state.join("live").join(key.to_string()) }
    }

    /// Found without the store.
    pub fn all(paths: &Paths) -> Vec<Self> {
        let directories = fs::read_dir(paths.state.join("live")).into_iter().flatten().flatten();
        directories
            .filter_map(|directory| Some(Self::of(paths, directory.file_name().to_str()?.parse().ok()?)))
            .collect()
    }

    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        self.kill().allocate()?;
        self.expired().allocate()?;
        self.pause().allocate()
    }

    pub fn exists(&self) -> bool {
        self.directory.exists()
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.directory)
    }

    /// Held by the runner for as long as it lives.
    pub fn lock(&self) -> PathBuf {
        self.directory.join("lock")
    }

    pub fn kill(&self) -> FlagFile {
        FlagFile::new(self.directory.join("kill"))
    }

    pub fn pause(&self) -> FlagFile {
        FlagFile::new(self.directory.join("pause"))
    }

    pub fn screen_socket(&self) -> PathBuf {
        self.directory.join("screen")
    }

    pub fn shell_socket(&self) -> PathBuf {
        self.directory.join("shell")
    }

    pub fn wake_socket(&self, lane: Lane) -> PathBuf {
        self.file(lane, "wake")
    }

    /// Has the runner look at its flags, gates and orders again.
    pub fn wake(&self) {
        LANES.iter().for_each(|lane| _ = wake::send(&self.wake_socket(*lane)));
    }

    pub fn lease(&self) -> Lease {
        Lease::at(self.directory.join("lease"))
    }

    /// Raised when its runner was killed for letting the lease expire.
    pub fn expired(&self) -> FlagFile {
        FlagFile::new(self.directory.join("expired"))
    }

    pub fn record_sandbox(&self, lane: Lane, init: ProcessId) -> io::Result<()> {
        PidFile(self.file(lane, "sandbox.pid")).write(init, 0)
    }

    /// A pidfd for PID 1 of each sandbox that the run has now.
    pub fn sandboxes(&self) -> Vec<OwnedFd> {
        LANES.iter().filter_map(|lane| Some(PidFile(self.file(*lane, "sandbox.pid")).read()?.1)).collect()
    }

    /// Like [`Self::action`], for the role's `prepare`.
    pub fn preparation(&self, lane: Lane) -> PidFile {
        PidFile(self.file(lane, "prepare.pid"))
    }

    /// All that a kill ends on the host. The role's `cleanup` is not among them.
    pub fn host_commands(&self) -> impl Iterator<Item = PidFile> {
        LANES.iter().map(|lane| self.preparation(*lane)).chain([self.action()])
    }

    fn file(&self, lane: Lane, name: &str) -> PathBuf {
        self.directory.join(if lane == Lane::Main { name.to_owned() } else { format!("side-{name}") })
    }

    /// Names the leader of the process group in which one of its actions runs on the host.
    pub fn action(&self) -> PidFile {
        PidFile(self.directory.join("action.pid"))
    }
}
