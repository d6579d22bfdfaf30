//! Turning repeated failures into lessons, and telling whether an accepted one has helped.

pub mod notes;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::store::Store;
use crate::config::toolchains;
use crate::domain::gate::{Gate, GateId, GateKind, GateRequest};
use crate::domain::lesson::{Cause, Lesson};
use crate::domain::run::{Run, Verdict};
use crate::domain::task::Task;
use crate::domain::text;
use crate::error::Result;
use crate::policy::lessons::{self, LessonContext};

const ALIKE: usize = 3;
/// Of a project, the latest so many runs are looked at.
const WINDOW: u32 = 200;

#[derive(Debug, Clone, Serialize)]
pub struct Listed {
    /// Its gate.
    pub id: GateId,
    pub project: PathBuf,
    pub cause: Cause,
    pub title: String,
    pub first_step: String,
    pub patch: String,
    pub runs: Vec<String>,
    /// `open`, `accepted` or `dismissed`.
    pub state: &'static str,
    /// Of the runs that began after the answer: how many there are, and those that failed in the same way.
    pub runs_since: usize,
    pub recurred_in: Vec<String>,
}

struct Taught {
    id: String,
    started_at: Timestamp,
    lesson: Option<Lesson>,
}

/// Opens a gate on `run` if it is the third to fail in one way.
pub fn learn(store: &Store, task: &Task, run: &Run) -> Result<()> {
    if !lessons::has_failed(run) {
        return Ok(());
    }
    let (all, id) = (taught(store, &task.project)?, task.run_id(run.number));
    let Some(mut lesson) = all.iter().find(|it| it.id == id).and_then(|it| it.lesson.clone()) else { return Ok(()) };
    let mut earlier = store.gates_in(Some(&task.project), GateKind::Lesson)?;
    earlier.retain(|gate| gate.request.covers == lesson.title);
    let is_told =
        |gate: &Gate| gate.answer.is_none() || gate.request.lesson.as_ref().is_some_and(|it| it.patch == lesson.patch);
    let alike: Vec<_> =
        since(&all, earlier.last().and_then(|gate| gate.answered_at)).filter(|it| it.is_like(&lesson)).collect();
    if alike.len() < ALIKE || earlier.iter().any(is_told) {
        return Ok(());
    }
    lesson.runs = alike.iter().map(|it| it.id.clone()).collect();
    let Lesson { cause, title, first_step, patch, runs } = &lesson;
    let document = format!("First wrong step: {first_step}\nPatch: {patch}");
    let request = GateRequest::new(
        GateKind::Lesson,
        format!("{title} ({})", text::some_of(runs)),
        cause.to_string(),
        title.clone(),
    );
    let request = GateRequest { document: Some(document), lesson: Some(Box::new(lesson)), ..request };
    store.open_gate(&Gate::proposing(run.key, request, Timestamp::now())).map(drop)
}

/// By cause, and then oldest first.
pub fn list(store: &Store, only: Option<&Path>) -> Result<Vec<Listed>> {
    let (mut all, mut known) = (Vec::new(), (PathBuf::new(), Vec::new()));
    for gate in store.gates_in(only, GateKind::Lesson)? {
        let (Some(lesson), project) = (gate.request.lesson, store.entry(store.run(gate.run)?.task)?.scheduling.project)
        else {
            continue;
        };
        if known.0 != project {
            known = (project.clone(), taught(store, &project)?);
        }
        let later: Vec<_> = since(&known.1, gate.answered_at.or(Some(Timestamp::MAX))).collect();
        let recurred_in = later.iter().filter(|it| it.is_like(&lesson)).map(|it| it.id.clone()).collect();
        let Lesson { cause, title, first_step, patch, runs } = *lesson;
        let state = gate.answer.map_or("open", |answer| if answer.approved { "accepted" } else { "dismissed" });
        all.push(Listed {
            id: gate.id,
            project,
            cause,
            title,
            first_step,
            patch: patch.to_string(),
            runs,
            state,
            runs_since: later.len(),
            recurred_in,
        });
    }
    all.sort_by_key(|it| it.cause as u8);
    Ok(all)
}

impl Listed {
    pub fn standing(&self) -> String {
        match &self.recurred_in[..] {
            _ if self.state == "open" => format!("open, after {}", text::some_of(&self.runs)),
            [] if self.runs_since == 0 => format!("{}; no run since", self.state),
            [] => format!("{}; has not recurred in {}", self.state, text::count(self.runs_since, "run")),
            runs => format!("{}; recurred in {}", self.state, text::some_of(runs)),
        }
    }
}

impl Taught {
    fn is_like(&self, lesson: &Lesson) -> bool {
        self.lesson.as_ref().is_some_and(|own| own.title == lesson.title)
    }
}

fn since(all: &[Taught], moment: Option<Timestamp>) -> impl Iterator<Item = &Taught> {
    all.iter().filter(move |it| Some(it.started_at) > moment)
}

/// Oldest first.
fn taught(store: &Store, project: &Path) -> Result<Vec<Taught>> {
    let (runs, habits) = (store.last_finished_in(project, WINDOW)?, toolchains::detect(project));
    let join = |lines: Vec<String>| Some(lines.join(" && ")).filter(|line| !line.is_empty());
    let background = LessonContext {
        setup: join(habits.iter().filter_map(|habit| habit.setup.clone()).collect()),
        test: join(habits.into_iter().filter_map(|habit| habit.test).collect()),
        harmless_denials: runs
            .iter()
            .filter(|run| run.verdict() == Some(Verdict::Verified))
            .flat_map(|run| run.observed.denials.clone())
            .collect(),
    };
    let read = |run: &Run| {
        let task = store.task(run.task)?;
        Ok(Taught {
            id: task.run_id(run.number),
            started_at: run.started_at,
            lesson: lessons::from_run(&task, run, &background),
        })
    };
    runs.iter().rev().map(read).collect()
}
