//! A role is a named set of permissions for one kind of work. `docs/roles.md` explains each key.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::action::{ActionDefinition, ToolDefinition};
use super::task::Budget;
use super::text;

/// A role, including everything that it inherits.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    pub name: String,
    /// The names of the user's environment variables that are passed into the sandbox.
    pub env: Vec<String>,
    /// Globs for the host's devices that the sandbox gets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Rule>,
    /// The models that the agent may use, of which the first is the default. An empty list allows any model.
    pub models: Vec<Rule>,
    /// The roles for which the agent may propose tasks.
    pub propose: Vec<String>,
    pub actions: BTreeMap<String, ActionDefinition>,
    pub host: HostHooks,
    pub tools: BTreeMap<String, ToolDefinition>,
    pub files: FileRules,
    pub commands: CommandRules,
    pub network: NetworkRules,
    pub gate_timeout: Duration,
    pub limits: Limits,
    pub budget: Budget,
    /// The file and line of each key that decides when no rule matches, such as `commands.default` or `files.write`.
    /// The entry for the empty key names the role's own file.
    pub sources: BTreeMap<String, String>,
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
    pub ask_delete: Vec<Rule>,
    pub protect: Vec<Rule>,
    /// Paths on the host that the sandbox can read. They may start with `~/`, or be relative to the project.
    pub host: Vec<Rule>,
    /// Like `host`, but the sandbox can also write there. The writes are thrown away.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overlay: Vec<Rule>,
    /// `false` hides `.git` from the sandbox.
    pub git: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkRules {
    /// The decision when no rule matches. `None` counts as `deny`.
    pub default: Option<Decision>,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    /// The ports of the host's loopback that the sandbox can reach.
    pub ports: Vec<u16>,
    /// The ports inside the sandbox that can be reached from the host.
    pub publish: Vec<u16>,
}

/// Shell commands that run on the host, before and after each sandbox.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostHooks {
    pub prepare: Option<String>,
    pub cleanup: Option<String>,
    pub timeout: Option<Duration>,
}

/// A sandbox's resource limits. Sizes are in bytes, and each thread counts as a process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    pub cpus: Option<f64>,
    pub disk: Option<u64>,
    pub output: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandRules {
    /// The decision when no rule matches. It is `None` only while a role is being assembled, and then counts as `deny`.
    pub default: Option<Decision>,
    pub allow: Vec<Rule>,
    pub ask: Vec<Rule>,
    pub deny: Vec<Rule>,
}

/// One entry of a list of rules, such as a file pattern or a command prefix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub text: String,
    /// The file and line that the rule came from.
    pub source: String,
}

named_enum!(Decision { Allow = "allow", Ask = "ask", Deny = "deny" });

/// A decision, with the rule that made it.
#[derive(Debug, Clone, PartialEq)]
pub struct Ruling {
    pub decision: Decision,
    /// The rule as it is shown to the user, such as `commands.ask "git push" (coder)`.
    pub rule: String,
    /// The key by which an answer "for this run" or "always" is matched to later requests, such as the rule's text.
    pub covers: String,
    /// Whether the role's default decided, because no rule matched.
    pub by_default: bool,
    /// Whether an earlier answer by the user decided.
    pub by_answer: bool,
    /// The file and line of the rule or answer.
    pub source: String,
    /// The explanation of a denial.
    pub reason: Option<String>,
}

impl Role {
    /// Returns each list of rules as `(TOML table, TOML key, rules)`.
    pub fn lists(&self) -> [(&'static str, &'static str, &[Rule]); 15] {
        let Role { files, commands, network, .. } = self;
        [
            ("files", "read", &files.read),
            ("files", "hide", &files.hide),
            ("files", "hide_untracked", &files.hide_untracked),
            ("files", "show", &files.show),
            ("files", "write", &files.write),
            ("files", "ask", &files.ask),
            ("files", "ask_delete", &files.ask_delete),
            ("files", "protect", &files.protect),
            ("files", "host", &files.host),
            ("files", "overlay", &files.overlay),
            ("commands", "allow", &commands.allow),
            ("commands", "ask", &commands.ask),
            ("commands", "deny", &commands.deny),
            ("network", "allow", &network.allow),
            ("network", "deny", &network.deny),
        ]
    }

    /// Returns three short summaries: what the role may write, what it may run, and what it may connect to.
    pub fn summary(&self) -> [String; 3] {
        let Self { files, commands, network, .. } = self;
        let except = |mut summary: String, exceptions: [(usize, &str); 2]| {
            for (count, decision) in exceptions {
                if count > 0 {
                    summary += &format!(", {count} {decision}");
                }
            }
            summary
        };
        let default = |decision: Option<Decision>| decision.unwrap_or(Decision::Deny).to_string();
        let writes = match &files.write.iter().map(|rule| rule.text.as_str()).collect::<Vec<_>>()[..] {
            [] => "nothing".to_owned(),
            ["**"] => "anything".into(),
            patterns => text::shorten(&patterns.join(" "), 24),
        };
        [
            except(writes, [(files.ask.len() + files.ask_delete.len(), "ask"), (files.protect.len(), "protect")]),
            except(default(commands.default), [(commands.ask.len(), "ask"), (commands.deny.len(), "deny")]),
            except(default(network.default), [(network.allow.len(), "allow"), (network.deny.len(), "deny")]),
        ]
    }

    pub fn may_delete_anything(&self) -> bool {
        let FileRules { write, ask, ask_delete, protect, .. } = &self.files;
        matches!(&write[..], [only] if only.text == "**")
            && ask.is_empty()
            && ask_delete.is_empty()
            && protect.is_empty()
    }

    pub fn may_write(&self) -> bool {
        !self.files.write.is_empty() || !self.files.ask.is_empty()
    }
}

impl HostHooks {
    pub fn is_empty(&self) -> bool {
        self.prepare.is_none() && self.cleanup.is_none()
    }
}

impl Ruling {
    /// Returns the ruling of one `rule`, which is in the list `key` of the role named `role`.
    pub fn by_rule(decision: Decision, key: &str, rule: &Rule, role: &str) -> Self {
        let Rule { text, source } = rule.clone();
        let rule = format!("{key} \"{text}\" ({role})");
        Self { decision, rule, covers: text, by_default: false, by_answer: false, source, reason: None }
    }

    /// Returns the ruling of a role's default. The caller must set `covers`.
    pub fn by_default(role: &Role, key: &str, decision: Decision) -> Self {
        let rule = Rule { text: decision.to_string(), source: role.sources.get(key).cloned().unwrap_or_default() };
        Self { by_default: true, ..Self::by_rule(decision, key, &rule, &role.name) }
    }
}

#[cfg(test)]
pub fn rules(texts: &[&str]) -> Vec<Rule> {
    texts.iter().map(|text| Rule { text: (*text).into(), source: "test".into() }).collect()
}
