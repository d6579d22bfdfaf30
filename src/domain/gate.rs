//! A gate: a held operation that waits for the developer.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::change::Touch;
pub use super::id::GateId;
use super::lesson::Lesson;
use super::path::RelPath;
use super::role::Ruling;
use super::run::RunKey;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    #[serde(skip)]
    pub id: GateId,
    pub run: RunKey,
    pub request: GateRequest,
    pub opened_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Whatever asked has ended. Approval then admits the next identical try.
    pub asker_gone: bool,
    pub answer: Option<GateAnswer>,
    pub answered_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GateRequest {
    pub kind: GateKind,
    /// The whole command line, the paths, the host and port, the question, or the wish.
    pub subject: String,
    pub rule: String,
    /// What an answer "for this run" or "always" covers.
    pub covers: String,
    pub cwd: Option<String>,
    /// The file that would run, with links followed.
    pub program: Option<String>,
    /// The programs that led to the request, outermost first.
    pub from: Vec<String>,
    /// What a file gate is about.
    #[serde(default)]
    pub paths: Vec<RelPath>,
    /// What is about to be done to them. Absent when the finished change is being judged.
    pub touch: Option<Touch>,
    /// The agent's own words.
    pub why: Option<String>,
    /// A proposed task's file, or what an action's dry run printed.
    #[serde(default)]
    pub document: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lesson: Option<Box<Lesson>>,
    /// How long a note is to last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lasts: Option<Duration>,
}

named_enum!(GateKind {
    Command = "command",
    File = "file",
    Network = "network",
    Question = "question",
    Request = "request",
    Action = "action",
    Proposal = "proposal",
    Lesson = "lesson",
    Note = "note",
    Feature = "feature",
});

impl GateKind {
    /// The others only propose: they never expire, and outlive their run.
    pub fn holds(self) -> bool {
        !matches!(self, Self::Proposal | Self::Lesson | Self::Note | Self::Feature)
    }
}

impl Gate {
    /// One that holds nothing.
    pub fn proposing(run: RunKey, request: GateRequest, opened_at: Timestamp) -> Self {
        Self {
            id: GateId::default(),
            run,
            request,
            opened_at,
            expires_at: None,
            asker_gone: false,
            answer: None,
            answered_at: None,
        }
    }
}

/// More than its role gives, as an agent asks for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PermissionRequest {
    Command(String),
    Write(String),
    Host(String),
    Port(u16),
    Tool(String),
}

