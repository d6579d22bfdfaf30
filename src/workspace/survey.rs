//! One look at the real tree: what is source, what else is pinned, what is shared, and what a run must not see.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use super::git::{ObjectStore, Piece, Repository};
use super::ignores::Ignores;
use super::project::Project;
use super::shared::{self, Contents, Shared};
use super::tree::{Kind, Status, Tree};
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::error::{Attempt, Result};
use crate::policy::scratch;

#[derive(Default)]
pub struct Survey {
    pub files: BTreeMap<RelPath, Seen>,
    /// Holds the folders above every file and shared path.
    pub folders: BTreeMap<RelPath, Status>,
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
    tracked: BTreeSet<RelPath>,
    hidden_but_tracked: Vec<RelPath>,
    unreadable: Vec<RelPath>,
    pending: Vec<Visit>,
}

struct Visit {
    folder: RelPath,
    ignores: Ignores,
    ignored: bool,
    /// Set inside a folder that would be shared if a rule or a tracked file did not reach into it.
    holds: Option<Contents>,
}

impl Survey {
    pub fn take(project: &Project, tree: &Tree) -> Result<Self> {
        let root = Visit { folder: RelPath::root(), ignores: Ignores::default(), ignored: false, holds: None };
        let mut walk = Walk {
            project,
            tree,
            survey: Self::default(),
            tracked: BTreeSet::new(),
            hidden_but_tracked: Vec::new(),
            unreadable: Vec::new(),
            pending: vec![root],
        };
        while let Some(visit) = walk.pending.pop() {
            match tree.entries(&visit.folder) {
                Ok(entries) => walk.visit(visit, entries),
                Err(error) if visit.folder.is_root() => {
                    return Err(error).cannot(format_args!("read the project {}", project.root.display()));
                }
                Err(_) => walk.unreadable.push(visit.folder),
            }
        }
        Ok(walk.finish())
    }
}

impl Walk<'_> {
    fn visit(&mut self, mut visit: Visit, entries: Vec<(RelPath, Status)>) {
        let dot_git = entries.iter().find(|(path, _)| path.name() == ".git");
        let is_repository = dot_git.is_some_and(|(_, status)| self.add_repository(&visit.folder, *status));
        visit.ignores =
            visit.ignores.enter(&visit.folder, is_repository, &self.project.submitter.git_excludes, |path| match self
                .survey
                .files
                .get(path)
                .and_then(|seen| seen.piece.as_ref())
            {
                Some(Piece::Copy(elsewhere)) => std::fs::read_to_string(elsewhere).ok(),
                _ => self.tree.text(path),
            });
        for (path, status) in entries.into_iter().filter(|(path, _)| path.name() != ".git") {
            match status.kind {
                Kind::Folder => self.add_folder(&visit, path, status),
                Kind::File | Kind::Link => self.add_file(&visit, path, status),
                Kind::Whiteout | Kind::Special => {}
            }
        }
    }

    fn add_folder(&mut self, parent: &Visit, path: RelPath, status: Status) {
        let policy = &self.project.policy;
        let is_cache = scratch::is_cache(path.name());
        let is_submodule = self.tracked.contains(&path);
        let mut holds = parent.holds.or_else(|| Contents::by_mark(self.tree, &path));
        let ignored =
            !is_submodule && (parent.ignored || is_cache || holds.is_some() || parent.ignores.ignores(&path, true));
        let hidden = policy.hides(&path, true, false);
        if ignored {
            holds = holds.or(scratch::is_build_output(path.name()).then_some(Contents::Build));
        }
        if ignored && self.tracked.range(path.below()).next().is_none() && !policy.looks_into(&path) {
            if hidden || is_cache {
                return;
            }
            if let Some(holds) = holds.or_else(|| shared::is_large(self.tree, &path).then_some(Contents::Data)) {
                self.survey.notes.extend(status.is_foreign().then(|| shared::foreign_note(&path)));
                return self.survey.shared.push(Shared { path, holds });
            }
        }
        if !hidden {
            self.survey.folders.insert(path.clone(), status);
        }
        let holds = holds.filter(|_| ignored);
        self.pending.push(Visit { folder: path, ignores: parent.ignores.clone(), ignored, holds });
    }

    fn add_file(&mut self, parent: &Visit, path: RelPath, status: Status) {
        let tracked = self.tracked.contains(&path);
        let source = tracked || !(parent.ignored || parent.ignores.ignores(&path, false));
        if self.project.policy.hides(&path, false, tracked) {
            self.hidden_but_tracked.extend(tracked.then_some(path));
        } else if !source && status.size > shared::LARGE_BYTES {
            self.survey.shared.push(Shared { path, holds: parent.holds.unwrap_or(Contents::Build) });
        } else {
            self.survey.files.insert(path, Seen { status, source, piece: None });
        }
    }

    /// False if the `.git` in `folder` leads nowhere.
    fn add_repository(&mut self, folder: &RelPath, dot_git: Status) -> bool {
        let work_tree = self.project.root.join(folder.as_path());
        let Some(repository) = Repository::at(&work_tree, &self.project.submitter) else { return false };
        let tracked = repository.tracked().unwrap_or_else(|why| {
            self.survey.notes.push(format!("the ignore files alone decide what is source, since {why}"));
            Vec::new()
        });
        self.tracked.extend(tracked.iter().map(|path| folder.join(path.as_path())));
        // History would give away what a hidden folder holds.
        if !self.project.policy.shows_git || (!folder.is_root() && self.project.policy.hides(folder, true, true)) {
            return true;
        }
        let is_absent = |path: &&RelPath| self.project.policy.hides(&folder.join(path.as_path()), false, true);
        let absent: Vec<_> = tracked.iter().filter(is_absent).map(RelPath::as_path).collect();
        let mut pieces = repository.pieces();
        if !absent.is_empty() {
            match repository.index_without(&absent, &self.project.bases) {
                Ok(index) => pieces.push((RelPath::new("index"), Piece::Made(index))),
                Err(why) => self.survey.notes.push(format!("git will take the hidden files for deleted, since {why}")),
            }
        }
        self.survey.object_stores.extend(repository.object_stores());
        for (name, piece) in pieces {
            let path = folder.join(".git").join(name.as_path());
            let status = match &piece {
                Piece::Copy(file) => File::open(file).and_then(Status::of).ok(),
                Piece::Made(_) => Some(Status { kind: Kind::File, mode: 0o644, ..dot_git }),
            };
            let Some(status) = status else { continue };
            for above in path.folders().filter(|above| above.as_bytes().len() > folder.as_bytes().len()) {
                self.survey.folders.insert(above, Status { kind: Kind::Folder, mode: 0o755, ..dot_git });
            }
            self.survey.files.insert(path, Seen { status, source: false, piece: Some(piece) });
        }
        true
    }

    fn finish(self) -> Survey {
        let Self { mut survey, tree, .. } = self;
        // A hidden folder is there after all when something in it is shown.
        let shared = survey.shared.iter().map(|shared| &shared.path);
        let parents = survey.files.keys().chain(survey.folders.keys()).chain(shared).map(RelPath::parent);
        let missing: BTreeSet<_> =
            parents.filter(|path| !path.is_root() && !survey.folders.contains_key(path)).collect();
        for folder in missing.iter().flat_map(|path| path.folders().chain([path.clone()])) {
            if let Ok(Some(status)) = tree.status(&folder) {
                survey.folders.entry(folder).or_insert(status);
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
