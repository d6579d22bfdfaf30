//! File locks. The kernel frees one when its holder dies, so a held lock means a live process.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

/// Held until dropped, or until a child that it was given to exits.
pub struct Lock(File);

impl Lock {
    pub fn wait(path: &Path) -> io::Result<Self> {
        let file = open(path)?;
        file.lock()?;
        Ok(Self(file))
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
