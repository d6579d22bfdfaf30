//! Finds the user's commit hooks, and copies them for a sandbox. Nothing here runs one.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::history::GitHistory;
use crate::domain::change::{FileChange, FileKind, FileVersion};
use crate::domain::path::{RelPath, normalize};
use crate::error::{ErrorContext, Result};
use crate::workspace::blobs::BlobStore;

/// The hooks that git runs before it makes a commit, in that order.
const NAMES: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];

/// A larger file beside the hooks is not a script that they include.
const MAX_FILE_BYTES: u64 = 64 << 20;

pub struct CommitHooks {
    pub names: Vec<&'static str>,
    /// The directory of the hooks in a sandbox, relative to the project's root.
    pub directory: RelPath,
    on_host: PathBuf,
    project: PathBuf,
}

impl GitHistory {
    /// Returns the repository's commit hooks, if it has any.
    pub fn commit_hooks(&self) -> Result<Option<CommitHooks>> {
        let project = self.repository.work_tree.clone();
        // The last value is the one by which checkrein turns hooks off for its own git commands.
        let values = self.git_text(&["config", "--type=path", "--get-all", "core.hooksPath"]);
        let on_host = match values.cannot("read git's config")?.lines().nth_back(1) {
            Some(path) => normalize(&project.join(path)),
            None => self.repository.common_dir.join("hooks"),
        };
        let is_program = |name: &&str| {
            on_host.join(name).metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let names: Vec<_> = NAMES.into_iter().filter(is_program).collect();
        let directory = match on_host.strip_prefix(&project) {
            Ok(inside) if !inside.starts_with(".git") => RelPath::new(inside.as_os_str().as_encoded_bytes()),
            _ => RelPath::new(".git/hooks"),
        };
        Ok((!names.is_empty()).then_some(CommitHooks { names, directory, on_host, project }))
    }
}

impl CommitHooks {
    /// Stores the hooks and the files beside them, and returns these as a sandbox should have them. A link to a file of
    /// the project stays a link, because the script may look for its neighbours.
    pub fn files(&self, blobs: &BlobStore) -> io::Result<Vec<FileChange>> {
        let mut files = Vec::new();
        let walk = ignore::WalkBuilder::new(&self.on_host).standard_filters(false).max_depth(Some(2)).build();
        for entry in walk {
            let path = entry.map_err(io::Error::other)?.into_path();
            let is_wanted = |file: &fs::Metadata| file.is_file() && file.len() <= MAX_FILE_BYTES;
            let Some(metadata) = path.metadata().ok().filter(is_wanted) else { continue };
            let real = path.canonicalize()?;
            let version = if path.is_symlink() && real.starts_with(&self.project) && !real.starts_with(&self.on_host) {
                FileVersion { kind: FileKind::Link, content: blobs.put(real.as_os_str().as_encoded_bytes())? }
            } else {
                FileVersion {
                    kind: FileKind::file(metadata.permissions().mode()),
                    content: blobs.put(fs::File::open(real)?)?,
                }
            };
            let name = path.strip_prefix(&self.on_host).map_err(io::Error::other)?;
            files.push(FileChange { path: self.directory.join(name), old: None, new: Some(version) });
        }
        Ok(files)
    }
}
