//! Lets git in a sandbox merge a branch that changes files which no run may write: `.checkrein/`, and the files that the
//! role hides. A sparse checkout leaves them out, so git merges them in its index alone.

use std::collections::{BTreeMap, BTreeSet};

use super::{Base, BaseHolder};
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::error::{ErrorContext, Result};
use crate::policy::files::is_reserved;
use crate::workspace::blobs::BlobStore;
use crate::workspace::git::history::GitHistory;
use crate::workspace::project::Project;

const PATTERNS_FILE: &str = ".git/info/sparse-checkout";

/// `.checkrein/` is present although the checkout leaves it out, and the last setting tells git to expect that.
const SETTINGS: &str =
    "[core]\nsparseCheckout = true\nsparseCheckoutCone = false\n[sparse]\nexpectFilesOutsideOfPatterns = true\n";

impl Base {
    /// Prepares this base, which was rewound to `commit`, for a merge of any of `others`. It stays as it is if they all
    /// have the same unwritable files, or if the user has a sparse checkout of their own.
    pub fn allow_merges(&mut self, project: &Project, holder: BaseHolder, commit: &str, others: &[&str]) -> Result<()> {
        let has = |path: &str| self.version(&RelPath::new(path)).is_some();
        if others.is_empty() || !has(".git/config") || has(PATTERNS_FILE) {
            return Ok(());
        }
        let history = GitHistory::open(&project.root, &project.submitter)?.with_cancel(&project.cancel);
        let unwritable = |commit: &&str| {
            let mut entries = history.entries(commit)?;
            entries.retain(|path, _| is_reserved(path) || project.policy.hides(path, false, true));
            Result::Ok(entries)
        };
        let own = unwritable(&commit)?;
        let theirs = others.iter().map(unwritable).collect::<Result<Vec<_>>>()?;
        if theirs.iter().all(|entries| *entries == own) {
            return Ok(());
        }
        let paths: BTreeSet<_> = theirs.iter().chain([&own]).flat_map(BTreeMap::keys).collect();
        let patterns = paths.into_iter().flat_map(pattern_without);
        let additions = [
            (".git/config", SETTINGS.into()),
            (".git/info/exclude", b"/.checkrein/\n".into()),
            (PATTERNS_FILE, b"/*\n".iter().copied().chain(patterns).collect::<Vec<_>>()),
        ];
        let mut append = || {
            let contents = tempfile::tempdir()?;
            let blobs = BlobStore::new(contents.path().into());
            let mut files = Vec::new();
            for (path, addition) in &additions {
                let path = RelPath::new(path);
                let old = self.read(&Change::default(), &path, &blobs)?.unwrap_or_default();
                let content = blobs.put(&[&old[..], b"\n", addition].concat()[..])?;
                files.push(FileChange {
                    path,
                    old: None,
                    new: Some(FileVersion { kind: FileKind::file(0o644), content }),
                });
            }
            self.add_change(project, holder, &Change::from_files(files), &blobs)
        };
        append().cannot("write git's files")
    }
}

/// Returns the line of a sparse checkout that leaves out `path`. No pattern can hold a line break, so `?` stands for it.
fn pattern_without(path: &RelPath) -> Vec<u8> {
    let mut line = b"!/".to_vec();
    for &byte in path.as_bytes() {
        match byte {
            b'\n' | b'\r' => line.push(b'?'),
            b'\\' | b'*' | b'?' | b'[' | b' ' => line.extend([b'\\', byte]),
            _ => line.push(byte),
        }
    }
    line.push(b'\n');
    line
}
