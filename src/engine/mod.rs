//! The engine is everything that knows about tasks and the queue. This module is its API.
//!
//! The command line and the console use only what is exported here. Every module below is private, so they cannot reach
//! the store, a runner or a socket. The API has four parts:
//!
//! - [`Engine`] answers queries and takes commands. Its methods are in `api/`, one file for each topic.
//! - [`Subscription`] wakes a front end when something has changed, so that nothing polls.
//! - [`Controls`] is the kill switch and the other global switches. It works without the store.
//! - A few functions and modules need no store either, such as [`init`] and [`doctor`].
//!
//! A command records what the user wants and wakes the scheduler. Whatever needs a sandbox is then done by a runner.

mod actions;
mod agents;
mod api;
mod apply;
mod approvals;
mod control;
mod evidence;
mod ipc;
mod lessons;
mod rounds;
mod runner;
mod runs;
mod scheduler;
mod setup;
mod store;
mod tasks;
mod verify;

// The handles through which a front end works.
pub use api::controls::Controls;
pub use api::subscription::{Subscription, Waker};
pub use api::terminal::TerminalConnection;
pub use apply::request::OperationHandle;

// The options of commands.
pub use agents::Consent;
pub use apply::branch::BranchOptions;
pub use approvals::explain::Subject;
pub use tasks::retry::RetryOptions;
pub use tasks::target::Target;

// The results of queries and commands.
pub use api::changes::WrittenChange;
pub use api::tasks::OpenGate;
pub use apply::editor::Edited;
pub use apply::request::FinishedOperation;
pub use evidence::audit::Audit;
pub use lessons::Listed;
pub use rounds::features::Known;
pub use store::history::{COUNTED_RUNS, Past};
pub use tasks::add::Added;
pub use tasks::claims::Claim;
pub use tasks::stats::Summary;
pub use tasks::status::Status;

// Rules that say whether a command is possible. They read no state, so the console can ask them for every frame.
pub use actions::resolve::open_act;
pub use apply::branch::branchable;
pub use apply::edit::editable;
pub use apply::request::{appliable, needs_force, open_change, still_kept, takes_snapshots};
pub use tasks::retry::retry_refusal;

// Work that needs no store.
pub use agents::AgentResolver;
pub use api::background::{run_runner, run_scheduler};
pub use approvals::explain::explain;
pub use evidence::audit::audit_bundle;
pub use evidence::export::MANIFEST;
pub use setup::demo::Demo;
pub use setup::{doctor, init};
pub use tasks::submitter::plain_submitter;

use crate::config::paths::Paths;
use crate::config::state_host;
use crate::error::Result;
use crate::workspace::blobs::BlobStore;
use store::Store;

/// A connection to checkrein's state. Each thread opens its own.
pub struct Engine {
    paths: Paths,
    store: Store,
}

impl Engine {
    /// Opens the state directory, creating or migrating its store if necessary.
    pub fn open(paths: Paths) -> Result<Self> {
        state_host::claim(&paths)?;
        Ok(Self { store: Store::open(&paths)?, paths })
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub fn controls(&self) -> Controls {
        Controls::new(self.paths.clone())
    }

    fn blobs(&self) -> BlobStore {
        BlobStore::new(self.paths.blobs())
    }
}
