//! Scans the real tree for a base. It decides which files are copied into the base, which of those are source, which
//! paths are shared instead of copied, and which are hidden from the run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::{Arc, Mutex};
use std::thread;

use super::shared::{self, SharedKind, SharedPath};
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::os::progress;
use crate::policy::files::scratch;
use crate::workspace::apply;
use crate::workspace::git::{GitFileSource, GitRepository, ObjectStore, SandboxRepository};
use crate::workspace::ignores::IgnoreRules;
use crate::workspace::project::Project;
use crate::workspace::tree::{EntryKind, FileMetadata, FileTree};

/// The result of scanning a project.
#[derive(Default)]
pub struct ProjectScan {
    /// The files to copy into the base, sorted by path.
    pub files: Vec<(RelPath, ScannedFile)>,
    /// The directories to create, which include the parents of every file and shared path.
    pub directories: BTreeMap<RelPath, FileMetadata>,
    pub shared: Vec<SharedPath>,
    pub object_stores: Vec<ObjectStore>,
    /// Messages about anything that is missing or surprising, which become notes on the run.
    pub notes: Vec<String>,
}

/// A file or symlink that belongs in the base.
pub struct ScannedFile {
    pub metadata: FileMetadata,
    /// Whether the file is tracked by git, or not ignored.
    pub is_source: bool,
    /// Where the content comes from, for a file under `.git`. Any other file is read from its own path.
    pub git_source: Option<GitFileSource>,
}

/// One thread's progress through the project.
struct ScanWalker<'a> {
    project: &'a Project,
    tree: &'a FileTree,
    scan: ProjectScan,
    /// The files that have been found, in one batch for each directory.
    batches: Vec<Vec<(RelPath, ScannedFile)>>,
    hidden_but_tracked: Vec<RelPath>,
    /// The hidden regular files that are neither tracked nor empty.
    hidden_untracked: Vec<RelPath>,
    /// The directories that could not be read.
    unreadable: Vec<RelPath>,
    pending: Vec<DirectoryToScan>,
}

/// A directory that is waiting to be scanned, with what it inherits from its parents.
struct DirectoryToScan {
    directory: RelPath,
    ignores: IgnoreRules,
    /// The paths that the repositories around this directory track, sorted and relative to the project's root.
    tracked: Arc<[RelPath]>,
    is_ignored: bool,
    /// Whether the directory belongs to a version control system other than git. Such a directory is always copied, so
    /// that it matches the source.
    is_vcs_data: bool,
    /// Set if this directory, or one above it, would be a shared path but has to be scanned, because a tracked file or
    /// a path that the role's rules name is inside it.
    shared_kind: Option<SharedKind>,
}

pub const MAX_DEPTH: usize = 1000;

/// How many pending directories justify one thread. With fewer, a thread costs more than it saves.
const DIRECTORIES_PER_THREAD: usize = 8;

impl ProjectScan {
    /// Scans the project one level of directories at a time, on several threads if a level is large.
    pub fn run(project: &Project, tree: &FileTree) -> Result<Self> {
        let root = DirectoryToScan {
            directory: RelPath::root(),
            ignores: IgnoreRules::default(),
            tracked: Arc::new([]),
            is_ignored: false,
            is_vcs_data: false,
            shared_kind: None,
        };
        let entries =
            tree.entries(&root.directory).cannot(format_args!("read the project {}", project.root.display()))?;
        let mut walk = ScanWalker::new(project, tree);
        walk.visit(root, entries);
        while let Some(next) = walk.pending.first() {
            if next.directory.components().count() > MAX_DEPTH {
                let start = text::shorten(&next.directory.to_string(), 60);
                return Err(Error::refused(format!(
                    "the project is nested more than {MAX_DEPTH} directories deep, in {start}"
                ))
                .hint("remove that directory, or list it in .gitignore"));
            }
            let threads = match walk.pending.len() / DIRECTORIES_PER_THREAD {
                0 | 1 => 1,
                useful => thread::available_parallelism().map_or(1, usize::from).min(useful),
            };
            let level = Mutex::new(std::mem::take(&mut walk.pending));
            let work = || {
                let mut part = ScanWalker::new(project, tree);
                part.visit_all(&level);
                part
            };
            thread::scope(|scope| {
                // If a thread cannot be spawned, the others do its share.
                let spawn = |_| thread::Builder::new().name("project-scan".into()).spawn_scoped(scope, work).ok();
                let workers: Vec<_> = (1..threads).filter_map(spawn).collect();
                walk.visit_all(&level);
                for worker in workers {
                    walk.merge(progress::while_waiting(|| worker.join())?);
                }
                thread::Result::Ok(())
            })
            .map_err(|_| Error::host("a thread that read the project has failed"))?;
            project.cancel.check().cannot("read the project")?;
        }
        project.cancel.check().cannot("read the project")?;
        Ok(walk.finish())
    }
}

