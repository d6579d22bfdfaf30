//! One look at the real tree: what is source, what else is pinned, what is shared, and what a run must not see.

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

#[derive(Default)]
pub struct Survey {
    /// Sorted.
    pub files: Vec<(RelPath, Seen)>,
    /// Holds the directories above every file and shared path.
    pub directories: BTreeMap<RelPath, Status>,
    pub shared: Vec<Shared>,
    pub object_stores: Vec<ObjectStore>,
    pub notes: Vec<String>,
}

pub struct Seen {
    pub status: Status,
    /// Tracked, or not ignored.
    pub source: bool,
    /// Set for what lies below `.git`. All else is read from its own path.
    pub piece: Option<Piece>,
}

struct Walk<'a> {
    project: &'a Project,
    tree: &'a Tree,
    survey: Survey,
    /// The files of each directory that has been visited.
    batches: Vec<Vec<(RelPath, Seen)>>,
    hidden_but_tracked: Vec<RelPath>,
    unreadable: Vec<RelPath>,
    pending: Vec<Visit>,
}

struct Visit {
    directory: RelPath,
    ignores: Ignores,
    /// By the repositories around it. Sorted, and from the project's root.
    tracked: Arc<[RelPath]>,
    ignored: bool,
    /// The directory belongs to a version control system other than git. It is always copied, so that it matches the source.
    is_history: bool,
    /// Set inside a directory that would be shared if a rule or a tracked file did not reach into it.
    holds: Option<Contents>,
}

/// With fewer directories to read, threads cost more than they save.
const DIRECTORIES_FOR_A_THREAD: usize = 8;

