//! Stalls an apply in the middle of its writes, by replacing one stored blob with a FIFO.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rustix::fs::{CWD, Mode, OFlags};

use super::{CommandOutput, World, eventually};

/// An apply or an undo that is blocked while it reads a blob.
pub struct StalledWrite {
    command: Child,
    blob: PathBuf,
    /// The blob's original bytes.
    stored: Vec<u8>,
    fifo: fs::File,
}

impl StalledWrite {
    /// Starts checkrein with `arguments`, and returns once its runner is about to write the file that holds `content`.
    pub fn start(world: &World, content: &str, arguments: &[&str]) -> Self {
        let digest = blake3::hash(content.as_bytes()).to_hex();
        let blob = world.state.join("blobs").join(&digest[..2]).join(&digest[2..]);
        let stored = fs::read(&blob).unwrap();
        fs::remove_file(&blob).unwrap();
        rustix::fs::mkfifoat(CWD, &blob, Mode::from_raw_mode(0o600)).unwrap();
        let mut command = world.command(&world.program);
        let command = command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // Opening the FIFO for writing fails until the runner has opened it for reading.
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let fifo = eventually(|| rustix::fs::open(&blob, flags, Mode::empty()).map_err(|error| error.to_string()));
        Self { command, blob, stored, fifo: fifo.into() }
    }

    /// Restores the blob, lets the write continue, and waits for the command.
    pub fn finish(mut self) -> CommandOutput {
        fs::remove_file(&self.blob).unwrap();
        fs::write(&self.blob, &self.stored).unwrap();
        self.fifo.write_all(&self.stored).unwrap();
        drop(self.fifo);
        CommandOutput::from(self.command.wait_with_output().unwrap())
    }
}
