//! Finding what will do a task's work: its agent's program, and its way to a model.

pub mod program;
mod supply;

use std::collections::BTreeMap;

use crate::config::agent;
use crate::config::library::Library;
use crate::config::places::Places;
use crate::config::settings::Settings;
use crate::domain::agent::{Agent, Engine, Installed, KeySource, Supply};
use crate::domain::model::Secret;
use crate::domain::role::Role;
use crate::domain::task::{Contract, Submitter};
use crate::error::{Error, Result};
use crate::policy::environment::CERTIFICATES;

/// What a password manager, or an agent that refreshes its login, needs of the developer's session. None is a secret.
const HOST_VARIABLES: [&str; 16] = [
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
    "GNUPGHOME",
    "PASSWORD_STORE_DIR",
    "XDG_RUNTIME_DIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "AWS_PROFILE",
    "VAULT_ADDR",
    "OP_ACCOUNT",
];

/// Puts a question to the developer, if there is one to ask.
pub type Consent<'a> = &'a dyn Fn(&str) -> bool;

pub struct Finder<'a> {
    pub places: &'a Places,
    pub library: &'a Library,
    pub consent: Consent<'a>,
}

pub struct Found {
    pub engine: Engine,
    /// Present when the key is in a variable.
    pub key: Option<Secret>,
}

impl Finder<'_> {
    pub fn find(&self, contract: &Contract, role: &Role, submitter: &Submitter) -> Result<Found> {
        let agent = contract.agent.as_deref().map(|name| self.installed(name, submitter)).transpose()?;
        if let Some(agent) = agent.as_ref().filter(|agent| agent.definition.arguments(contract.interactive).is_none()) {
            let (mode, fix) = if contract.interactive { ("interactive", "without") } else { ("headless", "with") };
            return Err(Error::usage(format!(
                "the agent {} has no {mode} form; add the task {fix} --interactive",
                agent.name
            )));
        }
        let mut engine =
            Engine { host_env: host_env(agent.as_ref().map(|it| &it.definition), submitter), agent, supply: None };
        let model = contract.model.as_deref().or(role.models.first().map(|rule| rule.text.as_str()));
        let (supply, key) = self.supply(&engine, contract.provider.as_deref(), model, submitter)?.unzip();
        if !supply.as_ref().is_some_and(|supply| matches!(supply.key, KeySource::Command | KeySource::Login)) {
            let home_variable = engine.definition().and_then(|agent| agent.home_variable.clone());
            engine.host_env.retain(|name, _| Some(name) == home_variable.as_ref());
        }
        engine.supply = supply;
        Ok(Found { engine, key: key.flatten() })
    }

    /// `default_agent` if that is installed. Else the first that is, and if it can be, one that has a key.
    pub fn default_agent(&self, submitter: &Submitter) -> Result<String> {
        let chosen = Settings::load(self.places)?.default_agent;
        let chosen = chosen.as_deref().map(|name| agent::proper_name(self.library, name));
        if let Some(name) = chosen
            && program::find(&agent::load(self.library, name)?.0, submitter).is_some()
        {
            return Ok(name.into());
        }
        let names: Vec<&str> = agent::KIND.built_in.iter().map(|(name, _)| *name).collect();
        let installed: Vec<_> = names.iter().filter_map(|name| self.installed(name, submitter).ok()).collect();
        let ready = installed.iter().find(|agent| self.supply_unasked(agent, submitter).is_ok());
        match (ready.or(installed.first()), chosen) {
            (Some(agent), _) => Ok(agent.name.clone()),
            (None, Some(name)) => self.installed(name, submitter).map(|agent| agent.name),
            (None, None) => Err(Error::host(format!(
                "no agent is installed; install one of {} (`checkrein agents` says how), or end with -- and a command",
                names.join(", ")
            ))),
        }
    }

    pub fn installed(&self, name: &str, submitter: &Submitter) -> Result<Installed> {
        let (definition, _) = agent::load(self.library, name)?;
        let Agent { title, program, install, .. } = &definition;
        let program = program::find(&definition, submitter).ok_or_else(|| {
            let fix = install.as_ref().map_or("install it".into(), |line| format!("run `{line}`"));
            Error::host(format!(
                "{title} is not installed: there is no `{program}` on your PATH or in the usual places; {fix}"
            ))
        })?;
        Ok(Installed { name: name.into(), program, definition })
    }

    /// The way to a model that a plain task for `agent` would get.
    pub fn supply_unasked(&self, agent: &Installed, submitter: &Submitter) -> Result<Option<Supply>> {
        let engine =
            Engine { host_env: host_env(Some(&agent.definition), submitter), agent: Some(agent.clone()), supply: None };
        Ok(Finder { consent: &|_| false, ..*self }.supply(&engine, None, None, submitter)?.map(|(supply, _)| supply))
    }
}

fn host_env(agent: Option<&Agent>, submitter: &Submitter) -> BTreeMap<String, String> {
    let names =
        HOST_VARIABLES.into_iter().chain(CERTIFICATES).chain(agent.and_then(|agent| agent.home_variable.as_deref()));
    let own = names.filter_map(|name| Some((name.to_owned(), variable(name)?)));
    own.chain(submitter.proxies.iter().map(|(name, url)| (name.to_uppercase(), url.clone()))).collect()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
