//! Reading a run's change out of the layer that its sandbox wrote.

pub mod classifier;
mod filtered;
mod jj;
mod moved;
mod parked;
mod repository;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::base::Base;
use super::blobs::{self, Blobs, copy_hashing};
use super::git::reflog;
use super::ignores::Ignores;
use super::project::Project;
use super::tree::{Kind, Status, Time, Tree};
use crate::domain::change::{Change, Digest, FileChange, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::task::Deliverable;
use crate::error::{ErrorContext, Result, is_disk_full};
use crate::policy::deliver::DeliverPattern;
use classifier::PathClassifier;

/// Leaves room for the project's own path within the kernel's limit.
const LONGEST_PATH: usize = 2048;

#[derive(Default)]
pub struct Collected {
    pub change: Change,
    pub scratch_files: usize,
    /// What was written and cannot be part of a change, each with the cause.
    pub unstorable: Vec<String>,
    /// Some of that is work which exists nowhere but in the workspace.
    pub has_unstored_work: bool,
    pub commits: Vec<String>,
    /// What the developer should know about things that were left out.
    pub notes: Vec<String>,
}

/// What becomes of a changed file once git's part in it is known.
enum Correction {
    NotAnEdit,
    /// The file gets this content instead.
    Content(Digest),
    /// Holds the reason.
    Unstorable(String),
}

type Corrections = BTreeMap<RelPath, Correction>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// The sandbox still runs. Nothing may be altered, and scratch is not counted.
    Live,
    Finished,
}

pub struct Collector<'a> {
    pub project: &'a Project,
    pub base: &'a Base,
    pub deliver: &'a [Deliverable],
    /// Gets the old and new content of each changed path.
    pub blobs: &'a Blobs,
    pub moment: Moment,
    /// What has been applied already. The change is what came after.
    pub taken: &'a Change,
    /// The commit that was checked out when the run began.
    pub commit: Option<&'a str>,
}

struct Walk<'a> {
    collector: &'a Collector<'a>,
    upper: &'a Tree,
    sorter: PathClassifier<'a>,
    /// In a copy, what is older than this was not the run's doing.
    copied_at: Option<Time>,
    patterns: Vec<DeliverPattern>,
    written: BTreeMap<RelPath, Status>,
    /// Paths at and below which the base no longer shows.
    cleared: BTreeSet<RelPath>,
    collected: Collected,
}

struct Visit {
    directory: RelPath,
    ignores: Ignores,
    /// The outermost scratch directory that this one is in.
    scratch: Option<RelPath>,
}

impl Collector<'_> {
    pub fn collect(&self, upper: &Path) -> Result<Collected> {
        if self.moment == Moment::Finished {
            // The layer's own root takes the mode that the sandbox gave the project's.
            // If this fails and matters, the walk below reports that it cannot read the directory.
            let _ = std::fs::set_permissions(upper, std::os::unix::fs::PermissionsExt::from_mode(0o700));
        }
        let copied_at = super::overlay::copied_at(upper);
        let scratch = upper.parent().unwrap_or(upper);
        let upper = &Tree::open(upper).cannot("read what the run wrote")?;
        let global_ignores = &self.project.submitter.git_excludes;
        let mut walk = Walk {
            collector: self,
            upper,
            sorter: PathClassifier { base: self.base, upper, is_copy: copied_at.is_some(), global_ignores },
            copied_at,
            patterns: self.deliver.iter().filter_map(|it| DeliverPattern::parse(&it.path).ok()).collect(),
            written: BTreeMap::new(),
            cleared: BTreeSet::new(),
            collected: Collected::default(),
        };
        let mut pending = vec![Visit { directory: RelPath::root(), ignores: Ignores::default(), scratch: None }];
        while let Some(visit) = pending.pop() {
            if let Err(error) = walk.visit(&visit, &mut pending) {
                walk.collected.give_up(&visit.directory, error);
                walk.collected.has_unstored_work = true;
            }
        }
        walk.compare_all()
            .and_then(|()| filtered::correct(self, scratch, &mut walk.collected))
            .and_then(|()| moved::correct(self, &walk.sorter, &mut walk.collected))
            .cannot("store the change")?;
        Ok(Collected { change: walk.collected.change.since(self.taken), ..walk.collected })
    }
}

impl Collected {
    fn give_up(&mut self, path: &RelPath, cause: impl std::fmt::Display) {
        if self.unstorable.len() < 100 {
            self.unstorable.push(format!("{} ({cause})", crate::domain::text::shorten(&path.to_string(), 200)));
        }
    }

    fn correct(&mut self, corrections: Corrections) {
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
                Some(Correction::Unstorable(why)) => {
                    self.give_up(&file.path, why);
                    self.has_unstored_work = true;
                }
            }
        }
    }
}

