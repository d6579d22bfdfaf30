//! The list of what a base holds, and in which layer.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::shared::Shared;
use crate::domain::change::{Change, Digest, FileVersion};
use crate::domain::path::RelPath;
use crate::workspace::blobs::copy_hashing;
use crate::workspace::git::ObjectStore;
use crate::workspace::tree::{Status, Tree};

/// A base is a cache: one in another format is made anew, never migrated.
const FORMAT: u32 = 2;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Directory names, oldest first. This comes first so that it can be read alone.
    pub layers: Vec<String>,
    /// Layers are not synced, so they are whole only within the boot that wrote them.
    pub boot: String,
    #[serde(deserialize_with = "in_one_go")]
    pub files: BTreeMap<RelPath, Pinned>,
    pub directories: BTreeSet<RelPath>,
    /// Where some layer hides all that is below it, the real tree included.
    pub erased: BTreeSet<RelPath>,
    pub shared: Vec<Shared>,
    pub object_stores: Vec<ObjectStore>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Pinned {
    pub version: FileVersion,
    /// Of the real file.
    pub status: Status,
    /// The file had been at rest for long enough that any later write must alter its status.
    pub settled: bool,
    pub source: bool,
    pub layer: usize,
}

impl Manifest {
    /// `None` if the file is missing, damaged or of another format. A caller must never take that for an empty base.
    pub fn read(path: &Path) -> Option<Self> {
        let (format, manifest): (u32, Self) = postcard::from_bytes(&std::fs::read(path).ok()?).ok()?;
        (format == FORMAT).then_some(manifest)
    }

    /// Like [`Self::read`], for the names of the layers alone.
    pub fn read_layers(path: &Path) -> Option<Vec<String>> {
        let mut start = Vec::new();
        File::open(path).ok()?.take(4096).read_to_end(&mut start).ok()?;
        postcard::take_from_bytes::<(u32, Vec<String>)>(&start)
            .ok()
            .and_then(|((format, layers), _)| (format == FORMAT).then_some(layers))
    }

    /// Replaces the file, so that a link to the earlier one keeps its content.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let draft = path.with_extension("new");
        // In one piece, since postcard would hide why a write failed. The room is a guess that saves growing it.
        let bytes = postcard::to_extend(&(FORMAT, self), Vec::with_capacity(self.files.len() * 160));
        std::fs::write(&draft, bytes.map_err(io::Error::other)?)?;
        std::fs::rename(draft, path)
    }

    pub fn source_digest(&self, change: &Change) -> Digest {
        let changed: BTreeSet<_> = change.files.iter().map(|file| &file.path).collect();
        let kept = self
            .files
            .iter()
            .filter(|(path, it)| it.source && !changed.contains(path))
            .map(|(path, it)| (path, it.version));
        let mut source: Vec<_> =
            kept.chain(change.files.iter().filter_map(|file| Some((&file.path, file.new?)))).collect();
        source.sort_by_key(|(path, _)| *path);
        let mut hasher = blake3::Hasher::new();
        for some in source.chunks(1024) {
            let bytes = some.iter().try_fold(Vec::new(), |bytes, file| postcard::to_extend(file, bytes));
            // Encoding paths and hashes into memory cannot fail.
            hasher.update(&bytes.unwrap_or_default());
        }
        Digest(hasher.finalize())
    }
}

impl Pinned {
    /// Whether the real file, which now has `status`, is still this one. One that cannot be read is not.
    pub fn is_current(&self, tree: &Tree, path: &RelPath, status: &Status) -> bool {
        let hashed = || tree.content(path, self.version.form).and_then(|content| copy_hashing(content, io::sink()));
        *status == self.status && (self.settled || hashed().is_ok_and(|(digest, _)| digest == self.version.content))
    }
}

/// Sorted pairs make a map several times faster than inserting them does.
fn in_one_go<'de, D: serde::Deserializer<'de>>(from: D) -> Result<BTreeMap<RelPath, Pinned>, D::Error> {
    Vec::deserialize(from).map(|pairs: Vec<(RelPath, Pinned)>| pairs.into_iter().collect())
}
