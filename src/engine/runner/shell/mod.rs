//! The developer's shell on a run's files: beside its agent while that is live, and afterwards in a throwaway sandbox.

mod throwaway;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use super::session::ExecRequest;
use crate::domain::run::{Phase, Run};
use crate::domain::task::Task;
use crate::engine::Engine;
use crate::engine::ipc::live::LiveRun;
use crate::engine::verify::capture;
use crate::error::{Error, ErrorContext, Result};
use crate::os::{message, socket};
use crate::sandbox::{CommandEnd, CommandStdio, InitEvent, Sandbox, SandboxCommand, send_descriptor};
use crate::terminal::live::LiveTerminal;
use crate::workspace::base::BaseHolder;
use crate::workspace::project::Project;
use throwaway::Remains;

pub struct Shell {
    place: Place,
    pub terminal: LiveTerminal,
    /// Names the files in which the change conflicts with today's project.
    pub remark: Option<String>,
    _remains: Remains,
}

enum Place {
    Throwaway(Sandbox),
    /// The runner's socket.
    Beside(PathBuf),
}

/// Waits for a command to end, and gives its exit status.
pub type Waiter = Box<dyn FnOnce() -> Result<u8> + Send>;

impl Shell {
    pub(in crate::engine) fn open(engine: &Engine, task: &Task, run: &Run) -> Result<Self> {
        let (paths, holder) = (&engine.paths, BaseHolder::this_process());
        let remains = Remains { project: Project::for_task(paths, task)?, holder, directory: holder.workspace(paths) };
        std::fs::create_dir_all(&remains.directory).cannot("start the shell")?;
        let terminal = LiveTerminal::open(&remains.directory.join("recording"), Some(0), || {})?;

        let door = LiveRun::of(paths, run.key).shell_socket();
        // A run that is starting has no door yet, and one that is ending has it no more.
        let settled = |_: &_| {
            let run = engine.store.run(run.key)?;
            Ok(match run.phase() {
                Phase::Admitted | Phase::Working => door.exists().then_some(None),
                _ => Some(Some(run)),
            })
        };
        let (place, remark) = match engine.wait_until(settled)? {
            None => (Place::Beside(door), None),
            Some(run) => {
                let (sandbox, remark) = throwaway::open(engine, task, &run, &remains, &terminal.slave_path)?;
                (Place::Throwaway(sandbox), remark)
            }
        };
        Ok(Self { place, terminal, remark, _remains: remains })
    }

    /// What is written in it is then a part of the run's change.
    pub fn is_beside_the_agent(&self) -> bool {
        matches!(self.place, Place::Beside(_))
    }

    /// Starts a shell on the terminal.
    pub fn start(&self) -> Result<Waiter> {
        self.launch(SandboxCommand::default(), None)
    }

    /// Runs `argv`, or else a shell, without a terminal. `take` gets the output as it comes.
    pub fn run(
        &self,
        argv: &[String],
        input: Option<Vec<u8>>,
        mut take: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<u8> {
        let ((mut output, theirs), (ended, running)) =
            (io::pipe().cannot("start the shell")?, io::pipe().cannot("start the shell")?);
        let wait = self
            .launch(SandboxCommand { argv: argv.into(), input, ..SandboxCommand::default() }, Some(theirs.as_fd()))?;
        drop(theirs);
        std::thread::scope(|scope| {
            scope.spawn(move || capture::follow(&mut output, &ended, |bytes| take(bytes).is_ok()));
            let status = wait();
            drop(running);
            status
        })
    }

    fn launch(&self, mut command: SandboxCommand, output: Option<BorrowedFd<'_>>) -> Result<Waiter> {
        let status = |ended: Option<CommandEnd>, gone: &'static str| match ended {
            Some(CommandEnd::Exited(exit)) => Ok(exit.code() as u8),
            Some(CommandEnd::NotStarted(cause)) => Err(Error::usage(cause)),
            None => Err(Error::refused(gone)),
        };
        match &self.place {
            Place::Throwaway(sandbox) => {
                if command.argv.is_empty() {
                    command.argv.extend(sandbox.env.get("SHELL").cloned());
                }
                let mut news = sandbox.events().cannot("watch the shell")?;
                sandbox
                    .run(command, output.map_or(CommandStdio::Terminal, CommandStdio::Output))
                    .cannot("start the shell")?;
                let ended = |news| if let InitEvent::Ended(ended) = news { Some(ended) } else { None };
                Ok(Box::new(move || status(news.next().and_then(ended), "the shell's sandbox was killed")))
            }
            Place::Beside(door) => {
                let visit = || {
                    let stream = socket::with_short_path(door, |short| UnixStream::connect(short))?;
                    let slave = File::options()
                        .read(true)
                        .write(true)
                        .custom_flags(libc::O_NOCTTY)
                        .open(&self.terminal.slave_path)?;
                    message::write(&stream, &ExecRequest { command, is_on_terminal: output.is_none() })?;
                    send_descriptor(&stream, output.or(Some(slave.as_fd()))).map(|()| stream)
                };
                let stream = visit().cannot("reach the run")?;
                Ok(Box::new(move || status(message::read(&stream).ok(), "the run has ended, and the shell with it")))
            }
        }
    }
}
