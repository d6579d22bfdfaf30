//! Finds the flags of a change: warnings about files that deserve a closer look in review.

use std::collections::HashMap;
use std::io::{self, Read};

use crate::domain::change::{Change, Digest, FileChange, FileVersion};
use crate::domain::review::{ChangeFlag, FlagKind};
use crate::error::{ErrorContext, Result};
use crate::os::parallel;
use crate::policy::mask::Masker;
use crate::policy::risks;
use crate::secrets;
use crate::workspace::blobs::BlobStore;
use crate::workspace::diff;

const MAX_FLAGS: usize = 200;

/// A very large file is searched for secrets in pieces of this size, which overlap by more than any secret's length.
const WINDOW_BYTES: usize = 1 << 20;
const OVERLAP_BYTES: usize = 32 << 10;

/// Returns the change's flags. Those that block an automatic apply come first.
pub fn for_change(change: &Change, blobs: &BlobStore) -> Result<Vec<ChangeFlag>> {
    let masker = secrets::masker().clone();
    let mut flags =
        parallel::try_map(&change.files, |file| for_file(file, blobs, &masker)).cannot("read the change")?.concat();
    flags.sort_by_key(|flag| !flag.blocks_auto_apply);
    flags.truncate(MAX_FLAGS);
    Ok(flags)
}

fn for_file(file: &FileChange, blobs: &BlobStore, masker: &Masker) -> io::Result<Vec<ChangeFlag>> {
    let (old, new) = diff::contents(file, blobs)?;
    let mut flags = risks::flags(file, &old, &new, masker);
    if diff::is_cut(&new)
        && flags.iter().all(|flag| flag.kind != FlagKind::Secret)
        && let Some(line) = line_of_new_secret(file, blobs, masker)?
    {
        flags.push(risks::flag_for_secret_at(&file.path, line));
    }
    Ok(flags)
}

/// Returns the line of the first secret that `file` gains, without holding either of its versions in memory.
fn line_of_new_secret(file: &FileChange, blobs: &BlobStore, masker: &Masker) -> io::Result<Option<usize>> {
    let secrets_in = |version: Option<FileVersion>| match version {
        Some(version) => lines_of_secrets(blobs.open(version.content)?, masker),
        None => Ok(HashMap::new()),
    };
    let mut added = secrets_in(file.new)?;
    if !added.is_empty() {
        let old = secrets_in(file.old)?;
        added.retain(|secret, _| !old.contains_key(secret));
    }
    Ok(added.into_values().min())
}

/// Returns the hash of each secret in `content`, with the first line that has it.
fn lines_of_secrets(mut content: impl Read, masker: &Masker) -> io::Result<HashMap<Digest, usize>> {
    let count_lines = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == b'\n').count();
    let mut secrets = HashMap::new();
    let mut window = Vec::new();
    // The bytes before `start` have been searched already. They stay to show whether a token begins a word.
    let mut start = 0;
    let mut line = 1;
    loop {
        let is_last = (&mut content).take(WINDOW_BYTES as u64).read_to_end(&mut window)? < WINDOW_BYTES;
        // A secret near the end may be incomplete, so it is left for the next window.
        let end = if is_last { window.len() } else { window.len() - OVERLAP_BYTES };
        for secret in risks::find_secrets(&window, masker) {
            if (start..end).contains(&secret.start) {
                line += count_lines(&window[start..secret.start]);
                start = secret.start;
                secrets.entry(Digest::of(&window[secret])).or_insert(line);
            }
        }
        if is_last {
            return Ok(secrets);
        }
        line += count_lines(&window[start..end]);
        window.drain(..end - OVERLAP_BYTES);
        start = OVERLAP_BYTES;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_look_like_a_login_are_no_secret_in_a_binary_file() {
        let count = |content: &[u8]| lines_of_secrets(content, &Masker::default()).unwrap().len();
        assert_eq!(count(b"\0://\xf1:\x81\x90\xffa@"), 0);
        assert_eq!(count(b"\0://me:word@"), 1);
        assert_eq!(count(b"://me:caf\xe9@"), 1);
    }

    #[test]
    fn a_secret_is_found_whole_wherever_a_window_ends() {
        let token = format!("ghp_{}", "a".repeat(36));
        for edge in [WINDOW_BYTES - OVERLAP_BYTES, WINDOW_BYTES] {
            for offset in [edge - 20, edge] {
                let content = format!("{}{token}\n{}", "\n".repeat(offset), " ".repeat(WINDOW_BYTES));
                let found = lines_of_secrets(content.as_bytes(), &Masker::default()).unwrap();
                assert_eq!(found, HashMap::from([(Digest::of(token.as_bytes()), offset + 1)]));
            }
        }
    }
}
