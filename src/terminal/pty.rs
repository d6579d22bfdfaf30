//! A PTY whose output is only passed on, as that of a sandbox on a worker is.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};

use portable_pty::{MasterPty, native_pty_system};

use super::live::{duplicate_master_fd, pty_size};
use super::screen::TerminalSize;
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;

pub struct Pty {
    pub slave_path: PathBuf,
    /// The slave is kept open, so that the terminal survives between one command and the next.
    pub slave: File,
    master: Box<dyn MasterPty + Send>,
    input: SyncSender<Vec<u8>>,
}

impl Pty {
    /// Opens a PTY, and returns it with the descriptor from which its output is read.
    pub fn open(size: TerminalSize) -> Result<(Self, File)> {
        let pair = native_pty_system().openpty(pty_size(size)).cannot("open a terminal")?;
        let slave_path = pair.master.tty_name().ok_or_else(|| Error::host("cannot find the terminal's device"))?;
        let open = || {
            let slave = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&slave_path)?;
            let output = File::from(duplicate_master_fd(&*pair.master)?);
            let mut writer = output.try_clone()?;
            // Input is written by its own thread, so that a program that does not read it blocks nothing else.
            let (input, pending) = sync_channel::<Vec<u8>>(4096);
            thread::spawn("pty-writer", move || pending.iter().try_for_each(|bytes| writer.write_all(&bytes)))?;
            std::io::Result::Ok((slave, output, input))
        };
        let (slave, output, input) = open().cannot("open a terminal")?;
        Ok((Self { slave_path, slave, master: pair.master, input }, output))
    }

    /// Queues `input` for the program. It is dropped if the queue is full, because the program is not reading.
    pub fn type_input(&self, input: Vec<u8>) {
        let _ = self.input.try_send(input);
    }

    pub fn resize(&self, size: TerminalSize) {
        // A terminal that keeps its size is only drawn badly.
        let _ = self.master.resize(pty_size(size));
    }
}