impl DirectoryToScan {
    fn tracks(&self, path: &RelPath) -> bool {
        self.tracked.binary_search(path).is_ok()
    }

    fn tracked_below(&self, directory: &RelPath) -> &[RelPath] {
        let start = directory.join("");
        let rest = &self.tracked[self.tracked.partition_point(|path| *path < start)..];
        &rest[..rest.partition_point(|path| path.is_within(directory))]
    }
}

impl<'a> ScanWalker<'a> {
    fn new(project: &'a Project, tree: &'a FileTree) -> Self {
        Self {
            project,
            tree,
            scan: ProjectScan::default(),
            batches: Vec::new(),
            hidden_but_tracked: Vec::new(),
            hidden_untracked: Vec::new(),
            unreadable: Vec::new(),
            pending: Vec::new(),
        }
    }

    /// Takes directories from `level` and scans them, until none is left or the run is cancelled.
    fn visit_all(&mut self, level: &Mutex<Vec<DirectoryToScan>>) {
        let next = || level.lock().ok()?.pop();
        while let Some(visit) = next()
            && self.project.cancel.check().is_ok()
        {
            match self.tree.entries(&visit.directory) {
                Ok(entries) => self.visit(visit, entries),
                Err(_) => self.unreadable.push(visit.directory),
            }
        }
    }

    /// Adds the results of another thread's walker.
    fn merge(&mut self, Self { scan, batches, hidden_but_tracked, hidden_untracked, unreadable, pending, .. }: Self) {
        self.batches.extend(batches);
        self.scan.directories.extend(scan.directories);
        self.scan.shared.extend(scan.shared);
        self.scan.object_stores.extend(scan.object_stores);
        self.scan.notes.extend(scan.notes);
        self.hidden_but_tracked.extend(hidden_but_tracked);
        self.hidden_untracked.extend(hidden_untracked);
        self.unreadable.extend(unreadable);
        self.pending.extend(pending);
    }

    /// Scans one directory, and queues its subdirectories.
    fn visit(&mut self, mut visit: DirectoryToScan, mut entries: Vec<(RelPath, FileMetadata)>) {
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.scan.files.reserve_exact(entries.len());
        let dot_git = entries.iter().find(|(path, _)| path.name() == ".git");
        let is_repository = dot_git.is_some_and(|(_, metadata)| self.add_repository(&mut visit, *metadata));
        // An ignore file that cannot be read ignores nothing, as in git, so more is copied and nothing is missed.
        // `.git/info/exclude` may be stored elsewhere, as in a linked work tree.
        let read = |path: &RelPath| match self.scan.files.iter().find(|(known, _)| known == path) {
            Some((_, ScannedFile { git_source: Some(GitFileSource::Copy(elsewhere)), .. })) => {
                std::fs::read_to_string(elsewhere).ok()
            }
            _ => self.tree.read_text(path),
        };
        visit.ignores =
            visit.ignores.enter(&visit.directory, is_repository, &self.project.submitter.git_excludes, read);
        let tracked = visit.tracked_below(&visit.directory);
        for (path, metadata) in
            entries.into_iter().filter(|(path, _)| path.name() != ".git" && !apply::is_temporary(path.name()))
        {
            match metadata.kind {
                EntryKind::Directory => self.add_directory(&visit, path, metadata),
                EntryKind::File | EntryKind::Symlink => {
                    self.add_file(&visit, tracked.binary_search(&path).is_ok(), path, metadata)
                }
                EntryKind::Whiteout | EntryKind::Special => {}
            }
        }
        let batch = std::mem::take(&mut self.scan.files);
        if !batch.is_empty() {
            self.batches.push(batch);
        }
    }

