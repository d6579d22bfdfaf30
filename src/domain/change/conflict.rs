//! A conflict between a change and the project, and the user's resolution of one.
//!
//! The sides have git's names. *Mine* is the project as it is now, and *theirs* is the run's change.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{FileChange, FileStatus, FileVersion};
use crate::domain::path::RelPath;

/// The first words of the reason why a change with conflicts is refused.
pub const CONFLICT_REFUSAL: &str = "the change conflicts with the project";

/// One file that a merge could not decide on.
#[derive(Debug, Clone, PartialEq)]
pub struct Conflict {
    pub path: RelPath,
    pub kind: ConflictKind,
    pub versions: ConflictVersions,
    /// What to write to keep the project's side.
    pub keep_mine: Vec<FileChange>,
    /// What to write to take the run's side, or `None` if that cannot be done.
    pub take_theirs: Option<Vec<FileChange>>,
}

/// The file as the run found it, as the project has it, and as the run left it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ConflictVersions {
    pub base: Option<FileVersion>,
    pub mine: Option<FileVersion>,
    pub theirs: Option<FileVersion>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ConflictKind {
    /// Both sides changed the same lines. `merged` is what the file becomes, apart from its content.
    Lines {
        merged: FileChange,
    },
    Binary,
    ModeOrLink,
    /// The user's merge driver with this name reported a conflict.
    Driver(String),
    /// The run added a file where the project has one that the role hides.
    Hidden,
    DeletedInProject,
    DeletedByRun,
    /// Both sides renamed the file. This is the name that the project gave it.
    RenamedInProject(RelPath),
    /// One side added the file to a directory that the other side renamed, so it may belong at `suggested`.
    DirectoryRenamed {
        suggested: RelPath,
        by_project: bool,
    },
    /// Something that is not a file is in the way, as the text describes.
    Blocked(String),
}

/// What the user has decided about one conflict. A merge that meets the same conflict uses it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resolution {
    pub path: RelPath,
    pub versions: ConflictVersions,
    pub files: Vec<FileChange>,
}

impl Conflict {
    /// Returns the resolution that writes `files`.
    pub fn resolved_as(&self, files: Vec<FileChange>) -> Resolution {
        Resolution { path: self.path.clone(), versions: self.versions, files }
    }

    /// Says what each choice does to a file that has no lines to choose from.
    pub fn describe_choices(&self) -> Vec<String> {
        let effect = |files: &[FileChange]| {
            let describe = |file: &FileChange| match file.status() {
                FileStatus::Added => format!("adds {}", file.path),
                FileStatus::Modified => format!("replaces {}", file.path),
                FileStatus::Deleted => format!("deletes {}", file.path),
            };
            let effects: Vec<_> = files.iter().filter(|file| file.old != file.new).map(describe).collect();
            if effects.is_empty() { "leaves the project as it is".into() } else { effects.join(" and ") }
        };
        let mut lines = vec![format!("Mine {}.", effect(&self.keep_mine))];
        lines.extend(self.take_theirs.as_ref().map(|files| format!("Theirs {}.", effect(files))));
        if self.kind == ConflictKind::Hidden {
            lines.push("The agent never saw your version.".into());
        }
        lines
    }

    /// Says why the file could not be merged.
    pub fn reason(&self) -> String {
        match &self.kind {
            ConflictKind::Hidden => "the role hid your own file from the run, which then made one".into(),
            ConflictKind::Lines { .. } | ConflictKind::Binary | ConflictKind::ModeOrLink
                if self.versions.base.is_none() =>
            {
                "added on both sides".into()
            }
            ConflictKind::Lines { .. } => "the same lines changed on both sides".into(),
            ConflictKind::Binary => "a binary file that changed on both sides".into(),
            ConflictKind::ModeOrLink => "its mode or link changed on both sides".into(),
            ConflictKind::Driver(name) => format!("the merge driver \"{name}\" could not merge it"),
            ConflictKind::DeletedInProject => "deleted in the project".into(),
            ConflictKind::DeletedByRun => "edited or renamed in the project, and deleted by the run".into(),
            ConflictKind::RenamedInProject(name) => format!("the project has renamed the same file to {name}"),
            ConflictKind::DirectoryRenamed { suggested, by_project } => {
                let who = if *by_project { "the project" } else { "the run" };
                format!("{who} renamed its directory, so it may belong at {suggested}")
            }
            ConflictKind::Blocked(obstacle) => obstacle.clone(),
        }
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path, self.reason())
    }
}
