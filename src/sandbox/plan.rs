//! The plan of a sandbox: everything that init needs to know to build it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::syscalls::seccomp::FilterOptions;
use crate::workspace::overlay::OverlayLayers;

/// The description of a sandbox that the runner sends to init.
#[derive(Debug, Serialize, Deserialize)]
pub struct SandboxPlan {
    /// An empty directory on the host, on which the sandbox's root is built.
    pub root: PathBuf,
    /// An empty directory on the host that stays empty. It is mounted over directories to hide them.
    pub empty: PathBuf,
    pub mounts: MountTable,
    /// The path at which the project is mounted.
    pub project: PathBuf,
    /// The working directory in which commands start, unless they name their own.
    pub directory: PathBuf,
    pub env: BTreeMap<String, String>,
    /// The text of the user's package settings and variables that the sandbox has. Init does not need it.
    #[serde(skip)]
    pub package_settings: String,
    /// What the user should know about things that the sandbox did not get. Init does not need this either.
    #[serde(skip)]
    pub problems: Vec<String>,
    /// The sandbox is frozen while any of these flag files is raised.
    pub pause_flags: Vec<PathBuf>,
    /// Whether the start must fail if the host cannot provide a seccomp listener.
    pub needs_listener: bool,
    pub filter_options: FilterOptions,
}

/// A sandbox's mounts, keyed by their path inside it. The map's order puts each directory before its contents.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MountTable(pub BTreeMap<PathBuf, Mount>);

/// What appears at one path inside a sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Mount {
    /// A host file or directory, read-only.
    ReadOnly(PathBuf),
    /// The host's directory at the same path, read-only. It is mounted through an overlay, so that no socket in it can
    /// be connected to.
    ReadOnlyOverlay,
    /// The host's directory at the same path, with writes that are thrown away afterwards.
    Cache(OverlayLayers),
    /// The project's overlay. If there are no lower layers, `upper` is mounted directly.
    Project(OverlayLayers),
    /// A writable directory that was created for this sandbox.
    Private(PathBuf),
    /// A device file of the host.
    Device(PathBuf),
    /// A symlink with this target.
    Symlink(PathBuf),
    /// A file that is shown instead of the host's file at this path, if the host has one.
    Replaced(PathBuf),
    /// Hides whatever is at this path.
    Hidden,
    Tmpfs,
    Procfs,
    Sysfs,
    Devpts,
}

impl MountTable {
    pub fn add(&mut self, inside: impl Into<PathBuf>, mount: Mount) {
        self.0.insert(inside.into(), mount);
    }

    /// Returns the innermost mount that contains `path`, which decides what is seen there.
    pub fn containing(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|directory| self.0.get(directory))
    }

    /// Drops each recreated symlink whose directory has been mounted from the host since, because that mount has it.
    pub fn remove_redundant_symlinks(&mut self) {
        let links = self.0.iter().filter(|(_, mount)| matches!(mount, Mount::Symlink(_))).map(|(path, _)| path.clone());
        let redundant: Vec<_> =
            links.filter(|link| link.parent().is_some_and(|directory| self.exposes_host_path(directory))).collect();
        for link in redundant {
            self.0.remove(&link);
        }
    }

    /// If `path` is in a private directory of the sandbox, returns where it is on the host.
    pub fn private_file(&self, path: &Path) -> Option<PathBuf> {
        self.private_directory(path).map(|(directory, rest)| directory.join(rest))
    }

    /// If `path` is in a private directory of the sandbox, returns that directory on the host and the path within it.
    pub fn private_directory<'a>(&self, path: &'a Path) -> Option<(&Path, &'a Path)> {
        match path.ancestors().find_map(|directory| self.0.get_key_value(directory))? {
            (point, Mount::Private(directory)) => Some((directory, path.strip_prefix(point).ok()?)),
            _ => None,
        }
    }

    /// Returns whether the host's `path` leads to the same file inside the sandbox.
    pub fn shows(&self, path: &Path) -> bool {
        (self.exposes_host_path(path) || matches!(self.containing(path), Some(Mount::Symlink(_))))
            && path.canonicalize().is_ok_and(|real| self.exposes_host_path(&real))
    }

    /// Returns whether the sandbox has anything at the host's `path`, or keeps it out on purpose.
    pub fn has(&self, path: &Path) -> bool {
        let is_own = match self.containing(path) {
            Some(Mount::Private(_)) => self.private_file(path).is_some_and(|file| file.symlink_metadata().is_ok()),
            Some(Mount::Symlink(_)) => path.starts_with("/dev"),
            Some(_) => !self.exposes_host_path(path),
            None => false,
        };
        is_own || self.shows(path) || self.0.keys().any(|point| point.starts_with(path))
    }

    /// Returns whether `path` shows the host's files inside the sandbox.
    pub fn exposes_host_path(&self, path: &Path) -> bool {
        matches!(
            self.containing(path),
            Some(Mount::ReadOnly(_) | Mount::ReadOnlyOverlay | Mount::Cache(_) | Mount::Project(_))
        )
    }
}

/// Returns the uid or gid that the host's id `outer` has inside a sandbox. Root becomes 1000, because some agents
/// refuse to run as root.
pub fn inner_id(outer: u32) -> u32 {
    if outer == 0 { 1000 } else { outer }
}