    /// Decides whether a subdirectory is left out, shared, or queued for scanning.
    fn add_directory(&mut self, parent: &DirectoryToScan, path: RelPath, metadata: FileMetadata) {
        let policy = &self.project.policy;
        let is_cache = scratch::is_cache(path.name());
        let is_submodule = parent.tracks(&path);
        let mut shared_kind = parent.shared_kind.or_else(|| SharedKind::detect(self.tree, &path));
        let is_vcs_data = parent.is_vcs_data || scratch::is_non_git_vcs_directory(path.name());
        let is_ignored = !is_submodule
            && (parent.is_ignored
                || is_cache
                || is_vcs_data
                || shared_kind.is_some()
                || parent.ignores.is_ignored(&path, true));
        let hidden = policy.hides(&path, true, false);
        if is_ignored && shared_kind.is_none() && scratch::is_build_output(path.name()) {
            shared_kind = Some(SharedKind::Build);
        }
        if is_ignored && parent.tracked_below(&path).is_empty() && !policy.has_rules_below(&path) {
            if hidden || is_cache || (is_vcs_data && !policy.shows_git) {
                return;
            }
            if shared_kind.is_none() && !is_vcs_data && shared::is_large(self.tree, &path) {
                shared_kind = Some(SharedKind::Data);
            }
            if let Some(kind) = shared_kind {
                if metadata.has_foreign_owner() {
                    self.scan.notes.push(shared::foreign_owner_note(&path));
                }
                self.scan.shared.push(SharedPath { path, kind });
                return;
            }
        }
        if !hidden {
            self.scan.directories.insert(path.clone(), metadata);
        }
        self.pending.push(DirectoryToScan {
            directory: path,
            ignores: parent.ignores.clone(),
            tracked: parent.tracked.clone(),
            is_ignored,
            is_vcs_data,
            shared_kind: if is_ignored { shared_kind } else { None },
        });
    }

    /// Decides whether a file is left out, shared, or copied into the base.
    fn add_file(&mut self, parent: &DirectoryToScan, tracked: bool, path: RelPath, metadata: FileMetadata) {
        let is_source = tracked || !(parent.is_ignored || parent.ignores.is_ignored(&path, false));
        if self.project.policy.hides(&path, false, tracked) {
            if tracked {
                self.hidden_but_tracked.push(path);
            } else if metadata.kind == EntryKind::File && metadata.size > 0 {
                self.hidden_untracked.push(path);
            }
        } else if !is_source && !parent.is_vcs_data && metadata.size > shared::LARGE_BYTES {
            self.scan.shared.push(SharedPath { path, kind: parent.shared_kind.unwrap_or(SharedKind::Build) });
        } else {
            self.scan.files.push((path, ScannedFile { metadata, is_source, git_source: None }));
        }
    }