impl Survey {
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
                most => thread::available_parallelism().map_or(1, usize::from).min(most),
            };
            let level = Mutex::new(std::mem::take(&mut walk.pending));
            let help = || {
                let mut part = Walk::new(project, tree);
                part.visit_all(&level);
                part
            };
            thread::scope(|scope| {
                let helpers: Vec<_> =
                    (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, help)).collect();
                walk.visit_all(&level);
                helpers.into_iter().try_for_each(|helper| helper.join().map(|part| walk.take_in(part)))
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

    fn visit_all(&mut self, level: &Mutex<Vec<Visit>>) {
        let next = || level.lock().ok()?.pop();
        while let Some(visit) = next().filter(|_| self.project.cancel.check().is_ok()) {
            match self.tree.entries(&visit.directory) {
                Ok(entries) => self.visit(visit, entries),
                Err(_) => self.unreadable.push(visit.directory),
            }
        }
    }

    fn take_in(&mut self, Self { survey, batches, hidden_but_tracked, unreadable, pending, .. }: Self) {
        self.batches.extend(batches);
        self.survey.directories.extend(survey.directories);
        self.survey.shared.extend(survey.shared);
        self.survey.object_stores.extend(survey.object_stores);
        self.survey.notes.extend(survey.notes);
        self.hidden_but_tracked.extend(hidden_but_tracked);
        self.unreadable.extend(unreadable);
        self.pending.extend(pending);
    }

    fn visit(&mut self, mut visit: Visit, mut entries: Vec<(RelPath, Status)>) {
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.survey.files.reserve_exact(entries.len());
        let dot_git = entries.iter().find(|(path, _)| path.name() == ".git");
        let is_repository = dot_git.is_some_and(|(_, status)| self.add_repository(&mut visit, *status));
        // An ignore file that cannot be read ignores nothing, as in git, so more is copied and nothing is missed.
        let read = |path: &RelPath| match self.survey.files.iter().find(|(piece, _)| piece == path) {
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
        self.batches.extend(Some(std::mem::take(&mut self.survey.files)).filter(|batch| !batch.is_empty()));
    }

    fn add_directory(&mut self, parent: &Visit, path: RelPath, status: Status) {
        let policy = &self.project.policy;
        let is_cache = scratch::is_cache(path.name());
        let is_submodule = parent.tracks(&path);
        let mut holds = parent.holds.or_else(|| Contents::by_mark(self.tree, &path));
        let is_history = parent.is_history || scratch::is_version_control(path.name());
        let ignored = !is_submodule
            && (parent.ignored || is_cache || is_history || holds.is_some() || parent.ignores.ignores(&path, true));
        let hidden = policy.hides(&path, true, false);
        if ignored {
            holds = holds.or(scratch::is_build_output(path.name()).then_some(Contents::Build));
        }
        if ignored && parent.tracked_below(&path).is_empty() && !policy.looks_into(&path) {
            if hidden || is_cache || (is_history && !policy.shows_git) {
                return;
            }
            let is_data = || !is_history && shared::is_large(self.tree, &path);
            if let Some(holds) = holds.or_else(|| is_data().then_some(Contents::Data)) {
                self.survey.notes.extend(status.is_foreign().then(|| shared::foreign_note(&path)));
                return self.survey.shared.push(Shared { path, holds });
            }
        }
        if !hidden {
            self.survey.directories.insert(path.clone(), status);
        }
        let holds = holds.filter(|_| ignored);
        self.pending.push(Visit {
            directory: path,
            ignores: parent.ignores.clone(),
            tracked: parent.tracked.clone(),
            ignored,
            is_history,
            holds,
        });
    }

    fn add_file(&mut self, parent: &Visit, tracked: bool, path: RelPath, status: Status) {
        let source = tracked || !(parent.ignored || parent.ignores.ignores(&path, false));
        if self.project.policy.hides(&path, false, tracked) {
            self.hidden_but_tracked.extend(tracked.then_some(path));
        } else if !source && !parent.is_history && status.size > shared::LARGE_BYTES {
            self.survey.shared.push(Shared { path, holds: parent.holds.unwrap_or(Contents::Build) });
        } else {
            self.survey.files.push((path, Seen { status, source, piece: None }));
        }
    }

    /// False if the `.git` in `directory` leads nowhere.
    fn add_repository(&mut self, visit: &mut Visit, dot_git: Status) -> bool {
        let directory = &visit.directory;
        let work_tree = self.project.root.join(directory.as_path());
        let Some(repository) = Repository::at(&work_tree, &self.project.submitter) else { return false };
        let repository = repository.with_cancel(&self.project.cancel);
        let tracked = repository.tracked(Some(&self.project.bases)).unwrap_or_else(|why| {
            self.survey.notes.push(format!("the ignore files alone decide what is source, since {why}"));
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
        // History would give away what a hidden directory holds.
        if !policy.shows_git || (!directory.is_root() && policy.hides(directory, true, true)) {
            return true;
        }
        let absent: Vec<_> = absent.iter().map(RelPath::as_path).collect();
        let SandboxRepository { mut pieces, object_stores } = match repository.for_sandbox(&self.project.bases) {
            Ok(inside) => inside,
            // With half of its settings, git inside could rewrite files that the task never touched.
            Err(why) => {
                self.survey
                    .notes
                    .push(format!("the sandbox has no {}, since it cannot be read: {why}", directory.join(".git")));
                return true;
            }
        };
        if !absent.is_empty() || repository.has_split_index() {
            match repository.index_without(&absent, &self.project.bases) {
                Ok(index) => _ = pieces.insert(RelPath::new("index"), Piece::Made(index)),
                Err(why) => self.survey.notes.push(format!("git's index may be wrong inside, since {why}")),
            }
        }
        self.survey.object_stores.extend(object_stores);
        for (name, piece) in pieces {
            let path = directory.join(".git").join(name.as_path());
            let status = match &piece {
                // git may have packed or removed this file since it was listed.
                Piece::Copy(file) => File::open(file).and_then(Status::of).ok(),
                Piece::Made(_) => Some(Status { kind: Kind::File, mode: 0o644, ..dot_git }),
            };
            let Some(status) = status else { continue };
            for above in path.directories().filter(|above| above.as_bytes().len() > directory.as_bytes().len()) {
                self.survey.directories.insert(above, Status { kind: Kind::Directory, mode: 0o755, ..dot_git });
            }
            self.survey.files.push((path, Seen { status, source: false, piece: Some(piece) }));
        }
        true
    }

    fn finish(mut self) -> Survey {
        self.hidden_but_tracked.sort();
        self.unreadable.sort();
        let Self { mut survey, mut batches, tree, .. } = self;
        // In this order little is left to sort.
        batches.sort_by(|a, b| a[0].0.cmp(&b[0].0));
        survey.files.reserve_exact(batches.iter().map(Vec::len).sum());
        batches.into_iter().for_each(|batch| survey.files.extend(batch));
        survey.files.sort_by(|a, b| a.0.cmp(&b.0));
        // A hidden directory is there after all when something in it is shown.
        let shared = survey.shared.iter().map(|shared| &shared.path);
        let files = survey.files.chunk_by(|a, b| a.0.is_beside(&b.0));
        let parents =
            files.map(|alike| &alike[0].0).chain(survey.directories.keys()).chain(shared).map(RelPath::parent);
        let missing: BTreeSet<_> =
            parents.filter(|path| !path.is_root() && !survey.directories.contains_key(path)).collect();
        for directory in missing.iter().flat_map(|path| path.directories().chain([path.clone()])) {
            if let Ok(Some(status)) = tree.status(&directory) {
                survey.directories.entry(directory).or_insert(status);
            }
        }
        survey.shared.sort_by(|a, b| a.path.cmp(&b.path));
        if !self.hidden_but_tracked.is_empty() && self.project.policy.shows_git {
            let paths = text::some_of(&self.hidden_but_tracked);
            survey.notes.push(format!(
                "hidden, but tracked and so readable in git's history: {paths}. `git = false` hides that too"
            ));
        }
        if !self.unreadable.is_empty() {
            survey
                .notes
                .push(format!("empty in the sandbox, since you cannot read them: {}", text::some_of(&self.unreadable)));
        }
        survey
    }
}
