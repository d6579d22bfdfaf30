//! What `T` names on the command line: a task, meaning its latest run, or one run as `TASK.N`.

use std::path::{Path, PathBuf};

use super::relocate;
use crate::domain::run::Run;
use crate::domain::task::{Task, TaskId};
use crate::domain::{round, text};
use crate::engine::Context;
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
    pub fn find(context: &Context, project: &Path, chosen: bool, name: &str) -> Result<Self> {
        let (id, number) = name.split_once('.').map_or((name, None), |(id, number)| (id, Some(number)));
        let mut named = context.store.tasks_named(id)?;
        if named.iter().all(|task| task.project != project) {
            named.iter().try_for_each(|task| relocate::follow_task(context, task, project, chosen))?;
            named = context.store.tasks_named(id)?;
        }
        let (mut here, mut elsewhere): (Vec<_>, Vec<_>) = named.into_iter().partition(|task| task.project == project);
        let Some(task) = here.pop().or_else(|| (elsewhere.len() == 1 && !chosen).then(|| elsewhere.remove(0))) else {
            let (present, gone): (Vec<_>, Vec<_>) =
                elsewhere.iter().map(|task| &task.project).partition(|path| path.exists());
            let list = |paths: &[&PathBuf]| text::some_of(&paths.iter().map(|path| path.display()).collect::<Vec<_>>());
            let not_here = Error::usage(format!("no task \"{id}\" in {}", project.display()));
            return Err(match (present.len(), gone.len()) {
                (0, 0) => Error::usage(format!("no task \"{id}\""))
                    .suggest(id, &context.store.task_ids()?)
                    .hint("`checkrein list` shows the tasks"),
                (0, _) => {
                    not_here.hint(format!("its project is no longer at {}; give the new path with -C DIR", list(&gone)))
                }
                _ => not_here.hint(format!("name its project with -C DIR: {}", list(&present))),
            });
        };
        let mut runs = context.store.runs(task.key)?;
        let Some(number) = number else { return Ok(Self { task, run: runs.pop(), is_exact: false }) };
        let had = text::count(runs.len(), "run");
        match runs.into_iter().find(|run| run.number.to_string() == number) {
            Some(run) => Ok(Self { task, run: Some(run), is_exact: true }),
            None => Err(Error::usage(format!("no run \"{name}\": the task has had {had}"))
                .hint(format!("\"{id}\" alone means its latest"))),
        }
    }

    pub fn latest(context: &Context, task: TaskId) -> Result<Self> {
        Ok(Self { task: context.store.task(task)?, run: context.store.runs(task)?.pop(), is_exact: false })
    }

    /// The same target as the store has it now.
    pub fn reread(&self, context: &Context) -> Result<Self> {
        let latest = Self::latest(context, self.task.key)?;
        match self.run.as_ref().filter(|_| self.is_exact) {
            Some(run) => Ok(Self { run: Some(context.store.run(run.key)?), is_exact: true, ..latest }),
            None => Ok(latest),
        }
    }

    /// Where a change is meant, a long task stands for its last checkpoint. A round that waits for a yes is meant itself.
    pub fn at_checkpoint(self, context: &Context) -> Result<Self> {
        let is_meant = self.is_exact || self.run.as_ref().is_some_and(Run::awaits_yes);
        let runs = if self.task.spec.features.is_some() && !is_meant {
            context.store.runs(self.task.key)?
        } else {
            Vec::new()
        };
        Ok(round::checkpoint(&runs).map_or(self.clone(), |run| Self { run: Some(run.clone()), is_exact: true, ..self }))
    }

    pub fn name(&self) -> String {
        self.run.as_ref().map_or_else(|| self.task.id.clone(), |run| self.task.run_id(run.number))
    }
}
