//! Turns repeated failures into lessons, and reports whether an accepted lesson has helped.

pub mod notes;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::store::Store;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::domain::gate::{Gate, GateId, GateKind, GateRequest};
use crate::domain::lesson::{Lesson, LessonCause};
use crate::domain::run::{Run, Verdict};
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::setup::init;
use crate::error::Result;
use crate::policy::lessons::{self, LessonContext};
use crate::workspace::toolchains::detect;

/// How many runs must fail in the same way before a lesson is suggested.
const MIN_SIMILAR_FAILURES: usize = 3;
/// How many of a project's latest runs are examined.
const EXAMINED_RUNS: u32 = 200;

/// A lesson as `checkrein lessons` lists it, with what has happened since the user answered it.
#[derive(Debug, Clone, Serialize)]
pub struct LessonStatus {
    /// The id of the lesson's gate.
    pub id: GateId,
    pub project: PathBuf,
    pub cause: LessonCause,
    pub title: String,
    #[serde(rename = "first_step")]
    pub first_failure: String,
    pub patch: String,
    pub runs: Vec<String>,
    /// One of `open`, `accepted` and `dismissed`.
    pub state: &'static str,
    /// How many runs started after the answer.
    pub runs_since: usize,
    /// The names of those later runs that failed in the same way.
    pub recurred_in: Vec<String>,
}

/// A finished run, with the lesson that its failure suggests.
struct RunLesson {
    id: String,
    started_at: Timestamp,
    lesson: Option<Lesson>,
}

/// If `run` is the third to fail in the same way, opens a gate that offers the user a lesson.
pub fn suggest_lesson(paths: &Paths, store: &Store, task: &Task, run: &Run) -> Result<()> {
    if !lessons::has_failed(run) {
        return Ok(());
    }
    let recent = recent_run_lessons(paths, store, &task.project)?;
    let id = task.run_id(run.number);
    let Some(mut lesson) = recent.iter().find(|other| other.id == id).and_then(|own| own.lesson.clone()) else {
        return Ok(());
    };
    let mut earlier = store.gates_in(Some(&task.project), GateKind::Lesson)?;
    earlier.retain(|gate| gate.request.covers == lesson.title);
    let is_duplicate = |gate: &Gate| {
        gate.answer.is_none() || gate.request.lesson.as_ref().is_some_and(|other| other.patch == lesson.patch)
    };
    let last_answered_at = earlier.last().and_then(|gate| gate.answered_at);
    let similar: Vec<_> =
        started_after(&recent, last_answered_at).filter(|other| other.has_same_lesson(&lesson)).collect();
    if similar.len() < MIN_SIMILAR_FAILURES || earlier.iter().any(is_duplicate) {
        return Ok(());
    }
    lesson.runs = similar.iter().map(|other| other.id.clone()).collect();
    let Lesson { cause, title, first_failure, patch, runs } = &lesson;
    let document = format!("First wrong step: {first_failure}\nPatch: {patch}");
    let request = GateRequest::new(
        GateKind::Lesson,
        format!("{title} ({})", text::short_list(runs)),
        cause.to_string(),
        title.clone(),
    );
    let request = GateRequest { document: Some(document), lesson: Some(Box::new(lesson)), ..request };
    store.open_gate(&Gate::non_blocking(run.key, request, Timestamp::now())).map(drop)
}

/// Returns the lessons of the project `only`, or of all projects. They are sorted by cause, and then oldest first.
pub fn list(paths: &Paths, store: &Store, only: Option<&Path>) -> Result<Vec<LessonStatus>> {
    let mut all = Vec::new();
    let mut cached_project = PathBuf::new();
    let mut cached_runs = Vec::new();
    for gate in store.gates_in(only, GateKind::Lesson)? {
        let project = store.queue_entry(store.run(gate.run)?.task)?.scheduling.project;
        let Some(lesson) = gate.request.lesson else { continue };
        if cached_project != project {
            cached_runs = recent_run_lessons(paths, store, &project)?;
            cached_project = project.clone();
        }
        let later: Vec<_> = started_after(&cached_runs, gate.answered_at.or(Some(Timestamp::MAX))).collect();
        let recurred_in = later.iter().filter(|run| run.has_same_lesson(&lesson)).map(|run| run.id.clone()).collect();
        let Lesson { cause, title, first_failure, patch, runs } = *lesson;
        let state = gate.answer.map_or("open", |answer| if answer.approved { "accepted" } else { "dismissed" });
        all.push(LessonStatus {
            id: gate.id,
            project,
            cause,
            title,
            first_failure,
            patch: patch.to_string(),
            runs,
            state,
            runs_since: later.len(),
            recurred_in,
        });
    }
    all.sort_by_key(|status| status.cause as u8);
    Ok(all)
}

impl LessonStatus {
    /// Describes the lesson's state, and whether the failure has recurred.
    pub fn describe_state(&self) -> String {
        match &self.recurred_in[..] {
            _ if self.state == "open" => format!("open, after {}", text::short_list(&self.runs)),
            [] if self.runs_since == 0 => format!("{}; no run since", self.state),
            [] => format!("{}; has not recurred in {}", self.state, text::count(self.runs_since, "run")),
            runs => format!("{}; recurred in {}", self.state, text::short_list(runs)),
        }
    }
}

impl RunLesson {
    fn has_same_lesson(&self, lesson: &Lesson) -> bool {
        self.lesson.as_ref().is_some_and(|own| own.title == lesson.title)
    }
}

/// Returns the runs that started after `time`, or all runs if it is `None`.
fn started_after(runs: &[RunLesson], time: Option<Timestamp>) -> impl Iterator<Item = &RunLesson> {
    runs.iter().filter(move |run| Some(run.started_at) > time)
}

/// Returns the project's latest finished runs with their lessons, oldest first.
fn recent_run_lessons(paths: &Paths, store: &Store, project: &Path) -> Result<Vec<RunLesson>> {
    let runs = store.last_finished_in(project, EXAMINED_RUNS)?;
    // Examining the project takes time, and the caller may hold the store's lock.
    let is_needed = runs.iter().any(lessons::may_need_commands);
    let toolchains =
        if is_needed { init::detect_toolchains(&DefinitionLibrary::open(paths, project)) } else { Vec::new() };
    let context = LessonContext {
        setup: detect::joined_setup(&toolchains),
        test: detect::joined_tests(&toolchains),
        harmless_denials: runs
            .iter()
            .filter(|run| run.verdict() == Some(Verdict::Verified))
            .flat_map(|run| run.observed.denials.clone())
            .collect(),
    };
    let read = |run: &Run| {
        let task = store.task(run.task)?;
        Ok(RunLesson {
            id: task.run_id(run.number),
            started_at: run.started_at,
            lesson: lessons::from_run(&task, run, &context),
        })
    };
    runs.iter().rev().map(read).collect()
}
