//! The steps of a merge that concern directories: following a renamed one, and finding a file that is in the way of
//! one, or the reverse.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::MergeStyle;
use super::files::FileMerge;
use super::renames::new_name_of_directory;
use crate::domain::change::FileChange;
use crate::domain::change::conflict::{ConflictKind, ConflictVersions};
use crate::domain::path::RelPath;
use crate::workspace::git::GitRepository;

impl FileMerge<'_> {
    /// Deals with each file that one side has added to a directory that the other side has renamed.
    pub fn follow_directory_renames(&mut self) -> io::Result<()> {
        if matches!(self.merger.style, MergeStyle::WithoutDrivers | MergeStyle::AdjacentEdits) {
            return Ok(());
        }
        for (path, directory) in self.added_to_my_renamed_directories()? {
            self.move_to(&path, &directory, true)?;
        }
        for (path, directory) in self.added_to_their_renamed_directories()? {
            self.move_to(&path, &directory, false)?;
        }
        Ok(())
    }

    /// Returns the files that the change adds to directories that the project has renamed, each with the new name.
    fn added_to_my_renamed_directories(&self) -> io::Result<Vec<(RelPath, RelPath)>> {
        let mut new_names = BTreeMap::new();
        let mut moves = Vec::new();
        for file in self.files.values().filter(|file| file.old.is_none() && file.new.is_some()) {
            let directory = file.path.parent();
            if !new_names.contains_key(&directory) {
                let is_gone = !directory.is_root()
                    && !self.target.has_entries_below(&directory, |_| false)?
                    && self
                        .listing()?
                        .is_some_and(|before| before.range(directory.descendant_range()).next().is_some());
                let new_name = if is_gone { new_name_of_directory(self.my_renames()?, &directory) } else { None };
                new_names.insert(directory.clone(), new_name);
            }
            if let Some(Some(new_name)) = new_names.get(&directory)
                && !self.is_removed_by_change(new_name)?
            {
                moves.push((file.path.clone(), new_name.clone()));
            }
        }
        Ok(moves)
    }

    /// Returns the files that the project has added to directories that the change renames, each with the new name.
    fn added_to_their_renamed_directories(&self) -> io::Result<Vec<(RelPath, RelPath)>> {
        let mut moves = Vec::new();
        if self.change.files.iter().all(|file| file.old.is_some()) {
            return Ok(moves);
        }
        let deleted = self.change.files.iter().filter(|file| file.new.is_none());
        for directory in deleted.map(|file| file.path.parent()).collect::<BTreeSet<_>>() {
            let is_deleted = |path: &RelPath| self.change.file(path).is_some_and(|file| file.new.is_none());
            if self.is_removed_by_change(&directory)?
                && self.target.has_entries_below(&directory, is_deleted)?
                && let Some(new_name) = new_name_of_directory(self.their_renames()?, &directory)
                && !self.is_removed_in_project(&new_name)?
            {
                let paths = self.target.source_paths(self.merger.project)?.into_iter();
                let added = paths.filter(|path| path.parent() == directory && !is_deleted(path));
                moves.extend(added.map(|path| (path, new_name.clone())));
            }
        }
        Ok(moves)
    }

    /// Returns whether the base had `directory`, and the change leaves nothing in it.
    fn is_removed_by_change(&self, directory: &RelPath) -> io::Result<bool> {
        if directory.is_root() {
            return Ok(false);
        }
        let Some(before) = self.listing()? else { return Ok(false) };
        let mut inside = before.range(directory.descendant_range()).peekable();
        let is_kept =
            |file: &FileChange| file.new.is_some() && file.path != *directory && file.path.is_within(directory);
        Ok(inside.peek().is_some()
            && inside.all(|(path, _)| self.change.file(path).is_some())
            && !self.change.files.iter().any(is_kept))
    }

    fn is_removed_in_project(&self, directory: &RelPath) -> io::Result<bool> {
        let was_there =
            self.listing()?.is_some_and(|before| before.range(directory.descendant_range()).next().is_some());
        Ok(was_there && !directory.is_root() && !self.target.has_entries_below(directory, |_| false)?)
    }

    /// Moves a file into `directory`, or leaves that to the user, as `merge.directoryRenames` says.
    fn move_to(&mut self, path: &RelPath, directory: &RelPath, by_project: bool) -> io::Result<()> {
        let repository = GitRepository::around(self.merger.project, path);
        let setting = repository.map(|repository| repository.setting("merge.directoryRenames")).transpose()?.flatten();
        let setting = setting.map(|value| value.to_lowercase());
        let suggested = directory.join(path.name());
        let is_taken = self.files.contains_key(&suggested) || self.target.version(&suggested)?.is_some();
        if is_taken || matches!(setting.as_deref(), Some("false" | "no" | "off" | "0")) {
            return Ok(());
        }
        let in_place = match self.files.remove(path) {
            Some(merged) => merged,
            None => self.file_change(path, self.target.stored_version(path, self.merger.blobs)?)?,
        };
        let moved = vec![self.file_change(path, None)?, self.file_change(&suggested, in_place.new)?];
        if matches!(setting.as_deref(), Some("true" | "yes" | "on" | "1")) {
            return moved.iter().try_for_each(|file| self.write(&file.path, file.new));
        }
        let versions = ConflictVersions { base: None, mine: in_place.old, theirs: in_place.new.filter(|_| by_project) };
        let (keep_mine, take_theirs) = if by_project { (moved, vec![in_place]) } else { (vec![in_place], moved) };
        self.report(
            path,
            ConflictKind::DirectoryRenamed { suggested, by_project },
            versions,
            keep_mine,
            Some(take_theirs),
        )
    }

    /// Turns each new file that cannot be written into a conflict.
    pub fn find_obstacles(&mut self) -> io::Result<()> {
        let added: Vec<_> =
            self.files.values().filter(|file| file.old.is_none() && file.new.is_some()).cloned().collect();
        for FileChange { path, new, .. } in added {
            if let Some(obstacle) = self.obstacle(&path)? {
                self.files.remove(&path);
                let versions = ConflictVersions { theirs: new, ..ConflictVersions::default() };
                self.report(&path, ConflictKind::Blocked(obstacle), versions, Vec::new(), None)?;
            }
        }
        // The project may have put something else in the place of a file that it has deleted.
        for index in 0..self.conflicts.len() {
            if self.conflicts[index].kind == ConflictKind::DeletedInProject
                && let Some(obstacle) = self.obstacle(&self.conflicts[index].path)?
            {
                self.conflicts[index].kind = ConflictKind::Blocked(obstacle);
                self.conflicts[index].take_theirs = None;
            }
        }
        Ok(())
    }

    /// Describes what prevents writing a file at `path`, if anything does. What the merge deletes is not in the way.
    fn obstacle(&self, path: &RelPath) -> io::Result<Option<String>> {
        let is_deleted = |path: &RelPath| self.files.get(path).is_some_and(|file| file.new.is_none());
        for directory in path.directories() {
            if !is_deleted(&directory) && self.target.is_non_directory(&directory)? {
                return Ok(Some(format!("{directory} is not a directory in the project")));
            }
        }
        Ok(if self.target.is_non_directory(path)? {
            Some("the project now has a special file there".into())
        } else if self.target.has_entries_below(path, is_deleted)? {
            Some("the project now has a directory there".into())
        } else {
            None
        })
    }
}