/// An answer that also holds for what comes later.
#[derive(Debug, Clone, PartialEq)]
pub struct GateStatus {
    pub kind: GateKind,
    pub covers: String,
    pub approved: bool,
    pub always: bool,
    /// For a denial.
    pub explanation: Option<String>,
    pub source: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GateAnswer {
    pub approved: bool,
    pub scope: Scope,
    /// Why not; or, to a question, the answer itself.
    pub reason: Option<String>,
    pub by: Answerer,
}

named_enum!(Scope { Once = "once", Run = "run", Always = "always" });

named_enum!(Answerer {
    CommandLine = "command-line",
    Console = "console",
    Timeout = "timeout",
    /// A rule or an earlier answer settled it, and nobody was asked.
    Role = "role",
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

impl GateRequest {
    pub fn new(kind: GateKind, subject: String, rule: String, covers: String) -> Self {
        Self {
            kind,
            subject,
            rule,
            covers,
            cwd: None,
            program: None,
            from: Vec::new(),
            paths: Vec::new(),
            touch: None,
            why: None,
            document: None,
            lesson: None,
            lasts: None,
        }
    }

    pub fn held_by(ruling: &Ruling, kind: GateKind, subject: String) -> Self {
        Self::new(kind, subject, ruling.rule.clone(), ruling.covers.clone())
    }

    /// All that an answer for the run, or for always, is about.
    pub fn scope_in_words(&self) -> String {
        match self.kind {
            GateKind::Network => format!("connections to {}, at any port", self.covers),
            GateKind::Request | GateKind::Question | GateKind::Lesson | GateKind::Note | GateKind::Feature => {
                self.covers.clone()
            }
            GateKind::Action => format!("the action {}, with any arguments", self.covers),
            GateKind::Proposal => "all that it has proposed so far".into(),
            GateKind::Command if self.rule.starts_with("commands.default") => {
                format!("every `{}` command", self.covers)
            }
            GateKind::Command | GateKind::File => format!("all that {} holds", self.rule),
        }
    }

    /// What has just been decided, for the developer who decided it.
    pub fn answered_in_words(&self, answer: &GateAnswer) -> String {
        let verb = if answer.approved { "approved" } else { "denied" };
        match (self.standing(GateId::default(), answer), self.kind) {
            (Some(standing), _) if standing.always => format!("{verb} always: {}", self.scope_in_words()),
            (Some(_), _) => format!("{verb} for this run: {}", self.scope_in_words()),
            (None, _)
                if answer.approved
                    && let Some(lesson) = &self.lesson =>
            {
                format!("patched: {}", lesson.patch)
            }
            (None, GateKind::Question) if answer.approved => {
                format!("answered: {}", super::text::shorten(&self.subject, 200))
            }
            (None, _) => format!("{verb}: {}", super::text::shorten(&self.subject, 200)),
        }
    }

    pub fn in_words(&self) -> String {
        let Self { subject, rule, .. } = self;
        match (self.kind, self.touch) {
            (GateKind::Command, _) => format!("{subject} is held by {rule}"),
            (GateKind::File, Some(Touch::Delete)) => format!("deleting {subject} is held by {rule}"),
            (GateKind::File, _) => format!("the change to {subject} is held by {rule}"),
            (GateKind::Network, _) => format!("the connection to {subject} is held by {rule}"),
            (GateKind::Question, _) => format!("the agent asks: {subject}"),
            (GateKind::Action, _) => format!("the action {subject} is held by {rule}"),
            (GateKind::Proposal, _) => format!("the agent proposes the task {subject}"),
            (GateKind::Lesson, _) => format!("a lesson: {subject}"),
            (GateKind::Note, _) => format!("the agent wants later runs to know: {subject}"),
            (GateKind::Feature, _) => format!("{subject} waits for your yes"),
            (GateKind::Request, _) => {
                format!("the agent requests {subject} ({})", self.why.as_deref().unwrap_or_default())
            }
        }
    }

    /// Whether `other` is this request made again. The path that found a program does not count, because one try
    /// probes many. Nor does a port: a host is asked about once.
    pub fn is_same(&self, other: &Self) -> bool {
        self.kind == other.kind
            && match self.kind {
                GateKind::Network => self.covers == other.covers,
                GateKind::File => self.subject == other.subject && self.covers == other.covers,
                _ => self.subject == other.subject && self.cwd == other.cwd,
            }
    }

    /// What `answer` means for later requests. One for a host, or a granted wish, lasts for the run unasked.
    pub fn standing(&self, gate: GateId, answer: &GateAnswer) -> Option<GateStatus> {
        let lasts = match self.kind {
            _ if matches!(answer.by, Answerer::Timeout | Answerer::RunEnded | Answerer::Role) => false,
            GateKind::Question => false,
            GateKind::Network => true,
            GateKind::Request if answer.approved => true,
            _ => answer.scope != Scope::Once,
        };
        lasts.then(|| GateStatus {
            kind: self.kind,
            covers: self.covers.clone(),
            approved: answer.approved,
            always: answer.scope == Scope::Always,
            explanation: (!answer.approved).then(|| answer.explanation()),
            source: format!("gate {gate}"),
        })
    }
}

impl GateStatus {
    pub fn answer(&self) -> GateAnswer {
        let scope = if self.always { Scope::Always } else { Scope::Run };
        GateAnswer { approved: self.approved, scope, reason: self.explanation.clone(), by: Answerer::Role }
    }
}

impl SavedAnswer {
    pub fn standing(&self, source: String) -> GateStatus {
        let Self { kind, rule, approved, reason, .. } = self.clone();
        GateStatus {
            kind,
            covers: rule,
            approved,
            always: true,
            explanation: (!approved).then(|| refusal(reason.as_deref())),
            source,
        }
    }
}

impl PermissionRequest {
    /// `None` unless exactly one is given.
    pub fn one_of(
        command: Option<String>,
        write: Option<String>,
        host: Option<String>,
        port: Option<u16>,
        tool: Option<String>,
    ) -> Option<Self> {
        let mut given = [
            command.map(Self::Command),
            write.map(Self::Write),
            host.map(Self::Host),
            port.map(Self::Port),
            tool.map(Self::Tool),
        ]
        .into_iter()
        .flatten();
        given.next().filter(|_| given.next().is_none())
    }

    /// The reverse of how it is shown.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(' ')? {
            ("command", rule) => Some(Self::Command(rule.into())),
            ("write", pattern) => Some(Self::Write(pattern.into())),
            ("host", host) => Some(Self::Host(host.into())),
            ("tool", name) => Some(Self::Tool(name.into())),
            ("port", port) => port.parse().ok().map(Self::Port),
            _ => None,
        }
    }
}

impl std::fmt::Display for PermissionRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Command(rule) => write!(f, "command {rule}"),
            Self::Write(pattern) => write!(f, "write {pattern}"),
            Self::Host(host) => write!(f, "host {host}"),
            Self::Tool(name) => write!(f, "tool {name}"),
            Self::Port(port) => write!(f, "port {port}"),
        }
    }
}

fn refusal(reason: Option<&str>) -> String {
    reason.iter().fold("the developer said no".into(), |no, reason| format!("{no}: {reason}"))
}

impl GateAnswer {
    pub fn unanswered(by: Answerer, reason: String) -> Self {
        Self { approved: false, scope: Scope::Once, reason: Some(reason), by }
    }

    /// The words that the asker and the evidence get for a denial.
    pub fn explanation(&self) -> String {
        match (self.by, &self.reason) {
            (Answerer::Timeout | Answerer::RunEnded | Answerer::Role, Some(reason)) => reason.clone(),
            (_, reason) => refusal(reason.as_deref()),
        }
    }
}
