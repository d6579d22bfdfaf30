//! Implements `checkrein validate`, which checks a TOML file without using it.

use std::path::Path;

use super::source::TomlSource;
use super::values;
use crate::config::library::DefinitionLibrary;
use crate::config::settings::Settings;
use crate::config::task::{self, TaskFlags};
use crate::config::{agent, answers, forges, notes, role, toolchains, trust};
use crate::error::{Error, Result};

// These top-level keys suggest which kind of file is being validated, when its path does not.
const ROLE_KEYS: [&str; 13] = [
    "host", "model", "propose", "tools", "actions", "extends", "env", "files", "commands", "network", "gates",
    "limits", "devices",
];
const AGENT_KEYS: [&str; 3] = ["program", "headless", "bring"];
const TASK_KEYS: [&str; 5] = ["command", "goal", "agent", "check", "deliver"];

/// Validates the file at `path`, and returns the kind of file that it was read as, with the result.
///
/// The kind is guessed from the file's directory, its name and its top-level keys.
pub fn validate(path: &Path, library: &DefinitionLibrary) -> (&'static str, Result<()>) {
    let source = match TomlSource::read(path) {
        Ok(source) => source,
        Err(error) => return ("file", Err(error)),
    };
    let directory = std::path::absolute(path)
        .ok()
        .and_then(|path| Some(path.parent()?.file_name()?.to_owned()))
        .unwrap_or_default();
    // This parse only serves to guess the kind, so its error can be ignored. The real parse below reports it.
    let table: toml::Table = source.text().parse().unwrap_or_default();
    let has_any_key = |keys: &[&str]| keys.iter().any(|key| table.contains_key(*key));
    let as_role = || role::read(library, &source).map(drop);
    let as_agent = || agent::read(library, &path.file_stem().unwrap_or_default().to_string_lossy(), &source).map(drop);
    match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        _ if directory == "roles" => ("role", check_name(path).and_then(|()| as_role())),
        _ if directory == "agents" => ("agent", check_name(path).and_then(|()| as_agent())),
        _ if directory == "toolchains" => ("toolchain", check_name(path).and_then(|()| toolchains::validate(&source))),
        _ if directory == "forges" => ("forge", check_name(path).and_then(|()| forges::validate(&source))),
        _ if has_any_key(&["hosts", "signed_out"]) => ("forge", forges::validate(&source)),
        _ if has_any_key(&["detect", "caches"]) => ("toolchain", toolchains::validate(&source)),
        _ if has_any_key(&AGENT_KEYS) => ("agent", as_agent()),
        "config.toml" => {
            ("config", Settings::read(&source).and_then(|settings| settings.load_default_agent(library)).map(drop))
        }
        "notes.toml" => ("notes", notes::read(&source).map(drop)),
        "answers.toml" => ("answers", answers::read(&source).map(drop)),
        trust::DEFAULTS_FILE => ("project", task::check_defaults(&source, library)),
        _ if has_any_key(&ROLE_KEYS) && !has_any_key(&TASK_KEYS) => ("role", as_role()),
        _ => ("task", task::from_file(path, &TaskFlags::default(), library).map(drop)),
    }
}

/// Checks the file name of a definition, because checkrein looks each up by that name.
fn check_name(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let wrong_extension =
        || Error::usage(format!("{name} would not be found")).hint("end its name with .toml, in lower case");
    values::name("the file's name", name.strip_suffix(".toml").ok_or_else(wrong_extension)?).map(drop)
}
