//! Finding and reading the TOML files.

mod action;
pub mod agent;
pub mod answers;
mod budget;
pub mod console;
mod explain;
pub mod habits;
pub mod library;
pub mod notes;
pub mod patch;
pub mod places;
pub mod project;
pub mod providers;
mod queue;
pub mod registries;
pub mod role;
mod role_file;
pub mod schema;
pub mod settings;
pub mod source;
pub mod spanned;
pub mod task;
mod task_tables;
pub mod trust;
pub mod validate;
pub mod values;
