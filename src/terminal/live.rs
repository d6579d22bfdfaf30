//! The PTY of a live run. Its output is read, emulated and recorded whether or not anyone is watching.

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
use super::recording::TerminalRecorder;
use super::screen::{ScreenFrame, TerminalSize};
use crate::domain::agent::attention::{ActivityCues, PROMPT_SILENCE};
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::poll_fd;

/// The reader stops collecting output into one chunk once the chunk has this size.
const MAX_CHUNK_BYTES: usize = 1 << 16;

/// A PTY with the threads that serve it. This value keeps the slave open, so that the terminal survives between one
/// command and the next.
pub struct LiveTerminal {
    pub screen: Arc<LiveScreen>,
    pub slave_path: PathBuf,
    slave: Box<dyn SlavePty + Send>,
    /// The thread that emulates and records the output.
    output_thread: JoinHandle<()>,
}

/// The part of a terminal that the runner's threads share.
pub struct LiveScreen {
    state: Mutex<LiveScreenState>,
    input: SyncSender<Vec<u8>>,
    changed: watch::Sender<()>,
    /// Called when the signs of whether the program is working or waiting change, or when it prints after a silence.
    on_activity: Box<dyn Fn() + Send + Sync>,
}

struct LiveScreenState {
    master: Box<dyn MasterPty + Send>,
    emulator: Emulator,
    recorder: TerminalRecorder,
    last_output: Instant,
    title_changed_at: Instant,
    last_typed: Option<Instant>,
}

/// The signs on a terminal of whether its program is working or waiting.
pub struct TerminalSigns {
    pub cues: ActivityCues,
    /// A program turns bracketed paste on while it is at its prompt.
    pub has_bracketed_paste: bool,
    /// How long the first character of the window title has stayed the same.
    pub title_age: Duration,
    pub last_typed: Option<Instant>,
}

impl LiveTerminal {
    /// Opens a PTY, and records its output to `recording`, in at most `limit` bytes.
    pub fn open(recording: &Path, limit: Option<u64>, on_activity: impl Fn() + Send + Sync + 'static) -> Result<Self> {
        let size = TerminalSize::DEFAULT;
        let pair = native_pty_system().openpty(pty_size(size)).cannot("open a terminal")?;
        let slave_path = pair.master.tty_name().ok_or_else(|| Error::host("cannot find the terminal's device"))?;
        let mut writer = pair.master.take_writer().cannot("write to the terminal")?;
        let reader = duplicate_master_fd(&*pair.master).cannot("read the terminal")?;
        let mut recorder =
            TerminalRecorder::create(recording, limit.unwrap_or(u64::MAX)).cannot("start the recording")?;
        recorder.resize(size);

        // Input is written by its own thread, so that a program that does not read its input cannot block its output.
        let (input, pending_input) = sync_channel::<Vec<u8>>(4096);
        let state = LiveScreenState {
            master: pair.master,
            emulator: Emulator::new(size),
            recorder,
            last_output: Instant::now(),
            title_changed_at: Instant::now(),
            last_typed: None,
        };
        let screen = Arc::new(LiveScreen {
            state: Mutex::new(state),
            input,
            changed: watch::Sender::new(()),
            on_activity: Box::new(on_activity),
        });
        let shared = screen.clone();
        let start = || {
            let write_input = move || -> io::Result<()> {
                for bytes in pending_input {
                    writer.write_all(&bytes)?;
                }
                Ok(())
            };
            thread::Builder::new().name("pty-writer".into()).spawn(write_input)?;
            let (chunks, output) = sync_channel(2);
            thread::Builder::new().name("pty-reader".into()).spawn(move || read_output(reader, &chunks))?;
            thread::Builder::new().name("pty-emulator".into()).spawn(move || shared.process_output(&output))
        };
        Ok(Self { output_thread: start().cannot("serve the terminal")?, screen, slave_path, slave: pair.slave })
    }

    /// Processes the remaining output, and returns whether the recording is complete. Call this after the sandbox is
    /// gone.
    pub fn close(self) -> bool {
        drop(self.slave);
        // If the thread panicked, the recording still has what was written before.
        let _ = self.output_thread.join();
        self.screen.state().recorder.finish()
    }
}

impl LiveScreen {
    pub fn frame(&self, scroll: usize, search: &str) -> ScreenFrame {
        self.state().emulator.frame(scroll, search)
    }

