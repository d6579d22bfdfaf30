//! The verbs, called by the command line, the console and the scheduler alike.
//!
//! An op records intent and wakes someone. Whatever needs a sandbox is a runner's job.

pub mod actions;
pub mod agents;
pub mod apply;
pub mod approvals;
pub mod control;
pub mod evidence;
pub mod ipc;
pub mod lessons;
pub mod rounds;
pub mod runner;
pub mod scheduler;
pub mod setup;
pub mod store;
pub mod tasks;
pub mod verify;

use std::io::Write;

use crate::config::paths::Paths;
use crate::config::state_host;
use crate::domain::change::Digest;
use crate::error::Result;
use crate::terminal::plain::PlainText;
use crate::workspace::blobs::Blobs;
use store::Store;

pub struct Context {
    pub paths: Paths,
    pub store: Store,
}

impl Context {
    pub fn open(paths: Paths) -> Result<Self> {
        state_host::claim(&paths)?;
        Ok(Self { store: Store::open(&paths)?, paths })
    }

    pub fn blobs(&self) -> Blobs {
        Blobs::at(self.paths.blobs())
    }

    /// As plain text.
    pub fn check_output(&self, output: Digest) -> String {
        check_output(&self.blobs(), output)
    }
}

/// A check's output as plain text, or a line that says why it cannot be read.
pub fn check_output(blobs: &Blobs, output: Digest) -> String {
    match blobs.get(output) {
        Ok(bytes) => PlainText::of(&bytes),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => "[this output has been removed]\n".into(),
        Err(error) => format!("[checkrein cannot read this output: {error}]\n"),
    }
}

/// For a background process, whose standard error is `checkrein.log`.
pub fn log(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{} {line}", jiff::Timestamp::now());
}
