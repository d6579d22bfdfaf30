//! The decisions that checkrein makes, such as whether a command is allowed or which task starts next.
//!
//! Everything here is a pure function of plain values and does no I/O, so it can be tested without a sandbox or a
//! store.

pub mod arguments;
pub mod commands;
pub mod deliverables;
pub mod environment;
pub mod files;
pub mod git_settings;
pub mod hosts;
pub mod lessons;
pub mod mask;
pub mod permissions;
pub mod proof;
#[cfg(test)]
mod properties;
pub mod queue;
pub mod ranking;
pub mod risks;
pub mod secrets;
pub mod spending;
pub mod transcript;
