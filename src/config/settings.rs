//! `config.toml`.

use serde::Deserialize;
use toml::Spanned;

use super::places::Places;
use super::source::Source;
use crate::error::{Error, Result};

const UNSUPPORTED: [&str; 7] = ["default_agent", "lease", "guards", "notify", "providers", "network", "retention"];

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub slots: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    queue: QueueTable,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct QueueTable {
    slots: Option<Spanned<i64>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { slots: 4 }
    }
}

impl Settings {
    pub fn load(places: &Places) -> Result<Self> {
        let Some(source) = Source::read_if_present(&places.config.join("config.toml"))? else {
            return Ok(Self::default());
        };
        let file: ConfigFile = source.parse(&UNSUPPORTED)?;
        let slots = source.convert_optional(&file.queue.slots, |slots| {
            let usable = usize::try_from(*slots).ok().filter(|slots| (1..=1000).contains(slots));
            usable.ok_or_else(|| {
                Error::usage(format!("the queue cannot have {slots} slots")).hint("give a number from 1 to 1000")
            })
        })?;
        Ok(Self { slots: slots.unwrap_or(Self::default().slots) })
    }
}