impl Walk<'_> {
    fn visit(&mut self, visit: &Visit, pending: &mut Vec<Visit>) -> io::Result<()> {
        let (base, directory) = (self.collector.base, &visit.directory);
        if self.sorter.is_opaque(directory) {
            self.cleared.insert(directory.clone());
        }
        let ignores = self.sorter.enter(&visit.ignores, directory);

        for (path, status) in self.upper.entries(directory)? {
            if path.name().eq_ignore_ascii_case(".git") {
                // These exist only if the agent has made a commit, and give nothing but its messages.
                let log = self.upper.text(&path.join("logs/HEAD")).unwrap_or_default();
                let last = self.upper.text(&path.join("COMMIT_EDITMSG")).unwrap_or_default();
                self.collected.commits.extend(reflog::commit_messages(&log, &last));
                continue;
            }
            if status.kind != Kind::Directory || base.manifest.files.contains_key(&path) {
                self.cleared.insert(path.clone());
            }
            if path.as_bytes().len() > LONGEST_PATH {
                if visit.scratch.is_none() {
                    self.collected.give_up(&path, format_args!("its path is longer than {LONGEST_PATH} bytes"));
                }
            } else if status.kind == Kind::Directory {
                self.open_up(&path, &status, 0o500);
                let scratch = visit
                    .scratch
                    .clone()
                    .or_else(|| self.sorter.is_scratch_directory(&path, &ignores).then(|| path.clone()));
                if visit.scratch.is_none()
                    && scratch.is_some()
                    && let Some(kind) = self.sorter.new_checkout(&path)
                {
                    self.collected
                        .notes
                        .push(format!("{path} is {kind}, so the files in it are no part of the change"));
                }
                if self.collector.moment == Moment::Finished || self.may_hold_change(&path, scratch.as_ref()) {
                    pending.push(Visit { directory: path, ignores: ignores.clone(), scratch });
                }
            } else if status.form().is_some() && self.belongs(&path, visit.scratch.as_ref(), &ignores) {
                self.open_up(&path, &status, 0o400);
                self.written.insert(path, status);
            } else if status.kind != Kind::Whiteout && self.copied_at.is_none_or(|copied| status.changed > copied) {
                self.collected.scratch_files += 1;
            }
        }
        Ok(())
    }

    fn may_hold_change(&self, directory: &RelPath, scratch: Option<&RelPath>) -> bool {
        scratch.is_none_or(|scratch| self.patterns.iter().any(|pattern| pattern.names_directory(scratch)))
            || self.collector.base.source_below(directory).next().is_some()
            || self.collector.taken.files.iter().any(|file| file.path.is_within(directory))
    }

    /// Source always does, whatever the run did to the ignore files. Scratch does only as a deliverable.
    fn belongs(&self, path: &RelPath, scratch: Option<&RelPath>, ignores: &Ignores) -> bool {
        let delivers =
            |it: &DeliverPattern| it.matches(path) && scratch.is_none_or(|directory| it.names_directory(directory));
        self.collector.base.is_source(path)
            || self.collector.taken.file(path).is_some()
            || (scratch.is_none() && !self.sorter.is_scratch_file(path, ignores))
            || self.patterns.iter().any(delivers)
    }

    /// The sandbox may have taken away its own owner's right to read.
    fn open_up(&self, path: &RelPath, status: &Status, needed: u32) {
        if self.collector.moment == Moment::Finished && status.kind != Kind::Link && status.mode & needed != needed {
            // If this fails, reading the path fails next, and that is reported.
            let _ = self.upper.set_mode(path, status.mode | needed);
        }
    }

    fn compare_all(&mut self) -> io::Result<()> {
        let pinned = &self.collector.base.manifest.files;
        let covered = self
            .cleared
            .iter()
            .flat_map(|path| pinned.get_key_value(path).into_iter().chain(pinned.range(path.below())));
        let source = covered.filter(|(_, pinned)| pinned.source).map(|(path, _)| path);
        let paths: BTreeSet<RelPath> = source.chain(self.written.keys()).cloned().collect();
        for path in paths {
            match self.compare(&path) {
                Ok(file) => self.collected.change.files.extend(file),
                Err(error) if is_disk_full(&error) => return Err(error),
                Err(error) => {
                    self.collected.has_unstored_work |= error.kind() != io::ErrorKind::FileTooLarge;
                    self.collected.give_up(&path, error);
                }
            }
        }
        Ok(())
    }

    /// `None` for a file that was copied up and is as it was.
    fn compare(&self, path: &RelPath) -> io::Result<Option<FileChange>> {
        let Collector { project, base, blobs, .. } = self.collector;
        let pinned = base.manifest.files.get(path);
        let mut new = None;
        if let Some((status, form)) = self.written.get(path).and_then(|status| Some((status, status.form()?))) {
            if let Some(pinned) =
                pinned.filter(|pinned| pinned.version.form == form && pinned.status.size == status.size)
                && copy_hashing(self.upper.content(path, form)?, io::sink())?.0 == pinned.version.content
            {
                return Ok(None);
            }
            if status.size > blobs::LARGEST {
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 512 MiB"));
            }
            new = Some(FileVersion { form, content: blobs.put(self.upper.content(path, form)?)? });
        }
        let old = match pinned {
            Some(pinned) if blobs.put(base.content(path, pinned)?)? == pinned.version.content => Some(pinned.version),
            Some(pinned) => {
                // Later runs must not be given this base. This one's file may still be in the project as it was.
                Base::forget_latest(project)?;
                let in_project = super::merge::stored_version(&Tree::open(&project.root)?, path, blobs)?;
                if in_project.map(|version| version.content) != Some(pinned.version.content) {
                    return Err(io::Error::other("its earlier content is damaged; retry the task"));
                }
                Some(pinned.version)
            }
            None if base.is_within_shared(path) => {
                super::merge::stored_version(&Tree::open(&project.root)?, path, blobs)?
            }
            None => None,
        };
        Ok((old != new).then(|| FileChange { path: path.clone(), old, new }))
    }
}
