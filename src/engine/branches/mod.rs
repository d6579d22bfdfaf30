//! Commits a run's change to a branch, and pushes it.
//!
//! A command fetches and pushes, because that needs the user's own session. A runner makes the commit, because that may
//! need a sandbox for the checks and the hooks.

pub mod commit;
pub mod hooks;
mod kept_commits;
mod layers;
pub mod merges;
pub mod message;
pub mod push;
pub mod remote;
pub mod request;
pub mod start;
pub mod submodules;
pub mod tip;
mod tree;

pub use layers::with_work_on_branch;
