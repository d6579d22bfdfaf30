//! Resolves a name on the command line. `TASK` means a task with its latest run, and `TASK.N` means one run.

use std::path::{Path, PathBuf};

use super::relocate;
use crate::domain::run::Run;
use crate::domain::task::{Task, TaskKey};
use crate::domain::text;
use crate::engine::{Engine, rounds};
use crate::error::{Error, Result};

/// The task, and the run, that a command acts on.
#[derive(Debug, Clone)]
pub struct Target {
    pub task: Task,
    /// The run, which is `None` until the task has been admitted.
    pub run: Option<Run>,
    /// Whether the run was named explicitly, and is not just the latest.
    pub is_exact: bool,
}

impl Target {
    /// Finds the target that `name` means. The search covers `project`, and then all projects unless `is_chosen` says
    /// that the user named `project` with `-C`.
    pub(in crate::engine) fn find(engine: &Engine, project: &Path, is_chosen: bool, name: &str) -> Result<Self> {
        let (id, number) = name.split_once('.').map_or((name, None), |(id, number)| (id, Some(number)));
        let mut named = engine.store.tasks_named(id)?;
        if named.iter().all(|task| task.project != project) {
            for task in &named {
                relocate::follow_task(engine, task, project, is_chosen)?;
            }
            named = engine.store.tasks_named(id)?;
        }
        let (mut here, mut elsewhere): (Vec<_>, Vec<_>) = named.into_iter().partition(|task| task.project == project);
        let Some(task) = here.pop().or_else(|| (elsewhere.len() == 1 && !is_chosen).then(|| elsewhere.remove(0)))
        else {
            let (present, gone): (Vec<_>, Vec<_>) =
                elsewhere.iter().map(|task| &task.project).partition(|path| path.exists());
            let list =
                |paths: &[&PathBuf]| text::short_list(&paths.iter().map(|path| path.display()).collect::<Vec<_>>());
            let not_here = Error::usage(format!("no task \"{id}\" in {}", project.display()));
            let first_candidate = engine.store.task_in(project, &format!("{id}-1"))?;
            return Err(match (present.len(), gone.len()) {
                _ if first_candidate.is_some_and(|task| task.spec.group.is_some()) => {
                    Error::usage(format!("\"{id}\" is a group of candidates"))
                        .hint(format!("name one of them; `checkrein show {id}-1` ranks them all"))
                }
                (0, 0) => Error::usage(format!("no task \"{id}\""))
                    .suggest(id, &engine.store.task_ids()?)
                    .hint("`checkrein list` shows the tasks"),
                (0, _) => {
                    not_here.hint(format!("its project is no longer at {}; give the new path with -C DIR", list(&gone)))
                }
                _ => not_here.hint(format!("name its project with -C DIR: {}", list(&present))),
            });
        };
        let mut runs = engine.store.runs(task.key)?;
        let Some(number) = number else { return Ok(Self { task, run: runs.pop(), is_exact: false }) };
        let run_count = text::count(runs.len(), "run");
        match runs.into_iter().find(|run| run.number.to_string() == number) {
            Some(run) => Ok(Self { task, run: Some(run), is_exact: true }),
            None => Err(Error::usage(format!("no run \"{name}\": the task has had {run_count}"))
                .hint(format!("\"{id}\" alone means its latest"))),
        }
    }

    /// Returns the task with its latest run.
    pub(in crate::engine) fn latest(engine: &Engine, task: TaskKey) -> Result<Self> {
        Ok(Self { task: engine.store.task(task)?, run: engine.store.runs(task)?.pop(), is_exact: false })
    }

    /// Returns the same target as the store has it now.
    pub fn reread(&self, engine: &Engine) -> Result<Self> {
        engine.store.read_transaction(|| {
            let latest = Self::latest(engine, self.task.key)?;
            match &self.run {
                Some(run) if self.is_exact => {
                    Ok(Self { run: Some(engine.store.run(run.key)?), is_exact: true, ..latest })
                }
                _ => Ok(latest),
            }
        })
    }

    /// Returns the target for a command about a change. The name of a long task then means its last checkpoint, unless
    /// a round waits for approval.
    pub fn at_checkpoint(self, engine: &Engine) -> Result<Self> {
        if self.is_exact {
            return Ok(self);
        }
        Ok(match rounds::default_checkpoint(&engine.store, &self.task, self.run.as_ref())? {
            Some(checkpoint) => Self { run: Some(checkpoint), is_exact: true, ..self },
            None => self,
        })
    }

    /// Returns the run's name, or the task's id if there is no run.
    pub fn name(&self) -> String {
        self.run.as_ref().map_or_else(|| self.task.id.clone(), |run| self.task.run_id(run.number))
    }
}
