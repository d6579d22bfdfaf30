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
    let source = base.manifest.files.iter().filter(|(_, file)| file.is_source);
    let entries: Vec<_> = source.map(|(path, file)| (path, fingerprint(file.version))).collect();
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
