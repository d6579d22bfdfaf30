//! All that init needs to know to build a sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::workspace::overlay::Layers;

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Two empty directories: one to build the root on, and one that stays empty.
    pub root: PathBuf,
    pub empty: PathBuf,
    pub mounts: Mounts,
    /// Where commands start.
    pub directory: PathBuf,
    pub env: BTreeMap<String, String>,
    /// The sandbox stands still while any of these flags is raised.
    pub pause_flags: Vec<PathBuf>,
    pub needs_listener: bool,
}

/// By the path inside. The map's order puts each directory before what is in it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Mounts(pub BTreeMap<PathBuf, Mount>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Mount {
    /// A host file or directory, read-only.
    ReadOnly(PathBuf),
    /// The host's own directory at this path, read-only and through an overlay, so that no socket in it answers.
    Shielded,
    /// The host's own directory at this path, with writes that are thrown away.
    Cache(Layers),
    /// With no lower layers, `upper` alone.
    Project(Layers),
    /// A directory that was made for this sandbox.
    Private(PathBuf),
    Device(PathBuf),
    Link(PathBuf),
    /// A file in place of the host's, if the host has one here.
    Replaced(PathBuf),
    /// Hides whatever is at this path.
    Covered,
    Memory,
    Processes,
    Kernel,
    Terminals,
}

impl Mounts {
    pub fn add(&mut self, inside: impl Into<PathBuf>, mount: Mount) {
        self.0.insert(inside.into(), mount);
    }

    /// The mount that decides what `path` shows.
    pub fn around(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|directory| self.0.get(directory))
    }

    /// Whether `path` inside is what it is on the host.
    pub fn show_host(&self, path: &Path) -> bool {
        matches!(self.around(path), Some(Mount::ReadOnly(_) | Mount::Shielded | Mount::Cache(_) | Mount::Project(_)))
    }
}

/// Who the sandbox is to itself. Some agents refuse to run as root.
pub fn inner_id(outer: u32) -> u32 {
    if outer == 0 { 1000 } else { outer }
}
