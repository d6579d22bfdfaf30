//! Tests what a task can see and do inside its sandbox.

mod directory;
pub mod fallbacks;
pub mod files;
pub mod git_inside;
pub mod hosts;
pub mod isolation;
pub mod later_history;
pub mod limits;
pub mod network;
mod outside;
pub mod services;
pub mod sessions;
mod signals;
pub mod workspace;
