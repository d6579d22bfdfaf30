//! Checking a file without acting on it.

use std::path::Path;

use super::role::Roles;
use super::settings::Settings;
use super::source::Source;
use super::task::{self, Flags};
use super::{answers, trust};
use crate::error::Result;

const ROLE_KEYS: [&str; 11] =
    ["model", "propose", "tools", "actions", "extends", "env", "files", "commands", "network", "gates", "limits"];
const TASK_KEYS: [&str; 5] = ["command", "goal", "agent", "check", "deliver"];

/// Gives what kind of file it took this for: by its name, its folder, and else by its keys.
pub fn validate(path: &Path, roles: &Roles) -> (&'static str, Result<()>) {
    let source = match Source::read(path) {
        Ok(source) => source,
        Err(error) => return ("file", Err(error)),
    };
    let folder = std::path::absolute(path)
        .ok()
        .and_then(|path| Some(path.parent()?.file_name()?.to_owned()))
        .unwrap_or_default();
    let table: toml::Table = source.text().parse().unwrap_or_default();
    let has = |keys: &[&str]| keys.iter().any(|key| table.contains_key(*key));
    match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        _ if folder == "roles" => ("role", roles.read(&source).map(drop)),
        "config.toml" => ("config", Settings::read(&source).map(drop)),
        "answers.toml" => ("answers", answers::read(&source).map(drop)),
        trust::DEFAULTS => ("project", task::check_defaults(&source, roles)),
        _ if has(&ROLE_KEYS) && !has(&TASK_KEYS) => ("role", roles.read(&source).map(drop)),
        _ => ("task", task::from_file(path, &Flags::default(), roles).map(drop)),
    }
}
