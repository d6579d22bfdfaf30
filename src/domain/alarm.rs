//! An alarm is a warning that work has stopped or needs the user. It lasts as long as its cause does.

use jiff::Timestamp;
use serde::Serialize;

named_enum!(AlarmKind {
    Stalled = "stalled",
    Silent = "silent",
    Gate = "gate",
    Review = "review",
    /// checkrein cannot tell whether an action has taken effect.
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
    /// When the alarm began, if that is known.
    pub since: Option<Timestamp>,
    /// A key that stays the same for the life of the alarm, even when its message changes.
    #[serde(skip)]
    pub identity: String,
}
