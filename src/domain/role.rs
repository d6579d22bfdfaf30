//! A role: reviewable permissions for one kind of work.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::task::Budget;

/// A role with all that it inherits filled in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    pub name: String,
    pub env: Vec<String>,
    pub files: FileRules,
    pub commands: CommandRules,
    pub gate_timeout: Duration,
    pub budget: Budget,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileRules {
    pub read: Vec<Rule>,
    pub hide: Vec<Rule>,
    pub hide_untracked: Vec<Rule>,
    pub show: Vec<Rule>,
    pub write: Vec<Rule>,
    pub ask: Vec<Rule>,
    pub protect: Vec<Rule>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandRules {
    /// Unset only while a role is being assembled; it then counts as `deny`.
    pub default: Option<Decision>,
    pub allow: Vec<Rule>,
    pub ask: Vec<Rule>,
    pub deny: Vec<Rule>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub text: String,
    /// The file and line that it came from.
    pub source: String,
}

named_enum!(Decision { Allow = "allow", Ask = "ask", Deny = "deny" });

/// A decision, with the rule that made it.
#[derive(Debug, Clone, PartialEq)]
pub struct Ruling {
    pub decision: Decision,
    /// As shown to people: `commands.ask "git push" (coder)`.
    pub rule: String,
    /// What an answer "for this run" or "always" covers.
    pub covers: String,
    /// No rule named the subject, so the role's default decided.
    pub by_default: bool,
}

impl Role {
    pub fn may_write(&self) -> bool {
        !self.files.write.is_empty() || !self.files.ask.is_empty()
    }
}

impl Ruling {
    pub fn by_rule(decision: Decision, key: &str, text: &str, role: &str) -> Self {
        Self { decision, rule: format!("{key} \"{text}\" ({role})"), covers: text.into(), by_default: false }
    }
}

#[cfg(test)]
pub fn rules(texts: &[&str]) -> Vec<Rule> {
    texts.iter().map(|text| Rule { text: (*text).into(), source: "test".into() }).collect()
}
