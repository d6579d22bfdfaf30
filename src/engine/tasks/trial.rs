//! The `trial` command: tries an agent on a set of tasks, several times each. Nothing is applied, and no action runs.

use std::fs;
use std::path::{Path, PathBuf};

use super::add;
use crate::config::file::values;
use crate::config::library::DefinitionLibrary;
use crate::config::task::{self, TaskFlags, TaskNaming};
use crate::domain::stats::Stats;
use crate::domain::task::{ApplyMode, TaskKey};
use crate::engine::Engine;
use crate::engine::agents::Consent;
use crate::engine::store::Store;
use crate::error::{Error, Result};

/// One task file of a trial.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TrialTask {
    file: PathBuf,
    project: PathBuf,
    name: String,
}

impl TrialTask {
    /// Returns the task at `path`. A directory with a `task.toml` is a project of its own, and a task file is for
    /// `project`.
    fn at(path: &Path, project: &Path) -> Option<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if path.join("task.toml").is_file() {
            return Some(Self { file: path.join("task.toml"), project: path.canonicalize().ok()?, name });
        }
        let is_task_file = path.extension().is_some_and(|extension| extension == "toml");
        is_task_file.then(|| Self { file: path.to_owned(), project: project.to_owned(), name })
    }
}

/// Queues each task in `directory` `repeat` times. Returns the name of each, with the keys of its copies.
pub fn queue(
    engine: &Engine,
    project: &Path,
    directory: &Path,
    flags: &TaskFlags,
    repeat: usize,
    consent: Consent<'_>,
) -> Result<Vec<(String, Vec<TaskKey>)>> {
    // A directory that cannot be read is reported below as having no tasks.
    let paths: Vec<PathBuf> = if directory.join("task.toml").is_file() {
        directory.canonicalize().into_iter().collect()
    } else {
        fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    };
    let mut found: Vec<_> = paths.iter().filter_map(|path| TrialTask::at(path, project)).collect();
    if found.is_empty() {
        return Err(Error::usage(format!("{} has no tasks", directory.display()))
            .hint("give a directory of task files, or of projects that each have a task.toml"));
    }
    found.sort();
    let mut ready = Vec::new();
    for TrialTask { file, project, name } in found {
        let library = DefinitionLibrary::open(&engine.paths, &project);
        let mut draft = task::from_file(&file, flags, &library)?;
        let spec = &mut draft.spec;
        spec.apply = ApplyMode::Never;
        spec.trial = true;
        spec.attempts = 1;
        spec.every = None;
        spec.interactive = false;
        spec.after.clear();
        spec.actions.clear();
        spec.reviewers.clear();
        draft.candidates.clear();
        draft.role.actions.clear();
        draft.role.propose.clear();
        draft.naming = TaskNaming::Generated(format!("trial-{}", values::slug(&name)));
        ready.push((name, library, vec![draft; repeat]));
    }
    let mut queued = Vec::new();
    for (name, library, drafts) in ready {
        let added = add::add(engine, &library, &drafts, consent)?;
        queued.push((name, added.iter().map(|added| added.task.key).collect()));
    }
    Ok(queued)
}

/// Adds up the results of `tasks`. A lost run says nothing about the agent, so only the last run of each task counts,
/// and it counts as a first try.
pub fn stats(store: &Store, tasks: &[TaskKey]) -> Result<Stats> {
    let mut stats = Stats::default();
    for task in tasks {
        if let Some(mut run) = store.runs(*task)?.pop() {
            run.number = 1;
            stats.add(&run, &store.gates_of(run.key)?);
        }
    }
    Ok(stats)
}
