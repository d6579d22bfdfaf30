//! Wake-ups: empty datagrams that say "look at the store again", so that nothing has to poll.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use crate::config::paths::Paths;
use crate::error::{ErrorContext, Result};
use crate::os::progress;
use crate::os::thread;
use crate::os::{process, socket};

const NO_HINTS: &str = "outcomes-";

/// Make one before reading the store, and no later change is missed.
pub struct Watcher {
    socket: UnixDatagram,
    path: PathBuf,
}

impl Watcher {
    /// Woken by every [`announce`] and by [`Hints`].
    pub fn new(paths: &Paths) -> Result<Self> {
        Self::among_all(paths, "")
    }

    /// Not woken by [`Hints`].
    pub fn of_outcomes(paths: &Paths) -> Result<Self> {
        Self::among_all(paths, NO_HINTS)
    }

    fn among_all(paths: &Paths, kind: &str) -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let directory = paths.state.join("watchers");
        fs::create_dir_all(&directory).cannot("listen for changes")?;
        let name = format!(
            "{kind}{}-{}-{}",
            std::process::id(),
            NEXT.fetch_add(1, Ordering::Relaxed),
            jiff::Timestamp::now().subsec_nanosecond()
        );
        // A socket that is being bound refuses for a moment, and an announcer would take it for dead.
        let mut watcher = Self::at(directory.join(format!(".{name}")))?;
        fs::rename(&watcher.path, directory.join(&name)).cannot("listen for changes")?;
        watcher.path = directory.join(name);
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

    /// An [`announce`] of what its owner has done, and so knows already.
    pub fn tell_the_others(&self, paths: &Paths) {
        tell(paths, |name| Some(name) != self.path.file_name().map(OsStr::as_encoded_bytes));
    }

    /// False if `deadline` came first.
    pub fn wait(&self, deadline: Option<Instant>) -> bool {
        let timeout: Option<Duration> = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let woken = !progress::while_waiting(|| process::poll_fd(&self.socket, PollFlags::IN, timeout)).is_empty();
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
pub fn announce(paths: &Paths) {
    tell(paths, |_| true);
}

/// Tells only those who show how far a run has got. Steps in quick succession are told as one.
pub struct Hints(SyncSender<()>);

impl Hints {
    const GATHERING: Duration = Duration::from_millis(40);

    pub fn start(paths: &Paths) -> io::Result<Self> {
        let ((sender, steps), paths) = (sync_channel(1), paths.clone());
        let serve = move || {
            for () in &steps {
                std::thread::sleep(Self::GATHERING);
                let _ = steps.try_recv();
                tell(&paths, |name| !name.starts_with(NO_HINTS.as_bytes()));
            }
        };
        thread::spawn("progress-hints", serve).map(|_| Self(sender))
    }

    pub fn send(&self) {
        let _ = self.0.try_send(());
    }
}

fn tell(paths: &Paths, is_meant: impl Fn(&[u8]) -> bool) {
    for watcher in fs::read_dir(paths.state.join("watchers")).into_iter().flatten().flatten() {
        let name = watcher.file_name().into_encoded_bytes();
        if !name.starts_with(b".")
            && is_meant(&name)
            && send(&watcher.path()).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            let _ = fs::remove_file(watcher.path());
        }
    }
}

/// Never blocks: a watcher whose queue is full has wake-ups enough.
pub fn send(path: &Path) -> io::Result<()> {
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    socket::with_short_path(path, |short| sender.send_to(&[0], short)).map(drop)
}
