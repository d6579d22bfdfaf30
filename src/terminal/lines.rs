//! A PTY for a program that prints lines and reads lines, such as an agent's sign-in. Its output reaches the user as plain
//! text, so a long URL stays in one piece and no escape sequence gets through.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use portable_pty::{PtyPair, PtySize, native_pty_system};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use super::live::duplicate_master_fd;
use super::plain::PlainText;
use crate::error::{Error, ErrorContext, Result};

/// The terminal is so wide that no program breaks a URL.
const COLUMNS: u16 = 2000;
/// Ctrl-D, which ends the input of a terminal.
const END_OF_INPUT: &[u8] = b"\x04";

pub struct LineTerminal {
    pub slave_path: PathBuf,
    master: OwnedFd,
    _pair: PtyPair,
}

impl LineTerminal {
    pub fn open() -> Result<Self> {
        let pair =
            native_pty_system().openpty(PtySize { cols: COLUMNS, ..PtySize::default() }).cannot("open a terminal")?;
        let slave_path = pair.master.tty_name().ok_or_else(|| Error::host("cannot find the terminal's device"))?;
        let master = duplicate_master_fd(&*pair.master).cannot("open a terminal")?;
        // The user's own terminal echoes what they type.
        let mut modes = tcgetattr(&master).cannot("open a terminal")?;
        modes.local_modes.remove(LocalModes::ECHO);
        tcsetattr(&master, OptionalActions::Now, &modes).cannot("open a terminal")?;
        Ok(Self { slave_path, master, _pair: pair })
    }

    /// Types `input` into the terminal and passes the output to `show`, until `ended` is readable and the output is shown.
    pub fn relay(&self, input: BorrowedFd<'_>, ended: BorrowedFd<'_>, mut show: impl FnMut(&str)) -> io::Result<()> {
        let mut plain = PlainText::default();
        // The part of the current line that has been shown, such as a prompt.
        let mut shown = String::new();
        let mut has_input = true;
        let mut buffer = [0; 4096];
        loop {
            let mut watched = [
                PollFd::new(&self.master, PollFlags::IN),
                PollFd::new(&ended, PollFlags::IN),
                PollFd::new(&input, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| poll(&mut watched[..if has_input { 3 } else { 2 }], None))?;
            let [has_output, has_ended, was_typed] = watched.map(|watched| !watched.revents().is_empty());
            if has_output {
                let length = rustix::io::read(&self.master, &mut buffer)?;
                let text = plain.feed(&buffer[..length]) + &plain.unfinished();
                match text.strip_prefix(&shown) {
                    Some(new) => show(new),
                    None => show(&format!("\n{text}")),
                }
                shown = plain.unfinished();
            } else if has_ended {
                show(if shown.is_empty() { "" } else { "\n" });
                return Ok(());
            } else if was_typed {
                let length = rustix::io::read(input, &mut buffer)?;
                has_input = length > 0;
                rustix::io::write(&self.master, if has_input { &buffer[..length] } else { END_OF_INPUT })?;
            }
        }
    }
}
