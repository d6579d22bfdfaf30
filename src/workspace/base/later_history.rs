//! Removes from a base every commit that is not an ancestor of the one that the run starts from, so that an agent
//! cannot read how its task was solved later.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use super::{Base, BaseHolder, history_cache, lock_bases};
use crate::domain::change::{Change, Digest, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::error::{ErrorContext, Result};
use crate::os::process::{boot_id, memory_file};
use crate::policy::files::scratch;
use crate::workspace::blobs::BlobStore;
use crate::workspace::git::history::GitHistory;
use crate::workspace::git::past::PastHistory;
use crate::workspace::git::{GitRepository, ObjectStore, settings};
use crate::workspace::project::Project;

/// The files of a repository's common directory that say nothing about its commits, and so are kept.
const KEPT_COMMON_FILES: [&str; 2] = ["info/exclude", "info/attributes"];
/// The same for a work tree's own git directory.
const KEPT_WORK_TREE_FILES: [&str; 2] = ["index", "info/sparse-checkout"];

/// Where the history of the project's own repository ends.
#[derive(Clone, Copy)]
pub enum HistoryEnd<'a> {
    /// The base was rewound to `commit`, and HEAD is detached there. `shown_refs` are other branches to keep, each as
    /// its full name and its tip.
    Rewound { commit: &'a str, shown_refs: &'a [(String, String)] },
    /// The base is the working tree, whose HEAD is at this commit, if it has one.
    WorkingTree(Option<&'a str>),
}

/// A `.git` with no later history.
struct LimitedRepository {
    /// The contents of the files to write, by their paths relative to `.git`.
    files: BTreeMap<&'static str, Vec<u8>>,
    object_stores: Vec<ObjectStore>,
}

impl Base {
    /// Replaces the refs and the object stores of each repository in this base. The history of a nested repository ends
    /// at its own HEAD. The data of other version control systems is left out, because it cannot be limited. Temporary
    /// files are made in `temp_dir`. Returns any warnings, which become notes on the run.
    pub fn hide_later_history(
        &mut self,
        project: &Project,
        holder: BaseHolder,
        end: HistoryEnd<'_>,
        temp_dir: &Path,
    ) -> Result<Vec<String>> {
        let mut hide = || {
            // The lock keeps a new entry of the cache from being removed before the manifest lists it.
            let _lock = lock_bases(project)?;
            std::fs::create_dir_all(temp_dir)?;
            let contents = tempfile::tempdir_in(temp_dir)?;
            let blobs = BlobStore::new(contents.path().into());

            // Every file of version control is deleted, unless it is kept or replaced below.
            let history_files = self.manifest.files.iter().filter(|(path, file)| !file.is_source && is_vcs_data(path));
            let mut versions: BTreeMap<_, _> = history_files.map(|(path, _)| (path.clone(), None)).collect();
            let mut object_stores = Vec::new();
            let mut notes = Vec::new();
            for dot_git in self.manifest.directories.iter().filter(|directory| directory.name() == ".git") {
                let limited = match self.limit_repository(project, dot_git, end) {
                    Ok(limited) => limited,
                    Err(error) if dot_git.parent().is_root() || project.cancel.check().is_err() => return Err(error),
                    Err(error) => {
                        notes.push(format!("the sandbox has no {dot_git}, since {error}"));
                        continue;
                    }
                };
                for name in KEPT_WORK_TREE_FILES {
                    versions.remove(&dot_git.join(name));
                }
                for (name, content) in limited.files {
                    let version = FileVersion { kind: FileKind::file(0o644), content: blobs.put(&content[..])? };
                    versions.insert(dot_git.join(name), Some(version));
                }
                object_stores.extend(limited.object_stores);
            }

            history_cache::mark_used(&project.bases, &object_stores)?;
            self.manifest.object_stores = object_stores;
            let files = versions.into_iter().map(|(path, new)| FileChange { path, old: None, new }).collect();
            self.add_layer(project, holder, &Change::from_files(files), &blobs)?;
            Ok(notes)
        };
        hide().cannot("leave the later commits out of the sandbox")
    }

    /// Works out the new contents of `dot_git`, and packs its objects. The refs are always written as plain files in
    /// one directory, even if the real ones are in a reftable.
    fn limit_repository(
        &self,
        project: &Project,
        dot_git: &RelPath,
        end: HistoryEnd<'_>,
    ) -> io::Result<LimitedRepository> {
        let work_tree = project.root.join(dot_git.parent().as_path());
        let repository = GitRepository::open(&work_tree, &project.submitter)
            .ok_or_else(|| io::Error::other("its repository is gone"))?
            .with_cancel(&project.cancel);
        let nested_head;
        let end = if dot_git.parent().is_root() {
            end
        } else if GitRepository::open(&project.root, &project.submitter).is_some_and(|own| own.is_linked(&repository)) {
            return Err(io::Error::other("it is another work tree of the project's repository"));
        } else {
            nested_head = GitHistory::of(repository.clone()).resolve_commit("HEAD");
            HistoryEnd::WorkingTree(nested_head.as_deref())
        };
        let past = match end {
            HistoryEnd::Rewound { commit, shown_refs } => {
                PastHistory { repository: &repository, commit: Some(commit), shown_refs }
            }
            HistoryEnd::WorkingTree(commit) => PastHistory { repository: &repository, commit, shown_refs: &[] },
        };
        let commit = past.commit;
        let refs = past.refs()?;

        let mut subsets =
            vec![history_cache::get_or_pack(&project.bases, &repository, past.cache_key()?, || past.objects())?];
        let index = dot_git.join("index");
        let index = self.manifest.files.get(&index).and_then(|file| self.path_on_host(&index, file));
        let extra = past.extra_objects(&refs, index.as_deref())?;
        if !extra.is_empty() {
            let key = Digest::of(&[&extra[..], boot_id().as_bytes()].concat());
            subsets.push(history_cache::get_or_pack(&project.bases, &repository, key, || memory_file(&extra))?);
        }
        let lfs_stores = repository.lfs_stores(&project.bases).map_err(io::Error::other)?;
        let mut object_stores = Vec::new();
        let mut alternates = String::new();
        for subset in subsets {
            repository.add_lfs_files(&lfs_stores, &subset)?;
            let store = ObjectStore::at(subset.join("objects"));
            alternates += &format!("{}\n", store.inside.display());
            object_stores.extend([store.lfs_store(&subset, None), store]);
        }

        let mut files = self.common_files(dot_git)?;
        files.insert("objects/info/alternates", alternates.into());
        files.insert("refs/.keep", Vec::new());
        let shallow = past.shallow_commits()?;
        if !shallow.is_empty() {
            files.insert("shallow", shallow.into());
        }
        let branch = match end {
            HistoryEnd::Rewound { .. } => None,
            HistoryEnd::WorkingTree(_) => past.current_branch()?,
        };
        let mut ids: BTreeMap<&[u8], &str> = refs.iter().map(|git_ref| (&git_ref.name[..], &*git_ref.id)).collect();
        // The current branch may have moved on since the run's commit was chosen.
        ids.extend(branch.as_deref().zip(commit));
        files.insert(
            "packed-refs",
            ids.iter().flat_map(|(name, id)| [id.as_bytes(), b" ", name, b"\n"].concat()).collect(),
        );
        let head = match (&branch, commit) {
            (Some(branch), _) => [b"ref: ", &branch[..], b"\n"].concat(),
            (None, Some(commit)) => format!("{commit}\n").into(),
            (None, None) => return Err(io::Error::other("its HEAD names no commit")),
        };
        files.insert("HEAD", head);
        Ok(LimitedRepository { files, object_stores })
    }

    /// Returns the settings and the [`KEPT_COMMON_FILES`] of `dot_git`, which may be in `.git/common`.
    fn common_files(&self, dot_git: &RelPath) -> io::Result<BTreeMap<&'static str, Vec<u8>>> {
        let read = |name: &str| {
            let paths = [dot_git.join(name), dot_git.join("common").join(name)];
            let Some((path, file)) = paths.iter().find_map(|path| self.manifest.files.get_key_value(path)) else {
                return Ok(None);
            };
            let mut content = Vec::new();
            self.content(path, file)?.read_to_end(&mut content)?;
            io::Result::Ok(Some(content))
        };
        let config = read("config")?.ok_or_else(|| io::Error::other("its settings are missing"))?;
        let mut files =
            BTreeMap::from([("config", settings::with_plain_refs(&String::from_utf8_lossy(&config)).into())]);
        for name in KEPT_COMMON_FILES {
            if let Some(content) = read(name)? {
                files.insert(name, content);
            }
        }
        Ok(files)
    }
}

/// Returns whether `path` is inside the directory of git or of another version control system.
fn is_vcs_data(path: &RelPath) -> bool {
    path.directories()
        .any(|directory| directory.name() == ".git" || scratch::is_non_git_vcs_directory(directory.name()))
}
