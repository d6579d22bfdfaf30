//! Trying an agent on a set of tasks, several times each. Nothing is applied, and no action runs.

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

/// Each directory in `directory` that has a `task.toml` is a project of its own, and each task file there is for `project`.
/// Gives each challenge's name with its tasks.
pub fn queue(
    engine: &Engine,
    project: &Path,
    directory: &Path,
    flags: &TaskFlags,
    repeat: usize,
    consent: Consent<'_>,
) -> Result<Vec<(String, Vec<TaskKey>)>> {
    let challenge = |path: PathBuf| match path.extension() {
        _ if path.join("task.toml").is_file() => Some((path.join("task.toml"), path.canonicalize().ok()?, path)),
        Some(extension) if extension == "toml" => Some((path.clone(), project.to_owned(), path)),
        _ => None,
    };
    let mut found: Vec<_> = match directory.join("task.toml").is_file() {
        true => directory.canonicalize().ok().and_then(challenge).into_iter().collect(),
        false => fs::read_dir(directory)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| challenge(entry.path()))
            .collect(),
    };
    if found.is_empty() {
        return Err(Error::usage(format!("{} has no tasks", directory.display()))
            .hint("give a directory of task files, or of projects that each have a task.toml"));
    }
    found.sort();
    let mut ready = Vec::new();
    for (file, project, named) in found {
        let (library, name) = (
            DefinitionLibrary::open(&engine.paths, &project),
            named.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        );
        let mut draft = task::from_file(&file, flags, &library)?;
        let spec = &mut draft.spec;
        (spec.apply, spec.attempts, spec.every, spec.interactive) = (ApplyMode::Never, 1, None, false);
        (spec.after, spec.actions, spec.reviewers) = Default::default();
        (draft.role.actions, draft.role.propose) = Default::default();
        draft.naming = TaskNaming::Generated(format!("trial-{}", values::slug(&name)));
        ready.push((name, library, vec![draft; repeat]));
    }
    let queue = |(name, library, drafts): (String, DefinitionLibrary, Vec<_>)| {
        Ok((name, add::add(engine, &library, &drafts, consent)?.iter().map(|added| added.task.key).collect()))
    };
    ready.into_iter().map(queue).collect()
}

/// Adds up the results of `tasks`. A lost run says nothing about the agent, so only the last run of each task counts, and
/// it counts as a first try.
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
