//! Decisions, as pure functions of plain values.

pub mod arguments;
pub mod commands;
pub mod deliver;
pub mod environment;
pub mod files;
pub mod git_settings;
pub mod hosts;
pub mod lessons;
pub mod mask;
pub mod permissions;
#[cfg(test)]
mod properties;
pub mod queue;
pub mod risks;
pub mod secrets;
pub mod spending;
pub mod transcript;
