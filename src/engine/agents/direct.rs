//! Works out what an agent needs in direct mode: its shared login or a cloud service's credentials, and its hosts.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use serde_json::Value;
use url::{Host, Url};

use super::{nonempty_env_var, settings_files};
use crate::config::paths::Paths;
use crate::config::settings::request_values::ValueTemplate;
use crate::domain::agent::direct::{self, CloudService, DirectAccess, SharedLogin};
use crate::domain::agent::{InstalledProgram, ResolvedAgent};
use crate::domain::change::Digest;
use crate::domain::model::Secret;
use crate::domain::path::RelPath;
use crate::domain::role::Role;
use crate::domain::task::{Submitter, TaskSpec};
use crate::engine::ipc::keys::Secrets;
use crate::error::{Error, Result};
use crate::policy::hosts::rule::HostRule;
use crate::secrets;
use crate::workspace::tree::FileTree;

/// A string in a login file is masked if it has at least this many characters. A shorter one is a name or a scope.
const MIN_TOKEN_LENGTH: usize = 16;

/// The cause of an error that signing in would fix.
#[derive(Debug, thiserror::Error)]
#[error("{agent} is not signed in")]
pub struct NotSignedIn {
    pub agent: String,
}

impl NotSignedIn {
    pub fn behind(error: &Error) -> Option<&Self> {
        error.cause.as_ref()?.downcast_ref()
    }
}

/// Returns what the agent's sandbox gets, and the secrets among that. `url` is the provider's address, if one is set.
pub fn resolve(
    paths: &Paths,
    resolved: &ResolvedAgent,
    agent: &InstalledProgram,
    url: Option<&str>,
    submitter: &Submitter,
) -> Result<(DirectAccess, Secrets)> {
    let definition = &agent.definition;
    let settings = UserSettings::read(resolved, submitter)?;
    if let Some((name, service)) = settings.chosen_service(&definition.direct.services) {
        return Ok(service_access(name, service, &settings, submitter));
    }
    if !definition.direct.has_login() {
        let switches: Vec<_> = definition.direct.services.values().map(|service| service.switch.as_str()).collect();
        return Err(Error::usage(format!(
            "{} uses direct mode only with a cloud service, and none is chosen",
            definition.title
        ))
        .hint(format!("export {}=true, or remove login = \"agent\" from config.toml", switches.join(" or "))));
    }
    let mut access = definition.direct.login_access(&agent.name);
    if let Some(url) = url {
        allow_url(&mut access, url);
    }
    if let Some(login) = &access.login {
        require_login(paths, login, &definition.title)?;
    }
    Ok((access, Secrets::new()))
}

/// Returns the title of the cloud service that the user has chosen for the agent, if any.
pub fn chosen_service_title(resolved: &ResolvedAgent, submitter: &Submitter) -> Result<Option<String>> {
    let Some(agent) = resolved.definition() else { return Ok(None) };
    let chosen = UserSettings::read(resolved, submitter)?.chosen_service(&agent.direct.services);
    Ok(chosen.map(|(_, service)| service.title.clone()))
}

/// Fails if the task or one of its reviewers has a budget that only the gateway can enforce.
pub fn require_unmetered(spec: &TaskSpec, role: &Role, provider: &str) -> Result<()> {
    let budgets = spec.reviewers.iter().map(|reviewer| reviewer.role.budget).chain([spec.budget.or(role.budget)]);
    match budgets.filter_map(|budget| direct::metered_limit(&budget)).next() {
        Some(key) => Err(Error::usage(format!(
            "budget.{key} cannot be kept in direct mode, where checkrein sees no model calls"
        ))
        .hint(format!(
            "remove that budget, or use an API key instead of login = \"agent\" under [providers.{provider}]"
        ))),
        None => Ok(()),
    }
}

