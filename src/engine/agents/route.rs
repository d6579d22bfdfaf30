//! Finds the *routes* in the user's own settings. A route is a setting that sends model calls to a particular address
//! or service, such as a company's proxy. A company's key and prompts must never go to the vendor's public address
//! merely because checkrein did not notice such a setting.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::nonempty_env_var;
use crate::config::settings::providers::{self, Provider};
use crate::domain::agent::{AgentDefinition, ResolvedAgent, RouteSetting};
use crate::domain::model::Api;
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::home::settings::SettingsFormat;

/// A switch such as `CLAUDE_CODE_USE_BEDROCK` is off with these values.
const OFF_VALUES: [&str; 5] = ["", "0", "false", "no", "off"];

/// A setting that makes the agent send its model calls to a particular address or service.
pub struct ConfiguredRoute {
    /// The setting's name and location. Its value is left out, because an address may hold a password.
    pub setting: String,
    value: String,
}

/// Returns the provider's address from config.toml, or else from this shell. `None` means its public address.
pub fn url(provider: &Provider) -> Result<Option<String>> {
    if provider.url.is_some() {
        return Ok(provider.url.clone());
    }
    let Some((name, value)) =
        provider.api.url_variables().iter().find_map(|name| Some((*name, nonempty_env_var(name)?)))
    else {
        return Ok(None);
    };
    let url =
        providers::parse_url(value.trim()).map_err(|error| Error::usage(format!("{name}: {}", error.one_line())))?;
    // LiteLLM's variables may include a part of the path that the gateway adds itself.
    let added_path = match name {
        "ANTHROPIC_API_BASE" => "/v1/messages",
        "GEMINI_API_BASE" => "/v1beta",
        _ => "",
    };
    Ok(Some(url.strip_suffix(added_path).unwrap_or(&url).to_owned()))
}

/// Finds a route in the agent's settings that differs from the one that a task for `provider` would take. An address in
/// config.toml is the user's explicit choice for checkrein, so nothing conflicts with it.
pub fn find_conflicting(
    resolved_agent: &ResolvedAgent,
    provider: &Provider,
    submitter: &Submitter,
    project: &Path,
) -> Result<Option<ConfiguredRoute>> {
    let Some(agent) = resolved_agent.definition() else { return Ok(None) };
    if provider.url.is_some() {
        return Ok(None);
    }
    let task_url = url(provider)?.unwrap_or_else(|| provider.api.default_url().to_owned());
    for setting in
        agent.routes.iter().filter(|setting| setting.provider.as_ref().is_none_or(|name| name == provider.api.name()))
    {
        let mut routes: Vec<ConfiguredRoute> = setting
            .variables
            .iter()
            .filter_map(|name| {
                Some(ConfiguredRoute { setting: format!("the variable {name}"), value: nonempty_env_var(name)? })
            })
            .collect();
        for file in &setting.files {
            for path in candidate_paths(&agent.host_path(file, submitter, &resolved_agent.host_env), project) {
                routes.extend(routes_in_file(&path, setting)?);
            }
        }
        if let Some(route) = routes.into_iter().find(|route| route.conflicts_with(setting, &task_url)) {
            return Ok(Some(route));
        }
    }
    Ok(None)
}

impl ConfiguredRoute {
    /// Returns whether this route sends model calls somewhere other than `task_url`.
    fn conflicts_with(&self, setting: &RouteSetting, task_url: &str) -> bool {
        let without_version =
            |url: &str| url.trim_end_matches('/').trim_end_matches("/v1beta").trim_end_matches("/v1").to_owned();
        let value = self.value.trim();
        let is_off = OFF_VALUES.contains(&value.to_lowercase().as_str());
        let is_exempt = setting.except.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => value.starts_with(prefix),
            None => pattern == value,
        });
        let is_route = setting.values.is_empty() || setting.values.iter().any(|prefix| value.starts_with(prefix));
        !is_off && !is_exempt && is_route && without_version(value) != without_version(task_url)
    }

    /// Returns the error that tells the user about this route, and how to configure checkrein for it.
    pub fn to_error(&self, agent: &AgentDefinition, api: Api, config: &Path) -> Error {
        let table = format!("[providers.{api}] in {}", config.display());
        Error::usage(format!(
            "{} is set up to reach its model by another route, which checkrein does not follow: see {}",
            agent.title, self.setting
        ))
        .hint(format!("give the address to use as url = \"https://…\" under {table}, with key_env for its key"))
        .hint(format!("Bedrock and Vertex need a proxy that speaks the {api} API, such as LiteLLM"))
        .hint(format!("to use the public address after all, write url = \"{}\" there", public_url(api)))
    }
}

