//! Wake-ups: empty datagrams that say "look at the store again", so that nothing has to poll.

use std::fs;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::{process, socket};
use crate::config::places::Places;
use crate::error::{Attempt, Result};

/// Make one before reading the store, and no later change is missed.
pub struct Watcher {
    socket: UnixDatagram,
    path: PathBuf,
}

impl Watcher {
    /// Woken by every [`announce`].
    pub fn new(places: &Places) -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let folder = places.state.join("watchers");
        fs::create_dir_all(&folder).cannot("listen for changes")?;
        let name = format!(
            "{}-{}-{}",
            std::process::id(),
            NEXT.fetch_add(1, Ordering::Relaxed),
            jiff::Timestamp::now().subsec_nanosecond()
        );
        // A socket that is being bound refuses for a moment, and an announcer would take it for dead.
        let mut watcher = Self::at(folder.join(format!(".{name}")))?;
        fs::rename(&watcher.path, folder.join(&name)).cannot("listen for changes")?;
        watcher.path = folder.join(name);
        Ok(watcher)
    }

    /// Woken only by a [`send`] to `path`.
    pub fn at(path: PathBuf) -> Result<Self> {
        let socket = socket::bind(&path, |short| UnixDatagram::bind(short)).cannot("listen for changes")?;
        socket.set_nonblocking(true).cannot("listen for changes")?;
        Ok(Self { socket, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// False if `deadline` came first.
    pub fn wait(&self, deadline: Option<Instant>) -> bool {
        let patience: Option<Duration> = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let woken = !process::ready(&self.socket, PollFlags::IN, patience).is_empty();
        while self.socket.recv(&mut [0]).is_ok() {}
        woken
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Tells the scheduler, the consoles and every waiting command that something changed.
pub fn announce(places: &Places) {
    for watcher in fs::read_dir(places.state.join("watchers")).into_iter().flatten().flatten() {
        let bound = !watcher.file_name().as_encoded_bytes().starts_with(b".");
        if bound && send(&watcher.path()).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            let _ = fs::remove_file(watcher.path());
        }
    }
}

/// Never blocks: a watcher whose queue is full has wake-ups enough.
pub fn send(path: &Path) -> io::Result<()> {
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    socket::at(path, |short| sender.send_to(&[0], short)).map(drop)
}
