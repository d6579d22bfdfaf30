//! Stalls an apply in the middle of its work.
//!
//! An apply first writes a draft of each file, and a FIFO in the place of a stored blob stalls it there. It then swaps
//! the drafts in, and a lease on one of the project's files stalls it there.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rustix::fs::{CWD, Mode, OFlags};

use super::{CommandOutput, World, eventually};

/// Takes a lease on a file, and prints a line. Prints another when somebody opens the file, who must wait until its
/// input ends.
const HOLD_LEASE: &str = "
import fcntl, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
with open(sys.argv[1]) as file:
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    print(flush=True)
    assert signal.sigtimedwait([signal.SIGIO], 60)
    print(flush=True)
    sys.stdin.read()
";

/// An apply or an undo that is blocked while it reads a blob.
pub struct StalledWrite {
    command: Child,
    blob: PathBuf,
    /// The blob's original bytes.
    stored: Vec<u8>,
    fifo: fs::File,
}

impl StalledWrite {
    /// Starts checkrein with `arguments`, and returns once its runner is about to write the draft that holds `content`.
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

    /// Lets the write continue, and waits for the command.
    pub fn finish(self) -> CommandOutput {
        CommandOutput::from(self.release().wait_with_output().unwrap())
    }

    /// Lets the write continue until it is about to replace the existing file at `path`.
    pub fn continue_to(self, world: &World, path: &str) -> StalledSwap {
        let mut python = world.command("python3");
        python.args(["-c", HOLD_LEASE, path]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut lease_holder = python.spawn().unwrap();
        let mut lines = BufReader::new(lease_holder.stdout.take().unwrap()).lines();
        lines.next().expect("the lease").unwrap();
        let command = self.release();
        lines.next().expect("the runner to open the file").unwrap();
        StalledSwap { command, lease_holder }
    }

    /// Restores the blob, and returns the command.
    fn release(mut self) -> Child {
        fs::remove_file(&self.blob).unwrap();
        fs::write(&self.blob, &self.stored).unwrap();
        self.fifo.write_all(&self.stored).unwrap();
        self.command
    }
}

/// An apply or an undo that has replaced some of its files, and is blocked while it opens the next.
pub struct StalledSwap {
    command: Child,
    lease_holder: Child,
}

impl StalledSwap {
    /// Lets the write continue, and waits for the command.
    pub fn finish(mut self) -> CommandOutput {
        assert!(self.lease_holder.wait().unwrap().success());
        CommandOutput::from(self.command.wait_with_output().unwrap())
    }
}