    /// Returns a receiver that is notified whenever the screen changes.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn last_output(&self) -> Instant {
        self.state().last_output
    }

    pub fn signs(&self) -> TerminalSigns {
        let mut state = self.state();
        TerminalSigns {
            cues: *state.emulator.cues(),
            has_bracketed_paste: state.emulator.has_bracketed_paste(),
            title_age: state.title_changed_at.elapsed(),
            last_typed: state.last_typed,
        }
    }

    /// Queues what the user has typed for the program.
    pub fn type_input(&self, input: Vec<u8>) {
        self.state().last_typed = Some(Instant::now());
        self.clear_bell();
        self.send_input(input);
    }

    /// Forgets that the program rang the bell, because the user has responded.
    pub fn clear_bell(&self) {
        if std::mem::take(&mut self.state().emulator.cues().has_alerted) {
            (self.on_activity)();
        }
    }

    /// Shows and records `output`, as if the program had written it.
    pub fn write_output(&self, output: &[u8]) {
        let mut state = self.state();
        let silence = state.last_output.elapsed();
        state.last_output = Instant::now();
        let cues = *state.emulator.cues();
        state.recorder.output(output);
        self.send_input(state.emulator.feed(output));
        let new_cues = *state.emulator.cues();
        // A spinner's every turn is no news, unless the spinner had stopped.
        let mut has_spinner_resumed = false;
        if new_cues.title_glyph != cues.title_glyph {
            has_spinner_resumed =
                std::mem::replace(&mut state.title_changed_at, Instant::now()).elapsed() >= PROMPT_SILENCE;
        }
        if silence >= PROMPT_SILENCE
            || has_spinner_resumed
            || cues != (ActivityCues { title_glyph: cues.title_glyph, ..new_cues })
        {
            (self.on_activity)();
        }
        self.changed.send_replace(());
    }

    /// Queues `input` for the program. The input is dropped if the queue is full, because the program is not reading.
    pub fn send_input(&self, input: Vec<u8>) {
        if !input.is_empty() {
            let _ = self.input.try_send(input);
        }
    }

    pub fn resize(&self, size: TerminalSize) {
        let size = size.clamped();
        let mut state = self.state();
        if state.emulator.size() != size && state.master.resize(pty_size(size)).is_ok() {
            state.emulator.resize(size);
            state.recorder.resize(size);
            self.changed.send_replace(());
        }
    }

    /// Processes chunks of output until the reader stops, and ends any synchronized update that times out.
    fn process_output(&self, output: &Receiver<Vec<u8>>) {
        loop {
            let deadline = self.state().emulator.synchronized_update_deadline();
            let next = match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => Err(RecvTimeoutError::Timeout),
                Some(left) => output.recv_timeout(left),
                None => output.recv().map_err(RecvTimeoutError::from),
            };
            match next {
                Ok(bytes) => self.write_output(&bytes),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let answers = self.state().emulator.end_synchronized_update();
                    self.send_input(answers);
                    self.changed.send_replace(());
                }
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, LiveScreenState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Reads the PTY until it closes, and sends the output in chunks. This has its own thread, so that a program that
/// prints a lot can continue while the previous chunk is being emulated.
fn read_output(master: OwnedFd, output: &SyncSender<Vec<u8>>) {
    let mut master = std::fs::File::from(master);
    let mut buffer = [0; 4096];
    let mut chunk = Vec::new();
    loop {
        let length = match master.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            // Reading a master fails with EIO once the slave is closed, so an error is the end of the output.
            read => read.unwrap_or(0),
        };
        chunk.extend_from_slice(&buffer[..length]);
        let has_more = || !poll_fd(master.as_fd(), PollFlags::IN, Some(Duration::ZERO)).is_empty();
        if length > 0 && chunk.len() < MAX_CHUNK_BYTES && has_more() {
            continue;
        }
        if (!chunk.is_empty() && output.send(std::mem::take(&mut chunk)).is_err()) || length == 0 {
            return;
        }
    }
}

/// Duplicates the master's descriptor, so that it can be polled. The PTY library exposes only the descriptor's number.
pub(super) fn duplicate_master_fd(master: &dyn MasterPty) -> io::Result<OwnedFd> {
    let number = master.as_raw_fd().ok_or(io::ErrorKind::Unsupported)?;
    Ok(pidfd_getfd(pidfd_open(getpid(), PidfdFlags::empty())?, number, PidfdGetfdFlags::empty())?)
}

pub(super) fn pty_size(size: TerminalSize) -> PtySize {
    PtySize { rows: size.rows, cols: size.columns, pixel_width: 0, pixel_height: 0 }
}
