//! Queries and commands about issues and pull requests.

use std::path::Path;
use std::time::Duration;

use crate::config::library::DefinitionLibrary;
use crate::config::task::{TaskDraft, TaskFlags};
use crate::domain::forge::{IssueLink, PullRequestStatus};
use crate::domain::task::TaskKey;
use crate::engine::forge::{issues, pull_requests};
use crate::engine::{AddedTask, Engine};
use crate::error::Result;

impl Engine {
    /// Reads the issue that `name` gives by its number or its URL, and builds its task.
    pub fn draft_from_issue(
        &self,
        name: &str,
        file: Option<&Path>,
        flags: &TaskFlags,
        library: &DefinitionLibrary,
    ) -> Result<TaskDraft> {
        issues::draft(&issues::find(self, &library.project, name)?, file, flags, library)
    }

    /// Queues each open issue with `label` once, and keeps looking for new ones.
    pub fn watch_issues(
        &self,
        project: &Path,
        label: &str,
        interval: Duration,
        report: impl FnMut(Option<&IssueLink>, Result<&AddedTask>) -> Result<()>,
    ) -> Result<()> {
        issues::watch(self, project, label, interval, report)
    }

    /// Asks the forge about the pull request of the task's branch. Returns `None` if there is none.
    pub fn pull_request_status(&self, task: TaskKey) -> Result<Option<PullRequestStatus>> {
        pull_requests::status_of_task(&self.paths, &self.store.task(task)?, &self.store.runs(task)?)
    }
}
