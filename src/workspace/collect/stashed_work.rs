//! Protects the user's uncommitted work from a run that stashes it, or commits it and then checks out another commit.
//!
//! On the host, work that is stashed or committed to another branch can be recovered. A sandbox's stash and commits end
//! with the run, so applying a change from which that work is missing would destroy it.

use std::collections::{BTreeSet, HashSet};
use std::io;

use super::repository::HostRepository;
use super::{CollectedChange, Collector, Correction, Corrections, jj};
use crate::domain::change::{Digest, FileChange};
use crate::domain::path::RelPath;
use crate::workspace::git::reflog;
use crate::workspace::tree::FileTree;

/// What has become of the uncommitted work in one file.
#[derive(Clone, Copy, PartialEq)]
enum UncommittedWork {
    /// There was no uncommitted work, or some of it is still there.
    Kept,
    /// The file is exactly as it was committed.
    Reverted,
    /// The file is gone, or has none of the lines that the user added.
    Dropped,
}

/// Leaves out of the change, as unstorable, each file whose uncommitted work the run has stashed or left in a commit.
/// `repository` is the project's own, and `paths` are the changed files in it.
pub(super) fn protect(
    collector: &Collector<'_>,
    repository: &HostRepository<'_>,
    upper: &FileTree,
    paths: &BTreeSet<RelPath>,
    collected: &CollectedChange,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let place = if has_stash(upper)? {
        Some("git's stash")
    } else if has_abandoned_commits(upper) {
        Some("a commit")
    } else {
        None
    };
    let has_run_jj = upper.metadata(&RelPath::new(jj::TREE_STATE))?.is_some();
    let Some(commit) = collector.commit else { return Ok(()) };
    if place.is_none() && !has_run_jj {
        return Ok(());
    }
    let committed = repository.files_in(commit, &RelPath::root())?;
    let mut fates = Vec::new();
    for file in
        paths.iter().filter(|path| !corrections.contains_key(path)).filter_map(|path| collected.change.file(path))
    {
        fates.push((&file.path, check_uncommitted_work(collector, repository, file, committed.get(&file.path))?));
    }
    // jj commits the working copy at every command, so only a reverted file shows that the run moved away from that
    // commit.
    let is_any_reverted = fates.iter().any(|(_, fate)| *fate == UncommittedWork::Reverted);
    let place = match place {
        Some(place) => place,
        None if is_any_reverted => "a jj commit",
        None => return Ok(()),
    };
    let reason = format!("the run put your uncommitted work on it into {place}, and left it there");
    for (path, _) in fates.into_iter().filter(|(_, fate)| *fate != UncommittedWork::Kept) {
        corrections.insert(path.clone(), Correction::Unstorable(reason.clone()));
    }
    Ok(())
}

/// Returns the run's notes about a stash or abandoned commits, which the user should know of even if none of their own
/// work is affected.
pub(super) fn notes(upper: &FileTree) -> io::Result<Vec<String>> {
    let mut notes = Vec::new();
    if has_stash(upper)? {
        notes.push("what it left in git's stash is no part of the change".into());
    }
    if has_abandoned_commits(upper) {
        notes.push("it made commits and then moved away from them; only its working tree is its change".into());
    }
    Ok(notes)
}

fn has_stash(upper: &FileTree) -> io::Result<bool> {
    Ok(upper.metadata(&RelPath::new(".git/refs/stash"))?.is_some())
}

fn has_abandoned_commits(upper: &FileTree) -> bool {
    upper.read_text(&RelPath::new(".git/logs/HEAD")).is_some_and(|log| reflog::has_abandoned_commits(&log))
}

/// Works out what the run did to the uncommitted work in `file`. `committed` is the file's blob id in the commit that
/// the run started from.
fn check_uncommitted_work(
    collector: &Collector<'_>,
    repository: &HostRepository<'_>,
    file: &FileChange,
    committed: Option<&String>,
) -> io::Result<UncommittedWork> {
    let [old, new] = [file.old, file.new].map(|version| version.map(|version| version.content));
    let is_as_committed = |content: Option<Digest>| match (content, committed) {
        (Some(content), Some(id)) => repository.is_checkout_of(&file.path, content, id),
        _ => Ok(content.is_none() && committed.is_none()),
    };
    if old == new || is_as_committed(old)? {
        return Ok(UncommittedWork::Kept);
    }
    if committed.is_some() && is_as_committed(new)? {
        return Ok(UncommittedWork::Reverted);
    }
    let (Some(old), Some(new)) = (old, new) else { return Ok(UncommittedWork::Dropped) };
    let committed_text = match committed {
        Some(id) => collector.blobs.get(repository.check_out(&file.path, id, None)?)?,
        None => Vec::new(),
    };
    let old_text = collector.blobs.get(old)?;
    let new_text = collector.blobs.get(new)?;
    let committed = distinct_lines(&committed_text);
    let old = distinct_lines(&old_text);
    let new = distinct_lines(&new_text);
    // These are the lines that the user had added and removed without committing.
    let added: Vec<_> = old.difference(&committed).collect();
    let removed: Vec<_> = committed.difference(&old).collect();
    let is_any_kept = added.iter().any(|line| new.contains(*line))
        || (added.is_empty() && removed.iter().any(|line| !new.contains(*line)));
    let is_only_rearranged = added.is_empty() && removed.is_empty();
    Ok(if is_any_kept || is_only_rearranged { UncommittedWork::Kept } else { UncommittedWork::Dropped })
}

/// Returns the distinct lines of `text`, trimmed and without the blank ones.
fn distinct_lines(text: &[u8]) -> HashSet<&[u8]> {
    text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).collect()
}
