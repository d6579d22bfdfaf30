//! Finds, parses and validates the user's TOML files: tasks, roles, agents, themes and `config.toml`.
//!
//! This module also knows where checkrein keeps its own directories, and which of a project's files the user has
//! trusted.

pub mod agent;
pub mod answers;
mod budget;
pub mod file;
pub mod filesystem;
pub mod forges;
pub mod lesson_patch;
pub mod library;
pub mod notes;
pub mod paths;
pub mod project;
pub mod registries;
pub mod role;
pub mod settings;
pub mod state_host;
pub mod task;
pub mod toolchains;
pub mod trust;
