//! The files in which an agent keeps its conversation, stored when its run ends so that a retry can resume it.

use std::io;

use super::{Home, below_home};
use crate::domain::change::Digest;
use crate::domain::path::RelPath;
use crate::workspace::blobs::Blobs;
use crate::workspace::tree::Kind;

const MOST_BYTES: u64 = 256 << 20;
const MOST_ENTRIES: usize = 10_000;

/// Gives the blob that lists them. `None` if there are none, or too many for all to be kept.
pub fn store(home: &Home, paths: &[String], blobs: &Blobs) -> io::Result<Option<Digest>> {
    let tree = &home.0;
    let mut pending = Vec::new();
    for path in paths.iter().map(|path| below_home(path)) {
        pending.extend(tree.status(&path)?.map(|status| (path, status)));
    }
    let (mut files, mut bytes, mut entries) = (Vec::new(), 0u64, 0);
    while let Some((path, status)) = pending.pop() {
        (bytes, entries) = (bytes.saturating_add(status.size), entries + 1);
        match status.kind {
            _ if bytes > MOST_BYTES || entries > MOST_ENTRIES => return Ok(None),
            Kind::Directory => pending.extend(tree.entries(&path)?),
            Kind::File => files.push((blobs.put(tree.file(&path)?)?, path, status.modified)),
            _ => {}
        }
    }
    (!files.is_empty()).then(|| blobs.put(&serde_json::to_vec(&files)?[..])).transpose()
}

/// Times are kept, since agents find their latest conversation by them.
pub fn restore(home: &Home, list: Digest, blobs: &Blobs) -> io::Result<()> {
    let files: Vec<(Digest, RelPath, (i64, u32))> = serde_json::from_slice(&blobs.get(list)?)?;
    files.iter().try_for_each(|(content, path, modified)| {
        home.write(path, 0o600, &blobs.get(*content)?).and_then(|()| home.0.set_modified(path, *modified))
    })
}
