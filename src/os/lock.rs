//! File locks. The kernel releases a lock when its holder dies, so a held lock means that its holder is alive.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};

use super::cancel::CancelToken;
use super::progress;

/// A lock on a file. It is held until this value is dropped or, if it was passed to a child, until that child exits.
pub struct FileLock(File);

impl FileLock {
    /// Takes the exclusive lock on `path`, and blocks until it is free. The file is created if it is missing.
    pub fn acquire(path: &Path) -> io::Result<Self> {
        let file = open(path)?;
        progress::while_waiting(|| file.lock())?;
        Ok(Self(file))
    }

    /// Like [`Self::acquire`], but gives up when `cancel` is cancelled. A lock that is free is taken in any case.
    pub fn acquire_unless_cancelled(path: &Path, cancel: &CancelToken) -> io::Result<Self> {
        if let Some(lock) = Self::try_acquire(path)? {
            return Ok(lock);
        }
        // A blocked `flock` cannot be interrupted, so a thread waits in it. If this function has given up by the time
        // the thread gets the lock, the thread drops it at once.
        let (sender, receiver) = channel();
        let path = path.to_owned();
        std::thread::Builder::new()
            .name("lock-waiter".into())
            .spawn(move || drop(sender.send(Self::acquire(&path))))?;
        loop {
            match receiver.recv_timeout(CancelToken::POLL_INTERVAL) {
                Ok(lock) => return lock,
                Err(RecvTimeoutError::Timeout) => cancel.check()?,
                Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("the waiting thread failed")),
            }
        }
    }

    /// Takes the exclusive lock without blocking. Returns `None` if the lock is already held.
    pub fn try_acquire(path: &Path) -> io::Result<Option<Self>> {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Takes a shared lock without blocking. Returns `None` if the lock is held exclusively, or on any error.
    pub fn try_acquire_shared(path: &Path) -> Option<Self> {
        open(path).ok().filter(|file| file.try_lock_shared().is_ok()).map(Self)
    }

    /// Returns a second handle. The lock is held until both handles are dropped.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Turns the lock into a child's standard input, so that it passes to the child without ever being free.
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