/// Fails unless the agent has signed in, and returns a digest of its login. The login's tokens are masked in this process
/// from now on.
pub fn require_login(paths: &Paths, login: &SharedLogin, title: &str) -> Result<Digest> {
    // Runs can write to this directory, so no symlink in it is followed.
    let read = || {
        let mut bytes = Vec::new();
        let file = FileTree::open(&paths.login(&login.agent))?.open_file(&RelPath::new(&login.file))?;
        std::io::Read::read_to_end(&mut std::io::Read::take(file, 1 << 20), &mut bytes).map(|_| bytes)
    };
    let fix = format!("run `checkrein login {}`", login.agent);
    let not_signed_in = |problem: &str| {
        Error::host(format!("{title} {problem} direct mode; {fix}"))
            .hint("to use an API key instead, remove login = \"agent\" from config.toml")
            .caused_by(NotSignedIn { agent: login.agent.clone() })
    };
    match read() {
        Ok(bytes) => {
            // A login that is not JSON is masked only where its tokens have a well-known shape.
            let json = serde_json::from_slice(&bytes).unwrap_or_default();
            let tokens = tokens_in(&json);
            for token in tokens.iter().filter(|token| token.len() >= MIN_TOKEN_LENGTH) {
                secrets::add_to_masker(token);
            }
            // An agent whose provider refuses to refresh the login may keep the file, and blank its tokens.
            if !tokens.is_empty() && tokens.iter().all(|token| token.is_empty()) {
                return Err(not_signed_in("has been signed out of"));
            }
            Ok(Digest::of(&bytes))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Err(not_signed_in("is not signed in for")),
        Err(error) => Err(Error::host(format!("cannot read the login of {title}: {error}")).hint(fix)),
    }
}

/// Returns the strings in a login whose names say that they are secrets.
fn tokens_in(login: &Value) -> Vec<&str> {
    let mut tokens = Vec::new();
    for (name, value) in login.as_object().into_iter().flatten() {
        let is_secret = ["token", "key", "secret"].iter().any(|word| name.to_lowercase().contains(word));
        match value.as_str() {
            Some(text) if is_secret => tokens.push(text),
            _ => tokens.extend(tokens_in(value)),
        }
    }
    tokens
}

fn service_access(
    name: &str,
    service: &CloudService,
    settings: &UserSettings,
    submitter: &Submitter,
) -> (DirectAccess, Secrets) {
    let mut access = DirectAccess { service: Some(name.into()), ..DirectAccess::default() };
    let mut secrets = Secrets::new();
    for (name, value) in &settings.variables {
        let is_wanted =
            |pattern: &String| pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix));
        if service.keys.contains(name) {
            secrets.insert(name.clone(), Secret(value.clone()));
        } else if service.variables.iter().any(is_wanted) {
            allow_url(&mut access, value);
            access.env.insert(name.clone(), value.clone());
        }
    }
    access.env.insert(service.switch.clone(), "true".into());
    let hosts = service.hosts.iter().filter_map(|host| {
        let host = ValueTemplate::parse(host).ok()?.fill(|name| access.env.get(name).map(String::as_str)).ok()?;
        HostRule::parse(&host).is_ok().then_some(host)
    });
    access.hosts.extend(hosts.collect::<Vec<_>>());
    access.secret_variables = secrets.keys().cloned().collect();
    if secrets.is_empty() {
        let files = service.files.iter().filter_map(|file| match file.strip_prefix('$') {
            Some(name) => Some(submitter.expand(settings.variables.get(name)?)),
            None => Some(submitter.expand(file)),
        });
        access.files = files.filter(|file| file.is_absolute() && file.exists()).collect();
    }
    (access, secrets)
}

/// Allows the host of `url`, if it is one. The sandbox has its own loopback, so a local address needs its port.
pub(super) fn allow_url(access: &mut DirectAccess, url: &str) {
    let Ok(url) = Url::parse(url) else { return };
    let (Some(host), Some(port)) = (url.host(), url.port_or_known_default()) else { return };
    let is_local = match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    if is_local { access.ports.push(port) } else { access.hosts.push(format!("{host}:{port}")) }
}

/// The user's own settings for an agent. A project's files are not among them.
struct UserSettings {
    files: Vec<Value>,
    /// The variables of this shell, and those that the files set.
    variables: BTreeMap<String, String>,
}

impl UserSettings {
    fn read(resolved: &ResolvedAgent, submitter: &Submitter) -> Result<Self> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let variables = names.filter_map(|name| Some((name.clone(), nonempty_env_var(&name)?))).collect();
        let mut settings = Self { files: Vec::new(), variables };
        let Some(agent) = resolved.definition() else { return Ok(settings) };
        let switches: Vec<_> = agent.direct.services.values().map(|service| service.switch.clone()).collect();
        for path in &agent.direct.settings {
            let file = settings_files::read(&agent.host_path(path, submitter, &resolved.host_env), &switches)?;
            for (name, value) in file.get("env").unwrap_or(&file).as_object().into_iter().flatten() {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                if !text.is_empty() {
                    settings.variables.insert(name.clone(), text);
                }
            }
            settings.files.push(file);
        }
        Ok(settings)
    }

    fn chosen_service<'a>(
        &self,
        services: &'a BTreeMap<String, CloudService>,
    ) -> Option<(&'a String, &'a CloudService)> {
        services.iter().find(|(_, service)| {
            let is_in_file = |(key, value): &(String, String)| {
                self.files.iter().any(|file| settings_files::value_at(file, key) == value)
            };
            self.variables.get(&service.switch).is_some_and(|value| !settings_files::is_off(value))
                || service.setting.as_ref().is_some_and(is_in_file)
        })
    }
}
