//! Wake-ups: one-byte datagrams that say "look at the store again", so that nothing has to poll.

use std::ffi::OsStr;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::event::PollFlags;

use crate::config::paths::Paths;
use crate::error::{ErrorContext, Result};
use crate::os::{process, progress, socket, thread};

/// The prefix of the socket names of listeners that a [`ProgressNotifier`] does not wake.
const OUTCOMES_ONLY_PREFIX: &str = "outcomes-";

/// A socket that receives wake-ups. Create it before reading the store, so that no later change is missed.
pub struct WakeListener {
    socket: UnixDatagram,
    path: PathBuf,
}

impl WakeListener {
    /// Creates a listener that is woken by every [`announce_change`] and by a [`ProgressNotifier`].
    pub fn new(paths: &Paths) -> Result<Self> {
        Self::register(paths, "")
    }

    /// Creates a listener that is woken by every [`announce_change`], but not by a [`ProgressNotifier`].
    pub fn ignoring_progress(paths: &Paths) -> Result<Self> {
        Self::register(paths, OUTCOMES_ONLY_PREFIX)
    }

    fn register(paths: &Paths, prefix: &str) -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let directory = paths.state.join("watchers");
        fs::create_dir_all(&directory).cannot("listen for changes")?;
        let name = format!(
            "{prefix}{}-{}-{}",
            std::process::id(),
            NEXT.fetch_add(1, Ordering::Relaxed),
            jiff::Timestamp::now().subsec_nanosecond()
        );
        // A socket refuses connections for a moment while it is being bound, and `announce_change` would remove it as
        // dead. It is therefore bound under a hidden name and then renamed.
        let mut watcher = Self::at(directory.join(format!(".{name}")))?;
        fs::rename(&watcher.path, directory.join(&name)).cannot("listen for changes")?;
        watcher.path = directory.join(name);
        Ok(watcher)
    }

    /// Creates a listener that is woken only by a [`send`] to `path`.
    pub fn at(path: PathBuf) -> Result<Self> {
        let socket = socket::bind(&path, |short| UnixDatagram::bind(short)).cannot("listen for changes")?;
        socket.set_nonblocking(true).cannot("listen for changes")?;
        Ok(Self { socket, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Announces a change to every listener but this one, whose owner made the change.
    pub fn announce_to_others(&self, paths: &Paths) {
        wake_listeners(paths, |name| Some(name) != self.path.file_name().map(OsStr::as_encoded_bytes));
    }

    /// Waits for a wake-up. Returns false if `deadline` passes first.
    pub fn wait(&self, deadline: Option<Instant>) -> bool {
        let timeout: Option<Duration> = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let woken = !progress::while_waiting(|| process::poll_fd(&self.socket, PollFlags::IN, timeout)).is_empty();
        while self.socket.recv(&mut [0]).is_ok() {}
        woken
    }
}

impl Drop for WakeListener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Tells the scheduler, the consoles and every waiting command that something changed.
pub fn announce_change(paths: &Paths) {
    wake_listeners(paths, |_| true);
}

/// Wakes only the listeners that show a run's progress. Updates in quick succession cause a single wake-up.
pub struct ProgressNotifier(SyncSender<()>);

impl ProgressNotifier {
    const BATCH_DELAY: Duration = Duration::from_millis(40);

    pub fn start(paths: &Paths) -> io::Result<Self> {
        let (sender, updates) = sync_channel(1);
        let paths = paths.clone();
        let serve = move || {
            for () in &updates {
                std::thread::sleep(Self::BATCH_DELAY);
                let _ = updates.try_recv();
                wake_listeners(&paths, |name| !name.starts_with(OUTCOMES_ONLY_PREFIX.as_bytes()));
            }
        };
        thread::spawn("progress-hints", serve).map(|_| Self(sender))
    }

    /// Reports progress without blocking.
    pub fn send(&self) {
        // If the channel is full, a wake-up is already due.
        let _ = self.0.try_send(());
    }
}

/// Wakes each listener whose socket name `should_wake` accepts, and removes the sockets of dead listeners.
fn wake_listeners(paths: &Paths, should_wake: impl Fn(&[u8]) -> bool) {
    for watcher in fs::read_dir(paths.state.join("watchers")).into_iter().flatten().flatten() {
        let name = watcher.file_name().into_encoded_bytes();
        if name.starts_with(b".") || !should_wake(&name) {
            continue;
        }
        if send(&watcher.path()).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            let _ = fs::remove_file(watcher.path());
        }
    }
}

/// Sends one wake-up. This never blocks, because a listener whose queue is full will wake anyway.
pub fn send(path: &Path) -> io::Result<()> {
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    socket::with_short_path(path, |short| sender.send_to(&[0], short)).map(drop)
}
