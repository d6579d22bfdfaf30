//! The keys of `project.toml` that say how the project's commits are made. They are read when a commit is, so they also
//! apply to tasks that were added earlier.

use super::{ParsedTaskFile, TaskFile};
use crate::config::library::DefinitionLibrary;
use crate::config::trust::DEFAULTS_FILE;
use crate::error::{Error, Result};

#[derive(Default)]
pub struct CommitSettings {
    pub keeps_commits: bool,
    pub runs_hooks: bool,
}

impl CommitSettings {
    pub fn load(library: &DefinitionLibrary) -> Result<Self> {
        library.project_files.require_trusted_version()?;
        let Some(source) = library.project_files.trusted(DEFAULTS_FILE) else { return Ok(Self::default()) };
        let TaskFile { keep_commits, commit_hooks, .. } = source.parse()?;
        Ok(Self {
            keeps_commits: keep_commits.is_some_and(|key| *key.get_ref()),
            runs_hooks: commit_hooks.is_some_and(|key| *key.get_ref()),
        })
    }
}

/// Refuses these keys in a task's own file.
pub(super) fn require_absent(ParsedTaskFile { source, file }: &ParsedTaskFile) -> Result<()> {
    match file.keep_commits.as_ref().or(file.commit_hooks.as_ref()) {
        Some(key) => {
            let error =
                Error::usage("this is a setting of the whole project").hint("move it to .checkrein/project.toml");
            Err(source.locate(error, key.span()))
        }
        None => Ok(()),
    }
}
