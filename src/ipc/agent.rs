//! What an agent and its runner say to each other: one line of JSON each way.

use serde::{Deserialize, Serialize};

use crate::domain::gate::Wish;
use crate::domain::run::Statement;
use crate::policy::permissions::wish_flaw;

/// Paths inside a sandbox.
pub const SOCKET: &str = "/run/checkrein/agent.sock";
pub const BIN: &str = "/run/checkrein/bin";
pub const PROGRAM: &str = "/run/checkrein/bin/checkrein";

pub const LONGEST_REQUEST: u64 = 512 * 1024;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Report(Statement),
    Ask(String),
    Wish { wish: Wish, reason: String },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Recorded,
    /// With the answer, if it was a question.
    Approved(Option<String>),
    Refused(String),
}

impl Request {
    /// Why this cannot be taken, if it cannot.
    pub fn flaw(&self) -> Option<String> {
        let unusable = |what: &str, text: &str| match text.len() {
            _ if text.trim().is_empty() => Some(format!("{what} is empty")),
            ..=Statement::LONGEST_TEXT => None,
            _ => Some(format!("{what} is longer than {} bytes: shorten it", Statement::LONGEST_TEXT)),
        };
        match self {
            Self::Report(statement) => statement.flaw(),
            Self::Ask(question) => unusable("the question", question),
            Self::Wish { wish, reason } => unusable("the reason", reason)
                .or_else(|| unusable("the request", &wish.to_string()))
                .or_else(|| wish_flaw(wish).map(|why| format!("the {wish} cannot be requested: {why}"))),
        }
    }
}
