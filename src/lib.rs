//! checkrein's public interface is its command line, its JSON and its files. This library is not an API.
//!
//! A module imports only from the modules above it in this list. `docs/architecture.md` describes each of them.

// A build for fuzzing leaves out `main`, so that only the parsers are compiled.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

#[cfg(any(test, fuzzing))]
mod fuzz;

mod error;

mod domain;

mod describe;

mod policy;

mod secrets;

mod logging;

mod config;

mod os;

mod link;

mod workspace;

mod terminal;

mod test_runners;

mod sandbox;

mod proxy;

mod gateway;

mod agent;

mod engine;

mod console;

mod cli;

#[cfg(any(test, fuzzing))]
pub mod fuzz_targets;

#[cfg(not(fuzzing))]
#[doc(hidden)]
pub use cli::main;
