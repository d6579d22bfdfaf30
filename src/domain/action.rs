//! Actions are commands that a role defines, and that run on the host with the user's credentials.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::change::Digest;
pub use super::id::ActionId;
use super::run::Stage;
use super::text;

/// The arguments of an action or a tool, by name.
pub type ActionArguments = BTreeMap<String, String>;

/// An action as a role defines it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ActionDefinition {
    pub description: String,
    /// The name of each argument, with the pattern that its whole value must match.
    pub args: ActionArguments,
    /// The names of the user's environment variables that the action needs. Their values are kept only in memory.
    pub env: Vec<String>,
    /// A shell command that shows what the action would do. The user sees its output at the gate.
    pub dry_run: Option<String>,
    pub run: String,
    /// A shell command that tests whether the action has taken effect.
    pub confirm: Option<String>,
    pub approval: ActionApproval,
    pub when: ActionTiming,
    pub timeout: Duration,
    /// The file and line that define the action.
    pub source: String,
}

/// A tool as a role defines it. Unlike an action it runs inside the sandbox, so it needs no approval and no `confirm`
/// command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolDefinition {
    pub description: String,
    pub args: ActionArguments,
    pub run: String,
    pub timeout: Duration,
    pub source: String,
}

named_enum!(
/// Whether an action waits for the user's approval.
ActionApproval { Ask = "ask", Allow = "allow" }
);

named_enum!(
/// Whether an action runs at once, or only after the run's work is verified.
ActionTiming { Now = "now", Verified = "verified" }
);

/// One request for an action. Within a project, requests with the same name and request id are the same request,
/// whichever run makes them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ActionRequest {
    #[serde(default)]
    pub id: ActionId,
    pub name: String,
    pub request_id: String,
    pub args: ActionArguments,
    /// How far the request has come: `candidate` before it runs, `discarded` if it was not allowed to run, `applied` if
    /// it exited 0 and has no `confirm` command, and otherwise `confirmed`, `failed` or `unknown`. The stage is
    /// `unknown` from just before the command starts, so that no crash can hide that it may have run.
    pub stage: Stage,
    /// Why the request is at that stage.
    pub reason: Option<String>,
    pub output: String,
    /// Whether the action's `run` command has ever been started for this request.
    pub was_started: bool,
    /// For an action that was put off until the verdict, the run whose files it was given and the digest of that run's
    /// change.
    #[serde(default, rename = "given", skip_serializing_if = "Option::is_none")]
    pub input_change: Option<(String, Digest)>,
}

/// What an action's `confirm` command found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConfirmResult {
    Happened,
    DidNotHappen,
    Unclear,
}

impl ActionDefinition {
    /// Describes the action in one line, such as `publish name=<[a-z]+>: Publish the report`.
    pub fn describe(&self, name: &str) -> String {
        let asks = if self.approval == ActionApproval::Ask { "; waits for the developer" } else { "" };
        let when = if self.when == ActionTiming::Verified { "; is put off until the work is verified" } else { "" };
        format!("{}{asks}{when}", signature(name, &self.args, &self.description))
    }
}

impl ToolDefinition {
    /// Describes the tool in one line, with its arguments and their patterns.
    pub fn describe(&self, name: &str) -> String {
        signature(name, &self.args, &self.description)
    }
}

fn signature(name: &str, args: &ActionArguments, description: &str) -> String {
    let args: String = args.iter().map(|(arg, pattern)| format!(" {arg}=<{pattern}>")).collect();
    format!("{name}{args}: {}", description.trim_end_matches('.'))
}

impl ActionRequest {
    /// Returns the action's name and arguments as a command line.
    pub fn subject(&self) -> String {
        let mut words = vec![self.name.clone()];
        words.extend(self.args.iter().map(|(name, value)| format!("{name}={value}")));
        text::command_line(&words)
    }

    pub fn has_taken_effect(&self) -> bool {
        matches!(self.stage, Stage::Applied | Stage::Confirmed)
    }

    /// Describes the request and its stage in one line.
    pub fn describe(&self) -> String {
        let line = format!("action {}, `{}`: {}", self.id, text::shorten(&self.subject(), 200), self.stage);
        match &self.reason {
            Some(reason) => format!("{line} ({reason})"),
            None => line,
        }
    }
}

/// Returns the stage of an action whose command has ended, and the reason for it. `exit` is `None` if the command was
/// cut short, and `confirmed` is `None` if the action has no `confirm` command.
pub fn outcome(exit: Option<i32>, confirmed: Option<ConfirmResult>) -> (Stage, Option<String>) {
    let ended = exit.map_or("it was cut short".into(), |code| format!("it exited {code}"));
    let because = |stage, rest: &str| (stage, Some(format!("{ended}, and {rest}")));
    match (exit, confirmed) {
        (Some(0), Some(ConfirmResult::Happened)) => (Stage::Confirmed, None),
        (_, Some(ConfirmResult::Happened)) => because(Stage::Confirmed, "`confirm` says that it happened"),
        (_, Some(ConfirmResult::DidNotHappen)) => because(Stage::Failed, "`confirm` says that it did not happen"),
        (_, Some(ConfirmResult::Unclear)) => because(Stage::Unknown, "`confirm` could not tell whether it happened"),
        (Some(0), None) => because(Stage::Applied, "it has no `confirm` to show that it happened"),
        (Some(_), None) => (Stage::Failed, Some(ended)),
        (None, None) => because(Stage::Unknown, "it has no `confirm` to tell whether it happened"),
    }
}
