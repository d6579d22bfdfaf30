//! A run's live directory, which exists while the run has a runner, even for an operation after it has finished. It
//! holds the run's lock, lease, flag files, sockets and pid files.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::{fs, io};

use super::lease::Lease;
use super::wake;
use crate::config::paths::Paths;
use crate::domain::run::{ComparedTree, RunKey};
use crate::os::flag::FlagFile;
use crate::os::process::{PidFile, ProcessId};

/// The paths in one run's live directory.
#[derive(Debug, Clone)]
pub struct LiveDirectory {
    pub key: RunKey,
    directory: PathBuf,
}

/// One of a runner's working threads, each with its own sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunnerThread {
    Main,
    /// Applies changes while the agent works.
    LiveApply,
    /// Runs the checks on a tree that the main thread compares the change with.
    Comparison(ComparedTree),
    /// Runs the checks on the base of an apply while the agent works.
    LiveApplyComparison,
}

const RUNNER_THREADS: [RunnerThread; 6] = [
    RunnerThread::Main,
    RunnerThread::LiveApply,
    RunnerThread::Comparison(ComparedTree::Base),
    RunnerThread::Comparison(ComparedTree::OldTests),
    RunnerThread::Comparison(ComparedTree::OldSource),
    RunnerThread::LiveApplyComparison,
];

impl RunnerThread {
    /// Returns the name of this thread's own version of the file `name`.
    pub fn file_name(self, name: &str) -> String {
        match self {
            Self::Main => name.to_owned(),
            Self::LiveApply => format!("side-{name}"),
            Self::Comparison(tree) => format!("{tree}-{name}"),
            Self::LiveApplyComparison => format!("side-base-{name}"),
        }
    }

    /// Returns whether the thread has a socket for wake-ups. A comparison polls instead.
    pub fn listens(self) -> bool {
        matches!(self, Self::Main | Self::LiveApply)
    }
}

impl LiveDirectory {
    pub fn of(paths: &Paths, key: RunKey) -> Self {
        Self { key, directory: paths.state.join("live").join(key.to_string()) }
    }

    /// Lists every run that has a live directory, without reading the store.
    pub fn all(paths: &Paths) -> Vec<Self> {
        let directories = fs::read_dir(paths.state.join("live")).into_iter().flatten().flatten();
        directories
            .filter_map(|directory| Some(Self::of(paths, directory.file_name().to_str()?.parse().ok()?)))
            .collect()
    }

    /// Creates the directory and allocates its flag files.
    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        self.kill_flag().allocate()?;
        self.expired_flag().allocate()?;
        self.pause_flag().allocate()
    }

    pub fn exists(&self) -> bool {
        self.directory.exists()
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.directory)
    }

    /// Returns the path of the lock that the runner holds for as long as it lives.
    pub fn lock_path(&self) -> PathBuf {
        self.directory.join("lock")
    }

    pub fn kill_flag(&self) -> FlagFile {
        FlagFile::new(self.directory.join("kill"))
    }

    pub fn pause_flag(&self) -> FlagFile {
        FlagFile::new(self.directory.join("pause"))
    }

    pub fn screen_socket(&self) -> PathBuf {
        self.directory.join("screen")
    }

    pub fn command_socket(&self) -> PathBuf {
        self.directory.join("commands")
    }

    pub fn exec_socket(&self) -> PathBuf {
        self.directory.join("shell")
    }

    pub fn wake_socket(&self, thread: RunnerThread) -> PathBuf {
        self.file(thread, "wake")
    }

    pub fn worker_wake_socket(&self) -> PathBuf {
        self.directory.join("worker-wake")
    }

    /// Returns the file that names the run's worker while the run may have processes there.
    pub fn worker_file(&self) -> PathBuf {
        self.directory.join("worker")
    }

    /// Makes the runner check its flag files, gates and pending operation again.
    pub fn wake(&self) {
        let threads = RUNNER_THREADS.into_iter().filter(|thread| thread.listens());
        for socket in threads.map(|thread| self.wake_socket(thread)).chain([self.worker_wake_socket()]) {
            // This fails only if the thread is not listening, or has wake-ups waiting already.
            let _ = wake::send(&socket);
        }
    }

    pub fn lease(&self) -> Lease {
        Lease::at(self.directory.join("lease"))
    }

    /// Returns the flag file that is raised when the runner is killed for letting its lease expire.
    pub fn expired_flag(&self) -> FlagFile {
        FlagFile::new(self.directory.join("expired"))
    }

    /// Writes the pid of a sandbox's init, so that a kill can find the sandbox without the runner.
    pub fn record_sandbox(&self, thread: RunnerThread, init: ProcessId) -> io::Result<()> {
        // A pid file has room for one extra number, which a sandbox does not use.
        PidFile(self.file(thread, "sandbox.pid")).write(init, 0)
    }

    /// Returns a pidfd for the init process of each sandbox that the run has now.
    pub fn sandboxes(&self) -> Vec<OwnedFd> {
        let live_inits = RUNNER_THREADS.iter().filter_map(|thread| PidFile(self.file(*thread, "sandbox.pid")).read());
        live_inits.map(|(_, pidfd, _)| pidfd).collect()
    }

    /// Returns the pid file for the process group in which the role's `prepare` command runs on the host.
    pub fn prepare_pid_file(&self, thread: RunnerThread) -> PidFile {
        PidFile(self.file(thread, "prepare.pid"))
    }

    /// Returns the pid files of all host commands that a kill ends. The role's `cleanup` is not among them.
    pub fn host_commands(&self) -> impl Iterator<Item = PidFile> {
        RUNNER_THREADS.iter().map(|thread| self.prepare_pid_file(*thread)).chain([self.action_pid_file()])
    }

    fn file(&self, thread: RunnerThread, name: &str) -> PathBuf {
        self.directory.join(thread.file_name(name))
    }

    /// Returns the pid file for the process group in which one of the run's actions runs on the host.
    pub fn action_pid_file(&self) -> PidFile {
        PidFile(self.directory.join("action.pid"))
    }
}
