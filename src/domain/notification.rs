//! A notification tells the user at once that something has happened. It is sent once, when its cause appears.

use serde_json::{Value, json};

use super::alarm::Alarm;

named_enum!(
    /// What a notification is about.
    NotifyEvent { Gate = "gate", Finished = "finished", Waiting = "waiting", Alarm = "alarm" }
);

#[derive(Debug, Clone, PartialEq)]
pub struct Notification {
    pub event: NotifyEvent,
    /// The kind of an alarm, or else the event's name.
    pub kind: &'static str,
    pub task: Option<String>,
    pub message: String,
    pub since: Option<jiff::Timestamp>,
    /// A key that stays the same for as long as the cause lasts.
    pub identity: String,
}

impl Notification {
    pub fn title(&self) -> String {
        format!("checkrein: {}", self.kind)
    }

    /// Returns what the notify command gets on its standard input. For an alarm, that is what `alarms --json` prints.
    pub fn to_json(&self) -> Value {
        json!({ "kind": self.kind, "task": self.task, "message": self.message, "since": self.since })
    }
}

impl From<Alarm> for Notification {
    fn from(Alarm { kind, task, message, since, identity }: Alarm) -> Self {
        Self { event: NotifyEvent::Alarm, kind: kind.name(), task, message, since, identity }
    }
}
