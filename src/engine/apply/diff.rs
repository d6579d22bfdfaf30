//! A run's change: the stored one or, while the agent works, what it has written so far.

use tempfile::TempDir;

use super::changes;
use crate::domain::change::Change;
use crate::domain::run::{Phase, Run};
use crate::domain::task::Task;
use crate::engine::Engine;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::base::BaseHolder;
use crate::workspace::blobs::BlobStore;
use crate::workspace::collect::{CollectMode, Collector};
use crate::workspace::overlay;
use crate::workspace::project::Project;

pub struct Diff {
    pub change: Change,
    pub blobs: BlobStore,
    /// Holds the contents of a live change, which are not evidence.
    _contents: Option<TempDir>,
}

pub fn diff(engine: &Engine, task: &Task, run: &Run) -> Result<Diff> {
    if run.phase() == Phase::Working {
        let so_far = so_far(engine, task, run);
        // If the run has moved on meanwhile, its workspace may have been half gone.
        if engine.store.run(run.key)?.phase() == Phase::Working
            && let Some(so_far) = so_far?
        {
            return Ok(so_far);
        }
    }
    Ok(Diff {
        change: changes::shown(&engine.store, &engine.store.run(run.key)?, &engine.blobs())?,
        blobs: engine.blobs(),
        _contents: None,
    })
}

fn so_far(engine: &Engine, task: &Task, run: &Run) -> Result<Option<Diff>> {
    let project = Project::for_task(&engine.paths, task)?;
    let upper = overlay::upper(&engine.paths.agent_workspace(run.key));
    if !upper.exists() {
        return Ok(None);
    }
    let base = Base::held_by(&project, BaseHolder::Run(run.key)).ok_or_else(|| {
        Error::host("the run's base cannot be read, so its change cannot be shown yet")
            .hint("the change is stored when the run ends")
    })?;
    let contents = tempfile::Builder::new()
        .prefix("diff-")
        .tempdir_in(engine.paths.workspaces())
        .cannot("read the live change")?;
    let (blobs, taken) = (
        BlobStore::new(contents.path().into()).with_fallback(engine.blobs()),
        changes::applied_steps(&engine.blobs(), run)?,
    );
    let collector = Collector {
        project: &project,
        base: &base,
        deliver: &task.spec.deliver,
        blobs: &blobs,
        mode: CollectMode::Live,
        applied: &taken,
        commit: run.start.commit.as_deref(),
    };
    let change = collector.collect(&upper)?.change;
    Ok(Some(Diff { change, blobs, _contents: Some(contents) }))
}
