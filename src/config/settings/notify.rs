//! Parses the `[notify]` table of `config.toml`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::domain::notification::NotifyEvent;
use crate::error::Result;

const ALL_EVENTS: [NotifyEvent; 4] =
    [NotifyEvent::Gate, NotifyEvent::Finished, NotifyEvent::Waiting, NotifyEvent::Alarm];

/// The ways in which the user is notified, each with its events.
#[derive(Debug, Clone)]
pub struct NotifySettings {
    pub command: Option<String>,
    pub command_events: Vec<NotifyEvent>,
    pub bell: Vec<NotifyEvent>,
    pub desktop: Vec<NotifyEvent>,
}

/// How you are told that something needs you.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct NotifyTable {
    /// A shell command that checkrein runs on your machine.
    command: Option<Spanned<String>>,
    /// The events for which the command runs.
    events: Option<Vec<NotifyEvent>>,
    /// The events for which the console rings the terminal's bell.
    bell: Option<Vec<NotifyEvent>>,
    /// The events for which the console asks the terminal for a desktop notification.
    desktop: Option<Vec<NotifyEvent>>,
}

impl Default for NotifySettings {
    fn default() -> Self {
        Self {
            command: None,
            command_events: vec![NotifyEvent::Alarm],
            bell: ALL_EVENTS.into(),
            desktop: ALL_EVENTS.into(),
        }
    }
}

impl NotifySettings {
    /// Returns the defaults with the command from the text of a `config.toml` that has an error somewhere else.
    pub(super) fn from_broken_file(text: &str) -> Self {
        let (file, _errors) = toml::de::DeTable::parse_recoverable(text);
        let command = file.get_ref().get("notify").and_then(|table| table.get_ref().get("command")?.get_ref().as_str());
        Self { command: command.map(Into::into), ..Self::default() }
    }
}

impl NotifyTable {
    pub(super) fn read(self, source: &TomlSource) -> Result<NotifySettings> {
        let defaults = NotifySettings::default();
        Ok(NotifySettings {
            command: source.convert_optional(&self.command, |line| values::non_blank("the command", line))?,
            command_events: self.events.unwrap_or(defaults.command_events),
            bell: self.bell.unwrap_or(defaults.bell),
            desktop: self.desktop.unwrap_or(defaults.desktop),
        })
    }
}
