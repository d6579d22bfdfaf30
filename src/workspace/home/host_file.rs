//! Reads a script or an instruction file that a sandbox gets although no list names it one by one. The rules are
//! therefore stricter than those for the paths in `bring`. Each error is the reason why the file is left out.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::domain::agent::ResolvedAgent;
use crate::domain::path::RelPath;
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::policy::secrets;
use crate::workspace::tree::FileTree;

const MAX_BYTES: u64 = 4 << 20;

/// Returns the canonical paths of the files that hold the task's key and the agent's login.
pub fn secret_files(agent: &ResolvedAgent, submitter: &Submitter) -> Vec<PathBuf> {
    agent.secret_files(submitter).iter().filter_map(|file| file.canonicalize().ok()).collect()
}

/// Returns the canonical form of `path`. A symlink is followed only to a target with the same name, as dotfile managers
/// make them, or from one Markdown file to another beside it. It is never followed into the project, where the role
/// decides what is seen.
pub fn resolve(path: &Path, project: &Path) -> Result<PathBuf, String> {
    let real = path.canonicalize().map_err(|error| error.kind().to_string())?;
    let directory = path.parent().and_then(|parent| parent.canonicalize().ok());
    let is_neighbour = is_markdown(path) && is_markdown(&real) && real.parent() == directory.as_deref();
    if real.starts_with(project) {
        Err("a link into the project".into())
    } else if real.file_name() == path.file_name() || is_neighbour {
        Ok(real)
    } else {
        Err(leads_elsewhere(&real))
    }
}

/// Returns the reason for not following a link. It names the target, which the user must know before granting it.
pub fn leads_elsewhere(target: &Path) -> String {
    format!("a link that leads elsewhere, to {}", target.display())
}

/// Reads the text file at the canonical path `real`, unless it is or holds a credential.
pub fn read_text(real: &Path, secret_files: &[PathBuf]) -> Result<Vec<u8>, String> {
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    if secret_files.iter().any(|secret| secret == real) || secrets::is_secret_file(&name) {
        return Err("a credential".into());
    }
    // No symlink is followed from here on, in case one has appeared since the path was resolved.
    let from_root = RelPath::new(real.strip_prefix("/").unwrap_or(real).as_os_str().as_encoded_bytes());
    let content = read_bounded(Path::new("/"), &from_root)?;
    let text = text::decode_lossy(&content);
    if text.contains('\0') {
        Err("it is not text".into())
    } else if !crate::secrets::masker().find(text.as_bytes()).is_empty() || secrets::assigns_secret(&text) {
        Err("it seems to hold a credential".into())
    } else {
        Ok(content)
    }
}

/// Reads a regular file below `directory`, without following any symlink.
pub fn read_bounded(directory: &Path, path: &RelPath) -> Result<Vec<u8>, String> {
    let mut content = Vec::new();
    let file = FileTree::open(directory).and_then(|tree| tree.open_file(path));
    file.and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut content)).map_err(|error| error.to_string())?;
    if content.len() as u64 > MAX_BYTES { Err("it is larger than 4 MiB".into()) } else { Ok(content) }
}

pub fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}
