//! Collects a run's change from the overlay layer that its sandbox wrote.

mod checkout_changes;
pub mod classifier;
mod filtered;
pub mod history;
mod jj;
mod repository;
mod stashed_work;
mod submodules;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::base::Base;
use super::base::scan::MAX_DEPTH;
use super::blobs::{self, BlobStore, copy_hashing};
use super::git::reflog;
use super::ignores::IgnoreRules;
use super::project::Project;
use super::tree::{EntryKind, FileMetadata, FileTime, FileTree};
use crate::domain::change::{Change, Digest, FileChange, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::task::Deliverable;
use crate::error::{ErrorContext, Result, is_disk_full};
use crate::os::parallel;
use crate::policy::deliverables::DeliverPattern;
use classifier::PathClassifier;

/// The longest path that a change may have. It leaves room for the project's own path within the kernel's limit.
const MAX_PATH_BYTES: usize = 2048;

/// A run's change, and an account of what was left out of it.
#[derive(Default)]
pub struct CollectedChange {
    pub change: Change,
    /// How many files the run wrote that are scratch, and so are not in the change.
    pub scratch_files: usize,
    /// The paths that were written but cannot be part of a change, each with the reason.
    pub unstorable: Vec<String>,
    /// Whether any unstorable path holds work that exists only in the workspace.
    pub has_unstored_work: bool,
    /// The messages of the commits that the agent made.
    pub commits: Vec<String>,
    /// Messages about things that were left out, which become notes on the run.
    pub notes: Vec<String>,
}

/// How to treat a changed file when git, and not the task, caused the difference.
enum Correction {
    /// The file is removed from the change.
    NotAnEdit,
    /// The file gets this content instead.
    Content(Digest),
    /// The file cannot be part of a change, for this reason.
    Unstorable(String),
}

type Corrections = BTreeMap<RelPath, Correction>;

/// Whether the change is collected during the run or after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CollectMode {
    /// The sandbox is still running. Its files must not be modified, and scratch directories are not walked.
    Live,
    Finished,
}

/// The files that a sandbox would have without its agent's unapplied work.
#[derive(Default)]
pub struct Reference {
    /// The change from the base to those files. Each path that it names is source, whatever the ignore files say.
    pub change: Change,
    /// Whether `change` has the user's edits too, and not only the steps that were applied.
    pub is_synced: bool,
    /// A change that a sync has begun to write, so that the sandbox may have any part of it.
    pub unfinished_write: Change,
}

/// The inputs for collecting one run's change.
pub struct Collector<'a> {
    pub project: &'a Project,
    pub base: &'a Base,
    /// The task's deliverables, which belong to the change even if they are ignored files.
    pub deliver: &'a [Deliverable],
    /// The store that receives the old and the new content of each changed path.
    pub blobs: &'a BlobStore,
    pub mode: CollectMode,
    /// The collected change is what differs from this.
    pub reference: &'a Reference,
    /// The commit that was checked out when the run began.
    pub commit: Option<&'a str>,
}

/// The state of one walk through the upper layer.
struct UpperLayerWalk<'a> {
    collector: &'a Collector<'a>,
    upper: &'a FileTree,
    classifier: PathClassifier<'a>,
    /// When the project was copied, if it is not an overlay. A file that is older than this was not written by the run.
    copied_at: Option<FileTime>,
    patterns: Vec<DeliverPattern>,
    /// The files in the upper layer that may belong to the change.
    written: BTreeMap<RelPath, FileMetadata>,
    /// The paths at and below which the upper layer hides the base, because the run replaced or deleted them.
    covered: BTreeSet<RelPath>,
    collected: CollectedChange,
}

/// A directory of the upper layer that is waiting to be walked.
struct DirectoryToCollect {
    directory: RelPath,
    /// The ignore rules of the parent directory.
    ignores: IgnoreRules,
    /// The outermost scratch directory that contains this directory, or is this directory.
    scratch: Option<RelPath>,
}

