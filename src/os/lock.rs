//! File locks. The kernel frees one when its holder dies, so a held lock means a live process.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};

use super::cancel::Cancel;

/// Held until dropped, or until a child that it was given to exits.
pub struct Lock(File);

impl Lock {
    pub fn wait(path: &Path) -> io::Result<Self> {
        let file = open(path)?;
        file.lock()?;
        Ok(Self(file))
    }

    /// Like [`Self::wait`], but gives up when `cancel` says so. A lock that is free is taken in any case.
    pub fn wait_unless_cancelled(path: &Path, cancel: &Cancel) -> io::Result<Self> {
        if let Some(lock) = Self::take(path)? {
            return Ok(lock);
        }
        // A blocked `flock` cannot be interrupted, so a thread waits in it. If this function has given up by the time
        // the thread gets the lock, the thread drops it at once.
        let (sender, receiver) = channel();
        let path = path.to_owned();
        std::thread::Builder::new().spawn(move || drop(sender.send(Self::wait(&path))))?;
        loop {
            match receiver.recv_timeout(Cancel::INTERVAL) {
                Ok(lock) => return lock,
                Err(RecvTimeoutError::Timeout) => cancel.check()?,
                Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("the waiting thread failed")),
            }
        }
    }

    /// `None` when another holds it.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Like [`Self::take`], beside any others who only share it.
    pub fn share(path: &Path) -> Option<Self> {
        open(path).ok().filter(|file| file.try_lock_shared().is_ok()).map(Self)
    }

    /// The lock is held until both are dropped.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// As a child's standard input the lock passes to the child with no moment at which it is free.
    pub fn into_stdin(self) -> std::process::Stdio {
        self.0.into()
    }

    /// Takes over the lock that this process was started with.
    pub fn from_stdin() -> io::Result<Self> {
        let lock = File::from(rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?);
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        Ok(Self(lock))
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}
