//! Chooses the provider that a task uses, and finds where its API key comes from.

use super::{AgentResolver, nonempty_env_var, route};
use crate::config::settings::Settings;
use crate::config::settings::providers::{self, ConfiguredKey, Provider};
use crate::domain::agent::{AgentDefinition, KeySource, ModelEndpoint, ResolvedAgent};
use crate::domain::model::{Api, SUBSCRIPTION_VARIABLE, Secret};
use crate::domain::task::Submitter;
use crate::error::{Error, Result};
use crate::gateway::key::GatewayKey;
use crate::gateway::login::HostLogin;

/// An endpoint, with its key if that comes from an environment variable.
type ResolvedEndpoint = (ModelEndpoint, Option<Secret>);

impl AgentResolver<'_> {
    /// Chooses the first suitable provider that has a key. Returns `None` for a command, or an agent that names no
    /// provider.
    pub fn resolve_endpoint(
        &self,
        resolved_agent: &ResolvedAgent,
        requested_provider: Option<&str>,
        model: Option<&str>,
        submitter: &Submitter,
    ) -> Result<Option<ResolvedEndpoint>> {
        let settings = Settings::load(self.paths)?;
        let supported: Vec<&str> = match resolved_agent.definition() {
            Some(agent) => agent.providers.iter().map(String::as_str).collect(),
            None => Vec::new(),
        };
        let title = resolved_agent.definition().map_or("the task", |agent| &agent.title);
        let model_vendor = model.and_then(Api::of_model).map(Api::name).filter(|vendor| supported.contains(vendor));
        let mut candidates = Vec::new();
        for name in requested_provider.or(model_vendor).map_or(supported.clone(), |name| vec![name]) {
            let provider = settings.providers.get(name).ok_or_else(|| {
                let known: Vec<_> = settings.providers.keys().collect();
                Error::usage(format!("no provider \"{name}\""))
                    .suggest(name, &known)
                    .hint("[providers] in config.toml adds others")
            })?;
            if !supported.is_empty() && !supported.contains(&name) && !supported.contains(&provider.api.name()) {
                return Err(Error::usage(format!(
                    "{title} cannot use {name}; choose a provider with the API of {}",
                    supported.join(" or ")
                )));
            }
            candidates.push((name, provider));
        }
        let Some((first_name, provider)) = candidates.first().copied() else { return Ok(None) };
        let login = HostLogin::for_agent(resolved_agent, submitter, self.paths);
        for (name, provider) in &candidates {
            let Some((key, secret)) = self.find_key(name, provider, resolved_agent, login.as_ref(), submitter)? else {
                continue;
            };
            self.check_route(resolved_agent, provider, submitter)?;
            let endpoint = build_endpoint(name, provider, key)?;
            if let Some(vendor) =
                model.and_then(Api::of_model).filter(|vendor| *vendor != endpoint.api && endpoint.url.is_none())
            {
                return Err(Error::usage(format!(
                    "{title} would ask {name} for a model of {vendor}; choose another --model, --agent or --provider"
                )));
            }
            let needs_model_name =
                resolved_agent.definition().is_some_and(|agent| agent.variants(&endpoint, false).next().is_some());
            if model.is_none() && needs_model_name && !endpoint.is_first_party() && endpoint.api == Api::OpenAi {
                return Err(Error::usage(format!(
                    "{title} does not know the models of {name}; name one with --model, or in the role"
                )));
            }
            return Ok(Some((endpoint, secret)));
        }

        // An agent that is set up for a service such as Bedrock needs no key, so asking for one would mislead.
        for (_, provider) in &candidates {
            self.check_route(resolved_agent, provider, submitter)?;
        }
        let mut names: Vec<String> = candidates
            .iter()
            .map(|(_, provider)| match &provider.key {
                Some(ConfiguredKey::Variable(name)) => name.clone(),
                _ => provider.api.key_variables()[0].into(),
            })
            .collect();
        names.dedup();
        let config = self.paths.config_file();
        let alternative = match &login {
            Some(login) if provider.key.is_none() => {
                if login.read().is_ok() {
                    let question = format!(
                        "There is no key for {first_name}, but {title} is logged in. Use that login from now on? It stays on the host."
                    );
                    if (self.consent)(&question) {
                        providers::save_login(self.paths, first_name)?;
                        return Ok(Some((build_endpoint(first_name, provider, KeySource::Login)?, None)));
                    }
                    format!(
                        ", or use its own login: put login = \"host\" under [providers.{first_name}] in {}",
                        config.display()
                    )
                } else {
                    format!(", or {} to use a subscription, and try again", login.sign_in_advice())
                }
            }
            _ => format!(", or set key_command or key_file under [providers.{first_name}] in {}", config.display()),
        };
        Err(Error::host(format!("{title} has no key; export {}{alternative}", names.join(" or "))))
    }

    /// Fails if the agent's own settings send its model calls to an address that checkrein would not use.
    fn check_route(&self, resolved_agent: &ResolvedAgent, provider: &Provider, submitter: &Submitter) -> Result<()> {
        let Some(agent) = resolved_agent.definition() else { return Ok(()) };
        match route::find_conflicting(resolved_agent, provider, submitter, &self.library.project)? {
            Some(route) => Err(route.to_error(agent, provider.api, &self.paths.config_file())),
            None => Ok(()),
        }
    }

    /// Finds the provider's key. Returns `None` if the provider has no key that this agent can use.
    fn find_key(
        &self,
        name: &str,
        provider: &Provider,
        resolved_agent: &ResolvedAgent,
        login: Option<&HostLogin>,
        submitter: &Submitter,
    ) -> Result<Option<(KeySource, Option<Secret>)>> {
        let from_variable = |name: &str| {
            let secret = Secret::parse(&nonempty_env_var(name)?)
                .map_err(|why| Error::usage(format!("{name} {why}; export it again")));
            Some(secret.map(|secret| (KeySource::Variable(name.into()), Some(secret))))
        };
        let source = match (&provider.key, login) {
            (Some(ConfiguredKey::Variable(name)), _) => return from_variable(name).transpose(),
            (Some(ConfiguredKey::Command(_)), _) => KeySource::Command,
            (Some(ConfiguredKey::File(path)), _) => {
                let path = submitter.expand(path);
                if path.canonicalize().is_ok_and(|real| real.starts_with(&self.library.project)) {
                    return Err(Error::usage(format!(
                        "a task could read {}, which is in the project; move the key out of it",
                        path.display()
                    )));
                }
                GatewayKey::File(path.clone()).read().map_err(Error::host)?;
                KeySource::File(path)
            }
            (Some(ConfiguredKey::Login), Some(login)) => {
                login.read().map_err(Error::host)?;
                KeySource::Login
            }
            (None, _) if name != provider.api.name() => KeySource::None,
            // A subscription may be used only by its vendor's own agent.
            _ => {
                let may_subscribe = resolved_agent
                    .definition()
                    .is_none_or(|agent| agent.with.contains_key(AgentDefinition::SUBSCRIPTION));
                let names =
                    provider.api.key_variables().iter().filter(|name| may_subscribe || **name != SUBSCRIPTION_VARIABLE);
                return names.copied().find_map(from_variable).transpose();
            }
        };
        Ok(Some((source, None)))
    }
}

/// Builds the endpoint, with any address that this shell sets. A shell that points the provider's libraries at a proxy
/// holds that proxy's key, which must not be sent anywhere else.
fn build_endpoint(name: &str, provider: &Provider, key: KeySource) -> Result<ModelEndpoint> {
    Ok(ModelEndpoint { provider: name.into(), api: provider.api, url: route::url(provider)?, key })
}
