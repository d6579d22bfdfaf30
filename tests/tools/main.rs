//! The suite that tests real toolchains and clients inside the sandbox. `.ci/run` installs them and runs it as root.

#[macro_use]
#[path = "../support/mod.rs"]
pub mod support;

mod clients;
mod database;
mod editors;
mod git;
mod installed;
mod packages;
mod system;
mod verdicts;
