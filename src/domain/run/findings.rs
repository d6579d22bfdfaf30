//! What checkrein finds when it inspects a change: deliverables, check results and objections.

use serde::{Deserialize, Serialize};

use super::{Proof, TestCounts};
use crate::domain::change::Digest;
use crate::domain::is_default;

/// Everything that a verdict is based on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inspection {
    /// The faults of the change itself, such as a path that the role denies. Each rejects it whatever the checks say.
    pub objections: Vec<String>,
    pub findings: Findings,
}

/// The results of looking for a change's deliverables and running its checks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub deliverables: Vec<DeliverableResult>,
    /// The result of the task's `setup`, if that ran before the checks.
    pub setup: Option<CheckResult>,
    /// The startup results of the services that ran beside the checks.
    pub services: Vec<CheckResult>,
    pub checks: Vec<CheckResult>,
    #[serde(skip_serializing_if = "is_default")]
    pub proof: Proof,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeliverableResult {
    /// The path that had to be written, or the name of the action that had to be confirmed.
    pub path: String,
    #[serde(default)]
    pub is_action: bool,
    /// Why the deliverable was not met, or `None` if it was.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub optional: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hidden: bool,
    pub exit_code: Option<i32>,
    /// How the check failed, or `None` if it passed.
    pub failure: Option<String>,
    pub millis: u64,
    /// This is `None` if the check has no test report.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tests: Option<TestCounts>,
    /// The blob that holds the check's output.
    pub output: Digest,
}

impl Findings {
    /// Returns the results of the setup, the checks and the services, in that order.
    pub fn results(&self) -> impl Iterator<Item = &CheckResult> {
        self.setup.iter().chain(&self.checks).chain(&self.services)
    }
}

impl DeliverableResult {
    /// Says whether the deliverable was met, and if not why.
    pub fn describe(&self) -> String {
        if self.is_action {
            format!("the action {} {}", self.path, self.problem.as_deref().unwrap_or("was confirmed"))
        } else {
            format!("{} {}", self.path, self.problem.as_deref().unwrap_or("was written"))
        }
    }
}
