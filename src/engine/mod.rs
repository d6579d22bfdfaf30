//! The engine is everything that knows about tasks and the queue. This module is its API.
//!
//! The command line and the console use only what is exported here. Every module below is private, so they cannot reach
//! the store, a runner or a socket. The API has four parts:
//!
//! - [`Engine`] answers queries and takes commands. Its methods are in `api/`, one file for each topic.
//! - [`Subscription`] wakes a front end when something has changed, so that nothing polls.
//! - [`Controls`] is the kill switch and the other global switches. It works without the store.
//! - A few functions and modules are called without an [`Engine`], such as [`init`] and [`doctor`].
//!
//! A command records what the user wants and wakes the scheduler. Whatever needs a sandbox is then done by a runner.

mod actions;
mod agents;
mod api;
mod apply;
mod approvals;
mod branches;
mod candidates;
mod control;
mod evidence;
mod forge;
mod ipc;
mod landing;
mod lessons;
mod rounds;
mod runner;
mod runs;
mod scheduler;
mod setup;
mod store;
mod sync;
mod tasks;
mod verify;
mod workers;

// The handles through which a front end works.
pub use api::controls::Controls;
pub use api::subscription::{Subscription, Waker};
pub use api::terminal::TerminalConnection;
pub use apply::request::OperationHandle;

// The options of commands.
pub use agents::Consent;
pub use apply::conflicts::ConflictChoice;
pub use approvals::explain::ExplainSubject;
pub use branches::request::{BranchOptions, PushOptions};
pub use tasks::retry::RetryOptions;
pub use tasks::target::Target;

// The results of queries and commands.
pub use api::changes::WrittenChange;
pub use api::tasks::OpenGate;
pub use apply::conflicts::OpenConflict;
pub use apply::editor::EditResult;
pub use apply::request::FinishedOperation;
pub use evidence::audit::Audit;
pub use ipc::commands::HostFile;
pub use landing::forecast::MergeForecast;
pub use landing::request::ReadyChanges;
pub use lessons::LessonStatus;
pub use rounds::features::FeatureStatus;
pub use store::history::{HistoryEntry, MAX_RUNS_FOR_RULE_COUNTS};
pub use tasks::add::AddedTask;
pub use tasks::claims::HeldClaim;
pub use tasks::stats::GroupedStats;
pub use tasks::status::TaskStatus;

// Rules that say whether a command is possible. They read no state, so the console can ask them for every frame.
pub use actions::resolve::unresolved_action;
pub use apply::edit::require_editable;
pub use apply::request::{
    can_apply_while_live, require_appliable, require_evidence, require_undecided_change, why_force_is_needed,
};
pub use branches::request::require_branchable;
pub use control::notify::notifications_of;
pub use landing::forecast::run_in_review;
pub use landing::request::{is_left_for_agent, is_left_for_predecessor, require_landable};
pub use sync::automatic::is_on as syncs_automatically;
pub use sync::{require_live, require_syncable};
pub use tasks::retry::{retry_refusal, takeover_refusal};
pub use verify::request::require_verifiable;

// Work that the caller starts without an `Engine`. Some of it opens the store itself.
pub use agents::AgentResolver;
pub use agents::direct::NotSignedIn;
pub use agents::route_import::ImportableRoute;
pub use agents::sign_in::{SignIn, remove_login};
pub use api::background::{run_runner, run_scheduler};
pub use apply::edit::edit_text;
pub use approvals::explain::explain_ruling;
pub use evidence::audit::audit_bundle;
pub use evidence::export::BUNDLE_MANIFEST_FILE;
pub use setup::demo::Demo;
pub use setup::{doctor, init};
pub use tasks::submitter::plain_submitter;
#[cfg(any(test, fuzzing))]
pub use workers::fuzzing;
pub use workers::run_worker;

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
        state_host::register_this_host(&paths)?;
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
