//! An alarm: a guard's finding that work has stopped flowing. It lasts for as long as its cause does.

use jiff::Timestamp;
use serde::Serialize;

named_enum!(AlarmKind {
    Stalled = "stalled",
    Silent = "silent",
    Gate = "gate",
    Review = "review",
    Unknown = "unknown",
    SameFailure = "same-failure",
    Scheduler = "scheduler",
    Disk = "disk",
    Config = "config",
});

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Alarm {
    pub kind: AlarmKind,
    pub task: Option<String>,
    pub message: String,
    /// When it went off, where that is known.
    pub since: Option<Timestamp>,
    /// The same for as long as it is the same alarm, however its message changes.
    #[serde(skip)]
    pub identity: String,
}
