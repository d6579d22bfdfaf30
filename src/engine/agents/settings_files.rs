//! Reads values from an agent's own settings files on the host.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::nonempty_env_var;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::home::settings::SettingsFormat;

/// A switch such as `CLAUDE_CODE_USE_BEDROCK` is off with these values.
const OFF_VALUES: [&str; 5] = ["", "0", "false", "no", "off"];

pub fn is_off(value: &str) -> bool {
    OFF_VALUES.contains(&value.trim().to_lowercase().as_str())
}

/// Returns every path at which an agent would look for the settings file `file`. Agents look for a project's file in
/// the parent directories too. A first component such as `$XDG_CONFIG_HOME` is an environment variable, and the
/// name of a user's file may start with `*`.
pub fn candidate_paths(file: &Path, project: &Path) -> Vec<PathBuf> {
    let mut parts = file.components();
    match parts.next().and_then(|first| first.as_os_str().to_str()?.strip_prefix('$')) {
        Some(name) => match nonempty_env_var(name) {
            Some(directory) => vec![project.join(directory).components().chain(parts).collect()],
            None => Vec::new(),
        },
        None if file.is_absolute()
            && file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"*")) =>
        {
            let name = file.file_name().unwrap_or_default().as_encoded_bytes();
            // The agent runs as this same user, and cannot list the directory either.
            let entries = std::fs::read_dir(file.parent().unwrap_or(file)).into_iter().flatten().flatten();
            entries
                .filter(|entry| entry.file_name().as_encoded_bytes().ends_with(&name[1..]))
                .map(|entry| entry.path())
                .collect()
        }
        None if file.is_absolute() => vec![file.to_owned()],
        None => project.ancestors().map(|directory| directory.join(file)).collect(),
    }
}

/// Returns the settings in a file, or null if there is no such file. A file that cannot be parsed is an error if it may
/// have one of the dotted `keys`.
pub fn read(path: &Path, keys: &[String]) -> Result<Value> {
    let bytes = match std::fs::read(path) {
        // `.env` is also a common name for a Python environment's directory.
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory) =>
        {
            return Ok(Value::Null);
        }
        // The agent runs as this same user, and cannot read it either.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(Value::Null),
        read => read.cannot(format_args!("tell which route to a model {} names", path.display()))?,
    };
    let text = text::decode_lossy(&bytes);
    let parsed = match SettingsFormat::from_extension(&path.file_name().unwrap_or_default().to_string_lossy()) {
        Some(format) => format.parse(&bytes),
        None if text.contains('\0') => Err("it is not UTF-8".into()),
        None => Ok(parse_dotenv(&text)),
    };
    let mentions = |key: &String| key.rsplit('.').next().is_some_and(|name| text.contains(name));
    match parsed {
        Ok(settings) => Ok(settings),
        // UTF-16 without a byte order mark has a NUL beside each letter, so nothing can be found in it.
        Err(why) if keys.iter().any(mentions) || text.contains('\0') => {
            let problem = format!("{} may name a route to a model, and cannot be parsed: {why}", path.display());
            Err(Error::usage(problem).hint("fix its syntax, and save it as UTF-8"))
        }
        Err(_) => Ok(Value::Null),
    }
}

/// Returns the one value at a dotted `key`, in which `$name` stands for the value of the top-level key `name`.
pub fn value_at<'a>(settings: &'a Value, key: &str) -> &'a Value {
    let expand = |part| str::strip_prefix(part, '$').and_then(|name| settings[name].as_str()).unwrap_or(part);
    key.split('.').fold(settings, |table, part| &table[expand(part)])
}

fn parse_dotenv(text: &str) -> Value {
    let assignment = |line: &str| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
        let value = value.split_whitespace().next().unwrap_or_default().trim_matches(['"', '\'']);
        Some((name.trim().to_owned(), Value::from(value)))
    };
    Value::Object(text.lines().filter_map(assignment).collect())
}

/// Replaces each `$name` in a dotted key with the value of the top-level key `name`.
pub fn expand_key_references(settings: &Value, key: &str) -> String {
    let expand = |part| str::strip_prefix(part, '$').and_then(|name| settings[name].as_str()).unwrap_or(part);
    key.split('.').map(expand).collect::<Vec<_>>().join(".")
}

/// Returns the values at a dotted `key`, as text. Each item of a list is a separate value.
pub fn values_at(settings: &Value, key: &str) -> Vec<String> {
    let mut found = vec![settings];
    for name in key.split('.') {
        let entries = found.into_iter().flat_map(items).filter_map(Value::as_object).flatten();
        found = entries.filter(|(known, _)| name == "*" || *known == name).map(|(_, value)| value).collect();
    }
    found
        .into_iter()
        .flat_map(items)
        .filter(|value| !value.is_null())
        .map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
        .collect()
}

/// Returns the items of an array, or the value itself if it is not an array.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
