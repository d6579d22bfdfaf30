//! The process that ssh or kubectl starts on a worker. It starts the daemon or finds it, and passes bytes to and from it.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Signal, pidfd_send_signal};

use crate::config::paths::Paths;
use crate::engine::workers::protocol::GREETING;
use crate::error::{ErrorContext, Result};
use crate::os::process::{PidFile, ProcessId, poll_fd};
use crate::os::{own_program, socket, thread};
use crate::workspace::remove::remove_tree;

/// How long a session may be without a living owner. The owner changes once, from the relay to the daemon.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub fn print_line(line: &str) -> io::Result<()> {
    let mut output = io::stdout();
    writeln!(output, "{line}")?;
    output.flush()
}

/// Connects standard input and output to the daemon of `runner`, which serves `run`.
pub fn connect(directory: &Path, purpose: &str, run: &str, runner: &str, limits: [&str; 2]) -> Result<()> {
    let greet = |words: &str| print_line(&format!("{GREETING} {words}")).cannot("answer the runner");
    match find_daemon(directory, purpose, run, runner, limits) {
        Ok(Some(daemon)) => greet("ready").and_then(|()| relay(daemon).cannot("pass on the connection")),
        Ok(None) => greet("gone"),
        Err(error) => greet(&format!("failed {}", error.message)),
    }
}

fn find_daemon(
    directory: &Path,
    purpose: &str,
    run: &str,
    runner: &str,
    limits: [&str; 2],
) -> Result<Option<UnixStream>> {
    let sessions = Paths::under(directory)?.state.join("sessions");
    let session = sessions.join(format!("{run}-{runner}"));
    let socket_path = session.join("socket");
    if purpose != "resume" && !session.exists() {
        fs::create_dir_all(&sessions)
            .and_then(|()| end_other_sessions(&sessions, run))
            .cannot("end the run's earlier sandbox")?;
        if purpose == "start" {
            let start = || {
                fs::create_dir(&session)?;
                record_owner(&session)?;
                let listener = socket::bind(&socket_path, |path| UnixListener::bind(path))?;
                let mut daemon = own_program::command(own_program::WORKER_ARG);
                daemon.arg("serve").arg(directory).arg(&session).args(limits).envs(std::env::vars_os());
                daemon.stdin(OwnedFd::from(listener)).stderr(Stdio::null()).status()
            };
            start().cannot("start the daemon")?;
        }
    }
    match socket::with_short_path(&socket_path, |path| UnixStream::connect(path)) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => Ok(None),
        connected => connected.map(Some).cannot("reach the daemon"),
    }
}

/// Records that the session belongs to this process.
pub fn record_owner(session: &Path) -> io::Result<()> {
    PidFile(session.join("pid")).write(ProcessId::from_pid(std::process::id()).ok_or(io::ErrorKind::NotFound)?, 0)
}

/// Kills each daemon of `run`, and removes its files and those of any other daemon that has died. A sandbox ends with its
/// daemon.
fn end_other_sessions(sessions: &Path, run: &str) -> io::Result<()> {
    for entry in fs::read_dir(sessions)? {
        let session = entry?.path();
        let is_of_run = session.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&format!("{run}-")));
        let is_old = || {
            session
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
        };
        match PidFile(session.join("pid")).read() {
            Some((_, daemon, _)) if is_of_run => {
                // This fails only if the daemon has just exited.
                let _ = pidfd_send_signal(&daemon, Signal::KILL);
                poll_fd(&daemon, PollFlags::IN, None);
            }
            None if is_of_run || is_old() => {}
            _ => continue,
        }
        // Whatever stays only takes up room, and the next connection tries again.
        let _ = remove_tree(&session);
    }
    Ok(())
}

/// Copies bytes both ways until either side closes.
fn relay(daemon: UnixStream) -> io::Result<()> {
    // These are used as plain files, because standard output would hold bytes back until a line ends.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut to_daemon = daemon.try_clone()?;
    thread::spawn("relay", move || {
        // However the input ends, the daemon must learn of it.
        let _ = copy(&mut input, &mut to_daemon);
        to_daemon.shutdown(std::net::Shutdown::Write)
    })?;
    // A closed connection is no error here, and the runner would show a message as the cause of the cut.
    let _ = copy(&mut &daemon, &mut output);
    Ok(())
}

/// Takes trait objects, so that `io::copy` cannot use `splice`. That call keeps a pipe locked while it waits for more
/// input, and the bytes that are already in the pipe would not be read.
fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<u64> {
    io::copy(&mut BufReader::with_capacity(64 << 10, from), to)
}
