//! A run's evidence, one event at a time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::change::ChangeSize;
use super::gate::{Answer, GateId};
use super::role::{Decision, Role};
use super::run::{CheckResult, Denial, Ending, Stage, Statement, Verdict};
use super::task::Contract;

#[derive(Debug, Clone, Serialize)]
pub struct Recorded {
    pub seq: i64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Event {
    Started {
        contract: Box<Contract>,
        role: Box<Role>,
    },
    /// checkrein starts `setup`, the agent or a check. The commands that follow belong to it.
    Step {
        name: String,
        command: String,
    },
    Command {
        argv: Vec<String>,
        cwd: String,
        decision: Decision,
        rule: String,
        program: String,
        pid: i32,
        parent: i32,
    },
    GateOpened {
        gate: GateId,
        subject: String,
        rule: String,
    },
    GateAnswered {
        gate: GateId,
        answer: Answer,
    },
    Denial {
        denial: Denial,
    },
    /// That the developer typed, never what.
    Typed,
    Paused,
    Resumed,
    Report {
        statement: Statement,
    },
    Commit {
        message: String,
    },
    Change {
        size: ChangeSize,
        scratch_files: usize,
    },
    Ended {
        ending: Ending,
        reason: Option<String>,
    },
    Check {
        result: CheckResult,
    },
    Verdict {
        verdict: Verdict,
        reason: Option<String>,
    },
    /// The developer asked for an apply. `unverified` means that their word stood in for the checks.
    ApplyRequested {
        forced: bool,
        unverified: bool,
    },
    ApplyRefused {
        reason: String,
    },
    Stage {
        stage: Stage,
    },
    Note {
        text: String,
    },
}
