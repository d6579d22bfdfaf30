//! Writes a change as a patch that `git apply` accepts.

use std::io::{self, Read, Write};

use super::blobs::BlobStore;
use super::diff;
use super::git::history::sha1_blob_id;
use crate::domain::change::{Digest, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;

const NO_OBJECT: &str = "0000000000000000000000000000000000000000";

/// What a patch says about a file that is binary or very large.
#[derive(Clone, Copy, PartialEq)]
pub enum BinaryFiles {
    /// It has the whole content, so that the patch applies.
    Whole,
    /// It has one line that names the file, for a reader.
    Named,
}

/// Writes one file's part of the patch.
pub fn write(file: &FileChange, blobs: &BlobStore, binary_files: BinaryFiles, out: &mut dyn Write) -> io::Result<()> {
    match (file.old, file.new) {
        // git writes a file that became a link, or the reverse, as a deletion and an addition.
        (Some(old), Some(new)) if (old.kind == FileKind::Link) != (new.kind == FileKind::Link) => {
            write_file(&FileChange { new: None, ..file.clone() }, blobs, binary_files, out)?;
            write_file(&FileChange { old: None, ..file.clone() }, blobs, binary_files, out)
        }
        _ => write_file(file, blobs, binary_files, out),
    }
}

fn write_file(file: &FileChange, blobs: &BlobStore, binary_files: BinaryFiles, out: &mut dyn Write) -> io::Result<()> {
    let (old, new) = diff::contents(file, blobs)?;
    let (old_mode, new_mode) = (file.old.map(git_mode), file.new.map(git_mode));
    let digest = |version: Option<FileVersion>| version.map_or(Digest::of(b""), |version| version.content);
    let has_same_content = digest(file.old) == digest(file.new);
    if old_mode == new_mode && has_same_content {
        return Ok(());
    }
    let (old_name, new_name) = (quoted("a", &file.path), quoted("b", &file.path));
    writeln!(out, "diff --git {old_name} {new_name}")?;
    match (old_mode, new_mode) {
        (None, Some(mode)) => writeln!(out, "new file mode {mode}")?,
        (Some(mode), None) => writeln!(out, "deleted file mode {mode}")?,
        (Some(old), Some(new)) if old != new => writeln!(out, "old mode {old}\nnew mode {new}")?,
        _ => {}
    }
    if has_same_content {
        return Ok(());
    }
    let same_mode = match old_mode {
        Some(mode) if old_mode == new_mode => format!(" {mode}"),
        _ => String::new(),
    };
    if !(diff::is_text(&old) && diff::is_text(&new)) {
        if binary_files == BinaryFiles::Named {
            return writeln!(out, "Binary files {old_name} and {new_name} differ");
        }
        let id = |version: Option<FileVersion>| match version {
            Some(FileVersion { content, .. }) => sha1_blob_id(blobs.size(content)?, blobs.open(content)?),
            None => Ok(NO_OBJECT.into()),
        };
        writeln!(out, "index {}..{}{same_mode}\nGIT binary patch", id(file.old)?, id(file.new)?)?;
        for version in [file.new, file.old] {
            match version {
                Some(FileVersion { content, .. }) => {
                    write_literal(blobs.size(content)?, &mut blobs.open(content)?, out)?
                }
                None => write_literal(0, &mut io::empty(), out)?,
            }
        }
        return Ok(());
    }
    let id = |version: Option<FileVersion>, text: &[u8]| match version {
        Some(_) => sha1_blob_id(text.len() as u64, text),
        None => Ok(NO_OBJECT.into()),
    };
    writeln!(out, "index {:.12}..{:.12}{same_mode}", id(file.old, &old)?, id(file.new, &new)?)?;
    // A tab marks the end of a name that contains spaces, since a date may follow the name.
    let side = |version: Option<FileVersion>, name: &str| match version {
        None => "/dev/null".to_owned(),
        Some(_) if name.contains(' ') => format!("{name}\t"),
        Some(_) => name.to_owned(),
    };
    writeln!(out, "--- {}\n+++ {}", side(file.old, &old_name), side(file.new, &new_name))?;
    for hunk in diff::hunks(&old, &new) {
        writeln!(out, "{}", hunk.heading)?;
        for (mark, line) in hunk.lines {
            out.write_all(&[mark])?;
            out.write_all(line)?;
            if !line.ends_with(b"\n") {
                out.write_all(b"\n\\ No newline at end of file\n")?;
            }
        }
    }
    Ok(())
}

fn git_mode(version: FileVersion) -> &'static str {
    match version.kind {
        FileKind::Link => "120000",
        FileKind::File { mode } if mode & 0o100 != 0 => "100755",
        FileKind::File { .. } => "100644",
    }
}

/// Returns `side/path` as git writes it in a patch: in quotes and with octal escapes if it has unusual bytes.
fn quoted(side: &str, path: &RelPath) -> String {
    let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && !b"\"\\".contains(byte);
    if path.as_bytes().iter().all(is_plain) {
        return format!("{side}/{path}");
    }
    let escape = |byte: &u8| if is_plain(byte) { char::from(*byte).to_string() } else { format!("\\{byte:03o}") };
    format!("\"{side}/{}\"", path.as_bytes().iter().map(escape).collect::<String>())
}

/// Writes `content` in git's binary patch format: compressed with zlib, and encoded in base 85, in lines that each
/// begin with a letter for their length.
fn write_literal(size: u64, content: &mut dyn Read, out: &mut dyn Write) -> io::Result<()> {
    const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    const BYTES_PER_LINE: usize = 52;
    writeln!(out, "literal {size}")?;
    let mut compressed = flate2::read::ZlibEncoder::new(content, flate2::Compression::fast());
    let mut block = Vec::new();
    let mut lines = Vec::new();
    while (&mut compressed).take(1000 * BYTES_PER_LINE as u64).read_to_end(&mut block)? > 0 {
        for chunk in block.chunks(BYTES_PER_LINE) {
            lines.push(DIGITS[9 + chunk.len()]);
            for group in chunk.chunks(4) {
                let mut padded = [0; 4];
                padded[..group.len()].copy_from_slice(group);
                let mut value = u32::from_be_bytes(padded);
                let mut digits = [0; 5];
                for digit in digits.iter_mut().rev() {
                    *digit = DIGITS[(value % 85) as usize];
                    value /= 85;
                }
                lines.extend_from_slice(&digits);
            }
            lines.push(b'\n');
        }
        out.write_all(&lines)?;
        block.clear();
        lines.clear();
    }
    writeln!(out)
}
