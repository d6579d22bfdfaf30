//! The suite that tests checkrein as users run it, with the real binary, kernel, PTY and SQLite. Only the agents are
//! scripts.

#[macro_use]
#[path = "../support/mod.rs"]
pub mod support;

mod agents;
mod apply;
mod approvals;
mod console;
mod evidence;
mod generated;
mod layers;
mod live;
mod manual;
mod queue;
mod sandbox;
mod setup;
mod verify;
mod workers;
