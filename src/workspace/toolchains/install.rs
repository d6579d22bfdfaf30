//! Says which commands bring the host's installed dependencies up to date after a change has been applied.

use std::collections::BTreeSet;
use std::path::Path;

use super::detect::{DetectedToolchain, Detector};
use super::matching_paths;
use crate::domain::path::RelPath;
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::domain::toolchain::Toolchain;

/// The most changed manifests that are looked at.
const MAX_MANIFESTS: usize = 50;

/// Returns a sentence that names the commands to run, if any of the `changed` files is a manifest or a lockfile.
pub fn advice<'a>(
    toolchains: &[Toolchain],
    submitter: &Submitter,
    project: &Path,
    changed: impl Iterator<Item = &'a RelPath>,
) -> Option<String> {
    // A change may have many thousands of files, so the globs are compiled once.
    let dependency_lists = DependencyLists::of(toolchains);
    let mut files = Vec::new();
    let mut commands = BTreeSet::new();
    for path in changed.filter(|path| dependency_lists.contains(path)).take(MAX_MANIFESTS) {
        if let Some(command) = install_command(toolchains, submitter, project, path) {
            files.push(path);
            commands.insert(format!("`{command}`"));
        }
    }
    let commands: Vec<_> = commands.into_iter().collect();
    (!commands.is_empty()).then(|| {
        format!(
            "{} changed, so run {} to update what is installed here",
            text::short_list(&files),
            commands.join(" and ")
        )
    })
}

/// The globs for the manifests and lockfiles of some toolchains.
struct DependencyLists(Vec<glob::Pattern>);

impl DependencyLists {
    fn of(toolchains: &[Toolchain]) -> Self {
        let globs = toolchains.iter().flat_map(|toolchain| toolchain.manifests.iter().chain(&toolchain.lockfiles));
        // The globs were validated when they were loaded.
        Self(globs.filter_map(|glob| glob::Pattern::new(glob).ok()).collect())
    }

    /// A glob is matched against the file's name, or against its directory's name too if it has a slash.
    fn contains(&self, path: &RelPath) -> bool {
        let name = path.name().to_string_lossy();
        let with_directory = format!("{}/{name}", path.parent().name().to_string_lossy());
        self.0.iter().any(|glob| glob.matches(if glob.as_str().contains('/') { &with_directory } else { &name }))
    }
}

/// Returns the command for one changed file, as a shell line for the project's root. In a workspace, the command belongs
/// in the nearest directory that has a lockfile.
fn install_command(toolchains: &[Toolchain], submitter: &Submitter, project: &Path, path: &RelPath) -> Option<String> {
    let mut nearest = None;
    for directory in path.directories().rev().chain([RelPath::root()]) {
        let on_host = project.join(directory.as_path());
        let relative = path.as_path().strip_prefix(directory.as_path()).ok()?.to_str()?;
        let detector = Detector::new(toolchains, submitter).after_change_to(relative);
        for detected in detector.in_directory(&on_host).into_iter().flatten() {
            let Some(toolchain) = toolchains.iter().find(|toolchain| toolchain.name == detected.name) else { continue };
            let detected = DetectedToolchain { subdirectory: directory.as_path().to_str()?.into(), ..detected };
            let is_concerned = DependencyLists::of(std::slice::from_ref(toolchain)).contains(path);
            let Some(command) = detected.install.as_ref().filter(|_| is_concerned) else { continue };
            let has_lockfile = toolchain.lockfiles.iter().any(|glob| !matching_paths(&on_host, glob).is_empty());
            if has_lockfile {
                return Some(detected.line(command));
            }
            nearest = nearest.or(Some(detected.line(command)));
        }
    }
    nearest
}
