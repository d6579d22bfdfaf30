//! What an agent and its runner say to each other: one line of JSON each way.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::action::ToolDefinition;
use crate::domain::gate::PermissionRequest;
use crate::domain::run::{AgentReport, DeliverableResult};
use crate::domain::task::Check;
use crate::policy::permissions::wish_flaw;

pub const LONGEST_REQUEST: u64 = 512 * 1024;
pub const TOO_LONG: &str = "the request is longer than 512 KiB: keep long text in a file, and name that";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Report(AgentReport),
    Ask(String),
    Wish {
        wish: PermissionRequest,
        reason: String,
    },
    Brief,
    Checks,
    /// The checks have passed on the files as they are now.
    Passed,
    /// From the agent's stop hook.
    Stopping,
    SentBack(String),
    /// What the role may do beyond the sandbox.
    Powers,
    /// `name` is the file's.
    Propose {
        name: String,
        text: String,
    },
    Act(Wanted),
    Tool(Wanted),
    Remember {
        text: String,
        lasts: Option<Duration>,
    },
    Recall(String),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Recorded,
    /// With the answer, if it was a question.
    Approved(Option<String>),
    Refused(String),
    Brief(String),
    Checks(Checks),
    Powers {
        actions: Vec<String>,
        propose: Vec<String>,
        tools: BTreeMap<String, ToolDefinition>,
        /// Those that a request could add.
        spare_tools: Vec<String>,
    },
    /// A tool is run as a check is.
    Tool(Checks),
    /// Absent when the agent is to be let go.
    Stopping(Option<Stop>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Wanted {
    pub name: String,
    pub request_id: Option<String>,
    #[serde(default)]
    pub args: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Checks {
    pub checks: Vec<Check>,
    /// The runner has looked for these already.
    pub deliverables: Vec<DeliverableResult>,
    /// As the verdict will have them, whatever the agent has passed on to its tools.
    pub env: BTreeMap<String, String>,
    pub directory: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stop {
    pub owes_report: bool,
    /// Absent where they would tell nothing new.
    pub checks: Option<Checks>,
    /// What the model is to be told in any case.
    pub remarks: Vec<String>,
}

impl Request {
    /// An error is for the agent to read.
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        let is_cut = line.len() as u64 >= LONGEST_REQUEST;
        let request: Self = serde_json::from_slice(line)
            .map_err(|error| if is_cut { TOO_LONG.into() } else { format!("the request cannot be read: {error}") })?;
        request.flaw().map_or(Ok(request), Err)
    }

    /// Why this cannot be taken, if it cannot.
    pub fn flaw(&self) -> Option<String> {
        let unusable = |what: &str, text: &str| match text.len() {
            _ if text.trim().is_empty() => Some(format!("{what} is empty")),
            ..=AgentReport::LONGEST_TEXT => None,
            _ => Some(format!("{what} is longer than {} bytes: shorten it", AgentReport::LONGEST_TEXT)),
        };
        match self {
            Self::Report(statement) => statement.flaw(),
            Self::Brief
            | Self::Checks
            | Self::Passed
            | Self::Stopping
            | Self::SentBack(_)
            | Self::Powers
            | Self::Act(_)
            | Self::Tool(_) => None,
            Self::Remember { text, .. } => unusable("the note", text),
            Self::Recall(words) => unusable("what is sought", words),
            Self::Propose { text, .. } => unusable("the task", text),
            Self::Ask(question) => unusable("the question", question),
            Self::Wish { wish, reason } => unusable("the reason", reason)
                .or_else(|| unusable("the request", &wish.to_string()))
                .or_else(|| wish_flaw(wish).map(|why| format!("the {wish} cannot be requested: {why}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_request_is_refused_or_stays_what_it_is() {
        let wishes = [
            PermissionRequest::Write("src/{a,b}/**".into()),
            PermissionRequest::Command("git 'push' -f".into()),
            PermissionRequest::Host("*.a.example:443".into()),
            PermissionRequest::Host("[2001:db8::1]:22".into()),
            PermissionRequest::Port(8080),
        ];
        let others = [
            Request::Brief,
            Request::Remember { text: "a".into(), lasts: Some(Duration::from_secs(9)) },
            Request::Act(Wanted { name: "a".into(), request_id: None, args: [("b".into(), "c".into())].into() }),
        ];
        let all = wishes.map(|wish| Request::Wish { wish, reason: "why".into() }).into_iter().chain(others);
        let lines: Vec<_> = all.map(|request| serde_json::to_vec(&request).unwrap()).collect();
        let seeds: Vec<&[u8]> = lines
            .iter()
            .map(Vec::as_slice)
            .chain([&br#"{"report":{"ending":"gave-up","reason":"a","next":"b"}}"#[..]])
            .collect();
        crate::fuzz::run(&seeds, |input, _| match Request::parse(input) {
            // A grant is kept as these words, and read from them again.
            Ok(Request::Wish { wish, .. }) => assert_eq!(PermissionRequest::parse(&wish.to_string()), Some(wish)),
            Ok(Request::Remember { lasts: Some(lasts), .. }) => {
                assert!(!crate::domain::text::duration(lasts).is_empty())
            }
            Ok(request) => assert!(Request::parse(&serde_json::to_vec(&request).unwrap()).is_ok()),
            Err(why) => assert!(!why.is_empty()),
        });
    }
}
