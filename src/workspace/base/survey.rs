//! Scans the real tree for a base. It decides which files are copied into the base, which of those are source, which
//! paths are shared instead of copied, and which are hidden from the run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::{Arc, Mutex};
use std::thread;

use super::shared::{self, Contents, Shared};
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::policy::files::scratch;
use crate::workspace::apply;
use crate::workspace::git::{ObjectStore, Piece, Repository, SandboxRepository};
use crate::workspace::ignores::Ignores;
use crate::workspace::project::Project;
use crate::workspace::tree::{Kind, Status, Tree};

/// The result of scanning a project.
#[derive(Default)]
pub struct Survey {
    /// The files to copy into the base, sorted by path.
    pub files: Vec<(RelPath, Seen)>,
    /// The directories to create, which include the parents of every file and shared path.
    pub directories: BTreeMap<RelPath, Status>,
    pub shared: Vec<Shared>,
    pub object_stores: Vec<ObjectStore>,
    /// Messages for the user about anything that is missing or surprising.
    pub notes: Vec<String>,
}

/// A file or symlink that belongs in the base.
pub struct Seen {
    pub status: Status,
    /// Whether the file is tracked by git, or not ignored.
    pub source: bool,
    /// Where the content comes from, for a file under `.git`. Any other file is read from its own path.
    pub piece: Option<Piece>,
}

/// One thread's progress through the project.
struct Walk<'a> {
    project: &'a Project,
    tree: &'a Tree,
    survey: Survey,
    /// The files that have been found, in one batch for each directory.
    batches: Vec<Vec<(RelPath, Seen)>>,
    hidden_but_tracked: Vec<RelPath>,
    /// The directories that could not be read.
    unreadable: Vec<RelPath>,
    pending: Vec<Visit>,
}

/// A directory that is waiting to be scanned, with what it inherits from its parents.
struct Visit {
    directory: RelPath,
    ignores: Ignores,
    /// The paths that the repositories around this directory track, sorted and relative to the project's root.
    tracked: Arc<[RelPath]>,
    ignored: bool,
    /// Whether the directory belongs to a version control system other than git. Such a directory is always copied, so
    /// that it matches the source.
    is_history: bool,
    /// What the directory holds, if it would have been shared had a rule or a tracked file not reached into it.
    holds: Option<Contents>,
}

/// How many pending directories justify one thread. With fewer, a thread costs more than it saves.
const DIRECTORIES_FOR_A_THREAD: usize = 8;

