//! Makes the user's toolchains and package caches visible in a sandbox, without the credentials and private files that
//! are stored beside them.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::home::SandboxUser;
use super::{SandboxView, is_kernel_path, resolve_and_mirror_symlinks};
use crate::domain::task::Submitter;
use crate::domain::toolchain::{self, Toolchain};
use crate::policy::environment::CERTIFICATES;
use crate::sandbox::plan::{Mount, MountTable};

/// The entries that a program in a `bin` directory expects to find beside that directory.
const SIBLINGS: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// Directories that are never mounted as a whole, even when they are on the PATH.
const TOO_BROAD: [&str; 9] = ["/tmp", "/var", "/var/tmp", "/run", "/run/checkrein", "/mnt", "/media", "/srv", "/home"];

/// Resolves the host paths in toolchains' definitions.
pub struct HostPaths<'a> {
    submitter: &'a Submitter,
    /// The canonical path of the sandbox's HOME.
    pub home: PathBuf,
}

impl<'a> HostPaths<'a> {
    pub fn new(submitter: &'a Submitter, user: &SandboxUser) -> Self {
        Self { submitter, home: user.home.canonicalize().unwrap_or_else(|_| user.home.clone()) }
    }

    pub fn resolve(&self, path: &str) -> Option<PathBuf> {
        match path.strip_prefix("~/") {
            Some(rest) => Some(self.home.join(rest)),
            None => self.submitter.host_path(path),
        }
    }

    /// Returns the first of the toolchain's possible stores that exists, or else the last.
    pub fn store(&self, toolchain: &Toolchain) -> Option<PathBuf> {
        let mut stores = toolchain.store.iter().filter_map(|path| self.resolve(path));
        stores.clone().find(|store| store.is_dir()).or(stores.next_back())
    }
}

/// Mounts the toolchains read-only, and their caches with writes that are thrown away. Returns the installations that
/// were recognised by a marker.
pub fn add_mounts(mounts: &mut MountTable, view: &SandboxView<'_>, host: &HostPaths<'_>) -> io::Result<Vec<PathBuf>> {
    let home = &host.home;
    let is_mountable =
        |path: &PathBuf| !path.starts_with(view.project) && !view.is_own_directory(path) && may_expose(path, home);

    let mut wanted = BTreeSet::new();
    for directory in std::env::split_paths(&view.agent.search_path(view.submitter)) {
        if directory.is_absolute() && directory.canonicalize().is_ok_and(|real| is_mountable(&real)) {
            add_path_directory(&directory, home, &mut wanted);
        }
    }
    let installations = marked_installations(view.toolchains, &wanted, is_mountable);
    wanted.extend(installations.iter().cloned());
    let listed = view.toolchains.iter().flat_map(|toolchain| &toolchain.installations);
    wanted.extend(listed.filter_map(|path| host.resolve(path)));
    wanted.extend(CERTIFICATES.iter().filter_map(|name| host.resolve(&format!("${name}"))));

    let caches = || view.toolchains.iter().flat_map(|toolchain| &toolchain.caches);
    let tool_homes: BTreeSet<_> = caches().filter_map(|cache| tool_home(mounts, host, cache)).collect();
    let read_only: BTreeSet<_> =
        wanted.iter().filter_map(|path| resolve_and_mirror_symlinks(mounts, path)).filter(is_mountable).collect();
    for (number, directory) in tool_homes.into_iter().filter(is_mountable).enumerate() {
        if !directory.starts_with(home) && !read_only.contains(&directory) {
            mounts.add(directory, Mount::Private(view.create_subdirectory(&format!("tool-homes/{number}"))?));
        }
    }
    for path in read_only {
        if !mounts.exposes_host_path(&path) {
            mounts.0.entry(path).or_insert(Mount::ReadOnlyOverlay);
        }
    }

    let stores = view.toolchains.iter().filter_map(|toolchain| host.store(toolchain));
    for cache in caches().filter_map(|cache| host.resolve(cache)).chain(stores) {
        if let Some(cache) =
            resolve_and_mirror_symlinks(mounts, &cache).filter(|real| real.is_dir() && is_mountable(real))
        {
            view.add_throwaway_overlay(mounts, cache)?;
        }
    }
    Ok(installations)
}

