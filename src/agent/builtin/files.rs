//! The file tools. They keep to the project's own files: through `.git` or HOME, a write could have git run a program.

use std::fs;
use std::path::{Component, Path, PathBuf};

use regex::RegexBuilder;

use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};

const LARGEST: u64 = 8 << 20;
const PAGE_BYTES: usize = 20_000;
const MOST_LINES: usize = 300;

pub fn read(path: &str, first: usize) -> Result<String> {
    let (text, mut page) = (text_of(&inside(path)?)?, String::new());
    for (line, number) in text.split_inclusive('\n').zip(1..).skip(first.saturating_sub(1)) {
        if !page.is_empty() && page.len() + line.len() > PAGE_BYTES {
            return Ok(format!("{page}[there is more: read it from line {number}]"));
        }
        page += line;
    }
    Ok(page)
}

pub fn write(path: &str, content: &str, replace: Option<&str>) -> Result<String> {
    let file = inside(path)?;
    let text = match replace.map(|old| Result::Ok((old, text_of(&file)?))).transpose()? {
        None if file.exists() && !file.is_file() => return Err(Error::refused(format!("{path} is not a file"))),
        None => content.to_owned(),
        Some((old, text)) => match text.matches(old).count() {
            1 => text.replacen(old, content, 1),
            count => {
                return Err(Error::refused(format!("that text is in {path} {count} times, and must be there once")));
            }
        },
    };
    let written = fs::create_dir_all(file.parent().unwrap_or(&file)).and_then(|()| fs::write(&file, text));
    match written {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
            Err(Error::refused(format!("your role may not write {path}")))
        }
        written => written.cannot(format_args!("write {path}")).map(|()| format!("wrote {path}")),
    }
}

pub fn list(directory: &str) -> Result<String> {
    Ok(some(walk(directory)?.map(|(name, _)| name)))
}

pub fn search(pattern: &str, directory: &str) -> Result<String> {
    let regex =
        RegexBuilder::new(pattern).size_limit(1 << 22).build().map_err(|error| Error::usage(error.to_string()))?;
    let matches = |(name, file): (String, PathBuf)| {
        let text = text_of(&file).unwrap_or_default();
        let lines = text.lines().zip(1..).filter(|(line, _)| regex.is_match(line)).take(MOST_LINES + 1);
        lines.map(|(line, number)| format!("{name}:{number}: {}", text::shorten(line, 200))).collect::<Vec<_>>()
    };
    Ok(some(walk(directory)?.flat_map(matches)))
}

fn some(lines: impl Iterator<Item = String>) -> String {
    let mut lines: Vec<_> = lines.take(MOST_LINES + 1).collect();
    lines.iter_mut().skip(MOST_LINES).for_each(|line| *line = "[there is more: name a directory]".into());
    lines.join("\n")
}

/// Each file with its path from the project's root.
fn walk(directory: &str) -> Result<impl Iterator<Item = (String, PathBuf)> + use<>> {
    let (root, start) = (inside("")?, inside(directory)?);
    start.metadata().cannot(format_args!("read {directory}"))?;
    let mut walk = ignore::WalkBuilder::new(start);
    walk.hidden(false).require_git(false).sort_by_file_name(Ord::cmp).filter_entry(|entry| entry.file_name() != ".git");
    let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    Ok(files.map(move |file| {
        (file.path().strip_prefix(&root).unwrap_or(file.path()).display().to_string(), file.into_path())
    }))
}

fn text_of(file: &Path) -> Result<String> {
    let (name, about) = (file.display(), file.metadata().cannot(format_args!("read {}", file.display()))?);
    if !about.is_file() || about.len() > LARGEST {
        return Err(Error::refused(format!("{name} is not a file of at most {}", text::size(LARGEST))));
    }
    String::from_utf8(fs::read(file).cannot(format_args!("read {name}"))?)
        .map_err(|_| Error::refused(format!("{name} is not text")))
}

/// With the links on the way followed. The agent starts in the project's root, and stays there.
fn inside(path: &str) -> Result<PathBuf> {
    let root = std::env::current_dir().cannot("find the project")?;
    let whole = root.join(path);
    let real = whole.ancestors().find(|above| above.symlink_metadata().is_ok());
    let real = real.and_then(|above| {
        Some(
            above
                .canonicalize()
                .ok()?
                .components()
                .chain(whole.strip_prefix(above).ok()?.components())
                .collect::<PathBuf>(),
        )
    });
    let is_plain = |part: Component<'_>| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    let is_inside = |real: &PathBuf| real.strip_prefix(&root).is_ok_and(|rest| rest.components().all(is_plain));
    real.filter(is_inside)
        .ok_or_else(|| Error::refused(format!("{} is not one of the project's files", text::shorten(path, 200))))
}
