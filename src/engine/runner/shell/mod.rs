//! The user's shell on a run's files. It runs beside the agent while the run is live, and in a throwaway sandbox
//! afterwards.

mod throwaway;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use self::throwaway::ShellFiles;
use super::session::ExecRequest;
use crate::domain::run::{Phase, Run};
use crate::domain::task::Task;
use crate::engine::Engine;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::verify::capture;
use crate::error::{Error, ErrorContext, Result};
use crate::os::{message, socket};
use crate::sandbox::{CommandEnd, CommandStdio, InitEvent, Sandbox, SandboxCommand, send_descriptor};
use crate::terminal::live::LiveTerminal;
use crate::workspace::base::BaseHolder;
use crate::workspace::project::Project;

/// A place to run the user's commands, with a terminal for them.
pub struct Shell {
    location: ShellLocation,
    pub terminal: LiveTerminal,
    /// A warning that names the files in which the change conflicts with the current project.
    pub remark: Option<String>,
    _files: ShellFiles,
}

enum ShellLocation {
    Throwaway(Sandbox),
    /// The agent's sandbox, reached through the runner's socket at this path.
    BesideAgent(PathBuf),
}

/// A function that waits for a command to end, and returns its exit status.
pub type CommandWaiter = Box<dyn FnOnce() -> Result<u8> + Send>;

/// Returns whether the run's agent is working, or is about to start.
fn has_agent(run: &Run) -> bool {
    matches!(run.phase(), Phase::Admitted | Phase::Working)
}

impl Shell {
    /// Connects to the agent's sandbox if the run is live, and otherwise builds a throwaway sandbox.
    pub(in crate::engine) fn open(engine: &Engine, task: &Task, run: &Run) -> Result<Self> {
        let paths = &engine.paths;
        let holder = BaseHolder::this_process();
        let files = ShellFiles { project: Project::for_task(paths, task)?, holder, directory: holder.workspace(paths) };
        std::fs::create_dir_all(&files.directory).cannot("start the shell")?;
        let terminal = LiveTerminal::open(&files.directory.join("recording"), Some(0), || {})?;

        let socket_path = LiveDirectory::of(paths, run.key).exec_socket();
        // A run that is starting has no socket yet, and a run that is ending has none any more, so this waits.
        let run = engine.wait_until(|_| {
            let run = engine.store.run(run.key)?;
            Ok((!has_agent(&run) || socket_path.exists()).then_some(run))
        })?;
        if has_agent(&run) {
            return Ok(Self {
                location: ShellLocation::BesideAgent(socket_path),
                terminal,
                remark: None,
                _files: files,
            });
        }
        let (sandbox, remark) = throwaway::open(engine, task, &run, &files, &terminal.slave_path)?;
        Ok(Self { location: ShellLocation::Throwaway(sandbox), terminal, remark, _files: files })
    }

    /// Returns whether the shell is in the agent's sandbox, where whatever it writes becomes part of the run's change.
    pub fn is_beside_the_agent(&self) -> bool {
        matches!(self.location, ShellLocation::BesideAgent(_))
    }

    /// Starts a shell on the terminal.
    pub fn start(&self) -> Result<CommandWaiter> {
        self.launch(SandboxCommand::default(), None)
    }

    /// Runs `argv`, or a shell if that is empty, without a terminal. `on_output` is called with the output as it
    /// arrives.
    pub fn run(
        &self,
        argv: &[String],
        input: Option<Vec<u8>>,
        mut on_output: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<u8> {
        let (mut output, output_writer) = io::pipe().cannot("start the shell")?;
        // Closing `running` tells the reader, through `ended`, that the command is over.
        let (ended, running) = io::pipe().cannot("start the shell")?;
        let wait = self.launch(
            SandboxCommand { argv: argv.into(), input, ..SandboxCommand::default() },
            Some(output_writer.as_fd()),
        )?;
        drop(output_writer);
        std::thread::scope(|scope| {
            scope.spawn(move || capture::follow(&mut output, &ended, |bytes| on_output(bytes).is_ok()));
            let status = wait();
            drop(running);
            status
        })
    }

    fn launch(&self, mut command: SandboxCommand, output: Option<BorrowedFd<'_>>) -> Result<CommandWaiter> {
        let status = |ended: Option<CommandEnd>, gone: &'static str| match ended {
            Some(CommandEnd::Exited(exit)) => Ok(exit.code() as u8),
            Some(CommandEnd::NotStarted(cause)) => Err(Error::usage(cause)),
            None => Err(Error::refused(gone)),
        };
        match &self.location {
            ShellLocation::Throwaway(sandbox) => {
                if command.argv.is_empty()
                    && let Some(shell) = sandbox.env.get("SHELL")
                {
                    command.argv.push(shell.clone());
                }
                let mut events = sandbox.events().cannot("watch the shell")?;
                sandbox
                    .run(command, output.map_or(CommandStdio::Terminal, CommandStdio::Output))
                    .cannot("start the shell")?;
                let ended = |event| if let InitEvent::Ended(ended) = event { Some(ended) } else { None };
                Ok(Box::new(move || status(events.next().and_then(ended), "the shell's sandbox was killed")))
            }
            ShellLocation::BesideAgent(socket_path) => {
                let connect = || {
                    let stream = socket::with_short_path(socket_path, |short| UnixStream::connect(short))?;
                    let slave = File::options()
                        .read(true)
                        .write(true)
                        .custom_flags(libc::O_NOCTTY)
                        .open(&self.terminal.slave_path)?;
                    message::write(&stream, &ExecRequest { command, is_on_terminal: output.is_none() })?;
                    send_descriptor(&stream, output.or(Some(slave.as_fd())))?;
                    io::Result::Ok(stream)
                };
                let stream = connect().cannot("reach the run")?;
                Ok(Box::new(move || status(message::read(&stream).ok(), "the run has ended, and the shell with it")))
            }
        }
    }
}
