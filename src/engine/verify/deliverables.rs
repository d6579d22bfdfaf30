//! Looks for a task's deliverables in a change.

use crate::domain::change::{Change, FileKind};
use crate::domain::run::DeliverableResult;
use crate::domain::task::{Deliverable, Task};
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::policy::deliverables::DeliverPattern;
use crate::workspace::blobs::BlobStore;

/// Returns a result for each of the files that the task must deliver.
pub fn check_all(task: &Task, blobs: &BlobStore, change: &Change) -> Result<Vec<DeliverableResult>> {
    task.spec.deliver.iter().map(|deliverable| check(task, blobs, deliverable, change)).collect()
}

/// Returns whether the change delivers `deliverable`, and if not, why.
fn check(task: &Task, blobs: &BlobStore, deliverable: &Deliverable, change: &Change) -> Result<DeliverableResult> {
    let pattern = DeliverPattern::parse(&deliverable.path).map_err(Error::usage)?;
    let written: Vec<_> =
        change.files.iter().filter(|file| pattern.matches(&file.path)).filter_map(|file| file.new).collect();
    let was_there = change.files.iter().all(|file| !pattern.matches(&file.path))
        && task.project.join(&deliverable.path).symlink_metadata().is_ok();
    let absence = if was_there { "is as it was before the run" } else { "was not written" };
    let mut problem = written.is_empty().then(|| absence.to_owned());
    if problem.is_none()
        && let Some(wanted) = &deliverable.contains
    {
        problem = Some(format!("does not contain {:?}", text::shorten(wanted, 80)));
        for version in written.iter().filter(|version| version.kind != FileKind::Link) {
            let content = blobs.get(version.content).cannot("read the change")?;
            if String::from_utf8_lossy(&content).replace("\r\n", "\n").contains(wanted) {
                problem = None;
                break;
            }
        }
    }
    Ok(DeliverableResult { path: deliverable.path.clone(), is_action: false, problem })
}
