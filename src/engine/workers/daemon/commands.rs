//! Runs commands in a sandbox on a worker, and passes their input and output to and from the runner.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use super::outbox::Outbox;
use crate::engine::runner::local_sandbox::LocalSandbox;
use crate::engine::runner::session::SessionSandbox;
use crate::engine::workers::protocol::{Channel, FromSandbox, RemoteStdio};
use crate::error::{ErrorContext, Result};
use crate::os::process::poll_fd;
use crate::os::thread::{self, lock};
use crate::sandbox::{CommandEnd, CommandStdio, InitEvent, SandboxCommand};
use crate::terminal::pty::Pty;
use crate::terminal::screen::TerminalSize;
use crate::workspace::home::SandboxHome;

/// The most output that is read once its command has ended. A pipe holds no more, but a leftover process may go on writing.
const MAX_LAST_OUTPUT_BYTES: usize = 1 << 20;

pub struct Commands {
    outbox: Outbox,
    sandbox_directory: PathBuf,
    terminal_path: Option<PathBuf>,
    terminals: Mutex<HashMap<Channel, Pty>>,
    outputs: Mutex<HashMap<Channel, OutputPump>>,
    /// For each clearing that init has yet to confirm, whether the runner has asked for it.
    clearings: Mutex<VecDeque<bool>>,
}

/// A handle on the thread that sends one channel's output.
struct OutputPump {
    /// Closing this tells the thread that the command has ended.
    running: PipeWriter,
    /// This is closed when the thread has sent everything.
    sending: Receiver<()>,
    is_service: bool,
}

impl Commands {
    pub fn new(outbox: Outbox, sandbox_directory: PathBuf, has_terminal: bool) -> Result<Self> {
        let mut commands = Self {
            outbox,
            sandbox_directory,
            terminal_path: None,
            terminals: Mutex::default(),
            outputs: Mutex::default(),
            clearings: Mutex::default(),
        };
        if has_terminal {
            commands.open_terminal(Channel::Terminal, TerminalSize::DEFAULT)?;
            commands.terminal_path =
                lock(&commands.terminals).get(&Channel::Terminal).map(|pty| pty.slave_path.clone());
        }
        Ok(commands)
    }

    pub fn terminal_path(&self) -> Option<&Path> {
        self.terminal_path.as_deref()
    }

