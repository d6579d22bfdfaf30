//! Chooses the provider that a task uses, and finds where its API key comes from.

use super::{AgentResolver, direct, keys, nonempty_env_var, route, terms};
use crate::config::settings::Settings;
use crate::config::settings::providers::{self, ConfiguredKey, Provider};
use crate::domain::agent::direct::COST;
use crate::domain::agent::{AgentDefinition, KeySource, ModelEndpoint, ResolvedAgent};
use crate::domain::model::{Api, HEADERS_VARIABLE, SUBSCRIPTION_VARIABLE, Secret};
use crate::domain::task::Submitter;
use crate::engine::ipc::keys::Secrets;
use crate::error::{Error, Result};
use crate::gateway::key::{AuthScheme, Credential, GatewayKey};
use crate::gateway::login::HostLogin;

/// An endpoint, with the secrets that it needs from the environment.
type ResolvedEndpoint = (ModelEndpoint, Secrets);

/// Where a provider's key has been found.
struct FoundKey {
    source: KeySource,
    /// The key itself, by the name of its variable, if it comes from one.
    secrets: Secrets,
    is_subscription: bool,
}

impl FoundKey {
    /// `credential` is what `source` holds now, if that is known.
    fn in_source(source: KeySource, credential: Option<Credential>) -> Self {
        let is_subscription = credential.is_some_and(|credential| credential.scheme == AuthScheme::Subscription);
        Self { source, secrets: Secrets::new(), is_subscription }
    }
}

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
            let Some(key) = self.find_key(name, provider, resolved_agent, login.as_ref(), submitter)? else {
                continue;
            };
            if !matches!(&key.source, KeySource::Direct(access) if access.service.is_some()) {
                self.check_route(resolved_agent, provider, submitter)?;
            }
            let (endpoint, secrets) = build_endpoint(name, provider, key)?;
            if let Some(vendor) =
                model.and_then(Api::of_model).filter(|vendor| *vendor != endpoint.api && endpoint.url.is_none())
            {
                return Err(Error::usage(format!(
                    "{title} would ask {name} for a model of {vendor}; choose another --model, --agent or --provider"
                )));
            }
            let needs_model_name = endpoint.direct().is_none()
                && resolved_agent.definition().is_some_and(|agent| agent.variants(&endpoint, false).next().is_some());
            if model.is_none() && needs_model_name && !endpoint.is_first_party() && endpoint.api == Api::OpenAi {
                return Err(Error::usage(format!(
                    "{title} does not know the models of {name}; name one with --model, or in the role"
                )));
            }
            return Ok(Some((endpoint, secrets)));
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
        let has_own_login = resolved_agent.definition().is_some_and(|agent| agent.direct.has_login());
        let has_host_login = login.as_ref().is_some_and(|login| login.read().is_ok());
        if provider.key.is_none()
            && let Some(choice) = self.offer_logins(title, first_name, has_own_login, has_host_login)
        {
            // The choice is saved only once the sign-in has succeeded.
            if let Some(agent) = resolved_agent.agent.as_ref().filter(|_| choice == "agent")
                && let Some(shared) = agent.definition.direct.login_access(&agent.name).login
            {
                direct::require_login(self.paths, &shared, title)?;
            }
            providers::save_login(self.paths, first_name, choice)?;
            return self.resolve_endpoint(resolved_agent, requested_provider, model, submitter);
        }
        let table = format!("[providers.{first_name}] in {}", self.paths.config_file().display());
        let mut alternative = String::new();
        if let Some(agent) = resolved_agent.agent.as_ref().filter(|_| has_own_login && provider.key.is_none()) {
            alternative += &format!(
                ", or run `checkrein login {}` to use a subscription in direct mode (login = \"agent\")",
                agent.name
            );
        }
        match login.filter(|_| provider.key.is_none()) {
            Some(_) if has_host_login => {
                alternative += &format!(", or use its own login: put login = \"host\" under {table}")
            }
            Some(login) if !has_own_login => {
                alternative += &format!(", or {} to use a subscription, and try again", login.sign_in_advice())
            }
            _ => alternative += &format!(", or set key_command or key_file under {table}"),
        }
        Err(Error::host(format!("{title} has no key; export {}{alternative}", names.join(" or "))))
    }

    /// Asks whether to use a subscription, and returns the value of `login` that the user has chosen.
    fn offer_logins(
        &self,
        title: &str,
        provider: &str,
        has_own_login: bool,
        has_host_login: bool,
    ) -> Option<&'static str> {
        let direct = format!(
            "There is no key for {provider}. With a subscription, {title} can sign in once inside a sandbox, and call its model \
             directly. The agent and its commands can then read that login, and {COST}. Use direct mode from now on?"
        );
        if has_own_login && (self.consent)(&direct) {
            return Some("agent");
        }
        let host = format!(
            "{title} is logged in on this machine, but {}. Use that login from now on? It stays on the host.",
            terms::WARNING
        );
        (has_host_login && (self.consent)(&host)).then_some("host")
    }

    /// Fails if the agent's own settings send its model calls to an address that checkrein would not use.
    fn check_route(&self, resolved_agent: &ResolvedAgent, provider: &Provider, submitter: &Submitter) -> Result<()> {
        let Some(agent) = resolved_agent.definition() else { return Ok(()) };
        match route::find_conflicting(resolved_agent, provider, submitter, &self.library.project)?.first() {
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
    ) -> Result<Option<FoundKey>> {
        let from_variable = |name: &str| {
            let secret = Secret::parse(&nonempty_env_var(name)?)
                .map_err(|why| Error::usage(format!("{name} {why}; export it again")));
            Some(secret.map(|secret| FoundKey {
                source: KeySource::Variable(name.into()),
                is_subscription: name == SUBSCRIPTION_VARIABLE || secret.is_subscription_token(),
                secrets: [(name.into(), secret)].into(),
            }))
        };
        if provider.key == Some(ConfiguredKey::Direct)
            && let Some(agent) = resolved_agent.agent.as_ref().filter(|agent| agent.definition.direct.is_supported())
        {
            let (access, secrets) =
                direct::resolve(self.paths, resolved_agent, agent, route::url(provider)?.as_deref(), submitter)?;
            return Ok(Some(FoundKey { source: KeySource::Direct(Box::new(access)), secrets, is_subscription: false }));
        }
        let found = match (&provider.key, login) {
            (Some(ConfiguredKey::Variable(name)), _) => return from_variable(name).transpose(),
            (Some(ConfiguredKey::Command(_)), _) => FoundKey::in_source(KeySource::Command, None),
            (Some(ConfiguredKey::File(path)), _) => {
                let path = submitter.expand(path);
                if path.canonicalize().is_ok_and(|real| real.starts_with(&self.library.project)) {
                    return Err(Error::usage(format!(
                        "a task could read {}, which is in the project; move the key out of it",
                        path.display()
                    )));
                }
                let credential = GatewayKey::File(path.clone()).read().map_err(Error::host)?;
                FoundKey::in_source(KeySource::File(path), credential)
            }
            (Some(ConfiguredKey::Login), Some(login)) => {
                let (credential, _) = login.read().map_err(Error::host)?;
                FoundKey::in_source(KeySource::Login, Some(credential))
            }
            (None, _) if name != provider.api.name() => FoundKey::in_source(KeySource::None, None),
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
        Ok(Some(found))
    }
}

/// Builds the endpoint, with any address that this shell sets. A shell that points the provider's libraries at a proxy
/// holds that proxy's key, which must not be sent anywhere else.
fn build_endpoint(name: &str, provider: &Provider, key: FoundKey) -> Result<ResolvedEndpoint> {
    let FoundKey { source, mut secrets, is_subscription } = key;
    let endpoint = ModelEndpoint {
        provider: name.into(),
        api: provider.api,
        url: route::url(provider)?,
        key: source,
        is_subscription,
    };
    for variable in provider.request_variables() {
        let unset =
            || Error::host(format!("the headers or the query of the provider {name} need {variable}; export it"));
        let (variable, secret) = keys::secret_from_env(variable).ok_or_else(unset)?;
        secrets.insert(variable, secret);
    }
    // The shell's headers belong to the shell's address.
    if provider.api == Api::Anthropic && provider.url.is_none() && endpoint.direct().is_none() {
        secrets.extend(keys::secret_from_env(HEADERS_VARIABLE));
    }
    Ok((endpoint, secrets))
}
