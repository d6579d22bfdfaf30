//! A project's notes. An agent can only propose a note, and later runs are told it once the user has accepted it.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use crate::config::notes::{self, ProjectNote};
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::gate::{Gate, GateId, GateKind, GateRequest};
use crate::domain::run::RunKey;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::Engine;
use crate::engine::store::Store;
use crate::error::{Error, Result};

const MAX_NOTE_BYTES: u64 = 500;
const MAX_NOTES_PER_RUN: usize = 10;

/// Opens a gate for a proposed note, and returns its id. Proposing the same text again returns the gate that is already
/// open.
pub fn propose(
    paths: &Paths,
    store: &Store,
    task: &Task,
    run: RunKey,
    note_text: &str,
    lifetime: Option<Duration>,
) -> Result<GateId> {
    let note_text = text::escape_invisible(&note_text.split_whitespace().collect::<Vec<_>>().join(" "));
    let limits = Settings::load(paths)?.notes;
    let max_bytes = MAX_NOTE_BYTES.min(limits.size);
    if note_text.len() as u64 > max_bytes {
        return Err(Error::refused(format!("a note holds at most {max_bytes} bytes")).hint("keep to one fact"));
    }
    if notes::load(paths, &task.project)?.iter().any(|note| note.text == note_text) {
        return Err(Error::refused("the project has that note already"));
    }
    let earlier = store.gates_in(Some(&task.project), GateKind::Note)?;
    match earlier.iter().rfind(|gate| gate.request.subject == note_text).map(|gate| (gate.id, &gate.answer)) {
        Some((id, None)) => return Ok(id),
        Some((_, Some(answer))) if !answer.approved => {
            return Err(Error::refused(format!("that note was proposed before, and {}", answer.explanation())));
        }
        _ if earlier.iter().filter(|gate| gate.run == run).count() >= MAX_NOTES_PER_RUN => {
            return Err(Error::refused(format!("a run may propose {MAX_NOTES_PER_RUN} notes at most")));
        }
        _ => {}
    }
    // The note lasts for the shorter of the requested lifetime and the configured limit.
    let lifetime = lifetime.into_iter().chain(limits.keep).min();
    let until = lifetime.map_or("until you forget it".into(), |lifetime| format!("for {}", text::duration(lifetime)));
    let request = GateRequest::new(
        GateKind::Note,
        note_text,
        format!("every run in this project is told, {until}"),
        String::new(),
    );
    store.open_gate(&Gate::non_blocking(run, GateRequest { lifetime, ..request }, Timestamp::now()))
}

/// Adds the note of an approved gate to the project, unless that would exceed the size limit.
pub fn accept(Engine { paths, store }: &Engine, gate: &Gate) -> Result<()> {
    let run = store.run(gate.run)?;
    let note_text = &gate.request.subject;
    let now = Timestamp::now();
    let task = store.task(run.task)?;
    let max_bytes = Settings::load(paths)?.notes.size;
    let existing = notes::load(paths, &task.project)?;
    if existing.iter().any(|note| note.text == *note_text) {
        return Ok(());
    }
    if (existing.iter().map(|note| note.text.len()).sum::<usize>() + note_text.len()) as u64 > max_bytes {
        return Err(Error::refused(format!(
            "with it the project's notes would exceed notes.size, {}",
            text::size(max_bytes)
        ))
        .hint("forget one first: `checkrein notes` lists them"));
    }
    let expires_at = gate.request.lifetime.and_then(|lifetime| now.checked_add(lifetime).ok());
    let note = ProjectNote {
        run: Some(task.run_id(run.number)),
        project: task.project,
        text: note_text.clone(),
        accepted_at: Some(now),
        expires_at,
    };
    notes::update(paths, None, Some(note))
}

/// Returns the newest notes that fit the size limit, oldest first. A notes file that was edited by hand may exceed the
/// limit.
pub fn for_brief(paths: &Paths, project: &Path) -> Result<Vec<String>> {
    let mut bytes_left = Settings::load(paths)?.notes.size;
    let mut lines = Vec::new();
    for note in notes::load(paths, project)?.iter().rev() {
        let Some(rest) = bytes_left.checked_sub(note.text.len() as u64) else { break };
        bytes_left = rest;
        lines.push(describe(note));
    }
    lines.reverse();
    Ok(lines)
}

/// Returns the notes that contain any of `words`, with the best matches first.
pub fn recall(paths: &Paths, project: &Path, words: &str) -> Result<Vec<String>> {
    let mut all = notes::load(paths, project)?;
    let words = words.to_lowercase();
    let hits =
        |note: &ProjectNote| words.split_whitespace().filter(|word| note.text.to_lowercase().contains(word)).count();
    all.retain(|note| hits(note) > 0);
    all.sort_by_key(|note| std::cmp::Reverse(hits(note)));
    Ok(all.iter().take(20).map(describe).collect())
}

/// Removes a note and returns it. `number` counts from 1, in the order in which notes are listed.
pub fn forget(Engine { paths, store }: &Engine, project: &Path, number: usize) -> Result<ProjectNote> {
    // The store's lock keeps an approval from writing the file at the same moment.
    store.transaction(|| {
        let note = notes::load(paths, project)?.into_iter().nth(number.wrapping_sub(1));
        let note = note.ok_or_else(|| {
            Error::usage(format!("the project has no note {number}")).hint("`checkrein notes` lists them")
        })?;
        notes::update(paths, Some(&note), None)?;
        Ok(note)
    })
}

fn describe(note: &ProjectNote) -> String {
    match &note.run {
        Some(run) => format!("{} (from {run})", note.text),
        None => note.text.clone(),
    }
}
