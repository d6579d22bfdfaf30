//! A project's memory. An agent only proposes a note, and none counts until the developer has accepted it.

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

const LONGEST: u64 = 500;
const MOST_OF_A_RUN: usize = 10;

/// The same words again, while they wait, are the same proposal.
pub fn propose(
    paths: &Paths,
    store: &Store,
    task: &Task,
    run: RunKey,
    words: &str,
    lasts: Option<Duration>,
) -> Result<GateId> {
    let words = text::visible(&words.split_whitespace().collect::<Vec<_>>().join(" "));
    let allowance = Settings::load(paths)?.notes;
    let longest = LONGEST.min(allowance.size);
    if words.len() as u64 > longest {
        return Err(Error::refused(format!("a note holds at most {longest} bytes")).hint("keep to one fact"));
    }
    if notes::load(paths, &task.project)?.iter().any(|note| note.text == words) {
        return Err(Error::refused("the project has that note already"));
    }
    let earlier = store.gates_in(Some(&task.project), GateKind::Note)?;
    match earlier.iter().rfind(|gate| gate.request.subject == words).map(|gate| (gate.id, &gate.answer)) {
        Some((id, None)) => return Ok(id),
        Some((_, Some(answer))) if !answer.approved => {
            return Err(Error::refused(format!("to that note {}", answer.explanation())));
        }
        _ if earlier.iter().filter(|gate| gate.run == run).count() >= MOST_OF_A_RUN => {
            return Err(Error::refused(format!("a run may propose {MOST_OF_A_RUN} notes at most")));
        }
        _ => {}
    }
    let lasts = lasts.into_iter().chain(allowance.keep).min();
    let until = lasts.map_or("until you forget it".into(), |lasts| format!("for {}", text::duration(lasts)));
    let request =
        GateRequest::new(GateKind::Note, words, format!("every run in this project is told, {until}"), String::new());
    store.open_gate(&Gate::proposing(run, GateRequest { lasts, ..request }, Timestamp::now()))
}

pub fn accept(Engine { paths, store }: &Engine, gate: &Gate) -> Result<()> {
    let (run, words, now) = (store.run(gate.run)?, &gate.request.subject, Timestamp::now());
    let (task, most) = (store.task(run.task)?, Settings::load(paths)?.notes.size);
    let known = notes::load(paths, &task.project)?;
    if known.iter().any(|note| note.text == *words) {
        return Ok(());
    }
    if (known.iter().map(|note| note.text.len()).sum::<usize>() + words.len()) as u64 > most {
        return Err(Error::refused(format!("with it the project's notes would pass notes.size, {}", text::size(most)))
            .hint("forget one first: `checkrein notes` lists them"));
    }
    let expires_at = gate.request.lasts.and_then(|lasts| now.checked_add(lasts).ok());
    let note = ProjectNote {
        run: Some(task.run_id(run.number)),
        project: task.project,
        text: words.clone(),
        accepted_at: Some(now),
        expires_at,
    };
    notes::update(paths, None, Some(note))
}

/// The newest that fit the budget, which a file that was edited by hand may pass. Oldest first.
pub fn for_brief(paths: &Paths, project: &Path) -> Result<Vec<String>> {
    let (mut room, mut all) = (Some(Settings::load(paths)?.notes.size), Vec::new());
    for note in notes::load(paths, project)?.iter().rev() {
        room = room.and_then(|room| room.checked_sub(note.text.len() as u64));
        all.extend(room.map(|_| in_words(note)));
    }
    all.reverse();
    Ok(all)
}

/// Those that have any of `words`, and first those that have most.
pub fn recall(paths: &Paths, project: &Path, words: &str) -> Result<Vec<String>> {
    let (mut all, words) = (notes::load(paths, project)?, words.to_lowercase());
    let hits =
        |note: &ProjectNote| words.split_whitespace().filter(|word| note.text.to_lowercase().contains(word)).count();
    all.retain(|note| hits(note) > 0);
    all.sort_by_key(|note| std::cmp::Reverse(hits(note)));
    Ok(all.iter().take(20).map(in_words).collect())
}

/// `number` counts from 1, as they are listed.
pub fn forget(Engine { paths, store }: &Engine, project: &Path, number: usize) -> Result<ProjectNote> {
    // The store's lock keeps an approval from writing the file at the same moment.
    store.transaction(|| {
        let note = notes::load(paths, project)?.into_iter().nth(number.wrapping_sub(1));
        let note = note.ok_or_else(|| {
            Error::usage(format!("the project has no note {number}")).hint("`checkrein notes` lists them")
        })?;
        notes::update(paths, Some(&note), None).map(|()| note)
    })
}

fn in_words(note: &ProjectNote) -> String {
    note.run.iter().fold(note.text.clone(), |words, run| format!("{words} (from {run})"))
}
