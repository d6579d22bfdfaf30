//! Finds the files on the host that a setting or an instruction file names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings;
use crate::domain::path::normalize;
use crate::domain::task::Submitter;

/// The ways in which a setting can start a path with the user's HOME, other than `~/`.
const HOME_PREFIXES: [&str; 3] = ["$HOME/", "${HOME}/", "{env:HOME}/"];
const SCRIPT_EXTENSIONS: [&str; 16] =
    ["sh", "bash", "zsh", "fish", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "lua", "awk", "jq"];

/// Returns the absolute paths in the strings of `setting`. A string may be a path, a `file://` URL, a reference
/// such as `{file:PATH}`, or a shell line.
pub fn in_setting(setting: &Value, submitter: &Submitter) -> BTreeSet<PathBuf> {
    let mut words = Vec::new();
    for text in settings::strings(setting) {
        words.push(text.to_owned());
        // A string that is not a shell line still has its plain words looked at.
        let spaced = text.replace([';', '&', '|', '<', '>', '(', ')'], " ");
        words.extend([text, &spaced].into_iter().flat_map(|line| shell_words::split(line).unwrap_or_default()));
        words.extend(text.split(|c: char| c.is_whitespace() || "\"'`,=;&|<>()".contains(c)).map(String::from));
    }
    let path = |word: &String| {
        let reference = word.strip_prefix("{file:").and_then(|rest| rest.strip_suffix('}'));
        let word = reference.unwrap_or(word).trim_start_matches("file://");
        match HOME_PREFIXES.iter().find_map(|prefix| word.strip_prefix(prefix)) {
            Some(rest) => submitter.expand(&format!("~/{rest}")),
            None => submitter.expand(word),
        }
    };
    words.iter().map(path).filter(|path| path.is_absolute()).map(|path| normalize(&path)).collect()
}

/// Returns the paths that the instruction file at `file` imports with `@path`.
pub fn imports(text: &str, file: &Path, submitter: &Submitter) -> BTreeSet<PathBuf> {
    let directory = file.parent().unwrap_or(file);
    let names = text.split_whitespace().filter_map(|word| word.strip_prefix('@'));
    names.map(|name| normalize(&directory.join(submitter.expand(name.trim_end_matches([',', '.']))))).collect()
}

/// Returns whether a file is a script, by its extension or its first line.
pub fn is_script(path: &Path, content: &[u8]) -> bool {
    content.starts_with(b"#!") || SCRIPT_EXTENSIONS.iter().any(|extension| path.extension() == Some(extension.as_ref()))
}
