//! Finds where an agent's program is installed.

use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::domain::agent::AgentDefinition;
use crate::domain::task::Submitter;
use crate::error::{Error, Result};
use crate::os::own_program::PROGRAM;

/// The directories where installers put programs. A shell that has not read its profile has few of them on its PATH.
const INSTALL_DIRECTORIES: [&str; 15] = [
    "~/.local/bin",
    "~/bin",
    "~/.npm-global/bin",
    "~/.bun/bin",
    "~/.volta/bin",
    "~/.yarn/bin",
    "~/.cargo/bin",
    "~/.local/share/pnpm",
    "~/.local/share/mise/shims",
    "~/.asdf/shims",
    "~/.nvm/versions/node/*/bin",
    "~/.local/share/fnm/node-versions/*/installation/bin",
    "~/.nix-profile/bin",
    "/home/linuxbrew/.linuxbrew/bin",
    "/usr/local/bin",
];

/// Searches the submitter's PATH for the agent's program, and then the usual install directories.
pub fn find(agent: &AgentDefinition, submitter: &Submitter) -> Option<PathBuf> {
    let is_program =
        |path: &PathBuf| path.is_absolute() && path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    if agent.program == PROGRAM {
        return Some(PROGRAM.into());
    }
    if agent.program.contains('/') {
        return Some(submitter.expand(&agent.program)).filter(is_program);
    }
    let paths = agent
        .install_directories
        .iter()
        .map(String::as_str)
        .chain(INSTALL_DIRECTORIES)
        .flat_map(|pattern| expand_pattern(pattern, submitter));
    std::env::split_paths(submitter.path())
        .chain(paths)
        .map(|directory| directory.join(&agent.program))
        .find(is_program)
}

/// Does the same as [`find`], and says how to install a program that is missing.
pub fn require(agent: &AgentDefinition, submitter: &Submitter) -> Result<PathBuf> {
    let AgentDefinition { title, program, install, .. } = agent;
    find(agent, submitter).ok_or_else(|| {
        let fix = install.as_ref().map_or("install it".into(), |line| format!("run `{line}`"));
        Error::host(format!(
            "{title} is not installed: there is no `{program}` on your PATH or in the usual places; {fix}"
        ))
    })
}

/// Returns the directories that match `pattern`. If the pattern has a `*`, the most recently modified one comes first.
fn expand_pattern(pattern: &str, submitter: &Submitter) -> Vec<PathBuf> {
    let Some((parent, suffix)) = pattern.split_once("/*/") else { return vec![submitter.expand(pattern)] };
    let entries = std::fs::read_dir(submitter.expand(parent)).into_iter().flatten().flatten();
    let mut directories: Vec<_> = entries.map(|entry| entry.path().join(suffix)).collect();
    directories.sort_by_cached_key(|directory| {
        std::cmp::Reverse(Path::metadata(directory).and_then(|metadata| metadata.modified()).ok())
    });
    directories
}
