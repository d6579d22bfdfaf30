//! A gate is a request that waits for the user to approve or deny it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::change::FileOp;
pub use super::id::GateId;
use super::lesson::Lesson;
use super::path::RelPath;
use super::role::Ruling;
use super::run::RunKey;
use super::text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    #[serde(skip)]
    pub id: GateId,
    pub run: RunKey,
    pub request: GateRequest,
    pub opened_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Whether the process that asked has ended. An approval then allows the next identical attempt.
    pub asker_gone: bool,
    pub answer: Option<GateAnswer>,
    pub answered_at: Option<Timestamp>,
}

/// What a gate asks the user to decide.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GateRequest {
    pub kind: GateKind,
    /// What is asked about: the whole command line, the paths, the host and port, the question, or the permission.
    pub subject: String,
    /// The rule that holds the request, as it is shown to the user.
    pub rule: String,
    /// The key by which an answer "for this run" or "always" is matched to later requests, such as a rule's text or a
    /// host. A proposal keeps its task's id here, and a lesson its title.
    pub covers: String,
    pub cwd: Option<String>,
    /// The file that would run, with links followed.
    pub program: Option<String>,
    /// The programs that led to the request, outermost first.
    pub from: Vec<String>,
    /// The files that a file gate is about.
    #[serde(default)]
    pub paths: Vec<RelPath>,
    /// What is about to be done to `paths`. This is `None` when the gate is about a finished change.
    #[serde(rename = "touch")]
    pub file_op: Option<FileOp>,
    /// The reason that the agent gave.
    #[serde(rename = "why")]
    pub reason: Option<String>,
    /// A proposed task's file, or what an action's dry run printed.
    #[serde(default)]
    pub document: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lesson: Option<Box<Lesson>>,
    /// How long a proposed note is kept.
    #[serde(default, rename = "lasts", skip_serializing_if = "Option::is_none")]
    pub lifetime: Option<Duration>,
}

named_enum!(GateKind {
    Command = "command",
    File = "file",
    Network = "network",
    Question = "question",
    /// The agent asks for a permission that its role does not give.
    Request = "request",
    Action = "action",
    Proposal = "proposal",
    /// checkrein suggests a fix for a repeated failure.
    Lesson = "lesson",
    /// The agent proposes a fact about the project for later runs.
    Note = "note",
    /// A round of a long task needs approval, for its list of features or for work that no check can verify.
    Feature = "feature",
});

impl GateKind {
    /// Returns whether a gate of this kind blocks whatever asked. The other kinds only propose something, so they never
    /// expire and they outlive their run.
    pub fn is_blocking(self) -> bool {
        !matches!(self, Self::Proposal | Self::Lesson | Self::Note | Self::Feature)
    }
}

impl Gate {
    /// Returns whether the run waits for this gate's answer. A gate that only proposes something does not block it.
    pub fn blocks_run(&self) -> bool {
        self.expires_at.is_some()
    }

