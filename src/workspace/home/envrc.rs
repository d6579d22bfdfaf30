//! Finds the `.envrc` that direnv would load for a project, and the variables that it sets. The file is a shell script,
//! and is never run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::host_file;
use super::servers::is_variable_name;
use crate::domain::path::RelPath;
use crate::domain::text;

/// The most files that are read for the `dotenv` lines of one `.envrc`.
const MAX_DOTENV_FILES: usize = 10;

pub struct Envrc {
    pub path: PathBuf,
    /// The variables that the file plainly sets. It may set others.
    pub variables: BTreeSet<String>,
}

impl Envrc {
    /// Returns the nearest `.envrc` in `start` or above it.
    pub fn find(start: &Path) -> Option<Self> {
        let directory = start.ancestors().find(|directory| directory.join(".envrc").is_file())?;
        let mut variables = BTreeSet::new();
        let mut dotenv_files = Vec::new();
        for line in lines(directory, ".envrc") {
            match &line.split_whitespace().collect::<Vec<_>>()[..] {
                ["export", ..] => variables.extend(exported_names(&line)),
                ["dotenv" | "dotenv_if_exists", rest @ ..] => {
                    let name = rest.first().filter(|name| !name.starts_with('#')).unwrap_or(&".env");
                    dotenv_files.push(name.trim_matches(['"', '\'']).trim_start_matches("./").to_owned());
                }
                _ => {}
            }
        }
        for name in dotenv_files.iter().take(MAX_DOTENV_FILES) {
            variables.extend(lines(directory, name).iter().filter_map(|line| assigned_name(line)));
        }
        Some(Self { path: directory.join(".envrc"), variables })
    }
}

/// Returns the lines of a file below `directory`. One that cannot be read has none here, because the `.envrc` is listed
/// for the user whether or not its variables are known.
fn lines(directory: &Path, name: &str) -> Vec<String> {
    match host_file::read_bounded(directory, &RelPath::new(name)) {
        Ok(content) => text::decode_lossy(&content).lines().map(String::from).collect(),
        Err(_) => Vec::new(),
    }
}

/// Returns the names in a line such as `export A=1 B="x y"`. A word without `=` counts only in the first place, because
/// a later one may be part of a value such as `$(pass show x)`.
fn exported_names(line: &str) -> Vec<String> {
    let words =
        shell_words::split(line).unwrap_or_else(|_| line.split_whitespace().take(2).map(String::from).collect());
    let first = words.get(1).filter(|word| is_variable_name(word)).cloned();
    words.iter().filter_map(|word| assigned_name(word)).chain(first).collect()
}

fn assigned_name(assignment: &str) -> Option<String> {
    let (name, value) = assignment.trim().trim_start_matches("export ").split_once('=')?;
    // The last line of a key in Base64 also ends in `=`, and must not be shown as a name.
    let is_padding = value.trim_matches(['=', '"', '\'']).is_empty() && name.contains(|c: char| c.is_ascii_lowercase());
    Some(name.trim()).filter(|name| is_variable_name(name) && !is_padding).map(String::from)
}
