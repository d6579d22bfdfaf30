//! Paths inside a project.

use std::ffi::OsStr;
use std::fmt;
use std::ops::Bound::{self, Excluded, Unbounded};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A path relative to a project's root. Its components may hold any bytes, and are joined by `/`. The root itself is
/// the empty path.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelPath(Vec<u8>);

impl RelPath {
    pub fn root() -> Self {
        Self::default()
    }

    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().to_vec())
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub fn join(&self, name: impl AsRef<OsStr>) -> Self {
        let mut bytes = Vec::with_capacity(self.0.len() + 1 + name.as_ref().len());
        bytes.extend_from_slice(&self.0);
        if !bytes.is_empty() {
            bytes.push(b'/');
        }
        bytes.extend_from_slice(name.as_ref().as_bytes());
        Self(bytes)
    }

    /// Returns the last component.
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(self.0.rsplit(|byte| *byte == b'/').next().unwrap_or_default())
    }

    /// Returns the directory that holds this path. The root is its own parent.
    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.iter().rposition(|byte| *byte == b'/').unwrap_or(0)].to_vec())
    }

    /// Returns whether both paths are in the same directory.
    pub fn has_same_parent(&self, other: &Self) -> bool {
        self.0[..self.0.len() - self.name().len()] == other.0[..other.0.len() - other.name().len()]
    }

    /// Returns the directories between the root and this path, outermost first. Neither the root nor the path itself is
    /// included.
    pub fn directories(&self) -> impl DoubleEndedIterator<Item = Self> + '_ {
        self.0.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(end, _)| Self::new(&self.0[..end]))
    }

    pub fn components(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|byte| *byte == b'/')
    }

    /// Returns whether this path is `directory` or is inside it.
    pub fn is_within(&self, directory: &Self) -> bool {
        directory.is_root()
            || self.0.strip_prefix(&directory.0[..]).is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
    }

    /// Returns the bounds that select everything inside this directory from a sorted collection of paths.
    pub fn descendant_range(&self) -> (Bound<Self>, Bound<Self>) {
        if self.is_root() {
            return (Excluded(Self::root()), Unbounded);
        }
        let followed_by = |last: u8| Self([&self.0[..], &[last]].concat());
        (Excluded(followed_by(b'/')), Excluded(followed_by(b'/' + 1)))
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_path().fmt(f)
    }
}

/// In JSON a path is a string, or an array of bytes when it is not UTF-8.
impl Serialize for RelPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable()
            && let Ok(text) = std::str::from_utf8(&self.0)
        {
            return serializer.serialize_str(text);
        }
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for RelPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum JsonPath {
            Text(String),
            Bytes(Vec<u8>),
        }
        if !deserializer.is_human_readable() {
            return <&[u8]>::deserialize(deserializer).map(Self::new);
        }
        Ok(match JsonPath::deserialize(deserializer)? {
            JsonPath::Text(text) => Self(text.into_bytes()),
            JsonPath::Bytes(bytes) => Self(bytes),
        })
    }
}

/// Resolves the `.` and `..` components of a path without reading the disk.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = normalized.pop(),
            part => normalized.push(part),
        }
    }
    normalized
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_range_of_a_directory_leaves_out_names_that_only_start_alike() {
        let paths: BTreeSet<_> = ["a", "a.txt", "a/b", "a/b/c", "a0", "ab"].map(RelPath::new).into();
        let below: Vec<_> = paths.range(RelPath::new("a").descendant_range()).map(ToString::to_string).collect();
        assert_eq!(below, ["a/b", "a/b/c"]);
        assert_eq!(paths.range(RelPath::root().descendant_range()).count(), 6);
        assert!(!RelPath::new("ab").is_within(&RelPath::new("a")));
    }

    #[test]
    fn names_that_are_not_utf8_survive_json() {
        let path = RelPath::new(b"caf\xe9/x");
        assert_eq!(serde_json::from_str::<RelPath>(&serde_json::to_string(&path).unwrap()).unwrap(), path);
    }
}
