//! A change is the difference that a run made to a project's files. It covers contents, modes and links, but not times.

pub mod commit_message;
pub mod conflict;
pub mod markers;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::path::RelPath;

/// The changed files, sorted by path. Each entry names its old and new content, so a change stays usable after its base
/// is gone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub files: Vec<FileChange>,
    /// The modes of the directories that the change may leave empty, so that an undo can restore them. This is set only
    /// in a change that is written to a project.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub directories: Vec<(RelPath, u32)>,
}

/// The change to one path. `old` is `None` for an added file, and `new` is `None` for a deleted one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: RelPath,
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
}

/// One version of a file or a symbolic link. A link's content is its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    #[serde(rename = "form")]
    pub kind: FileKind,
    pub content: Digest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    File { mode: u32 },
    Link,
}

/// A BLAKE3 hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(pub blake3::Hash);

named_enum!(
/// What is done to a file.
FileOp { Write = "write", Delete = "delete" }
);

named_enum!(FileStatus { Added = "added", Modified = "modified", Deleted = "deleted" });

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeSize {
    pub files: usize,
    pub lines_added: usize,
    pub lines_removed: usize,
}

/// Describes how a change that a run inherits from an earlier run was merged onto the new base. Other merges use this
/// type only to collect their conflicts, and leave `from` empty.
#[derive(Debug, Clone, Default)]
pub struct CarriedChange {
    /// The id of the earlier run.
    pub from: String,
    /// Each path that conflicts with the project, with a description of the conflict.
    pub conflicts: Vec<(String, &'static str)>,
    /// The paths that were left out of the inherited change.
    pub dropped: Vec<String>,
}

impl CarriedChange {
    /// Returns the paths that did not merge cleanly.
    pub fn unmerged(&self) -> Vec<&String> {
        self.conflicts.iter().map(|(path, _)| path).chain(&self.dropped).collect()
    }
}

impl FileKind {
    /// Returns the kind of a regular file. The setuid, setgid and sticky bits are dropped, and the owner can always
    /// read the file.
    pub fn file(mode: u32) -> Self {
        Self::File { mode: mode & 0o777 | 0o400 }
    }
}

impl FileChange {
    pub fn file_op(&self) -> FileOp {
        if self.new.is_some() { FileOp::Write } else { FileOp::Delete }
    }

    pub fn status(&self) -> FileStatus {
        match (self.old, self.new) {
            (None, _) => FileStatus::Added,
            (_, None) => FileStatus::Deleted,
            _ => FileStatus::Modified,
        }
    }
}

impl Change {
    /// Returns the change that reverses this one.
    pub fn inverse(&self) -> Self {
        let files = self.files.iter().map(|file| FileChange { path: file.path.clone(), old: file.new, new: file.old });
        Self { files: files.collect(), directories: self.directories.clone() }
    }

    pub fn from_files(files: Vec<FileChange>) -> Self {
        Self { files, directories: Vec::new() }
    }

    /// Returns one change that has the effect of this change followed by `next`.
    pub fn then(&self, next: &Self) -> Self {
        self.then_keeping_paths(next).without_unchanged()
    }

    /// Does the same as [`Self::then`], but keeps an entry for each file that ends up unchanged.
    pub fn then_keeping_paths(&self, next: &Self) -> Self {
        let mut files: BTreeMap<_, _> = self.files.iter().map(|file| (&file.path, file.clone())).collect();
        for file in &next.files {
            files.entry(&file.path).and_modify(|earlier| earlier.new = file.new).or_insert_with(|| file.clone());
        }
        Self::from_files(files.into_values().collect())
    }

    pub fn without_unchanged(mut self) -> Self {
        self.files.retain(|file| file.old != file.new);
        self
    }

    /// Returns what is left of this change once `applied` has been applied. Both must start from the same base.
    pub fn since(&self, applied: &Self) -> Self {
        applied.inverse().then(self)
    }

    /// Returns the change to `path`, if there is one.
    pub fn file(&self, path: &RelPath) -> Option<&FileChange> {
        self.files.get(self.files.binary_search_by(|file| file.path.cmp(path)).ok()?)
    }

    /// Returns the digest of every old and new version, which are the blobs that the change needs.
    pub fn contents(&self) -> impl Iterator<Item = Digest> {
        self.files.iter().flat_map(|file| [file.old, file.new]).flatten().map(|version| version.content)
    }

    /// Returns a hash of each path and its new version. The old versions do not affect it.
    pub fn digest(&self) -> Digest {
        let mut hasher = blake3::Hasher::new();
        for file in &self.files {
            hasher.update(&postcard::to_stdvec(&(&file.path, file.new)).unwrap_or_default());
        }
        Digest(hasher.finalize())
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes))
    }

    /// Returns the first 16 hex digits, which are enough to name a directory.
    pub fn short(&self) -> String {
        self.0.to_hex()[..16].to_owned()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.as_bytes().serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            blake3::Hash::from_hex(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
        } else {
            <[u8; 32]>::deserialize(deserializer).map(|bytes| Self(bytes.into()))
        }
    }
}

impl fmt::Display for ChangeSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "+{} -{}", self.lines_added, self.lines_removed)
    }
}
