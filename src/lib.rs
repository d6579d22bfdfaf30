//! checkrein's public surface is its command line, JSON and files. This library is not an API.
//!
//! A module imports only from those above it in this list. `docs/architecture.md` is the map.

#[cfg(test)]
mod fuzz;

mod error;

mod domain;

mod policy;

mod config;

mod store;

mod ipc;

mod workspace;

mod sandbox;

mod terminal;

mod egress;

mod agent;

mod ops;

mod runner;

mod scheduler;

mod console;

mod cli;

#[doc(hidden)]
pub use cli::main;
