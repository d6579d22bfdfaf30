//! Finding and reading the TOML files.

pub mod answers;
mod explain;
pub mod places;
pub mod project;
pub mod role;
mod role_file;
pub mod settings;
pub mod source;
pub mod task;
pub mod trust;
pub mod validate;
pub mod values;
