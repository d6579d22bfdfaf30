//! Finding and reading the TOML files.

pub mod agent;
pub mod answers;
mod budget;
pub mod file;
pub mod filesystem;
pub mod library;
pub mod notes;
pub mod patch;
pub mod paths;
pub mod project;
pub mod registries;
pub mod role;
pub mod settings;
pub mod state_host;
pub mod task;
pub mod toolchains;
pub mod trust;
