//! Follows a project whose directory has been renamed or moved.

use std::path::{Path, PathBuf};

use crate::config::library::DefinitionLibrary;
use crate::config::project;
use crate::domain::run::{Phase, Run};
use crate::domain::task::Task;
use crate::engine::Engine;
use crate::engine::ipc::wake;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::apply;
use crate::workspace::git::history::GitHistory;

/// Moves the recent tasks of the directory that is now at `project` over to that path, if it has been renamed.
pub fn follow_rename(engine: &Engine, project: &Path) -> Result<()> {
    let Some(id) = project::id(project) else { return Ok(()) };
    for former in engine.store.former_paths(project, &id)? {
        move_project(engine, &former, project, &id)?;
    }
    Ok(())
}

/// Loads the definitions for a new task. A project that seems never to have been trusted may only have been renamed, so
/// this follows any rename first.
pub fn library(engine: &Engine, project: &Path) -> Result<DefinitionLibrary> {
    let library = DefinitionLibrary::open(&engine.paths, project);
    if library.project_files.files.is_empty() || library.project_files.has_trusted_version() {
        return Ok(library);
    }
    follow_rename(engine, project)?;
    Ok(DefinitionLibrary::open(&engine.paths, project))
}

/// Moves `task` to `project` if that is where its directory has gone. `is_chosen` means that the user named `project`
/// with `-C`.
pub fn follow_task(engine: &Engine, task: &Task, project: &Path, is_chosen: bool) -> Result<()> {
    if let Some(id) = project::id(project).filter(|id| task.submitter.project_id.as_ref() == Some(id)) {
        return move_project(engine, &task.project, project, &id);
    }
    // A move to another disk gives the directory a new id. The old path may also be on a disk that is merely unmounted,
    // so this relies on the user's `-C`, and moves only the named task and the tasks that it comes after.
    if is_chosen && !task.project.exists() && looks_like_its_project(engine, task, project)? {
        let tasks = [engine.store.ancestors(task)?, vec![task.clone()]].concat();
        move_tasks(engine, &task.project, project, |candidate| tasks.iter().any(|wanted| wanted.key == candidate.key))?;
    }
    Ok(())
}

/// Refuses to write to a different directory that now has the path of the task's project. A new clone of the project is
/// accepted.
pub fn check_same_project(task: &Task, run: &Run) -> Result<()> {
    let is_another_directory = match (&task.submitter.project_id, project::id(&task.project)) {
        (Some(stored), Some(current)) => *stored != current,
        _ => false,
    };
    match &run.start.commit {
        Some(commit) if is_another_directory && !has_commit(task, &task.project, commit) => {
            Err(Error::refused(format!(
                "{} is no longer the project that the task ran in: it lacks the commit {commit:.10}",
                task.project.display()
            ))
            .hint("name the project's new path with -C, or fetch that commit into this one"))
        }
        _ => Ok(()),
    }
}

fn has_commit(task: &Task, project: &Path, commit: &str) -> bool {
    GitHistory::open(project, &task.submitter).is_ok_and(|history| history.resolve_commit(commit).is_some())
}

/// Returns whether `project` has the commit that the task started from or, without git, the files that the task
/// modified.
fn looks_like_its_project(engine: &Engine, task: &Task, project: &Path) -> Result<bool> {
    let Some(run) = engine.store.runs(task.key)?.into_iter().rfind(|run| run.had_workspace()) else {
        return Ok(false);
    };
    if let Some(commit) = &run.start.commit {
        return Ok(has_commit(task, project, commit));
    }
    let change = engine.store.change(run.key)?;
    let mut modified = change.files.iter().filter(|file| file.old.is_some() && file.new.is_some());
    Ok(modified.all(|file| project.join(file.path.as_path()).symlink_metadata().is_ok()))
}

/// Moves the tasks and the settings of the project with `id` from the path `from` to `to`.
fn move_project(engine: &Engine, from: &Path, to: &Path, id: &str) -> Result<()> {
    // A bind mount shows one directory at two paths, and then nothing has moved. A link that was left behind does not
    // count.
    if project::id(from).as_deref() == Some(id) && from.canonicalize().is_ok_and(|real| real == from) {
        return Ok(());
    }
    // Another project may have taken the old path since. It keeps its own tasks and the settings for that path.
    let is_vacant = !from.exists() || from.is_symlink();
    move_tasks(engine, from, to, |task| task.submitter.project_id.as_deref().map_or(is_vacant, |stored| stored == id))?;
    if is_vacant { project::relocate_settings(&engine.paths, from, to) } else { Ok(()) }
}

fn move_tasks(engine: &Engine, from: &Path, to: &Path, should_move: impl Fn(&Task) -> bool) -> Result<()> {
    let Engine { paths, store } = engine;
    project::check_usable(to, std::env::var_os("HOME").map(PathBuf::from).as_deref(), paths)?;
    apply::move_journal(paths, from, to).cannot("move the journal of an interrupted apply")?;
    store.transaction(|| {
        for mut task in store.tasks_in(from)?.into_iter().filter(&should_move) {
            // A runner keeps the path that it started with, so a later command moves its task.
            let has_runner = store.runs(task.key)?.iter().any(|run| run.phase() != Phase::Finished);
            if has_runner || store.has_task(to, &task.id)? {
                continue;
            }
            task.project = to.to_owned();
            task.scheduling.project = to.to_owned();
            task.submitter.project_id = project::id(to);
            for value in task.submitter.env.values_mut() {
                *value = with_new_root(value, from, to);
            }
            store.relocate_task(&task)?;
        }
        Ok(())
    })?;
    wake::announce_change(paths);
    Ok(())
}

/// Replaces the project's old path in a variable's value. A variable such as PATH may list directories of the project,
/// like `.venv/bin`.
fn with_new_root(value: &str, from: &Path, to: &Path) -> String {
    let moved = |part: &str| match Path::new(part).strip_prefix(from) {
        Ok(rest) => to.join(rest).to_string_lossy().trim_end_matches('/').to_owned(),
        Err(_) => part.to_owned(),
    };
    value.split(':').map(moved).collect::<Vec<_>>().join(":")
}
