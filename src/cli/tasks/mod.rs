//! The commands that add, run and show tasks.

pub mod add;
pub mod attach;
pub mod claims;
mod filter;
pub mod list;
pub mod log;
pub mod open;
pub mod retry;
pub mod run;
pub mod show;
pub mod stats;
pub mod wait;
pub mod watch;
