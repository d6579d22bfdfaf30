//! Lets long work on the host, such as copying a project or waiting for a lock, notice that its run was killed.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::flag::FlagFile;

/// A token that long work checks to learn whether it should stop. The default value is never cancelled.
#[derive(Clone, Default)]
pub struct CancelToken(Option<Arc<WatchedFlags>>);

struct WatchedFlags {
    flags: Vec<FlagFile>,
    deadline: Option<Instant>,
    /// When the flags were last read and none of them was raised.
    last_clear: Mutex<Instant>,
}

impl CancelToken {
    /// How often the flags are read at most, since they are files. Code that waits should check at the same rate.
    pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

    /// Returns a token that is cancelled as soon as any of `flags` is raised.
    pub fn when_raised(flags: Vec<FlagFile>) -> Self {
        Self(Some(Arc::new(WatchedFlags { flags, deadline: None, last_clear: Mutex::new(Instant::now()) })))
    }

    /// Returns a token that is cancelled once `deadline` has passed.
    pub fn at(deadline: Instant) -> Self {
        let last_clear = Mutex::new(Instant::now());
        Self(Some(Arc::new(WatchedFlags { flags: Vec::new(), deadline: Some(deadline), last_clear })))
    }

    /// Reads the flags now, however recently they were read.
    pub fn is_any_flag_raised(&self) -> bool {
        self.0.iter().flat_map(|watched| &watched.flags).any(FlagFile::is_raised)
    }

    /// Fails if the work should stop. This is cheap enough to call for every file.
    pub fn check(&self) -> io::Result<()> {
        let Some(watched) = &self.0 else { return Ok(()) };
        let mut last_clear = watched.last_clear.lock().unwrap_or_else(PoisonError::into_inner);
        if last_clear.elapsed() < Self::POLL_INTERVAL {
            return Ok(());
        }
        if watched.flags.iter().any(FlagFile::is_raised) {
            return Err(io::Error::other("the run was killed"));
        }
        if watched.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        *last_clear = Instant::now();
        Ok(())
    }

    /// Wraps `inner` so that copying one large file can be cancelled too.
    pub fn reader<'a>(&'a self, inner: impl Read + 'a) -> impl Read + 'a {
        CancellableReader { cancel: self, inner }
    }
}

struct CancellableReader<'a, R> {
    cancel: &'a CancelToken,
    inner: R,
}

impl<R: Read> Read for CancellableReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cancel.check()?;
        self.inner.read(buffer)
    }
}
