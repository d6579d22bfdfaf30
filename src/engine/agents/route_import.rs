//! Turns the route that an agent's own settings describe into a provider's keys in `config.toml`.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::Value;
use toml_edit::InlineTable;

use super::route::{self, ConfiguredRoute, RouteOrigin};
use super::{AgentResolver, direct, nonempty_env_var, settings_files};
use crate::config::paths::Paths;
use crate::config::settings::{Settings, providers, request_values};
use crate::domain::agent::direct::COST;
use crate::domain::agent::{InstalledProgram, RouteImport};
use crate::domain::model::{Api, Secret};
use crate::domain::task::Submitter;
use crate::error::{ErrorContext, Result};

/// A route that can be written to `config.toml`.
pub struct ImportableRoute {
    pub question: String,
    /// What importing the route does.
    pub consequence: String,
    /// Whether the route sends nothing anywhere that the agent does not send already, and keeps the key out of sandboxes.
    pub is_safe: bool,
    pub provider: String,
    entries: Vec<(&'static str, toml_edit::Value)>,
    /// The key, if the agent's settings hold it. It is saved in a file of its own.
    key: Option<Secret>,
}

impl AgentResolver<'_> {
    /// Finds the route that `agent` is configured with and that checkrein does not follow yet. A route in a project's file
    /// is never imported, because it would get the user's key for every project.
    pub fn importable_route(&self, agent: &InstalledProgram, submitter: &Submitter) -> Result<Option<ImportableRoute>> {
        let settings = Settings::load(self.paths)?;
        let resolved = super::without_endpoint(agent, submitter);
        let title = &agent.definition.title;
        for name in &agent.definition.providers {
            let Some(provider) = settings.providers.get(name).filter(|provider| provider.key.is_none()) else {
                continue;
            };
            let routes = route::find_conflicting(&resolved, provider, submitter, &self.library.project)?;
            if routes.is_empty() || routes.iter().any(|route| matches!(route.origin, RouteOrigin::ProjectFile)) {
                continue;
            }
            if let Some(service) = direct::chosen_service_title(&resolved, submitter)? {
                return Ok(Some(ImportableRoute {
                    question: format!("{title} is set up for {service}. Use direct mode for it, in every project?"),
                    consequence: format!("the agent and its commands can read your {service} credentials, and {COST}"),
                    is_safe: false,
                    provider: name.clone(),
                    entries: vec![("login", "agent".into())],
                    key: None,
                }));
            }
            for route in &routes {
                if let RouteOrigin::UserFile(file) = &route.origin
                    && let Some(found) = ImportableRoute::read(route, file, title, name, provider.api)?
                {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }
}

impl ImportableRoute {
    /// Reads the details of `route` from `file`. Returns `None` if they include no usable address.
    fn read(route: &ConfiguredRoute, file: &Path, title: &str, provider: &str, api: Api) -> Result<Option<Self>> {
        let settings = settings_files::read(file, &[])?;
        let import = route.import.clone().unwrap_or_default();
        let value =
            |key: &Option<String>| key.as_ref().map_or(&Value::Null, |key| settings_files::value_at(&settings, key));
        let text = |key: &Option<String>| value(key).as_str().map(str::trim).filter(|text| !text.is_empty());
        let address = text(&import.url).unwrap_or(route.value.trim());
        let (address, own_query) = address.split_once('?').unwrap_or((address, ""));
        let Ok(url) = providers::parse_url(address) else { return Ok(None) };
        let RouteImport { key, token, key_command, key_variable, headers, header_variables, query, .. } = &import;

        let mut entries = vec![("url", url.as_str().into())];
        let literal_key = text(token).or(text(key)).and_then(|key| Secret::parse(key).ok());
        let is_bearer = text(token).is_some() || (literal_key.is_none() && text(key_command).is_some());
        let key_source = if literal_key.is_some() {
            "a copy of its key, in a file that only you can read".to_owned()
        } else if let Some(command) = text(key_command) {
            entries.push(("key_command", command.into()));
            format!("the key that `{command}` prints")
        } else if let Some(name) = text(key_variable) {
            entries.push(("key_env", name.into()));
            format!("the key in {name}")
        } else {
            format!("the key in {}", api.key_variables().join(" or "))
        };
        // An agent that names a variable for each route's key sends no key to a route without one.
        let is_safe = key_variable.is_none() || literal_key.is_some() || text(key_variable).is_some();
        if is_bearer && api != Api::OpenAi {
            entries.push(("key_header", "Authorization".into()));
        }

        let mut all_headers: InlineTable = pairs(value(headers)).collect();
        all_headers.extend(request_values::header_lines(text(headers).unwrap_or_default()));
        let mut all_query: InlineTable = url::form_urlencoded::parse(own_query.as_bytes()).into_owned().collect();
        all_query.extend(pairs(value(query)));
        // In config.toml, such a value would name a variable.
        if all_headers.iter().chain(&all_query).any(|(_, value)| value.as_str().is_some_and(|it| it.contains("${"))) {
            return Ok(None);
        }
        // The agent leaves out a header whose variable is not set.
        let from_variables =
            pairs(value(header_variables)).filter(|(_, variable)| nonempty_env_var(variable).is_some());
        all_headers.extend(from_variables.map(|(name, variable)| (name, format!("${{{variable}}}"))));
        let header_names: Vec<_> = all_headers.iter().map(|(name, _)| name.to_owned()).collect();
        for (name, table) in [("headers", all_headers), ("query", all_query)] {
            if !table.is_empty() {
                entries.push((name, table.into()));
            }
        }
        let with_headers = if header_names.is_empty() {
            String::new()
        } else {
            format!(", and the headers {}", header_names.join(", "))
        };
        Ok(Some(Self {
            question: format!("{title} reaches its model through {url}, by {}. Import that route?", file.display()),
            consequence: format!("every task that uses {provider} calls that address with {key_source}{with_headers}"),
            is_safe,
            provider: provider.into(),
            entries,
            key: literal_key,
        }))
    }

    pub fn save(&self, paths: &Paths) -> Result<()> {
        let mut entries = self.entries.clone();
        if let Some(key) = &self.key {
            let write = || {
                fs::create_dir_all(&paths.config)?;
                // A temporary file is readable only by its owner, and has a name that no other file has.
                let prefix = format!("{}-", self.provider);
                let mut file = tempfile::Builder::new().prefix(&prefix).suffix(".key").tempfile_in(&paths.config)?;
                writeln!(file, "{}", key.0)?;
                std::io::Result::Ok(file)
            };
            let file = write().cannot("save the key")?;
            entries.push(("key_file", file.path().to_string_lossy().as_ref().into()));
            providers::save(paths, &self.provider, &entries)?;
            return file.keep().map(drop).cannot("save the key");
        }
        providers::save(paths, &self.provider, &entries)
    }
}

/// Returns the entries of a table whose values are strings.
fn pairs(table: &Value) -> impl Iterator<Item = (&str, &str)> {
    table.as_object().into_iter().flatten().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
}
