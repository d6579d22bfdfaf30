//! Writes a change as a patch that `git apply` accepts.

use std::io::{self, Write};

use super::blobs::BlobStore;
use super::diff;
use crate::domain::change::{FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;

/// Writes one file's part of the patch.
pub fn write(file: &FileChange, blobs: &BlobStore, out: &mut impl Write) -> io::Result<()> {
    match (file.old, file.new) {
        // git writes a file that became a link, or the reverse, as a deletion and an addition.
        (Some(old), Some(new)) if (old.kind == FileKind::Link) != (new.kind == FileKind::Link) => {
            write_file(&FileChange { new: None, ..file.clone() }, blobs, out)?;
            write_file(&FileChange { old: None, ..file.clone() }, blobs, out)
        }
        _ => write_file(file, blobs, out),
    }
}

fn write_file(file: &FileChange, blobs: &BlobStore, out: &mut impl Write) -> io::Result<()> {
    let (old, new) = diff::contents(file, blobs)?;
    let (old_mode, new_mode) = (file.old.map(git_mode), file.new.map(git_mode));
    if old_mode == new_mode && old == new {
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
    if old == new {
        return Ok(());
    }
    let is_text = diff::is_text(&old) && diff::is_text(&new);
    let digits = if is_text { 12 } else { 40 };
    let id = |version: Option<FileVersion>, content: &[u8]| version.map_or("0".repeat(40), |_| object_id(content));
    let same_mode = match old_mode {
        Some(mode) if old_mode == new_mode => format!(" {mode}"),
        _ => String::new(),
    };
    writeln!(out, "index {:.digits$}..{:.digits$}{same_mode}", id(file.old, &old), id(file.new, &new))?;
    if !is_text {
        writeln!(out, "GIT binary patch")?;
        write_literal(&new, out)?;
        return write_literal(&old, out);
    }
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

/// Returns git's SHA-1 id for a blob with this content.
fn object_id(content: &[u8]) -> String {
    let mut hasher = sha1_smol::Sha1::from(format!("blob {}\0", content.len()));
    hasher.update(content);
    hasher.digest().to_string()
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
fn write_literal(content: &[u8], out: &mut impl Write) -> io::Result<()> {
    const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content)?;
    writeln!(out, "literal {}", content.len())?;
    for chunk in encoder.finish()?.chunks(52) {
        let mut line = vec![DIGITS[9 + chunk.len()]];
        for group in chunk.chunks(4) {
            let value = (0..4).fold(0, |value, index| value << 8 | usize::from(group.get(index).copied().unwrap_or(0)));
            line.extend((0..5).rev().map(|power| DIGITS[value / 85_usize.pow(power) % 85]));
        }
        line.push(b'\n');
        out.write_all(&line)?;
    }
    writeln!(out)
}
