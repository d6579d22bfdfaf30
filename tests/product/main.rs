//! checkrein as its users meet it: the real binary, kernel, PTY and SQLite. Only the agents are scripts.

#[macro_use]
#[path = "../support/mod.rs"]
pub mod support;

mod apply;
mod bad_input;
mod console;
mod doctor;
mod endings;
mod fallbacks;
mod files;
mod gates;
mod kill;
mod layers;
mod limits;
mod network;
mod queue;
mod recovery;
mod requests;
mod roles;
mod verdict;
mod walls;
mod workspace;
