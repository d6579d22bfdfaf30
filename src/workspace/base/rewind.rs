//! Turns a base of the working tree into a base of a commit. Ignored files are kept, so that builds can reuse them.

use std::path::Path;

use super::Base;
use super::BaseHolder;
use super::manifest::BaseFile;
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::error::{ErrorContext, Result};
use crate::policy::files::is_reserved;
use crate::workspace::blobs::BlobStore;
use crate::workspace::git::history::{self, CommitEntry, GitHistory};
use crate::workspace::merge::store_version;
use crate::workspace::project::Project;

impl Base {
    /// Makes this base's source match `commit`. Submodules and `.checkrein/` stay as they are checked out. Temporary
    /// files are made in `temp_dir`.
    pub fn rewind(&mut self, project: &Project, holder: BaseHolder, commit: &str, temp_dir: &Path) -> Result<()> {
        let history = GitHistory::open(&project.root, &project.submitter)?.with_cancel(&project.cancel);
        let entries = history.entries(commit)?;
        let checkout = history.temporary_checkout(commit, temp_dir)?;
        let contents = tempfile::tempdir_in(temp_dir).cannot("create a temporary directory for git")?;
        let blobs = BlobStore::new(contents.path().into());
        let base_files = &self.manifest.files;
        let is_kept = |path: &RelPath| {
            let is_nested = |directory: RelPath| {
                entries.get(&directory).is_some_and(|entry| entry.mode == history::SUBMODULE_MODE)
                    || self.is_repository(&directory)
            };
            is_reserved(path) || path.directories().any(is_nested)
        };

        let files = entries.iter().filter(|(path, entry)| entry.mode != history::SUBMODULE_MODE && !is_kept(path));
        let (hidden, shown): (Vec<_>, Vec<_>) = files.partition(|(path, _)| project.policy.hides(path, false, true));
        let differs = |(path, entry): &(&RelPath, &CommitEntry)| {
            project.cancel.check().is_ok()
                && !base_files.get(path).is_some_and(|file| self.matches_entry(path, file, entry))
        };
        let differing: Vec<_> = shown.into_iter().filter(differs).map(|(path, _)| path).collect();
        project.cancel.check().cannot("compare the project with the commit")?;
        checkout.check_out(&differing)?;

        let checked_out = checkout.work_tree()?;
        let mut files = Vec::new();
        let mut put = |path: &RelPath, new| files.push(FileChange { path: path.clone(), old: None, new });
        for path in differing {
            project.cancel.check().cannot(format_args!("check out {path}"))?;
            let new = store_version(&checked_out, path, &blobs).cannot(format_args!("check out {path}"))?;
            // The file may have differed from the commit's blob only by its line endings, or by another filter.
            let is_same = |(old, new): (&BaseFile, FileVersion)| {
                old.is_source && old.version.content == new.content && git_mode(old.version.kind) == git_mode(new.kind)
            };
            if !base_files.get(path).zip(new).is_some_and(is_same) {
                put(path, new);
            }
        }
        for (path, file) in base_files {
            if file.is_source && !entries.contains_key(path) && !is_kept(path) {
                put(path, None);
            }
        }

        // The index is set to the commit too. So is HEAD, unless the refs are in a reftable, where it is not a
        // plain file.
        let dot_git = RelPath::new(".git");
        if base_files.contains_key(&dot_git.join("HEAD")) {
            let skipped =
                hidden.into_iter().map(|(path, _)| path).chain(entries.keys().filter(|path| is_reserved(path)));
            let index = checkout.index(&skipped.collect::<Vec<_>>())?;
            let mut git_files = vec![("index", index)];
            if !self.manifest.directories.contains(&dot_git.join("reftable")) {
                git_files.push(("HEAD", format!("{commit}\n").into_bytes()));
            }
            for (name, content) in git_files {
                let content = blobs.put(&content[..]).cannot("write git's files")?;
                put(&dot_git.join(name), Some(FileVersion { kind: FileKind::file(0o644), content }));
            }
            for name in ["MERGE_HEAD", "MERGE_MSG"] {
                let path = dot_git.join(name);
                if base_files.contains_key(&path) {
                    put(&path, None);
                }
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        self.add_change(project, holder, &Change::from_files(files), &blobs)
            .cannot(format_args!("check out the commit {commit:.10}"))
    }

    /// Makes the local branch `name` point to `commit`, which this base was rewound to, and checks that branch out.
    pub fn attach_head(&mut self, project: &Project, holder: BaseHolder, name: &str, commit: &str) -> Result<()> {
        let dot_git = RelPath::new(".git");
        // In a reftable, the refs are not plain files.
        if self.version(&dot_git.join("HEAD")).is_none()
            || self.version(&dot_git.join("reftable/tables.list")).is_some()
        {
            return Ok(());
        }
        let mut attach = || {
            let contents = tempfile::tempdir()?;
            let blobs = BlobStore::new(contents.path().into());
            let branch = format!("refs/heads/{name}");
            let mut files = Vec::new();
            for (file, text) in [("HEAD", format!("ref: {branch}\n")), (&branch, format!("{commit}\n"))] {
                let new = Some(FileVersion { kind: FileKind::file(0o644), content: blobs.put(text.as_bytes())? });
                files.push(FileChange { path: dot_git.join(file), old: None, new });
            }
            self.add_change(project, holder, &Change::from_files(files), &blobs)
        };
        attach().cannot(format_args!("check out the branch {name}"))
    }

    /// Returns whether this base has at `path` exactly what a commit has there, which is `entry`.
    pub fn is_as_committed(&self, path: &RelPath, entry: Option<&CommitEntry>) -> bool {
        match (self.manifest.files.get(path), entry) {
            (Some(file), Some(entry)) => self.matches_entry(path, file, entry),
            (file, entry) => file.is_none() && entry.is_none(),
        }
    }

    /// Returns whether a file of this base has exactly the mode and the blob of a commit's `entry`.
    fn matches_entry(&self, path: &RelPath, base_file: &BaseFile, entry: &CommitEntry) -> bool {
        let blob_id = || history::sha1_blob_id(base_file.metadata.size, self.content(path, base_file)?);
        // A file that cannot be read counts as different, and is checked out afresh.
        base_file.is_source
            && git_mode(base_file.version.kind) == entry.mode
            && blob_id().is_ok_and(|id| id == entry.id)
    }
}

fn git_mode(kind: FileKind) -> u32 {
    match kind {
        FileKind::Link => history::SYMLINK_MODE,
        FileKind::File { mode } if mode & 0o100 != 0 => 0o100_755,
        FileKind::File { .. } => 0o100_644,
    }
}
