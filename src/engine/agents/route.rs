//! Where the developer's own set-up sends model calls. A company's key and prompts must never go to the vendor's public
//! address merely because checkrein did not notice that set-up.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::variable;
use crate::config::settings::providers::{self, Provider};
use crate::domain::agent::{AgentDefinition, ResolvedAgent, RouteSetting};
use crate::domain::model::Api;
use crate::domain::task::Submitter;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::home::settings::SettingsFormat;

/// A switch such as `CLAUDE_CODE_USE_BEDROCK` is off with these values.
const OFF: [&str; 5] = ["", "0", "false", "no", "off"];

/// A route that the agent would take by itself.
pub struct ConfiguredRoute {
    /// The setting and where it is. Its value is left out, since an address may hold a password.
    pub setting: String,
    value: String,
}

/// The address from config.toml, or else from this shell. `None` means the provider's public address.
pub fn url(provider: &Provider) -> Result<Option<String>> {
    if provider.url.is_some() {
        return Ok(provider.url.clone());
    }
    let Some((name, value)) = provider.api.url_variables().iter().find_map(|name| Some((*name, variable(name)?)))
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

/// Finds a route in the agent's set-up that differs from the one that a task for `provider` would take. An address in
/// config.toml is the developer's decision for checkrein, and settles the matter.
pub fn unfollowed(
    resolved_agent: &ResolvedAgent,
    provider: &Provider,
    submitter: &Submitter,
    project: &Path,
) -> Result<Option<ConfiguredRoute>> {
    let Some(agent) = resolved_agent.definition().filter(|_| provider.url.is_none()) else { return Ok(None) };
    let followed = url(provider)?.unwrap_or_else(|| provider.api.usual_url().to_owned());
    for setting in agent.routes.iter().filter(|it| it.provider.as_ref().is_none_or(|name| name == provider.api.name()))
    {
        let mut routes: Vec<ConfiguredRoute> = setting
            .variables
            .iter()
            .filter_map(|name| {
                Some(ConfiguredRoute { setting: format!("the variable {name}"), value: variable(name)? })
            })
            .collect();
        for file in &setting.files {
            for path in places_of(&agent.on_host(file, submitter, &resolved_agent.host_env), project) {
                routes.extend(in_file(&path, setting)?);
            }
        }
        if let Some(route) = routes.into_iter().find(|route| route.leads_away(setting, &followed)) {
            return Ok(Some(route));
        }
    }
    Ok(None)
}

impl ConfiguredRoute {
    fn leads_away(&self, setting: &RouteSetting, followed: &str) -> bool {
        let without_version =
            |url: &str| url.trim_end_matches('/').trim_end_matches("/v1beta").trim_end_matches("/v1").to_owned();
        let value = self.value.trim();
        !OFF.contains(&value.to_lowercase().as_str())
            && !setting
                .except
                .iter()
                .any(|harmless| harmless.strip_suffix('*').map_or(harmless == value, |start| value.starts_with(start)))
            && (setting.values.is_empty() || setting.values.iter().any(|start| value.starts_with(start)))
            && without_version(value) != without_version(followed)
    }

    pub fn refusal(&self, agent: &AgentDefinition, api: Api, config: &Path) -> Error {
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
    format!("{}{}", api.usual_url(), if api == Api::OpenAi { "/v1" } else { "" })
}

/// Agents look for a project's file in the directories above it too. A first part such as `$XDG_CONFIG_HOME` is a variable.
fn places_of(file: &Path, project: &Path) -> Vec<PathBuf> {
    let mut parts = file.components();
    match parts.next().and_then(|first| first.as_os_str().to_str()?.strip_prefix('$')) {
        Some(name) => {
            variable(name).map(|start| project.join(start).components().chain(parts).collect()).into_iter().collect()
        }
        None if file.is_absolute() => vec![file.to_owned()],
        None => project.ancestors().map(|directory| directory.join(file)).collect(),
    }
}

fn in_file(path: &Path, setting: &RouteSetting) -> Result<Vec<ConfiguredRoute>> {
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
    let text = String::from_utf8_lossy(&bytes);
    let parsed = match SettingsFormat::from_extension(&path.file_name().unwrap_or_default().to_string_lossy()) {
        Some(format) => format.parse(&text),
        None => Some(dotenv(&text)),
    };
    let Some(settings) = parsed else {
        let mentions = |key: &String| key.rsplit('.').next().is_some_and(|name| text.contains(name));
        // A file in UTF-16 has zero bytes between its letters, so nothing can be found in it.
        if setting.keys.iter().any(mentions) || bytes.contains(&0) {
            return Err(Error::usage(format!("{} may name a route to a model, and cannot be parsed", path.display()))
                .hint("mend its syntax, and save it as UTF-8"));
        }
        return Ok(Vec::new());
    };
    let routes_at = |key: &String| {
        let key = with_chosen_names(&settings, key);
        let setting = format!("{key} in {}", path.display());
        values_at(&settings, &key).into_iter().map(move |value| ConfiguredRoute { setting: setting.clone(), value })
    };
    Ok(setting.keys.iter().flat_map(routes_at).collect())
}

fn dotenv(text: &str) -> Value {
    let assignment = |line: &str| {
        let (name, value) = line.trim_start_matches('\u{feff}').trim().trim_start_matches("export ").split_once('=')?;
        let value = value.split_whitespace().next().unwrap_or_default().trim_matches(['"', '\'']);
        Some((name.trim().to_owned(), Value::from(value)))
    };
    Value::Object(text.lines().filter_map(assignment).collect())
}

/// Replaces each `$name` in a dotted key with the value of the top-level key `name`.
fn with_chosen_names(settings: &Value, key: &str) -> String {
    let chosen = |part| str::strip_prefix(part, '$').and_then(|name| settings[name].as_str()).unwrap_or(part);
    key.split('.').map(chosen).collect::<Vec<_>>().join(".")
}

/// The values that a dotted `key` leads to, as text. Each item of a list counts for itself.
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

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
