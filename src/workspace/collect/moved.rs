//! Finding the files that git added or removed for the task, although the task did not edit them.

use std::collections::BTreeSet;
use std::io;

use super::repository::HostRepository;
use super::{Collected, Collector, Correction, Corrections};
use crate::domain::change::{Change, FileChange};
use crate::domain::path::RelPath;
use crate::error::is_disk_full;
use crate::workspace::sorter::Sorter;
use crate::workspace::tree::Kind;

const SPARSE_EDIT: &str = "it was changed in a commit, and then left out by a sparse checkout";
const STASHED: &str = "the run put your uncommitted work on it into git's stash, and left it there";

pub(super) fn correct(collector: &Collector<'_>, sorter: &Sorter<'_>, collected: &mut Collected) -> io::Result<()> {
    let paths = collected.change.files.iter().map(|file| file.path.clone());
    for (repository, paths) in HostRepository::group(collector, paths) {
        let mut corrections = Corrections::new();
        let mut find = || {
            deinitialised_submodule(&repository, sorter, &paths, &mut corrections)?;
            sparse_checkout(&repository, sorter, &collected.change, &paths, &mut corrections)?;
            if repository.root.is_root() && sorter.upper.status(&RelPath::new(".git/refs/stash"))?.is_some() {
                collected.notes.push("what it left in git's stash is no part of the change".into());
                if let Some(commit) = collector.commit {
                    stash(&repository, commit, &collected.change, &paths, &mut corrections)?;
                }
            }
            io::Result::Ok(())
        };
        match find() {
            Err(error) if is_disk_full(&error) => return Err(error),
            // The change then holds too much rather than too little, and the developer is told.
            Err(error) => collected.notes.push(format!("the change may hold files that git only moved, since {error}")),
            Ok(()) => {}
        }
        collected.correct(corrections);
    }
    Ok(())
}

/// `git submodule deinit` leaves an empty folder. `git rm` of a submodule, which is an edit, leaves none.
fn deinitialised_submodule(
    repository: &HostRepository<'_>,
    sorter: &Sorter<'_>,
    paths: &BTreeSet<RelPath>,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let submodules = repository.root.folders().chain([repository.root.clone()]);
    for folder in submodules.filter(|folder| !folder.is_root() && sorter.base.is_repository(folder)) {
        if sorter.upper.status(&folder)?.is_none_or(|status| status.kind != Kind::Folder) {
            continue;
        }
        let entries = sorter.upper.entries(&folder)?;
        let has_lost_git = sorter.is_opaque(&folder) || entries.iter().any(|(path, _)| path.name() == ".git");
        if has_lost_git && entries.iter().all(|(_, status)| status.kind == Kind::Whiteout) {
            corrections.extend(paths.iter().map(|path| (path.clone(), Correction::NotAnEdit)));
        }
    }
    Ok(())
}

/// A file that a sparse checkout leaves out is not deleted, and one that it brings in is not added.
fn sparse_checkout(
    repository: &HostRepository<'_>,
    sorter: &Sorter<'_>,
    change: &Change,
    paths: &BTreeSet<RelPath>,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let files = paths.iter().filter_map(|path| change.file(path));
    let files: Vec<&FileChange> = files.filter(|file| file.old.is_none() || file.new.is_none()).collect();
    let has_written_index =
        sorter.upper.status(&repository.index_path())?.is_some_and(|status| status.kind == Kind::File);
    if files.is_empty() || !has_written_index {
        return Ok(());
    }
    let before = repository.base_index(paths)?;
    let after = repository.read_index(sorter.upper.file(&repository.index_path())?, paths)?;
    for FileChange { path, new, .. } in files {
        let (before, after) = (before.get(path), after.get(path));
        let correction = match (new, before, after) {
            (Some(new), Some(before), _)
                if before.is_skipped && repository.is_checkout_of(path, new.content, &before.id)? =>
            {
                Correction::NotAnEdit
            }
            (None, Some(before), Some(after)) if after.is_skipped && !before.is_skipped => {
                match before.id == after.id {
                    true => Correction::NotAnEdit,
                    false => Correction::Unstorable(SPARSE_EDIT.into()),
                }
            }
            (None, None, Some(after)) if after.is_skipped => Correction::Unstorable(SPARSE_EDIT.into()),
            _ => continue,
        };
        corrections.insert(path.clone(), correction);
    }
    Ok(())
}

/// The sandbox's stash ends with the run. A change that takes a file back to `commit` would therefore destroy the
/// developer's uncommitted work, where the same commands on the host would only have put it aside.
fn stash(
    repository: &HostRepository<'_>,
    commit: &str,
    change: &Change,
    paths: &BTreeSet<RelPath>,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let committed = repository.files_in(commit, &RelPath::root())?;
    for file in paths.iter().filter_map(|path| change.file(path)) {
        let has_new_content = file.old.map(|old| old.content) != file.new.map(|new| new.content);
        let is_as_committed = match (file.new, committed.get(&file.path)) {
            (Some(new), Some(id)) => has_new_content && repository.is_checkout_of(&file.path, new.content, id)?,
            (new, id) => new.is_none() && id.is_none(),
        };
        if is_as_committed {
            corrections.entry(file.path.clone()).or_insert(Correction::Unstorable(STASHED.into()));
        }
    }
    Ok(())
}
