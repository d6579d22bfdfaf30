//! The built-in agent's file tools. They work only on the project's own files, because a write to `.git` or HOME could
//! make git run a program.

use std::fs;
use std::path::{Component, Path, PathBuf};

use regex::RegexBuilder;

use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};

const MAX_FILE_BYTES: u64 = 8 << 20;
const PAGE_BYTES: usize = 20_000;
const MAX_LISTED_LINES: usize = 300;

/// Returns one page of a file's text, starting at `first_line`, which counts from 1.
pub fn read(path: &str, first_line: usize) -> Result<String> {
    let text = read_text(&resolve_in_project(path)?)?;
    let mut page = String::new();
    for (line, number) in text.split_inclusive('\n').zip(1..).skip(first_line.saturating_sub(1)) {
        if !page.is_empty() && page.len() + line.len() > PAGE_BYTES {
            return Ok(format!("{page}[there is more: read it from line {number}]"));
        }
        page += line;
    }
    Ok(page)
}

/// Writes `content` as the whole file or, if `replace` is given, in place of the only occurrence of that text.
pub fn write(path: &str, content: &str, replace: Option<&str>) -> Result<String> {
    let file = resolve_in_project(path)?;
    let text = if let Some(old) = replace {
        let text = read_text(&file)?;
        let count = text.matches(old).count();
        if count != 1 {
            return Err(Error::refused(format!("that text is in {path} {count} times, and must be there once")));
        }
        text.replacen(old, content, 1)
    } else if file.exists() && !file.is_file() {
        return Err(Error::refused(format!("{path} is not a file")));
    } else {
        content.to_owned()
    };
    let written = fs::create_dir_all(file.parent().unwrap_or(&file)).and_then(|()| fs::write(&file, text));
    match written {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
            Err(Error::refused(format!("your role may not write {path}")))
        }
        written => written.cannot(format_args!("write {path}")).map(|()| format!("wrote {path}")),
    }
}

/// Lists the files under `directory` that are not ignored.
pub fn list(directory: &str) -> Result<String> {
    Ok(join_limited(walk(directory)?.map(|(name, _)| name)))
}

/// Lists the lines that match the regular expression `pattern` in the files under `directory`.
pub fn search(pattern: &str, directory: &str) -> Result<String> {
    let regex =
        RegexBuilder::new(pattern).size_limit(1 << 22).build().map_err(|error| Error::usage(error.to_string()))?;
    let matches = |(name, file): (String, PathBuf)| {
        // A file that is binary, too large or unreadable has no matches.
        let text = read_text(&file).unwrap_or_default();
        let lines = text.lines().zip(1..).filter(|(line, _)| regex.is_match(line)).take(MAX_LISTED_LINES + 1);
        lines.map(|(line, number)| format!("{name}:{number}: {}", text::shorten(line, 200))).collect::<Vec<_>>()
    };
    Ok(join_limited(walk(directory)?.flat_map(matches)))
}

/// Joins `lines`, and replaces those beyond the limit with a hint.
fn join_limited(lines: impl Iterator<Item = String>) -> String {
    let mut lines: Vec<_> = lines.take(MAX_LISTED_LINES + 1).collect();
    if let Some(line) = lines.get_mut(MAX_LISTED_LINES) {
        *line = "[there is more: name a directory]".into();
    }
    lines.join("\n")
}

/// Returns each file under `directory` that is not ignored, as its path from the project's root and its absolute path.
fn walk(directory: &str) -> Result<impl Iterator<Item = (String, PathBuf)> + use<>> {
    let root = resolve_in_project("")?;
    let start = resolve_in_project(directory)?;
    start.metadata().cannot(format_args!("read {directory}"))?;
    let mut walk = ignore::WalkBuilder::new(start);
    walk.hidden(false).require_git(false).sort_by_file_name(Ord::cmp).filter_entry(|entry| entry.file_name() != ".git");
    let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    Ok(files.map(move |file| {
        (file.path().strip_prefix(&root).unwrap_or(file.path()).display().to_string(), file.into_path())
    }))
}

fn read_text(file: &Path) -> Result<String> {
    let name = file.display();
    let metadata = file.metadata().cannot(format_args!("read {name}"))?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(Error::refused(format!("{name} is not a file of at most {}", text::size(MAX_FILE_BYTES))));
    }
    String::from_utf8(fs::read(file).cannot(format_args!("read {name}"))?)
        .map_err(|_| Error::refused(format!("{name} is not text")))
}

/// Returns the absolute form of `path` with symlinks resolved, or an error if that is outside the project or inside
/// `.git`. The working directory is always the project's root.
fn resolve_in_project(path: &str) -> Result<PathBuf> {
    let root = std::env::current_dir().cannot("find the project")?;
    let refusal = || Error::refused(format!("{} is not one of the project's files", text::shorten(path, 200)));
    let resolved = resolve_symlinks(&root.join(path)).ok_or_else(refusal)?;
    let is_allowed =
        |part: Component<'_>| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    let is_inside = resolved.strip_prefix(&root).is_ok_and(|relative| relative.components().all(is_allowed));
    if is_inside { Ok(resolved) } else { Err(refusal()) }
}

/// Resolves the symlinks in the part of `path` that exists, and appends the rest unchanged.
fn resolve_symlinks(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let resolved = existing.canonicalize().ok()?;
    let rest = path.strip_prefix(existing).ok()?;
    Some(resolved.components().chain(rest.components()).collect())
}
