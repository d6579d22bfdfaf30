//! A run's change: the stored one or, while the agent works, what it has written so far.

use tempfile::TempDir;

use crate::domain::change::Change;
use crate::domain::run::{Phase, Run};
use crate::domain::task::Task;
use crate::engine::Context;
use crate::engine::store::steps;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::blobs::Blobs;
use crate::workspace::collect::{Collector, Moment};
use crate::workspace::overlay;
use crate::workspace::project::Project;

pub struct Diff {
    pub change: Change,
    pub blobs: Blobs,
    /// Holds the contents of a live change, which are not evidence.
    _contents: Option<TempDir>,
}

pub fn diff(context: &Context, task: &Task, run: &Run) -> Result<Diff> {
    if run.phase == Phase::Working {
        let so_far = so_far(context, task, run);
        // If the run has moved on meanwhile, its workspace may have been half gone.
        if context.store.run(run.key)?.phase == Phase::Working
            && let Some(so_far) = so_far?
        {
            return Ok(so_far);
        }
    }
    Ok(Diff {
        change: context.store.shown_change(&context.store.run(run.key)?, &context.blobs())?,
        blobs: context.blobs(),
        _contents: None,
    })
}

fn so_far(context: &Context, task: &Task, run: &Run) -> Result<Option<Diff>> {
    let project = Project::of(&context.paths, task)?;
    let upper = overlay::upper(&context.paths.agent_workspace(run.key));
    if !upper.exists() {
        return Ok(None);
    }
    let base = Base::held_by(&project, run.key).ok_or_else(|| {
        Error::host("the run's base cannot be read, so its change cannot be shown yet")
            .hint("the change is stored when the run ends")
    })?;
    let contents = tempfile::Builder::new()
        .prefix("diff-")
        .tempdir_in(context.paths.workspaces())
        .cannot("read the live change")?;
    let (blobs, taken) =
        (Blobs::at(contents.path().into()).over(context.blobs()), steps::taken(&context.blobs(), run)?);
    let collector = Collector {
        project: &project,
        base: &base,
        deliver: &task.spec.deliver,
        blobs: &blobs,
        moment: Moment::Live,
        taken: &taken,
        commit: run.commit.as_deref(),
    };
    let change = collector.collect(&upper)?.change;
    Ok(Some(Diff { change, blobs, _contents: Some(contents) }))
}
