//! Finds the files and directories outside a project that it depends on: those that its manifests name, and the targets of
//! its symlinks.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use super::detect::Detector;
use super::{is_named, matching_paths, read_text};
use crate::domain::path::normalize;
use crate::domain::task::Submitter;
use crate::domain::toolchain::Toolchain;
use crate::policy::files::scratch;

/// The search goes this many directories deep, and stops after this many entries.
const MAX_DEPTH: usize = 4;
const MAX_ENTRIES: usize = 20_000;

/// Something outside the project that the project depends on.
#[derive(Debug, Clone, PartialEq)]
pub struct OutsideDependency {
    /// The absolute path, without `..` and with its symlinks unresolved.
    pub path: PathBuf,
    /// The file that names the path, or the symlink that leads to it.
    pub named_by: PathBuf,
    /// Whether the tool writes there.
    pub is_written: bool,
    /// Whether the path is a directory with a manifest.
    pub is_package: bool,
    /// Whether the project names only a package in this directory, which is the root of that package's workspace.
    pub is_workspace: bool,
}

/// Returns what the project depends on outside itself, and what those packages depend on in turn. A path for which
/// `is_shown` is true is left out. So is anything that cannot be read, because the result only leads to suggestions.
pub fn find(
    toolchains: &[Toolchain],
    submitter: &Submitter,
    project: &Path,
    is_shown: impl Fn(&Path) -> bool,
) -> Vec<OutsideDependency> {
    let mut found: BTreeMap<PathBuf, OutsideDependency> = BTreeMap::new();
    let mut pending = VecDeque::from([(project.to_owned(), 0)]);
    let mut entries_left = MAX_ENTRIES;
    let mut patterns = HashMap::new();
    while entries_left > 0
        && let Some((directory, depth)) = pending.pop_front()
    {
        let entries: Vec<_> = fs::read_dir(&directory).into_iter().flatten().flatten().take(entries_left).collect();
        entries_left -= entries.len();
        let holds_dependencies = directory.ancestors().take(depth).any(is_dependency_directory);
        let mut mentions = if holds_dependencies {
            Vec::new()
        } else {
            in_manifests(toolchains, submitter, &directory, &entries, &mut patterns)
        };
        for entry in &entries {
            let path = entry.path();
            match entry.file_type() {
                Ok(kind) if kind.is_symlink() => {
                    let target = fs::read_link(&path).map(|target| normalize(&directory.join(target)));
                    mentions.extend(target.map(|target| Mention { path: target, named_by: path, is_written: false }));
                }
                Ok(kind) if kind.is_dir() && depth < MAX_DEPTH && is_worth_entering(&path, holds_dependencies) => {
                    pending.push_back((path, depth + 1));
                }
                _ => {}
            }
        }
        for Mention { path, named_by, is_written } in mentions {
            if path.starts_with(project) || !path.exists() {
                continue;
            }
            let workspace = workspace_around(toolchains, submitter, &path, project);
            let needed = [(path, false)].into_iter().chain(workspace.map(|root| (root, true)));
            for (path, is_workspace) in needed.filter(|(path, _)| !is_shown(path)) {
                let is_package = has_manifest(toolchains, &path);
                let dependency = found.entry(path.clone()).or_insert_with(|| {
                    if is_package && !project.starts_with(&path) {
                        pending.push_back((path.clone(), 0));
                    }
                    OutsideDependency { path, named_by: named_by.clone(), is_written, is_package, is_workspace }
                });
                dependency.is_written |= is_written;
            }
        }
    }
    // A workspace does not replace its packages, because the user may prefer to show only those.
    let is_within_another = |path: &Path| {
        let mut outer = path.ancestors().skip(1).filter_map(|directory| found.get(directory));
        outer.any(|outer| !outer.is_workspace && !project.starts_with(&outer.path))
    };
    found.values().filter(|dependency| !is_within_another(&dependency.path)).cloned().collect()
}

/// Returns the root of the workspace that `package` is in, unless the project is in that directory too.
fn workspace_around(
    toolchains: &[Toolchain],
    submitter: &Submitter,
    package: &Path,
    project: &Path,
) -> Option<PathBuf> {
    let detector = Detector::new(toolchains, submitter);
    let is_used = |toolchain: &&Toolchain| {
        !toolchain.workspace.is_empty() && has_manifest(std::slice::from_ref(toolchain), package)
    };
    let used: Vec<_> = toolchains.iter().filter(is_used).collect();
    let mut directories = package.ancestors().take_while(|directory| !project.starts_with(directory));
    let root =
        directories.find(|directory| used.iter().any(|toolchain| detector.is_workspace(toolchain, directory)))?;
    (root != package).then(|| root.into())
}

/// One place that names a path.
struct Mention {
    path: PathBuf,
    named_by: PathBuf,
    is_written: bool,
}

/// Returns the paths that the files of `directory` name. Only toolchains that have a manifest among its `entries` apply.
/// `patterns` caches the compiled regular expressions.
fn in_manifests(
    toolchains: &[Toolchain],
    submitter: &Submitter,
    directory: &Path,
    entries: &[fs::DirEntry],
    patterns: &mut HashMap<String, Option<Regex>>,
) -> Vec<Mention> {
    let has_manifest = |toolchain: &&Toolchain| {
        entries.iter().any(|entry| is_named(&toolchain.manifests, &entry.file_name().to_string_lossy()))
    };
    let with_patterns = toolchains.iter().filter(|toolchain| !toolchain.outside.is_empty());
    let mut mentions = Vec::new();
    for outside in with_patterns.filter(has_manifest).flat_map(|toolchain| &toolchain.outside) {
        let compiled = patterns.entry(outside.pattern.clone()).or_insert_with(|| Regex::new(&outside.pattern).ok());
        let Some(pattern) = compiled else { continue };
        let files = outside.file.iter().flat_map(|glob| match submitter.host_path(glob) {
            Some(path) => vec![path],
            None => matching_paths(directory, glob),
        });
        for file in files {
            let Ok(Some(text)) = read_text(&file) else { continue };
            for named in pattern.captures_iter(&text).filter_map(|groups| groups.iter().skip(1).flatten().next()) {
                // .NET's projects use backslashes on every system, and Maven has its own name for HOME.
                let named = named.as_str().replace('\\', "/");
                let path = normalize(&directory.join(submitter.expand(&named.replace("${user.home}", "~"))));
                mentions.push(Mention { path, named_by: file.clone(), is_written: outside.writable });
            }
        }
    }
    mentions
}

fn has_manifest(toolchains: &[Toolchain], directory: &Path) -> bool {
    let mut names =
        fs::read_dir(directory).into_iter().flatten().flatten().take(MAX_ENTRIES).map(|entry| entry.file_name());
    names.any(|name| toolchains.iter().any(|toolchain| is_named(&toolchain.manifests, &name.to_string_lossy())))
}

fn is_dependency_directory(path: &Path) -> bool {
    scratch::is_dependencies(path.file_name().unwrap_or_default()) || path.join(scratch::VIRTUAL_ENV_MARKER).is_file()
}

/// Among installed dependencies, only a scope of npm packages and a virtual environment's `bin` have links worth finding.
fn is_worth_entering(path: &Path, is_among_dependencies: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if is_among_dependencies {
        return name.starts_with('@') || name == "bin";
    }
    name != ".git" && (is_dependency_directory(path) || !path.join(scratch::CACHE_MARKER).exists())
}
