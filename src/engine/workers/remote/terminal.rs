//! Joins a PTY on this machine to one on the worker. The worker's does the line editing, so this one is raw.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::termios::{self, OptionalActions};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::incoming::SandboxState;
use crate::engine::workers::protocol::{Channel, ToSandbox};
use crate::terminal::screen::TerminalSize;
use crate::workspace::tree::fd_path;

/// How often the size of a terminal is read if nothing announces a change. That is so for the user's own shell.
const SIZE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Makes `slave` this end of `channel`, and returns its size. `changes` is notified when that may have changed.
pub fn attach(
    state: &Arc<SandboxState>,
    runtime: &Handle,
    channel: Channel,
    slave: BorrowedFd<'_>,
    changes: Option<watch::Receiver<()>>,
) -> io::Result<TerminalSize> {
    let mut modes = termios::tcgetattr(slave)?;
    modes.make_raw();
    termios::tcsetattr(slave, OptionalActions::Now, &modes)?;
    // The slave is opened again, so that only the reading of it is non-blocking.
    let input = File::options().read(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK).open(fd_path(&slave))?;
    let size = size_of(&input)?;
    let task = runtime.spawn(pass_on_input(Arc::downgrade(state), channel, input, changes));
    state.add_output(channel, slave.try_clone_to_owned()?.into(), Some(task.abort_handle()));
    Ok(size)
}

fn size_of(terminal: impl AsFd) -> io::Result<TerminalSize> {
    let size = termios::tcgetwinsize(terminal)?;
    Ok(TerminalSize { columns: size.ws_col, rows: size.ws_row })
}

async fn pass_on_input(
    state: Weak<SandboxState>,
    channel: Channel,
    input: File,
    mut changes: Option<watch::Receiver<()>>,
) -> io::Result<()> {
    // A terminal can be polled and read like a pipe.
    let mut input = pipe::Receiver::from_file_unchecked(input)?;
    let mut sent_size = None;
    let mut typed = Vec::new();
    let mut buffer = [0; 4096];
    while let Some(state) = state.upgrade() {
        let size = size_of(&input)?;
        if sent_size.replace(size) != Some(size) {
            state.send(ToSandbox::Resize(channel, size));
        }
        if !typed.is_empty() {
            state.send(ToSandbox::Input(channel, std::mem::take(&mut typed)));
        }
        drop(state);
        let may_have_resized = async {
            match &mut changes {
                Some(changes) => changes.changed().await.map_err(io::Error::other),
                None => {
                    tokio::time::sleep(SIZE_POLL_INTERVAL).await;
                    Ok(())
                }
            }
        };
        tokio::select! {
            read = input.read(&mut buffer) => match read? {
                0 => break,
                length => typed.extend(&buffer[..length]),
            },
            result = may_have_resized => result?,
        }
    }
    Ok(())
}
