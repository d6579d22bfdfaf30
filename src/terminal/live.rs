//! The PTY of a live run. It is read, emulated and recorded whether or not anyone is looking.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use portable_pty::{MasterPty, PtySize, SlavePty, native_pty_system};
use rustix::event::PollFlags;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use tokio::sync::watch;

use super::emulator::Emulator;
use super::recording::Recorder;
use super::screen::{Frame, Size};
use crate::domain::agent::attention::{AT_PROMPT, ActivityCues};
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::ready;

const LARGEST_PIECE: usize = 1 << 16;

/// Owns the slave, so that the terminal stays up between one command and the next.
pub struct Terminal {
    pub screen: Arc<Screen>,
    pub slave_path: PathBuf,
    slave: Box<dyn SlavePty + Send>,
    reader: JoinHandle<()>,
}

/// What the runner's threads share of a terminal.
pub struct Screen {
    state: Mutex<State>,
    input: SyncSender<Vec<u8>>,
    changed: watch::Sender<()>,
    /// Called when the program gives a new cue, or ends a silence.
    on_stir: Box<dyn Fn() + Send + Sync>,
}

struct State {
    master: Box<dyn MasterPty + Send>,
    emulator: Emulator,
    recorder: Recorder,
    last_output: Instant,
}

impl Terminal {
    pub fn open(recording: &Path, limit: Option<u64>, on_stir: impl Fn() + Send + Sync + 'static) -> Result<Self> {
        let size = Size::UNWATCHED;
        let pair = native_pty_system().openpty(pty_size(size)).cannot("open a terminal")?;
        let slave_path = pair.master.tty_name().ok_or_else(|| Error::host("cannot find the terminal's device"))?;
        let mut writer = pair.master.take_writer().cannot("write to the terminal")?;
        let reader = descriptor(&*pair.master).cannot("read the terminal")?;
        let mut recorder = Recorder::create(recording, limit.unwrap_or(u64::MAX)).cannot("start the recording")?;
        recorder.resize(size);

        // A program that does not read its input must not hold up its output.
        let (input, typed) = sync_channel::<Vec<u8>>(4096);
        let state = State { master: pair.master, emulator: Emulator::new(size), recorder, last_output: Instant::now() };
        let screen = Arc::new(Screen {
            state: Mutex::new(state),
            input,
            changed: watch::Sender::new(()),
            on_stir: Box::new(on_stir),
        });
        let shared = screen.clone();
        let start = || {
            thread::Builder::new().spawn(move || typed.iter().try_for_each(|bytes| writer.write_all(&bytes)))?;
            let (pieces, output) = sync_channel(2);
            thread::Builder::new().spawn(move || read_all(reader, &pieces))?;
            thread::Builder::new().spawn(move || shared.show_all(&output))
        };
        Ok(Self { reader: start().cannot("serve the terminal")?, screen, slave_path, slave: pair.slave })
    }

    /// Call once the sandbox is gone. Takes in the last of its output, and says whether the recording is whole.
    pub fn close(self) -> bool {
        drop(self.slave);
        let _ = self.reader.join();
        self.screen.state().recorder.finish()
    }
}

impl Screen {
    pub fn frame(&self, scroll: usize, sought: &str) -> Frame {
        self.state().emulator.frame(scroll, sought)
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn last_output(&self) -> Instant {
        self.state().last_output
    }

    /// With whether the program takes pastes, as one at its prompt does.
    pub fn cues(&self) -> (ActivityCues, bool) {
        let emulator = &mut self.state().emulator;
        (*emulator.cues(), emulator.takes_pastes())
    }

    /// Whatever the program last rang for has been seen to.
    pub fn hush(&self) {
        if std::mem::take(&mut self.state().emulator.cues().rang) {
            (self.on_stir)();
        }
    }

    /// Shows and records `output`, as if the program had written it.
    pub fn show(&self, output: &[u8]) {
        let mut state = self.state();
        let (silence, cues) =
            (std::mem::replace(&mut state.last_output, Instant::now()).elapsed(), *state.emulator.cues());

        state.recorder.output(output);
        self.send(state.emulator.feed(output));
        if silence >= AT_PROMPT || cues != *state.emulator.cues() {
            (self.on_stir)();
        }
        self.changed.send_replace(());
    }

    pub fn send(&self, input: Vec<u8>) {
        if !input.is_empty() {
            let _ = self.input.try_send(input);
        }
    }

    pub fn resize(&self, size: Size) {
        let (size, mut state) = (size.clamped(), self.state());
        if state.emulator.size() != size && state.master.resize(pty_size(size)).is_ok() {
            state.emulator.resize(size);
            state.recorder.resize(size);
            self.changed.send_replace(());
        }
    }

    fn show_all(&self, output: &Receiver<Vec<u8>>) {
        loop {
            let deadline = self.state().emulator.frame_deadline();
            let next = match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => Err(RecvTimeoutError::Timeout),
                Some(left) => output.recv_timeout(left),
                None => output.recv().map_err(RecvTimeoutError::from),
            };
            match next {
                Ok(bytes) => self.show(&bytes),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let answers = self.state().emulator.end_frame();
                    self.send(answers);
                    self.changed.send_replace(());
                }
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// On a thread of its own, so that a program that floods its terminal goes on while the last piece is drawn.
fn read_all(master: OwnedFd, output: &SyncSender<Vec<u8>>) {
    let (mut master, mut buffer) = (std::fs::File::from(master), [0; 4096]);
    let mut piece = Vec::new();
    loop {
        let length = match master.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.unwrap_or(0),
        };
        piece.extend_from_slice(&buffer[..length]);
        let has_more = || !ready(master.as_fd(), PollFlags::IN, Some(Duration::ZERO)).is_empty();
        if length > 0 && piece.len() < LARGEST_PIECE && has_more() {
            continue;
        }
        if (!piece.is_empty() && output.send(std::mem::take(&mut piece)).is_err()) || length == 0 {
            return;
        }
    }
}

/// A copy of the master's descriptor, which can be polled. The library gives out only its number.
fn descriptor(master: &dyn MasterPty) -> io::Result<OwnedFd> {
    let number = master.as_raw_fd().ok_or(io::ErrorKind::Unsupported)?;
    Ok(pidfd_getfd(pidfd_open(getpid(), PidfdFlags::empty())?, number, PidfdGetfdFlags::empty())?)
}

fn pty_size(size: Size) -> PtySize {
    PtySize { rows: size.rows, cols: size.columns, pixel_width: 0, pixel_height: 0 }
}
