//! What a run made different: contents, modes and links, never times.

pub mod commit_message;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::path::RelPath;

/// Sorted by path. Each entry names its old and new content, so a change outlives its base.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub files: Vec<FileChange>,
    /// Only in what is written to a project: the modes of the directories that it may leave empty, for whatever brings them back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub directories: Vec<(RelPath, u32)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: RelPath,
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
}

/// What stands at a path. A link's content is its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    pub form: FileKind,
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

named_enum!(Touch { Write = "write", Delete = "delete" });

named_enum!(FileStatus { Added = "added", Modified = "modified", Deleted = "deleted" });

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeSize {
    pub files: usize,
    pub lines_added: usize,
    pub lines_removed: usize,
}

/// What this run starts with of an earlier one's change.
#[derive(Debug, Clone, Default)]
pub struct CarriedChange {
    pub from: String,
    /// Each path, with how it stands.
    pub conflicts: Vec<(String, &'static str)>,
    pub dropped: Vec<String>,
}

impl CarriedChange {
    /// The paths that did not merge cleanly.
    pub fn unmerged(&self) -> Vec<&String> {
        self.conflicts.iter().map(|(path, _)| path).chain(&self.dropped).collect()
    }
}

impl FileKind {
    /// Set-id bits never travel, and a file always stays readable to its owner.
    pub fn file(mode: u32) -> Self {
        Self::File { mode: mode & 0o777 | 0o400 }
    }
}

impl FileChange {
    pub fn touch(&self) -> Touch {
        if self.new.is_some() { Touch::Write } else { Touch::Delete }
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
    /// The change that takes this one back.
    pub fn inverse(&self) -> Self {
        let files = self.files.iter().map(|file| FileChange { path: file.path.clone(), old: file.new, new: file.old });
        Self { files: files.collect(), directories: self.directories.clone() }
    }

    pub fn of(files: Vec<FileChange>) -> Self {
        Self { files, directories: Vec::new() }
    }

    /// This change and then `next`, as one.
    pub fn then(&self, next: &Self) -> Self {
        let mut files: BTreeMap<_, _> = self.files.iter().map(|file| (&file.path, file.clone())).collect();
        for file in &next.files {
            files.entry(&file.path).and_modify(|earlier| earlier.new = file.new).or_insert_with(|| file.clone());
        }
        Self::of(files.into_values().filter(|file| file.old != file.new).collect())
    }

    /// What is left of this change once `taken`, which is from the same base, has been made.
    pub fn since(&self, taken: &Self) -> Self {
        taken.inverse().then(self)
    }

    pub fn file(&self, path: &RelPath) -> Option<&FileChange> {
        self.files.get(self.files.binary_search_by(|file| file.path.cmp(path)).ok()?)
    }

    pub fn contents(&self) -> impl Iterator<Item = Digest> {
        self.files.iter().flat_map(|file| [file.old, file.new]).flatten().map(|version| version.content)
    }

    /// Of what it leaves at each path.
    pub fn digest(&self) -> Digest {
        let mut hasher = blake3::Hasher::new();
        self.files
            .iter()
            .for_each(|file| _ = hasher.update(&postcard::to_stdvec(&(&file.path, file.new)).unwrap_or_default()));
        Digest(hasher.finalize())
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes))
    }

    /// Enough of the hash to name a directory.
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