    /// Adds the tracked paths of the repository in `visit`'s directory, and the files of the `.git` that the sandbox
    /// gets for it. Returns false if that `.git` is not a valid repository.
    fn add_repository(&mut self, visit: &mut DirectoryToScan, dot_git: FileMetadata) -> bool {
        let directory = &visit.directory;
        let work_tree = self.project.root.join(directory.as_path());
        let Some(repository) = GitRepository::open(&work_tree, &self.project.submitter) else { return false };
        let repository = repository.with_cancel(&self.project.cancel);
        let tracked = repository.tracked(Some(&self.project.bases)).unwrap_or_else(|reason| {
            self.scan.notes.push(format!("the ignore files alone decide what is source, since {reason}"));
            Vec::new()
        });
        let policy = &self.project.policy;
        let is_absent =
            |path: &&RelPath| policy.may_hide_tracked() && policy.hides(&directory.join(path.as_path()), false, true);
        let absent: Vec<_> = tracked.iter().filter(is_absent).cloned().collect();
        let from_root = |path: RelPath| if directory.is_root() { path } else { directory.join(path.as_path()) };
        let mut all: Vec<_> = tracked.into_iter().map(from_root).collect();
        all.extend_from_slice(visit.tracked_below(directory));
        all.sort();
        visit.tracked = all.into();
        // The repository is left out if its history would reveal what a hidden directory holds.
        if !policy.shows_git || (!directory.is_root() && policy.hides(directory, true, true)) {
            return true;
        }
        let absent: Vec<_> = absent.iter().map(RelPath::as_path).collect();
        let SandboxRepository { files: mut git_files, object_stores } = match repository
            .for_sandbox(&self.project.bases)
        {
            Ok(inside) => inside,
            // With only some of its settings, git in the sandbox could rewrite files that the task never touched.
            Err(reason) => {
                self.scan
                    .notes
                    .push(format!("the sandbox has no {}, since it cannot be read: {reason}", directory.join(".git")));
                return true;
            }
        };
        if !absent.is_empty() || repository.has_split_index() {
            match repository.index_without(&absent, &self.project.bases) {
                Ok(index) => {
                    git_files.insert(RelPath::new("index"), GitFileSource::Generated(index));
                }
                Err(reason) => self.scan.notes.push(format!("git's index may be wrong inside, since {reason}")),
            }
        }
        self.scan.object_stores.extend(object_stores);
        for (name, source) in git_files {
            let path = directory.join(".git").join(name.as_path());
            let metadata = match &source {
                // git may have packed or removed this file since it was listed.
                GitFileSource::Copy(file) => File::open(file).and_then(FileMetadata::of).ok(),
                GitFileSource::Generated(_) => Some(FileMetadata { kind: EntryKind::File, mode: 0o644, ..dot_git }),
            };
            let Some(metadata) = metadata else { continue };
            for parent in path.directories().filter(|parent| parent.as_bytes().len() > directory.as_bytes().len()) {
                self.scan
                    .directories
                    .insert(parent, FileMetadata { kind: EntryKind::Directory, mode: 0o755, ..dot_git });
            }
            self.scan.files.push((path, ScannedFile { metadata, is_source: false, git_source: Some(source) }));
        }
        true
    }

    /// Sorts the results, adds any missing parent directories, and writes the notes.
    fn finish(mut self) -> ProjectScan {
        self.hidden_but_tracked.sort();
        self.unreadable.sort();
        let Self { mut scan, mut batches, tree, .. } = self;
        // Sorting the batches first leaves little for the sort of all files to do.
        batches.sort_by(|a, b| a[0].0.cmp(&b[0].0));
        scan.files.reserve_exact(batches.iter().map(Vec::len).sum());
        for batch in batches {
            scan.files.extend(batch);
        }
        scan.files.sort_by(|a, b| a.0.cmp(&b.0));
        // A hidden directory must exist after all if something inside it is visible.
        let shared = scan.shared.iter().map(|shared| &shared.path);
        let files = scan.files.chunk_by(|a, b| a.0.has_same_parent(&b.0));
        let parents =
            files.map(|siblings| &siblings[0].0).chain(scan.directories.keys()).chain(shared).map(RelPath::parent);
        let missing: BTreeSet<_> =
            parents.filter(|path| !path.is_root() && !scan.directories.contains_key(path)).collect();
        for directory in missing.iter().flat_map(|path| path.directories().chain([path.clone()])) {
            if let Ok(Some(metadata)) = tree.metadata(&directory) {
                scan.directories.entry(directory).or_insert(metadata);
            }
        }
        scan.shared.sort_by(|a, b| a.path.cmp(&b.path));
        if !self.hidden_but_tracked.is_empty() && self.project.policy.shows_git {
            let paths = text::short_list(&self.hidden_but_tracked);
            scan.notes.push(format!(
                "hidden, but tracked and so readable in git's history: {paths}. `git = false` hides that too"
            ));
        }
        if self.project.is_for_worker {
            super::withheld_git::withhold_if_needed(self.project, &mut scan, &self.hidden_untracked);
        }
        if !self.unreadable.is_empty() {
            scan.notes.push(format!(
                "empty in the sandbox, since you cannot read them: {}",
                text::short_list(&self.unreadable)
            ));
        }
        scan
    }
}
