//! Finds the files that git or Jujutsu (jj) added or removed although the task did not edit them, as a sparse checkout
//! does.

use std::collections::BTreeSet;
use std::io;

use super::classifier::PathClassifier;
use super::repository::HostRepository;
use super::{CollectedChange, Collector, Correction, Corrections, jj, stashed_work, submodules};
use crate::domain::change::{Change, FileChange};
use crate::domain::path::RelPath;
use crate::error::is_disk_full;
use crate::workspace::tree::EntryKind;

const SPARSE_EDIT: &str = "it was changed in a commit, and then left out by a sparse checkout";
const MOVED_SUBMODULE: &str = "it is in a submodule that the run moved without `git mv`";

/// Corrects the change for sparse checkouts, for submodules that were moved or deinitialised, and for stashed work.
pub(super) fn correct(
    collector: &Collector<'_>,
    classifier: &PathClassifier<'_>,
    collected: &mut CollectedChange,
) -> io::Result<()> {
    collected.notes.extend(stashed_work::notes(classifier.upper)?);
    correct_with(collected, |collected, corrections| {
        drop_jj_sparse_deletions(classifier, &collected.change, corrections)
    })?;
    let paths = collected.change.files.iter().map(|file| file.path.clone());
    for (repository, paths) in HostRepository::group(collector, paths) {
        correct_with(collected, |collected, corrections| {
            let change = &collected.change;
            correct_sparse_checkout(&repository, classifier, change, &paths, corrections)?;
            if repository.root.is_root() {
                drop_jj_sparse_additions(collector, &repository, change, corrections)?;
                stashed_work::protect(collector, &repository, classifier.upper, &paths, collected, corrections)
            } else {
                correct_deinitialised_submodule(&repository, classifier, &paths, corrections)?;
                correct_moved_submodule(&repository, classifier, change, &paths, corrections)
            }
        })?;
    }
    Ok(())
}

/// Applies the corrections that `find` makes. Only a full disk is an error.
fn correct_with(
    collected: &mut CollectedChange,
    find: impl FnOnce(&CollectedChange, &mut Corrections) -> io::Result<()>,
) -> io::Result<()> {
    let mut corrections = Corrections::new();
    match find(collected, &mut corrections) {
        Err(error) if is_disk_full(&error) => return Err(error),
        // After a failure the change holds too much rather than too little, and a note on the run says so.
        Err(error) => collected
            .notes
            .push(format!("the change may include files that git added or removed and the task did not edit: {error}")),
        Ok(()) => {}
    }
    collected.apply_corrections(corrections);
    Ok(())
}

/// Drops the deletions of files that `jj sparse` only left out.
fn drop_jj_sparse_deletions(
    classifier: &PathClassifier<'_>,
    change: &Change,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let path = RelPath::new(jj::TREE_STATE);
    if classifier.upper.metadata(&path)?.is_some_and(|metadata| metadata.kind == EntryKind::File) {
        let shown = jj::checked_out(classifier.upper.open_file(&path)?)?;
        let left_out = change
            .files
            .iter()
            .filter(|file| file.new.is_none() && !shown.iter().any(|prefix| file.path.is_within(prefix)));
        corrections.extend(left_out.map(|file| (file.path.clone(), Correction::NotAnEdit)));
    }
    Ok(())
}

/// Drops the additions of files that the user's `jj sparse` had left out, and that are now exactly as committed.
fn drop_jj_sparse_additions(
    collector: &Collector<'_>,
    repository: &HostRepository<'_>,
    change: &Change,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let base = collector.base;
    let path = RelPath::new(jj::TREE_STATE);
    let Some(base_file) = base.manifest.files.get(&path) else { return Ok(()) };
    let Some(commit) = collector.commit else { return Ok(()) };
    let shown = jj::checked_out(base.content(&path, base_file)?)?;
    let added: Vec<_> = change
        .files
        .iter()
        .filter(|file| file.old.is_none() && !shown.iter().any(|prefix| file.path.is_within(prefix)))
        .collect();
    if added.is_empty() {
        return Ok(());
    }
    let committed = repository.files_in(commit, &RelPath::root())?;
    for FileChange { path, new, .. } in added {
        if let Some(new) = new
            && let Some(id) = committed.get(path)
            && repository.is_checkout_of(path, new.content, id)?
        {
            corrections.insert(path.clone(), Correction::NotAnEdit);
        }
    }
    Ok(())
}

