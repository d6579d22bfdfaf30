//! Reads a run's change for display: the stored change or, while the agent works, what it has written so far.

use tempfile::TempDir;

use super::changes;
use crate::domain::change::Change;
use crate::domain::run::{Phase, Run, RunKey};
use crate::domain::task::Task;
use crate::engine::Engine;
use crate::engine::ipc::commands::{self, RunCommand};
use crate::engine::ipc::live::LiveDirectory;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::{Base, BaseHolder};
use crate::workspace::blobs::BlobStore;
use crate::workspace::collect::{CollectMode, Collector};
use crate::workspace::overlay;
use crate::workspace::project::Project;

/// A change, with the blob store that holds its files' contents.
pub struct ChangeWithContents {
    pub change: Change,
    pub blobs: BlobStore,
    /// The temporary directory for the contents of a live change, which are not evidence.
    _contents: Option<TempDir>,
}

/// Returns the run's change. If the agent is still working, this reads the change from its workspace.
pub fn diff(engine: &Engine, task: &Task, run: &Run) -> Result<ChangeWithContents> {
    if run.phase() == Phase::Working {
        let live = live_diff(engine, task, run);
        // If the agent has ended meanwhile, its workspace may have been partly removed, so the result is not used.
        if engine.store.run(run.key)?.phase() == Phase::Working
            && let Some(live) = live?
        {
            return Ok(live);
        }
    }
    Ok(ChangeWithContents {
        change: changes::for_display(&engine.store, &engine.store.run(run.key)?, &engine.blobs())?,
        blobs: engine.blobs(),
        _contents: None,
    })
}

/// Returns the change that turns the result of one finished run into that of another.
pub fn between(engine: &Engine, from: RunKey, to: RunKey) -> Result<ChangeWithContents> {
    let store = &engine.store;
    let blobs = engine.blobs();
    let whole = |key| {
        let run = store.run(key)?;
        let task = store.task(run.task)?;
        super::request::require_evidence(&task, &run)?;
        if run.phase() == Phase::Working {
            return Err(Error::refused(format!("{} is still running", task.run_id(run.number))).hint("wait for it"));
        }
        Ok((task.project, changes::including_applied_steps(store, &run, &blobs)?))
    };
    let (project, from) = whole(from)?;
    let (other_project, to) = whole(to)?;
    if project != other_project {
        return Err(Error::usage("the two tasks belong to different projects"));
    }
    Ok(ChangeWithContents { change: to.since(&from), blobs, _contents: None })
}

/// Collects what a live run has written so far. Returns `None` if it has no workspace yet.
fn live_diff(engine: &Engine, task: &Task, run: &Run) -> Result<Option<ChangeWithContents>> {
    let project = Project::for_task(&engine.paths, task)?;
    let upper = overlay::upper(&engine.paths.agent_workspace(run.key));
    if !upper.exists() {
        return Ok(None);
    }
    if task.spec.on.is_some() {
        // If the worker cannot be reached, the files that were saved last are shown.
        let _ = commands::send(&LiveDirectory::of(&engine.paths, run.key), &RunCommand::FetchFiles);
    }
    let base = Base::held_by(&project, BaseHolder::Run(run.key)).ok_or_else(|| {
        Error::host("the run's base cannot be read, so its change cannot be shown yet")
            .hint("the change is stored when the run ends")
    })?;
    let contents = tempfile::Builder::new()
        .prefix("diff-")
        .tempdir_in(engine.paths.workspaces())
        .cannot("read the live change")?;
    let blobs = BlobStore::new(contents.path().into()).with_fallback(engine.blobs());
    let reference = changes::reference(&engine.blobs(), run)?;
    let collector = Collector {
        project: &project,
        base: &base,
        deliver: &task.spec.deliver,
        blobs: &blobs,
        mode: CollectMode::Live,
        reference: &reference,
        commit: run.start.commit.as_deref(),
    };
    let change = collector.collect(&upper)?.change;
    Ok(Some(ChangeWithContents { change, blobs, _contents: Some(contents) }))
}
