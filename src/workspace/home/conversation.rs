//! Stores the files in which an agent keeps its conversation when a run ends, and restores them so that a retry can
//! resume it.

use std::io;

use super::{SandboxHome, relative_to_home};
use crate::domain::change::Digest;
use crate::domain::path::RelPath;
use crate::workspace::blobs::BlobStore;
use crate::workspace::tree::EntryKind;

const MAX_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 10_000;

/// Stores the files under `paths` in HOME, and returns the hash of a blob that lists them. Returns `None` if there are
/// no files, or too many to keep them all.
pub fn store(home: &SandboxHome, paths: &[String], blobs: &BlobStore) -> io::Result<Option<Digest>> {
    let tree = &home.0;
    let mut pending = Vec::new();
    for path in paths.iter().map(|path| relative_to_home(path)) {
        if let Some(metadata) = tree.metadata(&path)? {
            pending.push((path, metadata));
        }
    }
    let mut files = Vec::new();
    let mut bytes = 0u64;
    let mut entries = 0;
    while let Some((path, metadata)) = pending.pop() {
        bytes = bytes.saturating_add(metadata.size);
        entries += 1;
        if bytes > MAX_BYTES || entries > MAX_ENTRIES {
            return Ok(None);
        }
        match metadata.kind {
            EntryKind::Directory => pending.extend(tree.entries(&path)?),
            EntryKind::File => files.push((blobs.put(tree.open_file(&path)?)?, path, metadata.modified)),
            _ => {}
        }
    }
    if files.is_empty() {
        return Ok(None);
    }
    Ok(Some(blobs.put(&serde_json::to_vec(&files)?[..])?))
}

/// What `restore` has found out about a conversation.
pub struct RestoredConversation {
    /// The UUID that names the newest file, of those that are named by one.
    pub id: Option<String>,
}

/// Writes the files in the blob `list` back into HOME. Their times are restored too, because agents find their latest
/// conversation by time.
pub fn restore(home: &SandboxHome, list: Digest, blobs: &BlobStore) -> io::Result<RestoredConversation> {
    let files: Vec<(Digest, RelPath, (i64, u32))> = serde_json::from_slice(&blobs.get(list)?)?;
    let ids = files.iter().filter_map(|(_, path, modified)| Some((*modified, uuid_in_name(path)?)));
    let id = ids.max().map(|(_, id)| id);
    for (content, path, modified) in files {
        home.write(&path, 0o600, &blobs.get(content)?)?;
        home.0.set_modified(&path, modified)?;
    }
    Ok(RestoredConversation { id })
}

fn uuid_in_name(path: &RelPath) -> Option<String> {
    let stem = path.as_path().file_stem()?.to_str()?;
    let has_only_digits = stem.chars().all(|character| character == '-' || character.is_ascii_hexdigit());
    (has_only_digits && stem.split('-').map(str::len).eq([8, 4, 4, 4, 12])).then(|| stem.to_owned())
}
