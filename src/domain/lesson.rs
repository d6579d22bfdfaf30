//! A lesson is a failure that has happened repeatedly, with a patch that should prevent it.

use std::fmt;

use serde::{Deserialize, Serialize};

// What a repeated failure is blamed on. `docs/lessons.md` lists the failures under each cause.
named_enum!(LessonCause {
    Prompt = "prompt",
    State = "state",
    Permission = "permission",
    Verification = "verification",
    Process = "process",
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lesson {
    pub cause: LessonCause,
    /// The title is the same for every run that failed in this way, and for no other run.
    pub title: String,
    /// The first thing that went wrong in these runs, in words.
    #[serde(rename = "first_step")]
    pub first_failure: String,
    pub patch: LessonPatch,
    /// The ids of the runs that failed in this way.
    pub runs: Vec<String>,
}

/// An edit to one of the project's files that a lesson suggests.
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
    /// Returns the file that the patch edits, relative to the project's root.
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
