//! `checkrein events`: prints the events that were recorded for a run.

use jiff::tz::TimeZone;

use super::{CommandContext, output};
use crate::domain::event::{Event, RecordedEvent};
use crate::domain::run::ExitStatus;
use crate::error::Result;

/// Prints the events a page at a time. The text form leaves out the exits of processes that are not known to have
/// failed.
pub fn events(context: &CommandContext, name: &str, json: bool) -> Result<()> {
    let Some(run) = context.target_with_evidence(name)?.run else { return Ok(()) };
    let zone = TimeZone::system();
    let mut last_seq = 0;
    loop {
        let page = context.engine.events(run.key, last_seq)?;
        let Some(last) = page.last() else { return Ok(()) };
        last_seq = last.seq;
        for recorded in &page {
            let RecordedEvent { seq, at, event, .. } = recorded;
            if json {
                output::json_line(recorded)?;
            } else if !matches!(event, Event::Exit { exit: None | Some(ExitStatus::Code(0)), .. }) {
                let time = zone.to_datetime(*at).strftime("%H:%M:%S%.3f");
                output::line(format_args!("{seq:>4}  {time}  {}", event.describe()))?;
            }
        }
    }
}