impl Collector<'_> {
    /// Compares the layer at `upper` with the base, and stores the differences as a change.
    pub fn collect(&self, upper: &Path) -> Result<CollectedChange> {
        if self.mode == CollectMode::Finished {
            // The layer's root has whatever mode the sandbox gave the project's root. If resetting that fails and
            // matters, the walk below reports that it cannot read the directory.
            let _ = std::fs::set_permissions(upper, std::os::unix::fs::PermissionsExt::from_mode(0o700));
        }
        let copied_at = super::overlay::copied_at(upper);
        let sandbox_dir = upper.parent().unwrap_or(upper);
        let upper = &FileTree::open(upper).cannot("read what the run wrote")?;
        let global_ignores = &self.project.submitter.git_excludes;
        let mut walk = UpperLayerWalk {
            collector: self,
            upper,
            classifier: PathClassifier { base: self.base, upper, is_copy: copied_at.is_some(), global_ignores },
            copied_at,
            patterns: self
                .deliver
                .iter()
                .filter_map(|deliverable| DeliverPattern::parse(&deliverable.path).ok())
                .collect(),
            written: BTreeMap::new(),
            covered: BTreeSet::new(),
            collected: CollectedChange::default(),
        };
        let mut pending =
            vec![DirectoryToCollect { directory: RelPath::root(), ignores: IgnoreRules::default(), scratch: None }];
        while let Some(visit) = pending.pop() {
            if let Err(error) = walk.visit(&visit, &mut pending) {
                walk.collected.add_unstorable(&visit.directory, error);
                walk.collected.has_unstored_work = true;
            }
        }
        walk.compare_all().cannot("store the change")?;
        let UpperLayerWalk { mut collected, classifier, .. } = walk;
        // The corrections are for what git did in the sandbox, and must not see the files that a sync wrote.
        let Reference { change: reference, is_synced, .. } = self.reference;
        if *is_synced {
            collected.change = self.without_unfinished_write(&collected.change).since(reference);
        }
        filtered::correct(self, sandbox_dir, &mut collected).cannot("store the change")?;
        checkout_changes::correct(self, &classifier, &mut collected).cannot("store the change")?;
        if !is_synced {
            collected.change = collected.change.since(reference);
        }
        Ok(collected)
    }

    /// Takes the files that an unfinished sync has written, and its temporary files, out of `written`.
    fn without_unfinished_write(&self, written: &Change) -> Change {
        let mut reversal = self.reference.unfinished_write.inverse();
        reversal.files.retain(|file| {
            file.old == written.file(&file.path).map_or_else(|| self.base.version(&file.path), |current| current.new)
        });
        let mut change = written.then(&reversal);
        change.files.retain(|file| !super::apply::is_temporary(file.path.name()));
        change
    }
}

impl CollectedChange {
    fn add_unstorable(&mut self, path: &RelPath, cause: impl std::fmt::Display) {
        if self.unstorable.len() < 100 {
            self.unstorable.push(format!("{} ({cause})", crate::domain::text::shorten(&path.to_string(), 200)));
        }
    }

    fn apply_corrections(&mut self, corrections: Corrections) {
        for mut file in std::mem::take(&mut self.change.files) {
            match corrections.get(&file.path) {
                None => self.change.files.push(file),
                Some(Correction::NotAnEdit) => {}
                Some(Correction::Content(content)) => {
                    file.new = file.new.map(|new| FileVersion { content: *content, ..new });
                    if file.old != file.new {
                        self.change.files.push(file);
                    }
                }
                Some(Correction::Unstorable(reason)) => {
                    self.add_unstorable(&file.path, reason);
                    self.has_unstored_work = true;
                }
            }
        }
    }
}

