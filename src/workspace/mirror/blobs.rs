//! Mirrors the contents of a change from one blob store to another.

use std::io;
use std::os::unix::net::UnixStream;

use super::{Entry, FileEntry, Incoming, Listing, OutgoingFile};
use crate::domain::change::{Change, FileKind};
use crate::domain::path::RelPath;
use crate::workspace::blobs::BlobStore;

pub fn send(stream: &UnixStream, change: &Change, blobs: &BlobStore) -> io::Result<()> {
    let entry = |id| Entry::File(FileEntry { kind: FileKind::file(0), id, is_source: false });
    let listing = change.contents().map(|digest| (RelPath::new(digest.to_string()), entry(digest))).collect();
    super::send(stream, &listing, |_, file| {
        Ok(Some(OutgoingFile { content: Box::new(blobs.open(file.id)?), modified: (0, 0) }))
    })
}

pub fn receive(stream: &UnixStream, blobs: &BlobStore) -> io::Result<()> {
    Incoming::compare(stream, &Listing::new())?
        .receive(|_, file| blobs.stored_size(file.id) == 0, |_, _, _, content| blobs.put(content).map(drop))
}
