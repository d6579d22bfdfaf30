//! Decisions, as pure functions of plain values.

pub mod admission;
pub mod command_rule;
pub mod commands;
pub mod deliver;
pub mod environment;
pub mod files;
pub mod invocation;
pub mod scratch;
