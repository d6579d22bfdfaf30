//! A run's base: the project as it is, with the changes of the tasks that it comes after and that still wait for review.

use super::job::Job;
use crate::domain::brief::Carried;
use crate::domain::task::{ApplyMode, TaskState};
use crate::domain::text;
use crate::error::{Attempt, Error, Result};
use crate::workspace::base::Base;
use crate::workspace::carry;

pub fn pin(job: &Job) -> Result<Base> {
    // Read before the project is: a change that is applied in between is then merged twice, and not left out.
    let mut waiting = Vec::new();
    for task in job.store.ancestors(&job.task)? {
        let stands = task.state == TaskState::Review
            || (task.state == TaskState::Done && task.contract.apply == ApplyMode::Never);
        let run = job.store.runs(task.key)?.pop().filter(|run| stands && run.stage.is_some());
        waiting.extend(run.map(|run| (task.run_id(run.number), run.key)));
    }
    let (mut base, notes) = Base::pin(&job.project, job.key)?;
    notes.into_iter().for_each(|note| job.note(note));
    for (place, (id, run)) in waiting.iter().enumerate() {
        let (mut change, mut told) = (job.store.change(*run)?, Carried::default());
        change.files.retain(|file| {
            base.is_source(&file.path) || !job.project.policy.hides(&file.path, false, file.old.is_none())
        });
        let merged =
            carry::onto(&base, &change, &job.blobs, &mut told).cannot(format_args!("merge the change of {id}"))?;
        let paths: Vec<_> = told.conflicts.into_iter().map(|(path, _)| path).chain(told.dropped).collect();
        if !paths.is_empty() {
            let others: String = waiting[..place].iter().map(|(other, _)| format!("{other} or ")).collect();
            return Err(Error::refused(format!(
                "it comes after {id}, whose change conflicts with {others}the project in {}",
                text::some_of(&paths)
            ))
            .hint("retry or discard that, and then retry this"));
        }
        base.absorb(&job.project, job.key, &merged, &job.blobs).cannot(format_args!("build on the change of {id}"))?;
    }
    if !waiting.is_empty() {
        job.update(|run| run.built_on = waiting.into_iter().map(|(id, _)| id).collect())?;
    }
    Ok(base)
}
