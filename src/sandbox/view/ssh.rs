//! The system's ssh configuration. Inside, root's files seem to be nobody's, and ssh refuses to include such a file.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::View;
use crate::sandbox::plan::{Mount, Mounts};

const MOST_FILES: usize = 100;

/// Puts a copy that the sandbox owns in the place of each included file.
pub fn add(mounts: &mut Mounts, view: &View<'_>) -> io::Result<()> {
    let mut pending = included(&fs::read_to_string("/etc/ssh/ssh_config").unwrap_or_default());
    let mut seen = BTreeSet::new();
    while let Some(path) = pending.pop().filter(|_| seen.len() < MOST_FILES) {
        let Some(path) = path.canonicalize().ok().filter(|path| is_public(path) && mounts.show_host(path)) else {
            continue;
        };
        let Some(text) = fs::read_to_string(&path).ok().filter(|_| seen.insert(path.clone())) else { continue };
        let copy = view.directory("etc/ssh")?.join(seen.len().to_string());
        fs::write(&copy, &text)?;
        mounts.add(path, Mount::Replaced(copy));
        pending.extend(included(&text));
    }
    Ok(())
}

fn is_public(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    fs::metadata(path).is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o004 != 0)
}

fn included(config: &str) -> Vec<PathBuf> {
    let lines = config.lines().filter_map(|line| line.trim_start().split_once([' ', '\t', '=']));
    let patterns = lines
        .filter(|(key, _)| key.eq_ignore_ascii_case("include"))
        .flat_map(|(_, rest)| shell_words::split(rest.trim_start_matches([' ', '='])).unwrap_or_default());
    let expand = |pattern: String| {
        let pattern = Path::new("/etc/ssh").join(pattern);
        let names = globset::Glob::new(pattern.file_name()?.to_str()?).ok()?.compile_matcher();
        Some(
            fs::read_dir(pattern.parent()?)
                .ok()?
                .flatten()
                .filter(move |entry| names.is_match(entry.file_name()))
                .map(|entry| entry.path()),
        )
    };
    patterns.filter_map(expand).flatten().collect()
}