impl Survey {
    /// Scans the project one level of directories at a time, on several threads if a level is large.
    pub fn take(project: &Project, tree: &Tree) -> Result<Self> {
        let root = Visit {
            directory: RelPath::root(),
            ignores: Ignores::default(),
            tracked: Arc::new([]),
            ignored: false,
            is_history: false,
            holds: None,
        };
        let entries =
            tree.entries(&root.directory).cannot(format_args!("read the project {}", project.root.display()))?;
        let mut walk = Walk::new(project, tree);
        walk.visit(root, entries);
        while !walk.pending.is_empty() {
            let threads = match walk.pending.len() / DIRECTORIES_FOR_A_THREAD {
                0 | 1 => 1,
                useful => thread::available_parallelism().map_or(1, usize::from).min(useful),
            };
            let level = Mutex::new(std::mem::take(&mut walk.pending));
            let work = || {
                let mut part = Walk::new(project, tree);
                part.visit_all(&level);
                part
            };
            thread::scope(|scope| {
                // If a thread cannot be spawned, the others do its share.
                let spawn = |_| thread::Builder::new().name("project-scan".into()).spawn_scoped(scope, work).ok();
                let workers: Vec<_> = (1..threads).filter_map(spawn).collect();
                walk.visit_all(&level);
                for worker in workers {
                    walk.take_in(worker.join()?);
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

impl Visit {
    fn tracks(&self, path: &RelPath) -> bool {
        self.tracked.binary_search(path).is_ok()
    }

    fn tracked_below(&self, directory: &RelPath) -> &[RelPath] {
        let start = directory.join("");
        let rest = &self.tracked[self.tracked.partition_point(|path| *path < start)..];
        &rest[..rest.partition_point(|path| path.is_within(directory))]
    }
}

impl<'a> Walk<'a> {
    fn new(project: &'a Project, tree: &'a Tree) -> Self {
        Self {
            project,
            tree,
            survey: Survey::default(),
            batches: Vec::new(),
            hidden_but_tracked: Vec::new(),
            unreadable: Vec::new(),
            pending: Vec::new(),
        }
    }

    /// Takes directories from `level` and scans them, until none is left or the run is cancelled.
    fn visit_all(&mut self, level: &Mutex<Vec<Visit>>) {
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
    fn take_in(&mut self, Self { survey: scan, batches, hidden_but_tracked, unreadable, pending, .. }: Self) {
        self.batches.extend(batches);
        self.survey.directories.extend(scan.directories);
        self.survey.shared.extend(scan.shared);
        self.survey.object_stores.extend(scan.object_stores);
        self.survey.notes.extend(scan.notes);
        self.hidden_but_tracked.extend(hidden_but_tracked);
        self.unreadable.extend(unreadable);
        self.pending.extend(pending);
    }

    /// Scans one directory, and queues its subdirectories.
    fn visit(&mut self, mut visit: Visit, mut entries: Vec<(RelPath, Status)>) {
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.survey.files.reserve_exact(entries.len());
        let dot_git = entries.iter().find(|(path, _)| path.name() == ".git");
        let is_repository = dot_git.is_some_and(|(_, status)| self.add_repository(&mut visit, *status));
        // An ignore file that cannot be read ignores nothing, as in git, so more is copied and nothing is missed.
        // `.git/info/exclude` may be stored elsewhere, as in a linked work tree.
        let read = |path: &RelPath| match self.survey.files.iter().find(|(known, _)| known == path) {
            Some((_, Seen { piece: Some(Piece::Copy(elsewhere)), .. })) => std::fs::read_to_string(elsewhere).ok(),
            _ => self.tree.text(path),
        };
        visit.ignores =
            visit.ignores.enter(&visit.directory, is_repository, &self.project.submitter.git_excludes, read);
        let tracked = visit.tracked_below(&visit.directory);
        for (path, status) in
            entries.into_iter().filter(|(path, _)| path.name() != ".git" && !apply::is_temporary(path.name()))
        {
            match status.kind {
                Kind::Directory => self.add_directory(&visit, path, status),
                Kind::File | Kind::Link => self.add_file(&visit, tracked.binary_search(&path).is_ok(), path, status),
                Kind::Whiteout | Kind::Special => {}
            }
        }
        let batch = std::mem::take(&mut self.survey.files);
        if !batch.is_empty() {
            self.batches.push(batch);
        }
    }

    /// Decides whether a subdirectory is left out, shared, or queued for scanning.
    fn add_directory(&mut self, parent: &Visit, path: RelPath, status: Status) {
        let policy = &self.project.policy;
        let is_cache = scratch::is_cache(path.name());
        let is_submodule = parent.tracks(&path);
        let mut shared_kind = parent.holds.or_else(|| Contents::by_mark(self.tree, &path));
        let is_vcs_data = parent.is_history || scratch::is_version_control(path.name());
        let is_ignored = !is_submodule
            && (parent.ignored
                || is_cache
                || is_vcs_data
                || shared_kind.is_some()
                || parent.ignores.ignores(&path, true));
        let hidden = policy.hides(&path, true, false);
        if is_ignored && shared_kind.is_none() && scratch::is_build_output(path.name()) {
            shared_kind = Some(Contents::Build);
        }
        if is_ignored && parent.tracked_below(&path).is_empty() && !policy.looks_into(&path) {
            if hidden || is_cache || (is_vcs_data && !policy.shows_git) {
                return;
            }
            if shared_kind.is_none() && !is_vcs_data && shared::is_large(self.tree, &path) {
                shared_kind = Some(Contents::Data);
            }
            if let Some(kind) = shared_kind {
                if status.is_foreign() {
                    self.survey.notes.push(shared::foreign_note(&path));
                }
                self.survey.shared.push(Shared { path, holds: kind });
                return;
            }
        }
        if !hidden {
            self.survey.directories.insert(path.clone(), status);
        }
        self.pending.push(Visit {
            directory: path,
            ignores: parent.ignores.clone(),
            tracked: parent.tracked.clone(),
            ignored: is_ignored,
            is_history: is_vcs_data,
            holds: if is_ignored { shared_kind } else { None },
        });
    }

    /// Decides whether a file is left out, shared, or copied into the base.
    fn add_file(&mut self, parent: &Visit, tracked: bool, path: RelPath, status: Status) {
        let is_source = tracked || !(parent.ignored || parent.ignores.ignores(&path, false));
        if self.project.policy.hides(&path, false, tracked) {
            if tracked {
                self.hidden_but_tracked.push(path);
            }
        } else if !is_source && !parent.is_history && status.size > shared::LARGE_BYTES {
            self.survey.shared.push(Shared { path, holds: parent.holds.unwrap_or(Contents::Build) });
        } else {
            self.survey.files.push((path, Seen { status, source: is_source, piece: None }));
        }
    }

    /// Adds the tracked paths of the repository in `visit`'s directory, and the files of the `.git` that the sandbox
    /// gets for it. Returns false if that `.git` is not a valid repository.
    fn add_repository(&mut self, visit: &mut Visit, dot_git: Status) -> bool {
        let directory = &visit.directory;
        let work_tree = self.project.root.join(directory.as_path());
        let Some(repository) = Repository::at(&work_tree, &self.project.submitter) else { return false };
        let repository = repository.with_cancel(&self.project.cancel);
        let tracked = repository.tracked(Some(&self.project.bases)).unwrap_or_else(|reason| {
            self.survey.notes.push(format!("the ignore files alone decide what is source, since {reason}"));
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
        let SandboxRepository { pieces: mut git_files, object_stores } = match repository
            .for_sandbox(&self.project.bases)
        {
            Ok(inside) => inside,
            // With only some of its settings, git in the sandbox could rewrite files that the task never touched.
            Err(reason) => {
                self.survey
                    .notes
                    .push(format!("the sandbox has no {}, since it cannot be read: {reason}", directory.join(".git")));
                return true;
            }
        };
        if !absent.is_empty() || repository.has_split_index() {
            match repository.index_without(&absent, &self.project.bases) {
                Ok(index) => {
                    git_files.insert(RelPath::new("index"), Piece::Made(index));
                }
                Err(reason) => self.survey.notes.push(format!("git's index may be wrong inside, since {reason}")),
            }
        }
        self.survey.object_stores.extend(object_stores);
        for (name, source) in git_files {
            let path = directory.join(".git").join(name.as_path());
            let status = match &source {
                // git may have packed or removed this file since it was listed.
                Piece::Copy(file) => File::open(file).and_then(Status::of).ok(),
                Piece::Made(_) => Some(Status { kind: Kind::File, mode: 0o644, ..dot_git }),
            };
            let Some(status) = status else { continue };
            for parent in path.directories().filter(|parent| parent.as_bytes().len() > directory.as_bytes().len()) {
                self.survey.directories.insert(parent, Status { kind: Kind::Directory, mode: 0o755, ..dot_git });
            }
            self.survey.files.push((path, Seen { status, source: false, piece: Some(source) }));
        }
        true
    }

    /// Sorts the results, adds any missing parent directories, and writes the notes.
    fn finish(mut self) -> Survey {
        self.hidden_but_tracked.sort();
        self.unreadable.sort();
        let Self { survey: mut scan, mut batches, tree, .. } = self;
        // Sorting the batches first leaves little for the sort of all files to do.
        batches.sort_by(|a, b| a[0].0.cmp(&b[0].0));
        scan.files.reserve_exact(batches.iter().map(Vec::len).sum());
        for batch in batches {
            scan.files.extend(batch);
        }
        scan.files.sort_by(|a, b| a.0.cmp(&b.0));
        // A hidden directory must exist after all if something inside it is visible.
        let shared = scan.shared.iter().map(|shared| &shared.path);
        let files = scan.files.chunk_by(|a, b| a.0.is_beside(&b.0));
        let parents =
            files.map(|siblings| &siblings[0].0).chain(scan.directories.keys()).chain(shared).map(RelPath::parent);
        let missing: BTreeSet<_> =
            parents.filter(|path| !path.is_root() && !scan.directories.contains_key(path)).collect();
        for directory in missing.iter().flat_map(|path| path.directories().chain([path.clone()])) {
            if let Ok(Some(status)) = tree.status(&directory) {
                scan.directories.entry(directory).or_insert(status);
            }
        }
        scan.shared.sort_by(|a, b| a.path.cmp(&b.path));
        if !self.hidden_but_tracked.is_empty() && self.project.policy.shows_git {
            let paths = text::some_of(&self.hidden_but_tracked);
            scan.notes.push(format!(
                "hidden, but tracked and so readable in git's history: {paths}. `git = false` hides that too"
            ));
        }
        if !self.unreadable.is_empty() {
            scan.notes
                .push(format!("empty in the sandbox, since you cannot read them: {}", text::some_of(&self.unreadable)));
        }
        scan
    }
}
