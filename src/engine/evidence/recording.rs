//! Appends events to a run's evidence, and updates the run's totals and lists that follow from them. The recording of a
//! terminal is something else, and is in `terminal::recording`.

use jiff::Timestamp;

use crate::domain::event::Event;
use crate::domain::model::Usage;
use crate::domain::role::Decision;
use crate::domain::run::RunKey;
use crate::engine::runs;
use crate::engine::store::Store;
use crate::error::Result;
use crate::policy::files::scratch;

/// Appends one event with the current time.
pub fn record(store: &Store, run: RunKey, event: Event) -> Result<()> {
    record_all(store, run, &[(Timestamp::now(), event)])?;
    Ok(())
}

/// Appends `events` in one transaction. Returns whether any of them changed what a console shows about the run.
pub fn record_all(store: &Store, run: RunKey, events: &[(Timestamp, Event)]) -> Result<bool> {
    store.transaction(|| {
        store.append_events(run, events)?;
        let mut has_changed_summary = false;
        for (at, event) in events {
            tracing::trace!("event: {}", event.describe().trim());
            has_changed_summary |= update_summary(store, run, *at, event)?;
        }
        Ok(has_changed_summary)
    })
}

/// Updates the run's denials, notes, usage or overlaps for one event. Returns whether any of them changed.
fn update_summary(store: &Store, key: RunKey, at: Timestamp, event: &Event) -> Result<bool> {
    match event {
        Event::Denial { denial } => {
            tracing::debug!("denied {denial}");
            runs::update(store, key, |run| run.observed.add_denial(denial.clone()))?;
        }
        Event::Note { text } => {
            tracing::debug!("note: {text}");
            runs::update(store, key, |run| run.observed.add_note(text.clone()))?;
        }
        Event::ModelCall { tokens, cost, .. } => {
            if let Some(cost) = cost {
                store.record_cost(at, *cost)?;
            }
            let mut usage = store.usage(key)?.unwrap_or(Usage::ZERO);
            usage.add(*tokens, *cost);
            store.set_usage(key, usage)?;
        }
        Event::File { path, decision: Decision::Allow, .. } if !scratch::is_temporary(path.name()) => {
            return record_overlaps(store, key, &path.to_string());
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// If another live run of the project has written `path` too, records that on both runs. Returns whether there was one.
fn record_overlaps(store: &Store, key: RunKey, path: &str) -> Result<bool> {
    let writers = store.record_written_path(key, path)?;
    let Some((_, own_name)) = writers.iter().find(|(writer, _)| *writer == key) else { return Ok(false) };
    for (other, other_name) in writers.iter().filter(|(writer, _)| *writer != key) {
        runs::update(store, key, |run| run.observed.add_overlap(other_name, path.into()))?;
        runs::update(store, *other, |run| run.observed.add_overlap(own_name, path.into()))?;
    }
    Ok(writers.len() > 1)
}
