//! A base's manifest: the list of its files, and of the layer that has each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::shared::SharedPath;
use crate::domain::change::{Change, Digest, FileVersion};
use crate::domain::path::RelPath;
use crate::workspace::blobs::copy_hashing;
use crate::workspace::git::ObjectStore;
use crate::workspace::tree::{FileMetadata, FileTree};

/// The version of the manifest's encoding. A base is a cache, so one in another format is rebuilt, never migrated.
const FORMAT: u32 = 2;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BaseManifest {
    /// The names of the layers' directories, oldest first. This field comes first so that it can be read alone.
    pub layers: Vec<String>,
    /// The id of the boot in which the layers were written. They are not synced, so after a reboot they may be
    /// incomplete.
    pub boot_id: String,
    #[serde(deserialize_with = "deserialize_sorted_map")]
    pub files: BTreeMap<RelPath, BaseFile>,
    pub directories: BTreeSet<RelPath>,
    /// The paths at which some layer hides everything in the layers below it, including the real tree.
    pub erased: BTreeSet<RelPath>,
    pub shared: Vec<SharedPath>,
    pub object_stores: Vec<ObjectStore>,
}

/// One file or symlink of a base.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct BaseFile {
    pub version: FileVersion,
    /// The metadata that the file had in the real tree.
    pub metadata: FileMetadata,
    /// Whether the file had last changed long enough before the scan that any later write must change its timestamps.
    pub is_settled: bool,
    /// Whether the file is tracked by git, or not ignored.
    pub is_source: bool,
    /// The index, in the manifest's list of layers, of the layer that has the content.
    pub layer: usize,
}

impl BaseManifest {
    /// Returns `None` if the file is missing, damaged or in another format. A caller must never treat that as an empty
    /// base.
    pub fn read(path: &Path) -> Option<Self> {
        let (format, manifest): (u32, Self) = postcard::from_bytes(&std::fs::read(path).ok()?).ok()?;
        (format == FORMAT).then_some(manifest)
    }

    /// Like [`Self::read`], but reads only the names of the layers.
    pub fn read_layers(path: &Path) -> Option<Vec<String>> {
        let mut start = Vec::new();
        File::open(path).ok()?.take(4096).read_to_end(&mut start).ok()?;
        let ((format, layers), _rest) = postcard::take_from_bytes::<(u32, Vec<String>)>(&start).ok()?;
        (format == FORMAT).then_some(layers)
    }

    /// Replaces the file at `path` by renaming, so that a hard link to the earlier manifest keeps its content.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let draft = path.with_extension("new");
        // The manifest is encoded in memory first, because postcard would hide why a write failed. The capacity is an
        // estimate.
        let bytes = postcard::to_extend(&(FORMAT, self), Vec::with_capacity(self.files.len() * 160));
        std::fs::write(&draft, bytes.map_err(io::Error::other)?)?;
        std::fs::rename(draft, path)
    }

    /// Returns a hash of the paths and versions of the source files as they are after `change`.
    pub fn source_digest(&self, change: &Change) -> Digest {
        let changed: BTreeSet<_> = change.files.iter().map(|file| &file.path).collect();
        let kept = self
            .files
            .iter()
            .filter(|(path, file)| file.is_source && !changed.contains(path))
            .map(|(path, file)| (path, file.version));
        let mut source: Vec<_> =
            kept.chain(change.files.iter().filter_map(|file| Some((&file.path, file.new?)))).collect();
        source.sort_by_key(|(path, _)| *path);
        let mut hasher = blake3::Hasher::new();
        for batch in source.chunks(1024) {
            let bytes = batch.iter().try_fold(Vec::new(), |bytes, (path, version)| {
                // This gives the same bytes as encoding the whole version, which would copy its hash byte by byte.
                let mut bytes = postcard::to_extend(&(path, version.kind), bytes)?;
                bytes.extend_from_slice(version.content.0.as_bytes());
                postcard::Result::Ok(bytes)
            });
            // Encoding paths and hashes into memory cannot fail.
            hasher.update(&bytes.unwrap_or_default());
        }
        Digest(hasher.finalize())
    }
}

impl BaseFile {
    /// Returns whether the file in the real `tree`, which now has `metadata`, is unchanged. A file that cannot be read
    /// counts as changed.
    pub fn is_current(&self, tree: &FileTree, path: &RelPath, metadata: &FileMetadata) -> bool {
        let hashed =
            || tree.open_content(path, self.version.kind).and_then(|content| copy_hashing(content, io::sink()));
        *metadata == self.metadata
            && (self.is_settled || hashed().is_ok_and(|(digest, _)| digest == self.version.content))
    }
}

/// Deserializes the map from its sorted pairs, which is several times faster than inserting them one by one.
fn deserialize_sorted_map<'de, D: serde::Deserializer<'de>>(from: D) -> Result<BTreeMap<RelPath, BaseFile>, D::Error> {
    Vec::deserialize(from).map(|pairs: Vec<(RelPath, BaseFile)>| pairs.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::change::{FileChange, FileKind};

    /// Stored runs hold this digest, so its encoding must not change.
    #[test]
    fn the_source_digest_is_the_hash_of_each_encoded_path_and_version() {
        let path = RelPath::new("src/a");
        let version = FileVersion { kind: FileKind::file(0o644), content: Digest::of(b"a") };
        let expected = Digest::of(&postcard::to_stdvec(&(&path, version)).unwrap());
        let change = Change::from_files(vec![FileChange { path, old: None, new: Some(version) }]);
        assert_eq!(BaseManifest::default().source_digest(&change), expected);
    }
}
