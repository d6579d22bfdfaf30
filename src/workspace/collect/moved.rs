//! Finding the files that git added or removed for the task, although the task did not edit them.

use std::collections::BTreeSet;
use std::io;

use super::classifier::PathClassifier;
use super::repository::HostRepository;
use super::{Collected, Collector, Correction, Corrections, jj, parked};
use crate::domain::change::{Change, FileChange};
use crate::domain::path::RelPath;
use crate::error::is_disk_full;
use crate::workspace::tree::Kind;

const SPARSE_EDIT: &str = "it was changed in a commit, and then left out by a sparse checkout";
const MOVED_SUBMODULE: &str = "it is in a submodule that the run moved; do that `git mv` yourself";

pub(super) fn correct(
    collector: &Collector<'_>,
    sorter: &PathClassifier<'_>,
    collected: &mut Collected,
) -> io::Result<()> {
    collected.notes.extend(parked::notes(sorter.upper)?);
    correct_by(collected, |collected, corrections| jj_sparse_deletions(sorter, &collected.change, corrections))?;
    let paths = collected.change.files.iter().map(|file| file.path.clone());
    for (repository, paths) in HostRepository::group(collector, paths) {
        correct_by(collected, |collected, corrections| {
            let change = &collected.change;
            sparse_checkout(&repository, sorter, change, &paths, corrections)?;
            if repository.root.is_root() {
                jj_sparse_additions(collector, &repository, change, corrections)?;
                parked::protect(collector, &repository, sorter.upper, &paths, collected, corrections)
            } else {
                deinitialised_submodule(&repository, sorter, &paths, corrections)?;
                moved_submodule(&repository, sorter, change, &paths, corrections)
            }
        })?;
    }
    Ok(())
}

fn correct_by(
    collected: &mut Collected,
    find: impl FnOnce(&Collected, &mut Corrections) -> io::Result<()>,
) -> io::Result<()> {
    let mut corrections = Corrections::new();
    match find(collected, &mut corrections) {
        Err(error) if is_disk_full(&error) => return Err(error),
        // The change then holds too much rather than too little, and the developer is told.
        Err(error) => collected.notes.push(format!("the change may hold files that git only moved, since {error}")),
        Ok(()) => {}
    }
    collected.correct(corrections);
    Ok(())
}

/// A file that `jj sparse` leaves out is not deleted.
fn jj_sparse_deletions(sorter: &PathClassifier<'_>, change: &Change, corrections: &mut Corrections) -> io::Result<()> {
    let path = RelPath::new(jj::TREE_STATE);
    if sorter.upper.status(&path)?.is_some_and(|status| status.kind == Kind::File) {
        let shown = jj::checked_out(sorter.upper.file(&path)?)?;
        let left_out =
            change.files.iter().filter(|file| file.new.is_none() && !shown.iter().any(|it| file.path.is_within(it)));
        corrections.extend(left_out.map(|file| (file.path.clone(), Correction::NotAnEdit)));
    }
    Ok(())
}

/// A file that the developer's `jj sparse` had left out, and that is now as it was committed, is not added.
fn jj_sparse_additions(
    collector: &Collector<'_>,
    repository: &HostRepository<'_>,
    change: &Change,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let (base, path) = (collector.base, RelPath::new(jj::TREE_STATE));
    let Some((pinned, commit)) = base.manifest.files.get(&path).zip(collector.commit) else { return Ok(()) };
    let shown = jj::checked_out(base.content(&path, pinned)?)?;
    let brought_in: Vec<_> = change
        .files
        .iter()
        .filter(|file| file.old.is_none() && !shown.iter().any(|it| file.path.is_within(it)))
        .collect();
    if brought_in.is_empty() {
        return Ok(());
    }
    let committed = repository.files_in(commit, &RelPath::root())?;
    for FileChange { path, new, .. } in brought_in {
        if let Some((new, id)) = new.zip(committed.get(path))
            && repository.is_checkout_of(path, new.content, id)?
        {
            corrections.insert(path.clone(), Correction::NotAnEdit);
        }
    }
    Ok(())
}

/// A change cannot move a submodule's `.git`, so applying the move would leave its files behind as plain ones.
fn moved_submodule(
    repository: &HostRepository<'_>,
    sorter: &PathClassifier<'_>,
    change: &Change,
    paths: &BTreeSet<RelPath>,
    corrections: &mut Corrections,
) -> io::Result<()> {
    if sorter.upper.status(&repository.root)?.is_none_or(|status| status.kind != Kind::Whiteout) {
        return Ok(());
    }
    let added: Vec<_> = change.files.iter().filter(|file| file.old.is_none()).collect();
    for directory in added.iter().flat_map(|file| file.path.directories()).collect::<BTreeSet<_>>() {
        let has_moved_there = |path: &RelPath| {
            let (old, new) = (change.file(path), change.file(&directory.join(repository.relative(path).as_path())));
            old.zip(new).is_some_and(|(old, new)| old.old == new.new)
        };
        if sorter.upper.status(&directory.join(".git"))?.is_some() && paths.iter().any(has_moved_there) {
            let moved =
                paths.iter().chain(added.iter().map(|file| &file.path).filter(|path| path.is_within(&directory)));
            corrections.extend(moved.map(|path| (path.clone(), Correction::Unstorable(MOVED_SUBMODULE.into()))));
        }
    }
    Ok(())
}

/// `git submodule deinit` leaves an empty directory. `git rm` of a submodule, which is an edit, leaves none.
fn deinitialised_submodule(
    repository: &HostRepository<'_>,
    sorter: &PathClassifier<'_>,
    paths: &BTreeSet<RelPath>,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let submodules = repository.root.directories().chain([repository.root.clone()]);
    for directory in submodules.filter(|directory| !directory.is_root() && sorter.base.is_repository(directory)) {
        if sorter.upper.status(&directory)?.is_none_or(|status| status.kind != Kind::Directory) {
            continue;
        }
        let entries = sorter.upper.entries(&directory)?;
        let has_lost_git = sorter.is_opaque(&directory) || entries.iter().any(|(path, _)| path.name() == ".git");
        if has_lost_git && entries.iter().all(|(_, status)| status.kind == Kind::Whiteout) {
            corrections.extend(paths.iter().map(|path| (path.clone(), Correction::NotAnEdit)));
        }
    }
    Ok(())
}

/// A file that a sparse checkout leaves out is not deleted, and one that it brings in is not added.
fn sparse_checkout(
    repository: &HostRepository<'_>,
    sorter: &PathClassifier<'_>,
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
