//! Actions: commands that a role names, and that run on the host with the developer's credentials.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use super::id::ActionId;
use super::run::Stage;
use super::text;

pub type ActionArguments = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ActionDefinition {
    pub description: String,
    /// Each with the pattern that its whole value must match.
    pub args: ActionArguments,
    /// Variables of the developer's that it needs. They are kept only in memory.
    pub env: Vec<String>,
    pub dry_run: Option<String>,
    pub run: String,
    pub confirm: Option<String>,
    pub approval: Approval,
    pub when: When,
    pub timeout: Duration,
    pub source: String,
}

/// Like an action, but it runs inside the sandbox, and so needs neither approval nor confirming.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolDefinition {
    pub description: String,
    pub args: ActionArguments,
    pub run: String,
    pub timeout: Duration,
    pub source: String,
}

named_enum!(Approval { Ask = "ask", Allow = "allow" });

named_enum!(When { Now = "now", Verified = "verified" });

/// One request for an action. In a project, its name and request id make it the same one whoever asks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ActionRequest {
    #[serde(default)]
    pub id: ActionId,
    pub name: String,
    pub request_id: String,
    pub args: ActionArguments,
    /// It is `unknown` from just before its command starts, so that no crash can hide that it may have run.
    pub stage: Stage,
    /// Why it is at that stage.
    pub reason: Option<String>,
    pub output: String,
    pub was_started: bool,
    /// For one that was put off until the verdict: the run whose files it was given, and the digest of that change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given: Option<(String, super::change::Digest)>,
}

/// What an action's `confirm` has said.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Confirmation {
    Happened,
    DidNot,
    Unclear,
}

impl ActionDefinition {
    /// `publish name=[a-z]+: Publish the report`
    pub fn in_words(&self, name: &str) -> String {
        let asks = if self.approval == Approval::Ask { "; waits for the developer" } else { "" };
        let when = if self.when == When::Verified { "; is put off until the work is verified" } else { "" };
        format!("{}{asks}{when}", signature(name, &self.args, &self.description))
    }
}

impl ToolDefinition {
    pub fn in_words(&self, name: &str) -> String {
        signature(name, &self.args, &self.description)
    }
}

fn signature(name: &str, args: &ActionArguments, description: &str) -> String {
    let args: String = args.iter().map(|(arg, pattern)| format!(" {arg}=<{pattern}>")).collect();
    format!("{name}{args}: {}", description.trim_end_matches('.'))
}

impl ActionRequest {
    pub fn subject(&self) -> String {
        let words =
            [self.name.clone()].into_iter().chain(self.args.iter().map(|(name, value)| format!("{name}={value}")));
        text::command_line(&words.collect::<Vec<_>>())
    }

    pub fn has_taken_effect(&self) -> bool {
        matches!(self.stage, Stage::Applied | Stage::Confirmed)
    }

    pub fn in_words(&self) -> String {
        let stands = format!("action {}, `{}`: {}", self.id, text::shorten(&self.subject(), 200), self.stage);
        self.reason.iter().fold(stands, |stands, why| format!("{stands} ({why})"))
    }
}

/// The stage of an act whose command has ended, and why. `exit` is absent if it was cut short, and `confirmed` if
/// the action has no `confirm`.
pub fn outcome(exit: Option<i32>, confirmed: Option<Confirmation>) -> (Stage, Option<String>) {
    let ended = exit.map_or("it was cut short".into(), |code| format!("it exited {code}"));
    let because = |stage, rest: &str| (stage, Some(format!("{ended}, and {rest}")));
    match (exit, confirmed) {
        (Some(0), Some(Confirmation::Happened)) => (Stage::Confirmed, None),
        (_, Some(Confirmation::Happened)) => because(Stage::Confirmed, "`confirm` says that it happened"),
        (_, Some(Confirmation::DidNot)) => because(Stage::Failed, "`confirm` says that it did not happen"),
        (_, Some(Confirmation::Unclear)) => because(Stage::Unknown, "`confirm` could not tell whether it happened"),
        (Some(0), None) => because(Stage::Applied, "it has no `confirm` to show that it happened"),
        (Some(_), None) => (Stage::Failed, Some(ended)),
        (None, None) => because(Stage::Unknown, "it has no `confirm` to tell whether it happened"),
    }
}
