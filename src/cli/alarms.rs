use jiff::Timestamp;

use super::{Here, output};
use crate::domain::text;
use crate::error::Result;

pub fn alarms(here: &Here, json: bool) -> Result<()> {
    let (alarms, _) = here.engine.alarms()?;
    if json {
        return output::json(&alarms);
    }
    if alarms.is_empty() {
        output::aside("No alarm is on.");
    }
    let age = |since: Option<Timestamp>| since.map(|since| text::elapsed(since, Timestamp::now())).unwrap_or_default();
    output::table(alarms.into_iter().map(|alarm| [alarm.kind.to_string(), age(alarm.since), alarm.message]))
}
