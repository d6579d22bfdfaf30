//! A gate: a held operation that waits for the developer.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::run::RunKey;

pub type GateId = i64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    #[serde(skip)]
    pub id: GateId,
    pub run: RunKey,
    pub request: Request,
    pub opened_at: Timestamp,
    pub expires_at: Timestamp,
    /// Whatever asked has ended. Approval then admits the next identical try.
    pub asker_gone: bool,
    pub answer: Option<Answer>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub kind: GateKind,
    /// The whole command line, or the paths.
    pub subject: String,
    pub rule: String,
    /// What an answer "for this run" or "always" covers.
    pub covers: String,
    pub cwd: Option<String>,
    /// The file that would run, with links followed.
    pub program: Option<String>,
    /// The programs that led to the request, outermost first.
    pub from: Vec<String>,
}

named_enum!(GateKind { Command = "command", File = "file" });

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub approved: bool,
    pub scope: Scope,
    pub reason: Option<String>,
    pub by: Answerer,
}

named_enum!(Scope { Once = "once", Run = "run", Always = "always" });

named_enum!(Answerer {
    CommandLine = "command-line",
    Console = "console",
    Timeout = "timeout",
    /// The run ended first.
    RunEnded = "run-ended",
});

/// An answer given "always", as saved for one role in one project.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedAnswer {
    pub project: String,
    pub role: String,
    pub kind: GateKind,
    pub rule: String,
    pub approved: bool,
    pub reason: Option<String>,
}

impl Request {
    /// Whether `other` is this request made again. The path that found the program does not count,
    /// because one try probes many.
    pub fn is_same(&self, other: &Self) -> bool {
        self.kind == other.kind && self.subject == other.subject && self.cwd == other.cwd
    }
}

impl Answer {
    pub fn unanswered(by: Answerer, reason: String) -> Self {
        Self { approved: false, scope: Scope::Once, reason: Some(reason), by }
    }

    /// The words that the asker and the evidence get for a denial.
    pub fn explanation(&self) -> String {
        match (self.by, &self.reason) {
            (Answerer::Timeout | Answerer::RunEnded, Some(reason)) => reason.clone(),
            (_, Some(reason)) => format!("the developer said no: {reason}"),
            (_, None) => "the developer said no".into(),
        }
    }
}