/// The provider's public address, in the form that `url` in config.toml takes.
pub fn public_url(api: Api) -> String {
    format!("{}{}", api.default_url(), if api == Api::OpenAi { "/v1" } else { "" })
}

/// Returns every path at which an agent would look for the settings file `file`. Agents look for a project's file in
/// the parent directories too. A first component such as `$XDG_CONFIG_HOME` is an environment variable.
fn candidate_paths(file: &Path, project: &Path) -> Vec<PathBuf> {
    let mut parts = file.components();
    match parts.next().and_then(|first| first.as_os_str().to_str()?.strip_prefix('$')) {
        Some(name) => match nonempty_env_var(name) {
            Some(directory) => vec![project.join(directory).components().chain(parts).collect()],
            None => Vec::new(),
        },
        None if file.is_absolute() => vec![file.to_owned()],
        None => project.ancestors().map(|directory| directory.join(file)).collect(),
    }
}

fn routes_in_file(path: &Path, setting: &RouteSetting) -> Result<Vec<ConfiguredRoute>> {
    let bytes = match std::fs::read(path) {
        // `.env` is also a common name for a Python environment's directory.
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory) =>
        {
            return Ok(Vec::new());
        }
        // The agent runs as this same user, and cannot read it either.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(Vec::new()),
        read => read.cannot(format_args!("tell which route to a model {} names", path.display()))?,
    };
    let text = text::decode_lossy(&bytes);
    let parsed = match SettingsFormat::from_extension(&path.file_name().unwrap_or_default().to_string_lossy()) {
        Some(format) => format.parse(&bytes),
        None if text.contains('\0') => Err("it is not UTF-8".into()),
        None => Ok(parse_dotenv(&text)),
    };
    let mentions = |key: &String| key.rsplit('.').next().is_some_and(|name| text.contains(name));
    let settings = match parsed {
        Ok(settings) => settings,
        // UTF-16 without a byte order mark has a NUL beside each letter, so nothing can be found in it.
        Err(why) if setting.keys.iter().any(mentions) || text.contains('\0') => {
            let problem = format!("{} may name a route to a model, and cannot be parsed: {why}", path.display());
            return Err(Error::usage(problem).hint("fix its syntax, and save it as UTF-8"));
        }
        Err(_) => return Ok(Vec::new()),
    };
    let routes_at = |key: &String| {
        let key = expand_key_references(&settings, key);
        let setting = format!("{key} in {}", path.display());
        values_at(&settings, &key).into_iter().map(move |value| ConfiguredRoute { setting: setting.clone(), value })
    };
    Ok(setting.keys.iter().flat_map(routes_at).collect())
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
fn expand_key_references(settings: &Value, key: &str) -> String {
    let expand = |part| str::strip_prefix(part, '$').and_then(|name| settings[name].as_str()).unwrap_or(part);
    key.split('.').map(expand).collect::<Vec<_>>().join(".")
}

/// Returns the values at a dotted `key`, as text. Each item of a list is a separate value.
fn values_at(settings: &Value, key: &str) -> Vec<String> {
    let mut found: Vec<&Value> = items(settings).iter().collect();
    for name in key.split('.') {
        let entries = found.into_iter().filter_map(Value::as_object).flatten();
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
