//! The wording that the command line, the console, reports and the agent's brief share. Nothing here does I/O.

pub mod brief;
pub mod candidates;
mod event;
pub mod forge;
mod proof;
pub mod summary;