/// Marks the files of a submodule as impossible to store in a change, if it was moved without telling git. They would
/// otherwise turn into ordinary files.
fn correct_moved_submodule(
    repository: &HostRepository<'_>,
    classifier: &PathClassifier<'_>,
    change: &Change,
    paths: &BTreeSet<RelPath>,
    corrections: &mut Corrections,
) -> io::Result<()> {
    if classifier.upper.metadata(&repository.root)?.is_none_or(|metadata| metadata.kind != EntryKind::Whiteout) {
        return Ok(());
    }
    let added: Vec<_> = change.files.iter().filter(|file| file.old.is_none()).collect();
    let known = submodules::written_gitlinks(classifier.base, classifier.upper)?.unwrap_or_default();
    let directories: BTreeSet<_> = added.iter().flat_map(|file| file.path.directories()).collect();
    for directory in directories.into_iter().filter(|directory| !known.keys().any(|path| directory.is_within(path))) {
        let has_moved_there = |path: &RelPath| {
            let source = change.file(path);
            let destination = change.file(&directory.join(repository.relative(path).as_path()));
            source.zip(destination).is_some_and(|(source, destination)| source.old == destination.new)
        };
        if classifier.upper.metadata(&directory.join(".git"))?.is_some() && paths.iter().any(has_moved_there) {
            let moved =
                paths.iter().chain(added.iter().map(|file| &file.path).filter(|path| path.is_within(&directory)));
            corrections.extend(moved.map(|path| (path.clone(), Correction::Unstorable(MOVED_SUBMODULE.into()))));
        }
    }
    Ok(())
}

/// Drops the deletions that `git submodule deinit` caused. That command leaves an empty directory, whereas `git rm` of
/// a submodule, which is a real edit, leaves none.
fn correct_deinitialised_submodule(
    repository: &HostRepository<'_>,
    classifier: &PathClassifier<'_>,
    paths: &BTreeSet<RelPath>,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let enclosing = repository.root.directories().chain([repository.root.clone()]);
    for directory in enclosing.filter(|directory| !directory.is_root() && classifier.base.is_repository(directory)) {
        if classifier.upper.metadata(&directory)?.is_none_or(|metadata| metadata.kind != EntryKind::Directory) {
            continue;
        }
        let entries = classifier.upper.entries(&directory)?;
        let has_lost_git = classifier.is_opaque(&directory) || entries.iter().any(|(path, _)| path.name() == ".git");
        if has_lost_git && entries.iter().all(|(_, metadata)| metadata.kind == EntryKind::Whiteout) {
            corrections.extend(paths.iter().map(|path| (path.clone(), Correction::NotAnEdit)));
        }
    }
    Ok(())
}

/// Drops the deletions of files that a sparse checkout only left out, and the additions of files that it only brought
/// back.
fn correct_sparse_checkout(
    repository: &HostRepository<'_>,
    classifier: &PathClassifier<'_>,
    change: &Change,
    paths: &BTreeSet<RelPath>,
    corrections: &mut Corrections,
) -> io::Result<()> {
    let files = paths.iter().filter_map(|path| change.file(path));
    let files: Vec<&FileChange> = files.filter(|file| file.old.is_none() || file.new.is_none()).collect();
    let has_written_index =
        classifier.upper.metadata(&repository.index_path())?.is_some_and(|metadata| metadata.kind == EntryKind::File);
    if files.is_empty() || !has_written_index {
        return Ok(());
    }
    let before = repository.base_index(paths)?;
    let after = repository.read_index(classifier.upper.open_file(&repository.index_path())?, paths)?;
    for FileChange { path, new, .. } in files {
        let (before, after) = (before.get(path), after.get(path));
        let correction = match (new, before, after) {
            (Some(new), Some(before), _)
                if before.is_skipped && repository.is_checkout_of(path, new.content, &before.id)? =>
            {
                Correction::NotAnEdit
            }
            (None, Some(before), Some(after)) if after.is_skipped && !before.is_skipped => {
                if before.id == after.id {
                    Correction::NotAnEdit
                } else {
                    Correction::Unstorable(SPARSE_EDIT.into())
                }
            }
            (None, None, Some(after)) if after.is_skipped => Correction::Unstorable(SPARSE_EDIT.into()),
            _ => continue,
        };
        corrections.insert(path.clone(), correction);
    }
    Ok(())
}
