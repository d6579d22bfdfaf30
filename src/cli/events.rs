use jiff::tz::TimeZone;

use super::{Here, output};
use crate::domain::event::{Event, RecordedEvent};
use crate::domain::run::ExitStatus;
use crate::error::Result;

pub fn events(here: &Here, name: &str, json: bool) -> Result<()> {
    let Some(run) = here.kept_target(name)?.run else { return Ok(()) };
    let (zone, mut after) = (TimeZone::system(), 0);
    loop {
        let page = here.engine.events(run.key, after)?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.seq;
        page.iter().try_for_each(|recorded| match json {
            true => output::json_line(recorded),
            false if matches!(recorded.event, Event::Exit { exit: None | Some(ExitStatus::Code(0)), .. }) => Ok(()),
            false => {
                let RecordedEvent { seq, at, event, .. } = recorded;
                output::line(format_args!(
                    "{seq:>4}  {}  {}",
                    zone.to_datetime(*at).strftime("%H:%M:%S%.3f"),
                    event.in_words()
                ))
            }
        })?;
    }
}
