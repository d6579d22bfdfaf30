//! The listing of a base's source files. It outlives the base, so that a merge can tell which of the project's files
//! are new, and so may be renamed ones.

use std::collections::BTreeMap;
use std::io;

use crate::domain::change::{Change, Digest, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::workspace::base::Base;
use crate::workspace::blobs::BlobStore;

/// Each source file's path, with a [`fingerprint`] of its content.
pub(super) type SourceListing = BTreeMap<RelPath, u64>;

/// Returns a short hash that is equal for two files with the same content, or two links with the same target.
pub(super) fn fingerprint(version: FileVersion) -> u64 {
    let start = version.content.0.as_bytes().first_chunk().map_or(0, |start| u64::from_le_bytes(*start));
    if version.kind == FileKind::Link { !start } else { start }
}

/// Stores the listing of `base`, and returns its blob.
pub fn store(base: &Base, blobs: &BlobStore) -> io::Result<Digest> {
    store_with(base, &Change::default(), blobs)
}

/// Stores the listing of `base` as it is after `change`, and returns its blob.
pub fn store_with(base: &Base, change: &Change, blobs: &BlobStore) -> io::Result<Digest> {
    let kept = base.manifest.files.iter().filter(|(path, file)| file.is_source && change.file(path).is_none());
    let changed = change.files.iter().filter_map(|file| Some((&file.path, file.new?)));
    let source = kept.map(|(path, file)| (path, file.version)).chain(changed);
    let entries: Vec<_> = source.map(|(path, version)| (path, fingerprint(version))).collect();
    blobs.put(&postcard::to_stdvec(&entries).map_err(io::Error::other)?[..])
}

/// Reads a stored listing, and corrects it where `change` starts from other files, as a later step or an undo does.
pub(super) fn load(digest: Digest, change: &Change, blobs: &BlobStore) -> io::Result<SourceListing> {
    let entries: Vec<(RelPath, u64)> = postcard::from_bytes(&blobs.get(digest)?).map_err(io::Error::other)?;
    let mut listing = SourceListing::from_iter(entries);
    for file in &change.files {
        match file.old {
            Some(old) => listing.insert(file.path.clone(), fingerprint(old)),
            None => listing.remove(&file.path),
        };
    }
    Ok(listing)
}
