//! Finds the *routes* in the user's own settings. A route is a setting that sends model calls to a particular address
//! or service, such as a company's proxy. A company's key and prompts must never go to the vendor's public address
//! merely because checkrein did not notice such a setting.

use std::path::{Path, PathBuf};

use super::{nonempty_env_var, settings_files};
use crate::config::settings::providers::{self, Provider};
use crate::domain::agent::{AgentDefinition, ResolvedAgent, RouteImport, RouteSetting};
use crate::domain::model::Api;
use crate::domain::task::Submitter;
use crate::error::{Error, Result};

/// A setting that makes the agent send its model calls to a particular address or service.
pub struct ConfiguredRoute {
    /// The setting's name and location. Its value is left out, because an address may hold a password.
    pub setting: String,
    pub(super) value: String,
    pub(super) origin: RouteOrigin,
    pub(super) import: Option<RouteImport>,
}

pub(super) enum RouteOrigin {
    Variable,
    UserFile(PathBuf),
    /// A file that is looked for from the project, and may have come with it.
    ProjectFile,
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

/// Finds each route in the agent's settings that differs from the one that a task for `provider` would take. An address in
/// config.toml is the user's explicit choice for checkrein, so nothing conflicts with it.
pub fn find_conflicting(
    resolved_agent: &ResolvedAgent,
    provider: &Provider,
    submitter: &Submitter,
    project: &Path,
) -> Result<Vec<ConfiguredRoute>> {
    let mut conflicting = Vec::new();
    let Some(agent) = resolved_agent.definition().filter(|_| provider.url.is_none()) else { return Ok(conflicting) };
    let task_url = url(provider)?.unwrap_or_else(|| provider.api.default_url().to_owned());
    for setting in
        agent.routes.iter().filter(|setting| setting.provider.as_ref().is_none_or(|name| name == provider.api.name()))
    {
        let mut routes: Vec<ConfiguredRoute> = setting
            .variables
            .iter()
            .filter_map(|name| {
                Some(ConfiguredRoute {
                    setting: format!("the variable {name}"),
                    value: nonempty_env_var(name)?,
                    origin: RouteOrigin::Variable,
                    import: None,
                })
            })
            .collect();
        for file in &setting.files {
            let file = agent.host_path(file, submitter, &resolved_agent.host_env);
            for path in settings_files::candidate_paths(&file, project) {
                // The search upwards from the project may also reach the user's own file.
                let is_users_own =
                    setting.files.iter().any(|own| agent.host_path(own, submitter, &resolved_agent.host_env) == path);
                let is_in_project =
                    path.starts_with(project) || !(is_users_own || file.to_string_lossy().starts_with('$'));
                routes.extend(routes_in_file(&path, is_in_project, setting)?);
            }
        }
        conflicting.extend(routes.into_iter().filter(|route| route.conflicts_with(setting, &task_url)));
    }
    Ok(conflicting)
}

impl ConfiguredRoute {
    /// Returns whether this route sends model calls somewhere other than `task_url`.
    fn conflicts_with(&self, setting: &RouteSetting, task_url: &str) -> bool {
        let without_version =
            |url: &str| url.trim_end_matches('/').trim_end_matches("/v1beta").trim_end_matches("/v1").to_owned();
        let value = self.value.trim();
        let is_off = settings_files::is_off(value);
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
        let cloud_services = if agent.direct.services.is_empty() {
            format!("Bedrock and Vertex need a proxy that speaks the {api} API, such as LiteLLM")
        } else {
            "for a cloud service such as Vertex, write login = \"agent\" there, and choose the service in your shell or your own settings".into()
        };
        Error::usage(format!(
            "{} is set up to reach its model by another route, which checkrein does not follow: see {}",
            agent.title, self.setting
        ))
        .hint(format!("give the address to use as url = \"https://…\" under {table}, with key_env for its key; `checkrein init` can import most routes"))
        .hint(cloud_services)
        .hint(format!("to use the public address after all, write url = \"{}\" there", public_url(api)))
    }
}

/// The provider's public address, in the form that `url` in config.toml takes.
pub fn public_url(api: Api) -> String {
    format!("{}{}", api.default_url(), if api == Api::OpenAi { "/v1" } else { "" })
}

fn routes_in_file(path: &Path, is_in_project: bool, setting: &RouteSetting) -> Result<Vec<ConfiguredRoute>> {
    let settings = settings_files::read(path, &setting.keys)?;
    let mut routes = Vec::new();
    for key in &setting.keys {
        let key = settings_files::expand_key_references(&settings, key);
        for value in settings_files::values_at(&settings, &key) {
            let origin = if is_in_project { RouteOrigin::ProjectFile } else { RouteOrigin::UserFile(path.into()) };
            routes.push(ConfiguredRoute {
                setting: format!("{key} in {}", path.display()),
                value,
                origin,
                import: setting.import.clone(),
            });
        }
    }
    Ok(routes)
}
