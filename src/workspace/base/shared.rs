//! Large ignored directories, which a sandbox reads from the real tree, and how to tell that the host has touched one.

use serde::{Deserialize, Serialize};

use crate::domain::path::RelPath;
use crate::policy::files::scratch;
use crate::workspace::tree::{Kind, Status, Time, Tree};

/// An ignored directory or file above either of these is shared, and a smaller one is pinned with the source.
pub(super) const LARGE_BYTES: u64 = 4 << 20;
const LARGE_ENTRIES: usize = 500;

/// A directory of data may be vast, and no tool takes its times for proof of a build.
const MOST_DATA_ENTRIES: usize = 20_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shared {
    pub path: RelPath,
    pub holds: Contents,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contents {
    Dependencies,
    Build,
    Data,
}

impl Contents {
    /// What `directory` holds, if it is a tool's own whatever the ignore files say.
    pub fn by_mark(tree: &Tree, directory: &RelPath) -> Option<Self> {
        let has = |name: &str| matches!(tree.status(&directory.join(name)), Ok(Some(Status { kind: Kind::File, .. })));
        if scratch::is_dependencies(directory.name()) || has(scratch::ENVIRONMENT_MARK) {
            Some(Self::Dependencies)
        } else {
            has(scratch::CACHE_MARK).then_some(Self::Build)
        }
    }
}

impl Shared {
    /// Whether the host has written here at or after `since`.
    pub fn written_since(&self, project: &Tree, since: Time) -> bool {
        // An output dated in the future outranks every source file, whenever it was written.
        let written =
            |status: &Status| status.changed >= since || (self.holds == Contents::Build && status.modified >= since);
        let Ok(Some(top)) = project.status(&self.path) else { return false };
        written(&top)
            || match self.holds {
                Contents::Dependencies => false,
                Contents::Build => walk(project, &self.path).any(|status| written(&status)),
                Contents::Data => walk(project, &self.path).take(MOST_DATA_ENTRIES).any(|status| written(&status)),
            }
    }
}

pub(super) fn is_large(tree: &Tree, directory: &RelPath) -> bool {
    let mut bytes = 0;
    walk(tree, directory).enumerate().any(|(count, status)| {
        bytes += status.size;
        count >= LARGE_ENTRIES || bytes > LARGE_BYTES
    })
}

/// All that can be read below `directory`, as far as the caller goes on asking.
fn walk<'a>(tree: &'a Tree, directory: &RelPath) -> impl Iterator<Item = Status> + 'a {
    let mut pending = tree.entries(directory).unwrap_or_default();
    std::iter::from_fn(move || {
        let (path, status) = pending.pop()?;
        if status.kind == Kind::Directory {
            pending.extend(tree.entries(&path).unwrap_or_default());
        }
        Some(status)
    })
}

pub fn foreign_note(shared: &RelPath) -> String {
    format!(
        "the run cannot change or remove files in {shared} that belong to another user or group; `chown -R` it to yourself"
    )
}
