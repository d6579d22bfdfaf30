//! Decisions, as pure functions of plain values.

pub mod address;
pub mod admission;
pub mod arguments;
pub mod claims;
pub mod command_rule;
pub mod commands;
pub mod deliver;
pub mod environment;
pub mod files;
pub mod git_settings;
pub mod guards;
pub mod host_rule;
mod hosts;
pub mod invocation;
pub mod lessons;
pub mod mask;
mod patterns;
pub mod permissions;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod queue_properties;
pub mod risks;
pub mod scratch;
pub mod secrets;
pub mod spending;
pub mod transcript;