impl UpperLayerWalk<'_> {
    /// Classifies the entries of one directory, and adds its subdirectories to `pending`.
    fn visit(&mut self, visit: &DirectoryToCollect, pending: &mut Vec<DirectoryToCollect>) -> io::Result<()> {
        let base = self.collector.base;
        let directory = &visit.directory;
        if self.classifier.is_opaque(directory) {
            self.covered.insert(directory.clone());
        }
        let ignores = self.classifier.enter(&visit.ignores, directory);

        for (path, metadata) in self.upper.entries(directory)? {
            if path.name().eq_ignore_ascii_case(".git") {
                // These files exist only if the agent has made a commit. They are read only for the commit messages.
                let log = self.upper.read_text(&path.join("logs/HEAD")).unwrap_or_default();
                let last = self.upper.read_text(&path.join("COMMIT_EDITMSG")).unwrap_or_default();
                self.collected.commits.extend(reflog::commit_messages(&log, &last));
                continue;
            }
            if metadata.kind != EntryKind::Directory || base.manifest.files.contains_key(&path) {
                self.covered.insert(path.clone());
            }
            if path.as_bytes().len() > MAX_PATH_BYTES {
                if visit.scratch.is_none() {
                    self.collected
                        .add_unstorable(&path, format_args!("its path is longer than {MAX_PATH_BYTES} bytes"));
                }
            } else if metadata.kind == EntryKind::Directory && path.components().count() > MAX_DEPTH {
                if visit.scratch.is_none() {
                    self.collected
                        .add_unstorable(&path, format_args!("it is nested more than {MAX_DEPTH} directories deep"));
                }
            } else if metadata.kind == EntryKind::Directory {
                self.make_readable(&path, &metadata, 0o500);
                let mut scratch = visit.scratch.clone();
                if scratch.is_none() && self.classifier.is_scratch_directory(&path, &ignores) {
                    scratch = Some(path.clone());
                    if let Some(kind) = self.classifier.describe_new_checkout(&path) {
                        self.collected
                            .notes
                            .push(format!("{path} is {kind}, so the files in it are no part of the change"));
                    }
                }
                if self.collector.mode == CollectMode::Finished || self.may_hold_change(&path, scratch.as_ref()) {
                    pending.push(DirectoryToCollect { directory: path, ignores: ignores.clone(), scratch });
                }
            } else if metadata.file_kind().is_some() && self.belongs_in_change(&path, visit.scratch.as_ref(), &ignores)
            {
                self.make_readable(&path, &metadata, 0o400);
                self.written.insert(path, metadata);
            } else if metadata.kind != EntryKind::Whiteout
                && self.copied_at.is_none_or(|copied| metadata.changed > copied)
            {
                self.collected.scratch_files += 1;
            }
        }
        Ok(())
    }

    /// Returns false for a scratch directory in which no file could belong to the change.
    fn may_hold_change(&self, directory: &RelPath, scratch: Option<&RelPath>) -> bool {
        scratch.is_none_or(|scratch| self.patterns.iter().any(|pattern| pattern.names_directory(scratch)))
            || self.collector.base.source_below(directory).next().is_some()
            || self.collector.reference.change.files.iter().any(|file| file.path.is_within(directory))
    }

    /// Returns whether `path` belongs in the change. A source file of the base always does, whatever the run did to the
    /// ignore files. A scratch file does only if it is a deliverable.
    fn belongs_in_change(&self, path: &RelPath, scratch: Option<&RelPath>, ignores: &IgnoreRules) -> bool {
        let delivers = |pattern: &DeliverPattern| {
            pattern.matches(path) && scratch.is_none_or(|directory| pattern.names_directory(directory))
        };
        self.collector.base.is_source(path)
            || self.collector.reference.change.file(path).is_some()
            || (scratch.is_none() && !self.classifier.is_scratch_file(path, ignores))
            || self.patterns.iter().any(delivers)
    }

    /// Adds the `needed` permission bits to `path`, because the sandbox may have removed its owner's right to read it.
    fn make_readable(&self, path: &RelPath, metadata: &FileMetadata, needed: u32) {
        if self.collector.mode == CollectMode::Finished
            && metadata.kind != EntryKind::Symlink
            && metadata.mode & needed != needed
        {
            // If this fails, reading the path fails next, and that is reported.
            let _ = self.upper.set_mode(path, metadata.mode | needed);
        }
    }

    /// Compares every path that the run wrote or deleted with the base, and adds those that differ to the change.
    fn compare_all(&mut self) -> io::Result<()> {
        let base_files = &self.collector.base.manifest.files;
        let covered = self.covered.iter().flat_map(|path| {
            base_files.get_key_value(path).into_iter().chain(base_files.range(path.descendant_range()))
        });
        let source = covered.filter(|(_, base_file)| base_file.is_source).map(|(path, _)| path);
        let paths: BTreeSet<RelPath> = source.chain(self.written.keys()).cloned().collect();
        let paths = Vec::from_iter(paths);
        let compared = parallel::try_map(&paths, |path| match self.compare(path) {
            Err(error) if is_disk_full(&error) => Err(error),
            compared => Ok(compared),
        })?;
        for (path, compared) in paths.iter().zip(compared) {
            match compared {
                Ok(Some(file)) => self.collected.change.files.push(file),
                Ok(None) => {}
                Err(error) => {
                    self.collected.has_unstored_work |= error.kind() != io::ErrorKind::FileTooLarge;
                    self.collected.add_unstorable(path, error);
                }
            }
        }
        Ok(())
    }

    /// Stores both versions of `path`, and returns the difference. Returns `None` for a file that is the same as in the
    /// base.
    fn compare(&self, path: &RelPath) -> io::Result<Option<FileChange>> {
        let Collector { project, base, blobs, .. } = self.collector;
        let base_file = base.manifest.files.get(path);
        let mut new = None;
        if let Some(metadata) = self.written.get(path)
            && let Some(kind) = metadata.file_kind()
        {
            if let Some(base_file) = base_file
                && base_file.version.kind == kind
                && base_file.metadata.size == metadata.size
                && copy_hashing(self.upper.open_content(path, kind)?, io::sink())?.0 == base_file.version.content
            {
                return Ok(None);
            }
            if metadata.size > blobs::MAX_BLOB_BYTES {
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 512 MiB"));
            }
            new = Some(FileVersion { kind, content: blobs.put(self.upper.open_content(path, kind)?)? });
        }
        let old = match base_file {
            Some(base_file) if blobs.put(base.content(path, base_file)?)? == base_file.version.content => {
                Some(base_file.version)
            }
            Some(base_file) => {
                // The base's copy is damaged, so later runs must not get this base. The project may still have the
                // original file.
                Base::forget_latest(project)?;
                let in_project = super::merge::store_version(&FileTree::open(&project.root)?, path, blobs)?;
                if in_project.map(|version| version.content) != Some(base_file.version.content) {
                    return Err(io::Error::other("its earlier content is damaged; retry the task"));
                }
                Some(base_file.version)
            }
            None if base.is_within_shared(path) => {
                super::merge::store_version(&FileTree::open(&project.root)?, path, blobs)?
            }
            None => None,
        };
        Ok((old != new).then(|| FileChange { path: path.clone(), old, new }))
    }
}
