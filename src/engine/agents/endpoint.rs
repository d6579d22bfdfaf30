//! Which provider a task uses, and where its key is.

use super::{AgentResolver, route, variable};
use crate::config::settings::Settings;
use crate::config::settings::providers::{self, ConfiguredKey, Provider};
use crate::domain::agent::{AgentDefinition, KeySource, ModelEndpoint, ResolvedAgent};
use crate::domain::model::{Api, SUBSCRIPTION_VARIABLE, Secret};
use crate::domain::task::Submitter;
use crate::error::{Error, Result};
use crate::gateway::login::HostLogin;

type ResolvedEndpoint = (ModelEndpoint, Option<Secret>);

impl AgentResolver<'_> {
    /// `None` for a command or an agent that names no provider.
    pub fn supply(
        &self,
        resolved_agent: &ResolvedAgent,
        named: Option<&str>,
        model: Option<&str>,
        submitter: &Submitter,
    ) -> Result<Option<ResolvedEndpoint>> {
        let settings = Settings::load(self.paths)?;
        let spoken: Vec<&str> =
            resolved_agent.definition().iter().flat_map(|agent| &agent.providers).map(String::as_str).collect();
        let title = resolved_agent.definition().map_or("the task", |agent| &agent.title);
        let makers = model.and_then(Api::of_model).map(Api::name).filter(|maker| spoken.contains(maker));
        let mut candidates = Vec::new();
        for name in named.or(makers).map_or(spoken.clone(), |name| vec![name]) {
            let provider = settings.providers.get(name).ok_or_else(|| {
                let known: Vec<_> = settings.providers.keys().collect();
                Error::usage(format!("no provider \"{name}\""))
                    .suggest(name, &known)
                    .hint("[providers] in config.toml adds others")
            })?;
            if !spoken.is_empty() && !spoken.contains(&name) && !spoken.contains(&provider.api.name()) {
                return Err(Error::usage(format!(
                    "{title} cannot use {name}; choose a provider with the API of {}",
                    spoken.join(" or ")
                )));
            }
            candidates.push((name, provider));
        }
        let Some((first, provider)) = candidates.first().copied() else { return Ok(None) };
        let login = HostLogin::for_agent(resolved_agent, submitter, self.paths);
        for (name, provider) in &candidates {
            let Some((key, secret)) = self.key(name, provider, resolved_agent, login.as_ref(), submitter)? else {
                continue;
            };
            self.check_route(resolved_agent, provider, submitter)?;
            let supply = describe(name, provider, key)?;
            if let Some(maker) =
                model.and_then(Api::of_model).filter(|maker| *maker != supply.api && supply.url.is_none())
            {
                return Err(Error::usage(format!(
                    "{title} would ask {name} for a model of {maker}; choose another --model, --agent or --provider"
                )));
            }
            let picks_a_model =
                resolved_agent.definition().is_some_and(|agent| agent.variants(&supply, false).next().is_some());
            if model.is_none() && picks_a_model && !supply.is_usual() && supply.api == Api::OpenAi {
                return Err(Error::usage(format!(
                    "{title} does not know the models of {name}; name one with --model, or in the role"
                )));
            }
            return Ok(Some((supply, secret)));
        }

        // A route such as Bedrock needs no key, so asking for one would mislead.
        candidates.iter().try_for_each(|(_, provider)| self.check_route(resolved_agent, provider, submitter))?;
        let mut names: Vec<String> = candidates
            .iter()
            .map(|(_, provider)| match &provider.key {
                Some(ConfiguredKey::Variable(name)) => name.clone(),
                _ => provider.api.key_variables()[0].into(),
            })
            .collect();
        names.dedup();
        let login = login.filter(|_| provider.key.is_none());
        let config = self.paths.config_file();
        let alternative = match login.as_ref().map(|login| (login, login.read().is_ok())) {
            Some((_, true))
                if (self.consent)(&format!(
                    "There is no key for {first}, but {title} is logged in. Use that login from now on? It stays on the host."
                )) =>
            {
                providers::save_login(self.paths, first)?;
                return Ok(Some((describe(first, provider, KeySource::Login)?, None)));
            }
            Some((_, true)) => format!(
                ", or use its own login: put login = \"host\" under [providers.{first}] in {}",
                config.display()
            ),
            Some((login, false)) => format!(", or {} to use a subscription, and try again", login.sign_in_advice()),
            None => format!(", or set key_command or key_file under [providers.{first}] in {}", config.display()),
        };
        Err(Error::host(format!("{title} has no key; export {}{alternative}", names.join(" or "))))
    }

    fn check_route(&self, resolved_agent: &ResolvedAgent, provider: &Provider, submitter: &Submitter) -> Result<()> {
        match route::unfollowed(resolved_agent, provider, submitter, &self.library.project)?
            .zip(resolved_agent.definition())
        {
            Some((route, agent)) => Err(route.refusal(agent, provider.api, &self.paths.config_file())),
            None => Ok(()),
        }
    }

    /// `None` if it has none that this agent can use.
    fn key(
        &self,
        name: &str,
        provider: &Provider,
        resolved_agent: &ResolvedAgent,
        login: Option<&HostLogin>,
        submitter: &Submitter,
    ) -> Result<Option<(KeySource, Option<Secret>)>> {
        let from_variable = |name: &str| {
            let secret =
                Secret::parse(&variable(name)?).map_err(|why| Error::usage(format!("{name} {why}; export it again")));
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
                crate::gateway::key::GatewayKey::File(path.clone()).read().map_err(Error::host)?;
                KeySource::File(path)
            }
            (Some(ConfiguredKey::Login), Some(login)) => login.read().map(|_| KeySource::Login).map_err(Error::host)?,
            (None, _) if name != provider.api.name() => KeySource::None,
            // A subscription is for its maker's own agent.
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

/// A shell that points the provider's libraries at a proxy holds that proxy's key, which must go nowhere else.
fn describe(name: &str, provider: &Provider, key: KeySource) -> Result<ModelEndpoint> {
    Ok(ModelEndpoint { provider: name.into(), api: provider.api, url: route::url(provider)?, key })
}
