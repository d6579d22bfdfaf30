//! Stopping an apply in the middle of its writes, by making one stored content a FIFO.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rustix::fs::{CWD, Mode, OFlags};

use super::{Ran, World, eventually};

pub struct StalledWrite {
    command: Child,
    blob: PathBuf,
    stored: Vec<u8>,
    fifo: fs::File,
}

impl StalledWrite {
    /// Runs checkrein with `arguments`, and returns once its runner is about to write the file that gets `content`.
    pub fn start(world: &World, content: &str, arguments: &[&str]) -> Self {
        let digest = blake3::hash(content.as_bytes()).to_hex();
        let blob = world.state.join("blobs").join(&digest[..2]).join(&digest[2..]);
        let stored = fs::read(&blob).unwrap();
        fs::remove_file(&blob).unwrap();
        rustix::fs::mkfifoat(CWD, &blob, Mode::from_raw_mode(0o600)).unwrap();
        let mut command = world.command(&world.program);
        let command = command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // This fails until the runner has opened the other end.
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let fifo = eventually(|| rustix::fs::open(&blob, flags, Mode::empty()).map_err(|error| error.to_string()));
        Self { command, blob, stored, fifo: fifo.into() }
    }

    /// Lets the write go on, and waits for the command.
    pub fn finish(mut self) -> Ran {
        fs::remove_file(&self.blob).unwrap();
        fs::write(&self.blob, &self.stored).unwrap();
        self.fifo.write_all(&self.stored).unwrap();
        drop(self.fifo);
        Ran::from(self.command.wait_with_output().unwrap())
    }
}
