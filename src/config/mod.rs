//! Finding and reading the TOML files.

pub mod answers;
mod explain;
pub mod places;
pub mod project;
pub mod role;
pub mod settings;
mod source;
pub mod task;
pub mod values;
