//! Applies the definitions of toolchains to a project's files and to the user's settings.

pub mod detect;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod install;
pub mod outside;
pub mod settings;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::domain::task::Submitter;

/// The most that is read from a manifest, a lockfile or a settings file.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Returns the paths below `directory` that match the glob `pattern`, in sorted order. A directory that cannot be listed
/// has no matches.
pub fn matching_paths(directory: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&directory.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

/// Returns the existing paths that a host path of a definition stands for, each as the user's tool finds it and as the
/// same tool finds it in a sandbox. Those differ if the user has set `XDG_CONFIG_HOME`, which a sandbox does not get.
pub fn host_files(submitter: &Submitter, pattern: &str) -> Vec<(PathBuf, PathBuf)> {
    // The wildcards are looked for before the path is expanded, because HOME may have such characters in its name.
    let first_wildcard = pattern.find(['*', '?', '[']).and_then(|index| pattern[..index].rfind('/'));
    let (start, glob) = first_wildcard.map_or((pattern, ""), |index| (&pattern[..=index], &pattern[index + 1..]));
    let Some(inside) = submitter.host_path(start) else { return Vec::new() };
    let config_home = submitter.git.variables.get("XDG_CONFIG_HOME").map(Path::new).filter(|path| path.is_absolute());
    let moved = start.strip_prefix("~/.config/").zip(config_home).map(|(rest, directory)| directory.join(rest));
    let found = moved.unwrap_or_else(|| inside.clone());
    if glob.is_empty() {
        return if found.exists() { vec![(found, inside)] } else { Vec::new() };
    }
    let with_place_inside = |path: PathBuf| Some((path.clone(), inside.join(path.strip_prefix(&found).ok()?)));
    matching_paths(&found, glob).into_iter().filter_map(with_place_inside).collect()
}

/// Returns whether the file name `name` matches one of `globs`.
fn is_named(globs: &[String], name: &str) -> bool {
    let matches = |glob: &String| glob::Pattern::new(glob).is_ok_and(|pattern| pattern.matches(name));
    globs.iter().any(|glob| if glob.contains(['*', '?', '[']) { matches(glob) } else { glob == name })
}

/// Reads a manifest or a settings file as text. Returns `None` if there is no regular file at `path`.
pub fn read_text(path: &Path) -> io::Result<Option<String>> {
    if !path.is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}
