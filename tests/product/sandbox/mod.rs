//! Tests what a task can see and do inside its sandbox.

pub mod fallbacks;
pub mod files;
pub mod git_inside;
pub mod hosts;
pub mod isolation;
pub mod later_history;
pub mod limits;
pub mod network;
pub mod services;
pub mod sessions;
pub mod workspace;
