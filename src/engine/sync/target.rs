//! The sandbox that a sync writes into, on this machine or on a worker.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::domain::change::Change;
use crate::domain::run::RunKey;
use crate::engine::runner::job::Job;
use crate::engine::runner::session::{SandboxLocation, SessionSandbox};
use crate::engine::workers::RemoteFiles;
use crate::error::{ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::sandbox::file_lease;
use crate::workspace::apply::Applier;
use crate::workspace::base::Base;
use crate::workspace::blobs::BlobStore;
use crate::workspace::sync;
use crate::workspace::sync::git::{Checkout, SandboxGit};
use crate::workspace::tree::FileTree;

pub enum SyncTarget {
    /// The project as it is mounted in the sandbox.
    Mounted(FileTree),
    Remote(Arc<RemoteFiles>),
}

impl SyncTarget {
    pub fn of(sandbox: &dyn SessionSandbox) -> Result<Self> {
        match sandbox.location() {
            SandboxLocation::Local(local) => {
                local.filter.sandbox_tree().map(Self::Mounted).cannot("open the sandbox's files")
            }
            SandboxLocation::Remote(remote) => Ok(Self::Remote(remote.files.clone())),
        }
    }

    pub fn carry_out(&self, job: &Job, step: &SyncStep) -> Result<()> {
        match self {
            Self::Mounted(sandbox) => {
                step.carry_out(sandbox, &job.paths.workspace(job.key).join("sync"), &job.blobs, &job.project.cancel)
            }
            Self::Remote(files) => files.sync(step, &job.blobs),
        }
    }

    /// Returns whether the sandbox still has `checkout`, and git is not in the middle of anything there.
    pub fn is_idle_at(&self, checkout: &Checkout) -> Result<bool> {
        match self {
            Self::Mounted(sandbox) => Ok(SandboxGit(sandbox).is_idle_at(checkout)),
            Self::Remote(files) => files.is_idle_at(checkout),
        }
    }

    pub fn move_head(&self, from: &Checkout, to: &Checkout, project: &Base) -> Result<()> {
        match self {
            Self::Mounted(sandbox) => SandboxGit(sandbox).move_head(from, to, project).cannot("write to its .git"),
            Self::Remote(files) => files.move_head(from, to, project),
        }
    }
}

/// A write to a live sandbox. `number` tells a run's syncs apart.
#[derive(Clone, Serialize, Deserialize)]
pub enum SyncStep {
    /// This fails if the agent has changed one of the files since that was read.
    Write { number: u32, change: Change },
    /// Takes back as much as was written.
    RollBack { number: u32 },
}

impl SyncStep {
    /// Does the step on the machine that has the sandbox. `directory` is for the journal.
    pub fn carry_out(
        &self,
        sandbox: &FileTree,
        directory: &Path,
        blobs: &BlobStore,
        cancel: &CancelToken,
    ) -> Result<()> {
        let open = || sandbox.try_clone().cannot("open the sandbox's files");
        let writer = Applier::lock_tree(directory, open, blobs, cancel, file_lease::keep_writers_out)?;
        let journaled = writer.unfinished()?.map(|(_, number)| number);
        match self {
            Self::Write { number, change } => {
                // A journal that is left now belongs to a sync that was recorded as done.
                if journaled.is_some() {
                    writer.close_journal()?;
                }
                sync::copy_up(sandbox, change).cannot("prepare the files")?;
                writer.write(RunKey::default(), *number, change, None)
            }
            Self::RollBack { number } if journaled == Some(*number) => writer.roll_back().map(drop),
            Self::RollBack { .. } => Ok(()),
        }
    }
}