/// Returns the directory that holds `cache` and the tool's other files, such as `$CARGO_HOME`. The tool must be able to
/// write there, and its credentials must not be there, so outside HOME the sandbox needs a private one.
fn tool_home(mounts: &mut MountTable, host: &HostPaths<'_>, cache: &str) -> Option<PathBuf> {
    match toolchain::split_variable(cache) {
        Some((name, _)) => {
            let directory = host.resolve(&format!("${name}"))?;
            let can_be_made = !mounts.exposes_host_path(&directory) && directory.symlink_metadata().is_err();
            if can_be_made {
                Some(directory)
            } else {
                resolve_and_mirror_symlinks(mounts, &directory).filter(|real| real.is_dir())
            }
        }
        // The directory may be a symlink that leads out of HOME.
        None if host.resolve(cache)?.is_dir() => {
            resolve_and_mirror_symlinks(mounts, &host.home.join(cache.strip_prefix("~/")?.split('/').next()?))
        }
        None => None,
    }
}

/// Returns the directories that hold, or are, one of the `program_directories`, and that have a toolchain's marker.
fn marked_installations(
    toolchains: &[Toolchain],
    program_directories: &BTreeSet<PathBuf>,
    is_mountable: impl Fn(&PathBuf) -> bool,
) -> Vec<PathBuf> {
    let candidates: BTreeSet<_> = program_directories.iter().flat_map(|path| path.ancestors().take(2)).collect();
    let markers = || toolchains.iter().flat_map(|toolchain| &toolchain.installation_markers);
    let marked = candidates.into_iter().filter(|directory| markers().any(|marker| directory.join(marker).exists()));
    let real: BTreeSet<_> = marked.filter_map(|directory| directory.canonicalize().ok()).filter(is_mountable).collect();
    real.into_iter().collect()
}

/// Adds a directory on the PATH to `wanted`, with what its programs need: the directories beside it, and the targets of
/// its symlinks.
fn add_path_directory(directory: &Path, home: &Path, wanted: &mut BTreeSet<PathBuf>) {
    wanted.insert(directory.to_owned());
    let Ok(real) = directory.canonicalize() else { return };
    if matches!(real.to_str(), Some("/usr/bin" | "/usr/sbin" | "/bin" | "/sbin")) {
        return;
    }
    add_bin_and_siblings(&real, home, wanted);
    let entries = fs::read_dir(&real).into_iter().flatten().flatten();
    for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path())
    {
        let Some(program) =
            link.canonicalize().ok().filter(|target| is_program(target) && target.parent() != Some(&real))
        else {
            continue;
        };
        if let Some(outermost) = program.ancestors().filter(|directory| directory.ends_with("node_modules")).last() {
            wanted.insert(outermost.to_owned());
        }
        add_bin_and_siblings(program.parent().unwrap_or(&program), home, wanted);
        wanted.insert(program);
        wanted.insert(link);
    }
}

/// If `directory` is the `bin` or `sbin` of an installation prefix, adds it and its siblings, such as `lib`, to
/// `wanted`.
fn add_bin_and_siblings(directory: &Path, home: &Path, wanted: &mut BTreeSet<PathBuf>) {
    let is_bin = directory.ends_with("bin") || directory.ends_with("sbin");
    let Some(prefix) = directory.parent().filter(|prefix| is_bin && !home.starts_with(prefix)) else { return };
    wanted.insert(directory.to_owned());
    // ~/.local/share is left out, because every application keeps the user's data there.
    let siblings = SIBLINGS.iter().map(|name| prefix.join(name));
    wanted.extend(siblings.filter(|sibling| *sibling != home.join(".local/share")));
}

fn is_program(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Returns false for a directory that is too broad to mount just because a toolchain is in it.
pub fn may_expose(path: &Path, home: &Path) -> bool {
    !home.starts_with(path)
        && !TOO_BROAD.iter().any(|directory| path == Path::new(directory))
        && ![".local", ".local/share", ".config", ".cache"].iter().any(|directory| path == home.join(directory))
        && !is_kernel_path(path)
}