    /// Returns a gate that only proposes something. It blocks nothing, and never expires.
    pub fn non_blocking(run: RunKey, request: GateRequest, opened_at: Timestamp) -> Self {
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

/// An agent's request for a permission that its role does not give.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PermissionRequest {
    Command(String),
    Write(String),
    Host(String),
    Port(u16),
    Tool(String),
    /// A file of the host, by its absolute path.
    Read(String),
}

/// An answer that also decides later requests, for the rest of the run or for always.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RememberedAnswer {
    pub kind: GateKind,
    /// The requests that the answer decides. It is compared with [`GateRequest::covers`].
    pub covers: String,
    pub approved: bool,
    pub always: bool,
    /// The text that explains a denial.
    pub explanation: Option<String>,
    /// Where the answer came from: a gate, or the file of saved answers.
    pub source: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GateAnswer {
    pub approved: bool,
    pub scope: AnswerScope,
    /// The reason for a denial. For a question, this is the answer itself.
    pub reason: Option<String>,
    pub by: Answerer,
}

named_enum!(
/// Whether an answer applies to one request, to the rest of the run, or to every later run too.
AnswerScope { Once = "once", Run = "run", Always = "always" }
);

named_enum!(Answerer {
    CommandLine = "command-line",
    Console = "console",
    Timeout = "timeout",
    /// A rule or an earlier answer settled it, and nobody was asked.
    Role = "role",
    /// The run ended before anyone answered.
    RunEnded = "run-ended",
});

/// An answer that was given with "always", as it is saved for one role in one project.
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
            file_op: None,
            reason: None,
            document: None,
            lesson: None,
            lifetime: None,
        }
    }

    /// Returns the request for something that `ruling` says to ask about.
    pub fn held_by(ruling: &Ruling, kind: GateKind, subject: String) -> Self {
        Self::new(kind, subject, ruling.rule.clone(), ruling.covers.clone())
    }

    /// Returns whether the request is for a name together with its private addresses, as in `a.example:443 at 10.0.0.1`.
    pub fn is_about_private_address(&self) -> bool {
        self.kind == GateKind::Network && self.covers.contains(" at ")
    }

    /// Describes everything that an answer for the run, or for always, would cover.
    pub fn describe_scope(&self) -> String {
        match self.kind {
            GateKind::Network if self.is_about_private_address() => format!("connections to {}", self.covers),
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

    /// Describes what `answer` has decided, as a confirmation for the user who gave it.
    pub fn describe_answer(&self, answer: &GateAnswer) -> String {
        let verb = if answer.approved { "approved" } else { "denied" };
        if let Some(remembered) = self.remembered_answer(GateId::default(), answer) {
            let duration = if remembered.always { "always" } else { "for this run" };
            return format!("{verb} {duration}: {}", self.describe_scope());
        }
        if answer.approved
            && let Some(lesson) = &self.lesson
        {
            return format!("patched: {}", lesson.patch);
        }
        let verb = if answer.approved && self.kind == GateKind::Question { "answered" } else { verb };
        format!("{verb}: {}", text::shorten(&self.subject, 200))
    }

    /// Describes the request in one line.
    pub fn describe(&self) -> String {
        let Self { subject, rule, .. } = self;
        match (self.kind, self.file_op) {
            (GateKind::Command, _) => format!("{subject} is held by {rule}"),
            (GateKind::File, Some(FileOp::Delete)) => format!("deleting {subject} is held by {rule}"),
            (GateKind::File, _) => format!("the change to {subject} is held by {rule}"),
            (GateKind::Network, _) => format!("the connection to {subject} is held by {rule}"),
            (GateKind::Question, _) => format!("the agent asks: {subject}"),
            (GateKind::Action, _) => format!("the action {subject} is held by {rule}"),
            (GateKind::Proposal, _) => format!("the agent proposes the task {subject}"),
            (GateKind::Lesson, _) => format!("a lesson: {subject}"),
            (GateKind::Note, _) => format!("the agent wants later runs to know: {subject}"),
            (GateKind::Feature, _) => format!("{subject} waits for your approval"),
            (GateKind::Request, _) => {
                format!("the agent requests {subject} ({})", self.reason.as_deref().unwrap_or_default())
            }
        }
    }

    /// Returns whether `other` is this request made again. The program's path is ignored, because one attempt to start
    /// a program tries many paths. The port is ignored too, so that the user is asked about a host only once.
    pub fn is_same(&self, other: &Self) -> bool {
        self.kind == other.kind
            && match self.kind {
                GateKind::Network => self.covers == other.covers,
                GateKind::File => self.subject == other.subject && self.covers == other.covers,
                _ => self.subject == other.subject && self.cwd == other.cwd,
            }
    }

    /// Returns what `answer` means for later requests, if anything. An answer about a host, or a granted permission,
    /// lasts for the rest of the run even if it was given only once.
    pub fn remembered_answer(&self, gate: GateId, answer: &GateAnswer) -> Option<RememberedAnswer> {
        let is_remembered = match self.kind {
            _ if matches!(answer.by, Answerer::Timeout | Answerer::RunEnded | Answerer::Role) => false,
            GateKind::Question => false,
            GateKind::Network => true,
            GateKind::Request if answer.approved => true,
            _ => answer.scope != AnswerScope::Once,
        };
        is_remembered.then(|| RememberedAnswer {
            kind: self.kind,
            covers: self.covers.clone(),
            approved: answer.approved,
            always: answer.scope == AnswerScope::Always,
            explanation: (!answer.approved).then(|| answer.explanation()),
            source: format!("gate {gate}"),
        })
    }
}

impl RememberedAnswer {
    /// Returns the answer that a later request gets without the user being asked.
    pub fn answer(&self) -> GateAnswer {
        let scope = if self.always { AnswerScope::Always } else { AnswerScope::Run };
        GateAnswer { approved: self.approved, scope, reason: self.explanation.clone(), by: Answerer::Role }
    }
}

impl SavedAnswer {
    /// Converts the saved answer for use in a run. `source` says where it was saved.
    pub fn to_remembered(&self, source: String) -> RememberedAnswer {
        let Self { kind, rule, approved, reason, .. } = self.clone();
        RememberedAnswer {
            kind,
            covers: rule,
            approved,
            always: true,
            explanation: (!approved).then(|| denial_text(reason.as_deref())),
            source,
        }
    }
}

impl PermissionRequest {
    /// Returns the request for the one argument that is set, or `None` unless exactly one is.
    pub fn one_of(
        command: Option<String>,
        write: Option<String>,
        host: Option<String>,
        port: Option<u16>,
        tool: Option<String>,
        read: Option<String>,
    ) -> Option<Self> {
        let mut given = [
            command.map(Self::Command),
            write.map(Self::Write),
            host.map(Self::Host),
            port.map(Self::Port),
            tool.map(Self::Tool),
            read.map(Self::Read),
        ]
        .into_iter()
        .flatten();
        let first = given.next();
        if given.next().is_some() { None } else { first }
    }

    /// Parses the text that `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(' ')? {
            ("command", rule) => Some(Self::Command(rule.into())),
            ("write", pattern) => Some(Self::Write(pattern.into())),
            ("host", host) => Some(Self::Host(host.into())),
            ("tool", name) => Some(Self::Tool(name.into())),
            ("read", path) => Some(Self::Read(path.into())),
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
            Self::Read(path) => write!(f, "read {path}"),
            Self::Port(port) => write!(f, "port {port}"),
        }
    }
}

fn denial_text(reason: Option<&str>) -> String {
    match reason {
        Some(reason) => format!("the developer said no: {reason}"),
        None => "the developer said no".into(),
    }
}

impl GateAnswer {
    /// Returns the denial that closes a gate which the user did not answer.
    pub fn unanswered(by: Answerer, reason: String) -> Self {
        Self { approved: false, scope: AnswerScope::Once, reason: Some(reason), by }
    }

    /// Returns the text that explains a denial to the agent and in the evidence.
    pub fn explanation(&self) -> String {
        match (self.by, &self.reason) {
            (Answerer::Timeout | Answerer::RunEnded | Answerer::Role, Some(reason)) => reason.clone(),
            (_, reason) => denial_text(reason.as_deref()),
        }
    }
}
