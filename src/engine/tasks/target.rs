//! What `T` names on the command line: a task, meaning its latest run, or one run as `TASK.N`.

use std::path::{Path, PathBuf};

use super::relocate;
use crate::domain::run::Run;
use crate::domain::task::{Task, TaskKey};
use crate::domain::text;
use crate::engine::Engine;
use crate::engine::rounds;
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub struct Target {
    pub task: Task,
    /// Absent until the task has been admitted.
    pub run: Option<Run>,
    /// The run was named, and did not just happen to be the latest.
    pub is_exact: bool,
}

impl Target {
    /// Looks in `project`, and then in all projects unless that one was `chosen`.
    pub(in crate::engine) fn find(engine: &Engine, project: &Path, chosen: bool, name: &str) -> Result<Self> {
        let (id, number) = name.split_once('.').map_or((name, None), |(id, number)| (id, Some(number)));
        let mut named = engine.store.tasks_named(id)?;
        if named.iter().all(|task| task.project != project) {
            named.iter().try_for_each(|task| relocate::follow_task(engine, task, project, chosen))?;
            named = engine.store.tasks_named(id)?;
        }
        let (mut here, mut elsewhere): (Vec<_>, Vec<_>) = named.into_iter().partition(|task| task.project == project);
        let Some(task) = here.pop().or_else(|| (elsewhere.len() == 1 && !chosen).then(|| elsewhere.remove(0))) else {
            let (present, gone): (Vec<_>, Vec<_>) =
                elsewhere.iter().map(|task| &task.project).partition(|path| path.exists());
            let list = |paths: &[&PathBuf]| text::some_of(&paths.iter().map(|path| path.display()).collect::<Vec<_>>());
            let not_here = Error::usage(format!("no task \"{id}\" in {}", project.display()));
            return Err(match (present.len(), gone.len()) {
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
        let had = text::count(runs.len(), "run");
        match runs.into_iter().find(|run| run.number.to_string() == number) {
            Some(run) => Ok(Self { task, run: Some(run), is_exact: true }),
            None => Err(Error::usage(format!("no run \"{name}\": the task has had {had}"))
                .hint(format!("\"{id}\" alone means its latest"))),
        }
    }

    pub(in crate::engine) fn latest(engine: &Engine, task: TaskKey) -> Result<Self> {
        Ok(Self { task: engine.store.task(task)?, run: engine.store.runs(task)?.pop(), is_exact: false })
    }

    /// The same target as the store has it now.
    pub fn reread(&self, engine: &Engine) -> Result<Self> {
        engine.store.snapshot(|| {
            let latest = Self::latest(engine, self.task.key)?;
            match self.run.as_ref().filter(|_| self.is_exact) {
                Some(run) => Ok(Self { run: Some(engine.store.run(run.key)?), is_exact: true, ..latest }),
                None => Ok(latest),
            }
        })
    }

    /// Where a change is meant, a long task stands for its last checkpoint. A round that waits for a yes is meant itself.
    pub fn at_checkpoint(self, engine: &Engine) -> Result<Self> {
        if self.is_exact {
            return Ok(self);
        }
        Ok(match rounds::checkpoint_meant(&engine.store, &self.task, self.run.as_ref())? {
            Some(checkpoint) => Self { run: Some(checkpoint), is_exact: true, ..self },
            None => self,
        })
    }

    pub fn name(&self) -> String {
        self.run.as_ref().map_or_else(|| self.task.id.clone(), |run| self.task.run_id(run.number))
    }
}
