//! The verbs, called by the command line, the console and the scheduler alike.
//!
//! An op records intent and wakes someone. Whatever needs a sandbox is a runner's job.

pub mod add;
pub mod alarms;
pub mod answer;
pub mod apply;
pub mod audit;
pub mod auto;
pub mod branch;
pub mod claims;
pub mod demo;
pub mod diff;
pub mod discard;
pub mod doctor;
pub mod edit;
pub mod engine;
pub mod explain;
pub mod export;
pub mod features;
pub mod flags;
pub mod gc;
pub mod init;
pub mod keys;
pub mod kill;
pub mod lessons;
pub mod notes;
pub mod notify;
pub mod pause;
pub mod propose;
pub mod push;
mod reapply;
pub mod relocate;
mod report;
pub mod resolve;
pub mod retry;
pub mod review;
pub mod scene;
pub mod scheduler;
pub mod stats;
pub mod status;
pub mod submitter;
pub mod target;
pub mod trial;
pub mod wait;
pub mod watch;

use std::io::Write;

use crate::config::places::Places;
use crate::config::state_host;
use crate::domain::change::Digest;
use crate::error::Result;
use crate::store::Store;
use crate::store::blobs::Blobs;
use crate::terminal::plain::PlainText;

pub struct Context {
    pub places: Places,
    pub store: Store,
}

impl Context {
    pub fn open(places: Places) -> Result<Self> {
        state_host::claim(&places)?;
        Ok(Self { store: Store::open(&places)?, places })
    }

    pub fn blobs(&self) -> Blobs {
        Blobs::at(self.places.blobs())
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
