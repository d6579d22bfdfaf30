//! The filters of `checkrein list`.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use crate::cli::arguments::ListArguments;
use crate::config::file::values;
use crate::engine::{Engine, TaskStatus};
use crate::error::{Error, Result};

pub fn retain_matching(engine: &Engine, statuses: &mut Vec<TaskStatus>, arguments: &ListArguments) -> Result<()> {
    statuses.retain(|status| arguments.state.is_empty() || arguments.state.contains(&status.task.state));
    if let Some(text) = &arguments.since {
        let since = parse_moment("--since", text, Time::MIN)?;
        statuses.retain(|status| status.task.state.is_active() || last_activity(status) >= since);
    }
    if let Some(text) = &arguments.until {
        let until = parse_moment("--until", text, Time::MAX)?;
        statuses.retain(|status| status.task.added_at <= until);
    }
    for word in arguments.words.iter().flat_map(|text| text.split_whitespace()) {
        let found = engine.tasks_with_word(word)?;
        statuses.retain(|status| status.mentions(word) || found.contains(&status.task.key));
    }
    Ok(())
}

fn last_activity(status: &TaskStatus) -> Timestamp {
    let times = status.runs.iter().flat_map(|run| [run.ended_at(), run.decided_at()]).flatten();
    times.max().unwrap_or(status.task.added_at)
}

/// Parses a time, or a duration before now. A date alone stands for `time_of_day` in the local time zone.
fn parse_moment(flag: &str, text: &str, time_of_day: Time) -> Result<Timestamp> {
    let local = |time: DateTime| time.to_zoned_datetime(TimeZone::system()).ok().map(|zoned| zoned.timestamp());
    let moment = match (text.parse::<Timestamp>(), text.parse::<Date>()) {
        (Ok(moment), _) => Some(moment),
        (_, Ok(_)) if text.contains([':', 'T']) => text.parse().ok().and_then(local),
        (_, Ok(date)) => local(date.to_datetime(time_of_day)),
        _ => values::nonzero_duration(text).ok().and_then(|ago| Timestamp::now().checked_sub(ago).ok()),
    };
    moment.ok_or_else(|| {
        Error::usage(format!("{flag}: \"{text}\" is not a time")).hint(
            "write a date such as 2026-03-01, a date and a time such as \"2026-03-01 14:00\", or a duration such as 2h",
        )
    })
}
