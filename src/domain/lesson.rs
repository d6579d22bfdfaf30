//! A lesson: a failure that has happened again and again, and the patch that should end it.

use std::fmt;

use serde::{Deserialize, Serialize};

named_enum!(Cause {
    Prompt = "prompt",
    State = "state",
    Permission = "permission",
    Verification = "verification",
    Process = "process",
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lesson {
    pub cause: Cause,
    /// The same for every run that failed in this way, and for no other.
    pub title: String,
    pub first_step: String,
    pub patch: LessonPatch,
    pub runs: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LessonPatch {
    Allow { role: String, list: RuleList, rule: String },
    Budget { role: String, key: String, limit: String },
    Check(String),
    Setup(String),
    Instruction(String),
}

named_enum!(RuleList { Write = "files.write", Commands = "commands.allow", Hosts = "network.allow" });

impl LessonPatch {
    /// From the project's root.
    pub fn file(&self) -> String {
        match self {
            Self::Allow { role, .. } | Self::Budget { role, .. } => format!(".checkrein/roles/{role}.toml"),
            Self::Check(_) | Self::Setup(_) => ".checkrein/project.toml".into(),
            Self::Instruction(_) => "AGENTS.md".into(),
        }
    }
}

impl fmt::Display for LessonPatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in {}, ", self.file())?;
        match self {
            Self::Allow { list, rule, .. } => write!(f, "add {rule:?} to {list}"),
            Self::Budget { key, limit, .. } => write!(f, "set budget.{key} to {limit}"),
            Self::Check(line) => write!(f, "add the check `{line}`"),
            Self::Setup(line) => write!(f, "set setup to `{line}`"),
            Self::Instruction(line) => write!(f, "add the line: {line}"),
        }
    }
}