    pub fn run(&self, sandbox: &LocalSandbox, side_number: Option<u32>, command: SandboxCommand, stdio: RemoteStdio) {
        let channel = side_number.map_or(Channel::Main, Channel::Side);
        let start = |streams: CommandStdio<'_>| match side_number {
            Some(number) => sandbox.run_side_command(number, command, streams),
            None => sandbox.run(command, streams),
        };
        let started = match stdio {
            RemoteStdio::Terminal => {
                start(CommandStdio::Terminal);
                Ok(())
            }
            RemoteStdio::Output { log_path } => {
                let pipe = self.open_pipe(channel, log_path.as_deref()).cannot("pass on its output");
                pipe.map(|pipe| start(CommandStdio::Output(pipe.as_fd())))
            }
            RemoteStdio::OwnTerminal(size) => {
                self.open_terminal(channel, size).map(|slave| start(CommandStdio::OwnTerminal(slave.as_fd())))
            }
        };
        if let Err(error) = started {
            let end = CommandEnd::NotStarted(error.message);
            let event = match side_number {
                Some(number) => InitEvent::SideEnded(number, end),
                None => InitEvent::Ended(end),
            };
            self.outbox.send(&FromSandbox::Init(Some(event)));
        }
    }

    /// Returns the slave of a new terminal for `channel`.
    fn open_terminal(&self, channel: Channel, size: TerminalSize) -> Result<File> {
        let (pty, output) = Pty::open(size)?;
        let slave = pty.slave.try_clone().cannot("open a terminal")?;
        self.start_pump(channel, output, None).cannot("pass on its output")?;
        lock(&self.terminals).insert(channel, pty);
        Ok(slave)
    }

    fn open_pipe(&self, channel: Channel, log_path: Option<&str>) -> io::Result<PipeWriter> {
        let (output, input) = io::pipe()?;
        let log = log_path.map(|path| SandboxHome::open(&self.sandbox_directory)?.create_log(path)).transpose()?;
        self.start_pump(channel, OwnedFd::from(output).into(), log)?;
        Ok(input)
    }

    fn start_pump(&self, channel: Channel, mut output: File, mut log: Option<File>) -> io::Result<()> {
        let (ended, running) = io::pipe()?;
        let (sent, sending) = self::channel();
        let pump = OutputPump { running, sending, is_service: log.is_some() };
        let outbox = self.outbox.clone();
        thread::spawn("command-output", move || {
            follow(&mut output, ended, |bytes| {
                // The runner has the whole log, so the sandbox's own copy may lack a part.
                let _ = log.as_mut().map(|log| log.write_all(bytes));
                outbox.send(&FromSandbox::Output(channel, bytes.into()));
            });
            drop(sent);
            // A process that the command has left running must not block on its output, or be killed by it.
            io::copy(&mut output, &mut io::sink())
        })?;
        lock(&self.outputs).insert(channel, pump);
        Ok(())
    }

    pub fn type_input(&self, channel: Channel, input: Vec<u8>) {
        if let Some(pty) = lock(&self.terminals).get(&channel) {
            pty.type_input(input);
        }
    }

    pub fn resize(&self, channel: Channel, size: TerminalSize) {
        if let Some(pty) = lock(&self.terminals).get(&channel) {
            pty.resize(size);
        }
    }

    pub fn clear(&self, sandbox: &LocalSandbox) {
        let mut clearings = lock(&self.clearings);
        clearings.push_back(true);
        sandbox.clear();
    }

    /// Kills every process, and does not tell the runner when that is done.
    pub fn clear_unasked(&self, sandbox: &LocalSandbox) {
        let mut clearings = lock(&self.clearings);
        clearings.push_back(false);
        sandbox.clear();
    }

    /// Sends the last output of the command that `event` ends. Returns whether the runner is to get the event.
    pub fn finish_output(&self, event: Option<&InitEvent>) -> bool {
        match event {
            Some(InitEvent::Cleared) => {
                self.finish(Channel::Main);
                return lock(&self.clearings).pop_front().unwrap_or(false);
            }
            Some(InitEvent::Ended(_)) => self.finish(Channel::Main),
            // A service may have put itself in the background, and go on writing.
            Some(InitEvent::SideEnded(number, _)) => {
                let channel = Channel::Side(*number);
                if !lock(&self.outputs).get(&channel).is_some_and(|pump| pump.is_service) {
                    self.finish(channel);
                }
            }
            None => {}
        }
        true
    }

    pub fn finish_all_output(&self) {
        let channels: Vec<_> = lock(&self.outputs).keys().copied().collect();
        channels.into_iter().for_each(|channel| self.finish(channel));
    }

    fn finish(&self, channel: Channel) {
        let pump = lock(&self.outputs).remove(&channel);
        if let Some(OutputPump { running, sending, .. }) = pump {
            drop(running);
            // Nothing is ever sent on this channel, so this returns when it is closed.
            let _ = sending.recv();
        }
        lock(&self.terminals).remove(&channel);
    }
}

/// Passes what arrives on `output` to `on_output`, until that closes, or until `ended` does and nothing is left to read.
fn follow(output: &mut File, ended: impl AsFd, mut on_output: impl FnMut(&[u8])) {
    let mut buffer = vec![0; 64 << 10];
    let mut bytes_since_end = 0;
    while bytes_since_end < MAX_LAST_OUTPUT_BYTES {
        let mut ready = [PollFd::new(&ended, PollFlags::IN), PollFd::new(output, PollFlags::IN)];
        let has_ended = rustix::io::retry_on_intr(|| poll(&mut ready, None)).is_err() || !ready[0].revents().is_empty();
        if poll_fd(&*output, PollFlags::IN, Some(Duration::ZERO)).is_empty() {
            // A terminal drops its pending output when Ctrl-C is typed.
            if has_ended { return } else { continue }
        }
        // Reading a PTY fails once its slave is closed.
        let length = output.read(&mut buffer).unwrap_or(0);
        if length == 0 {
            return;
        }
        on_output(&buffer[..length]);
        bytes_since_end += if has_ended { length } else { 0 };
    }
}
