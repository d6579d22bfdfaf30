//! Tasks: adding, finding, listing and retrying them.

pub mod add;
pub mod claims;
pub mod proposals;
pub mod relocate;
pub mod retry;
pub mod stats;
pub mod status;
pub mod submitter;
pub mod target;
pub mod trial;
pub mod watch;
