//! Makes the system's ssh configuration usable in a sandbox. Inside, root's files appear to belong to `nobody`, and ssh
//! refuses to include a file with that owner.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::SandboxView;
use crate::sandbox::plan::{Mount, MountTable};

const MAX_INCLUDED_FILES: usize = 100;

/// Replaces each file that the configuration includes with a copy that the sandbox's user owns.
pub fn add_mounts(mounts: &mut MountTable, view: &SandboxView<'_>) -> io::Result<()> {
    let mut pending = included_files(&fs::read_to_string("/etc/ssh/ssh_config").unwrap_or_default());
    let mut seen = BTreeSet::new();
    while seen.len() < MAX_INCLUDED_FILES
        && let Some(path) = pending.pop()
    {
        let Some(path) =
            path.canonicalize().ok().filter(|path| is_world_readable(path) && mounts.exposes_host_path(path))
        else {
            continue;
        };
        let Ok(text) = fs::read_to_string(&path) else { continue };
        if !seen.insert(path.clone()) {
            continue;
        }
        let copy = view.create_subdirectory("etc/ssh")?.join(seen.len().to_string());
        fs::write(&copy, &text)?;
        mounts.add(path, Mount::Replaced(copy));
        pending.extend(included_files(&text));
    }
    Ok(())
}

fn is_world_readable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o004 != 0)
}

/// Returns the files that the `Include` lines of `config` match.
fn included_files(config: &str) -> Vec<PathBuf> {
    let lines = config.lines().filter_map(|line| line.trim_start().split_once([' ', '\t', '=']));
    let patterns = lines
        .filter(|(key, _)| key.eq_ignore_ascii_case("include"))
        .flat_map(|(_, rest)| shell_words::split(rest.trim_start_matches([' ', '='])).unwrap_or_default());
    let expand = |pattern: String| {
        let pattern = Path::new("/etc/ssh").join(pattern);
        let names = globset::Glob::new(pattern.file_name()?.to_str()?).ok()?.compile_matcher();
        let entries = fs::read_dir(pattern.parent()?).ok()?.flatten();
        Some(entries.filter(move |entry| names.is_match(entry.file_name())).map(|entry| entry.path()))
    };
    patterns.filter_map(expand).flatten().collect()
}
