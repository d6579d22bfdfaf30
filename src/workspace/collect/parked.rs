//! Protecting the developer's uncommitted work from a run that puts it aside.
//!
//! On the host, work that is stashed or committed to another branch can be had back. A sandbox's stash and commits end
//! with the run, so applying a change from which that work is missing would destroy it.

use std::collections::{BTreeSet, HashSet};
use std::io;

use super::repository::HostRepository;
use super::{Collected, Collector, Correction, Corrections, jj};
use crate::domain::change::{Digest, FileChange};
use crate::domain::path::RelPath;
use crate::workspace::git::reflog;
use crate::workspace::tree::Tree;

/// What has become of the uncommitted work in one file.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// There was none, or some of it is still there.
    Kept,
    /// The file is exactly as it was committed.
    Reverted,
    /// The file is gone, or has none of the lines that the developer added.
    Dropped,
}

/// `repository` is the project's own, and `paths` are the changed files in it.
pub(super) fn protect(
    collector: &Collector<'_>,
    repository: &HostRepository<'_>,
    upper: &Tree,
    paths: &BTreeSet<RelPath>,
    collected: &Collected,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let place = match (has_stash(upper)?, has_left_commits(upper)) {
        (true, _) => Some("git's stash"),
        (_, true) => Some("a commit"),
        _ => None,
    };
    let has_run_jj = upper.status(&RelPath::new(jj::TREE_STATE))?.is_some();
    let Some(commit) = collector.commit.filter(|_| place.is_some() || has_run_jj) else { return Ok(()) };
    let committed = repository.files_in(commit, &RelPath::root())?;
    let mut fates = Vec::new();
    for file in
        paths.iter().filter(|path| !corrections.contains_key(path)).filter_map(|path| collected.change.file(path))
    {
        fates.push((&file.path, fate(collector, repository, file, committed.get(&file.path))?));
    }
    // jj commits the working copy at every command, so only a file that has gone back shows that it left that commit.
    let is_any_reverted = fates.iter().any(|(_, fate)| *fate == Fate::Reverted);
    let Some(place) = place.or(is_any_reverted.then_some("a jj commit")) else { return Ok(()) };
    let why = format!("the run put your uncommitted work on it into {place}, and left it there");
    for (path, _) in fates.into_iter().filter(|(_, fate)| *fate != Fate::Kept) {
        corrections.insert(path.clone(), Correction::Unstorable(why.clone()));
    }
    Ok(())
}

/// What the developer should know even if none of their own work is affected.
pub(super) fn notes(upper: &Tree) -> io::Result<Vec<String>> {
    let stash = has_stash(upper)?.then_some("what it left in git's stash is no part of the change");
    let commits = has_left_commits(upper)
        .then_some("it made commits and then moved away from them; only its working tree is its change");
    Ok(stash.into_iter().chain(commits).map(Into::into).collect())
}

fn has_stash(upper: &Tree) -> io::Result<bool> {
    Ok(upper.status(&RelPath::new(".git/refs/stash"))?.is_some())
}

fn has_left_commits(upper: &Tree) -> bool {
    upper.text(&RelPath::new(".git/logs/HEAD")).is_some_and(|log| reflog::has_left_commits(&log))
}

/// `committed` is the file's blob in the commit that the run began from.
fn fate(
    collector: &Collector<'_>,
    repository: &HostRepository<'_>,
    file: &FileChange,
    committed: Option<&String>,
) -> io::Result<Fate> {
    let [old, new] = [file.old, file.new].map(|version| version.map(|version| version.content));
    let is_as_committed = |content: Option<Digest>| match (content, committed) {
        (Some(content), Some(id)) => repository.is_checkout_of(&file.path, content, id),
        _ => Ok(content.is_none() && committed.is_none()),
    };
    if old == new || is_as_committed(old)? {
        return Ok(Fate::Kept);
    }
    if committed.is_some() && is_as_committed(new)? {
        return Ok(Fate::Reverted);
    }
    let (Some(old), Some(new)) = (old, new) else { return Ok(Fate::Dropped) };
    let before = committed.map(|id| repository.check_out(&file.path, id, None)).transpose()?;
    let before = before.map(|content| collector.blobs.get(content)).transpose()?.unwrap_or_default();
    let (old, new) = (collector.blobs.get(old)?, collector.blobs.get(new)?);
    let (before, old, new) = (lines(&before), lines(&old), lines(&new));
    let (added, removed): (Vec<_>, Vec<_>) = (old.difference(&before).collect(), before.difference(&old).collect());
    let is_any_kept = added.iter().any(|line| new.contains(*line))
        || (added.is_empty() && removed.iter().any(|line| !new.contains(*line)));
    let is_only_rearranged = added.is_empty() && removed.is_empty();
    Ok(if is_any_kept || is_only_rearranged { Fate::Kept } else { Fate::Dropped })
}

fn lines(text: &[u8]) -> HashSet<&[u8]> {
    text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).collect()
}
