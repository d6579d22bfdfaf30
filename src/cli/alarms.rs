//! `checkrein alarms`: lists the current warnings that work has stopped or needs the user.

use jiff::Timestamp;

use super::{CommandContext, output};
use crate::domain::text;
use crate::error::Result;

pub fn alarms(context: &CommandContext, json: bool) -> Result<()> {
    let (alarms, _) = context.engine.alarms()?;
    if json {
        return output::json(&alarms);
    }
    if alarms.is_empty() {
        output::notice("There are no alarms.");
    }
    let age = |since: Option<Timestamp>| since.map(|since| text::elapsed(since, Timestamp::now())).unwrap_or_default();
    output::table(alarms.into_iter().map(|alarm| [alarm.kind.to_string(), age(alarm.since), alarm.message]))
}
