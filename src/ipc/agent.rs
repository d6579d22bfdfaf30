//! What an agent and its runner say to each other: one line of JSON each way.

use serde::{Deserialize, Serialize};

use crate::domain::run::Statement;

/// Paths inside a sandbox.
pub const SOCKET: &str = "/run/checkrein/agent.sock";
pub const BIN: &str = "/run/checkrein/bin";
pub const PROGRAM: &str = "/run/checkrein/bin/checkrein";

pub const LONGEST_REQUEST: u64 = 512 * 1024;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Report(Statement),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Recorded,
    Refused(String),
}
