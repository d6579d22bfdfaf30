//! Finds the instruction files that an agent reads in the directories above the project.
//!
//! Such a directory may be someone else's repository, so a symlink in it must not bring in any other kind of file.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::host_file;
use crate::domain::agent::ResolvedAgent;
use crate::domain::task::Submitter;

/// The most files and directories that are looked at. Each file takes a mount.
const MAX_ENTRIES: usize = 500;

/// The instruction files above one project.
#[derive(Default)]
pub struct ParentInstructions {
    /// The path and the content of each file that the sandbox gets.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// The files that the sandbox does not get, each with the reason.
    pub skipped: Vec<(PathBuf, String)>,
}

impl ParentInstructions {
    /// Reads the files that the agent's definition names. A task without an agent has none.
    pub fn read(resolved_agent: &ResolvedAgent, submitter: &Submitter, project: &Path) -> Self {
        let mut found = Self::default();
        let Some(agent) = &resolved_agent.agent else { return found };
        // The agent's own directory is filled from the definition's `bring`, even if it is above the project.
        let own_directory =
            agent.definition.home.as_ref().and_then(|own| {
                Some(submitter.home()?.canonicalize().ok()?.join(super::relative_to_home(own).as_path()))
            });
        let named = |directory: &Path| agent.context.instructions.iter().map(|name| directory.join(name)).collect();
        let mut pending: Vec<PathBuf> = project.ancestors().skip(1).flat_map::<Vec<_>, _>(named).collect();
        pending.retain(|path| {
            !path.starts_with(project) && own_directory.as_ref().is_none_or(|own| !path.starts_with(own))
        });
        // The nearest directory is looked at first.
        pending.reverse();
        // Each entry of a directory is queued with the canonical path of the directory that the definition names.
        let mut pending: Vec<(PathBuf, Option<PathBuf>)> = pending.into_iter().map(|path| (path, None)).collect();

        let secret_files = host_file::secret_files(resolved_agent, submitter);
        let mut entries = 0;
        while let Some((path, top)) = pending.pop() {
            if path.symlink_metadata().is_err_and(|error| is_absent(&error)) {
                continue;
            }
            entries += 1;
            if entries > MAX_ENTRIES {
                found.skipped.push((path, format!("it comes after the first {MAX_ENTRIES} instruction files")));
                break;
            }
            let added = resolve(&path, top.as_deref(), project).and_then(|real| {
                let children = found.add(&path, &real, &secret_files)?;
                Ok((children, top.unwrap_or(real)))
            });
            match added {
                Ok((children, top)) => pending.extend(children.into_iter().map(|child| (child, Some(top.clone())))),
                Err(reason) => found.skipped.push((path, reason)),
            }
        }
        found
    }

    /// Adds a file, or returns the entries of a directory. An error is the reason why `path` is skipped.
    fn add(&mut self, path: &Path, real: &Path, secret_files: &[PathBuf]) -> Result<Vec<PathBuf>, String> {
        if !real.is_dir() {
            self.files.push((path.to_owned(), host_file::read_text(real, secret_files)?));
            return Ok(Vec::new());
        }
        // Only a directory that is meant to be one is entered. `CLAUDE.md` could lead to a directory of private notes.
        if host_file::is_markdown(path) {
            return Err("not a file".into());
        }
        let names = fs::read_dir(real).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
        let names = names.map_err(|error| error.kind().to_string())?;
        let mut children: Vec<_> = names.iter().map(|entry| path.join(entry.file_name())).collect();
        children.retain(|child| host_file::is_markdown(child) || (child.is_dir() && !child.ends_with(".git")));
        children.sort_by(|a, b| b.cmp(a));
        Ok(children)
    }
}

/// Returns the canonical form of `path`. An entry of the directory `top` may not lead out of it even to a file of the same
/// name, because whoever made the link has also chosen that name.
fn resolve(path: &Path, top: Option<&Path>, project: &Path) -> Result<PathBuf, String> {
    let real = host_file::resolve(path, project)?;
    if top.is_none_or(|top| real.starts_with(top)) { Ok(real) } else { Err(host_file::leads_elsewhere(&real)) }
}

/// Returns whether the agent would not find the file on the host either.
fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied)
}
