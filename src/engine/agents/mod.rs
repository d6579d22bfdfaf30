//! Finds what will do a task's work: the agent's program, and the endpoint through which it reaches a model.

pub mod direct;
mod endpoint;
pub mod keys;
pub mod program;
pub mod route;
pub mod route_import;
mod settings_files;
pub mod sign_in;
pub mod terms;

use std::collections::BTreeMap;

use super::ipc::keys::Secrets;
use crate::config::agent;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::agent::{AgentDefinition, InstalledProgram, KeySource, ModelEndpoint, ResolvedAgent};
use crate::domain::model::Secret;
use crate::domain::role::Role;
use crate::domain::task::{Submitter, Task, TaskSpec};
use crate::engine::workers;
use crate::error::{Error, ErrorKind, Result};
use crate::policy::environment::{self, CERTIFICATES};
use crate::policy::mask::Masker;
use crate::policy::secrets::is_secret_name;

/// The variables of the user's session that an action, a password manager or the refresh of a login needs. None is a
/// secret.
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

/// A callback that asks the user a yes-or-no question. It returns false if nobody can be asked.
pub type Consent<'a> = &'a dyn Fn(&str) -> bool;

/// Finds agents and their model endpoints for the tasks of one project.
pub struct AgentResolver<'a> {
    pub paths: &'a Paths,
    pub library: &'a DefinitionLibrary,
    pub consent: Consent<'a>,
}

/// The agent that was found for a task, with the secrets that the task needs.
pub struct AgentLookup {
    pub resolved_agent: ResolvedAgent,
    pub secrets: Secrets,
    /// The names of the secrets that the role's `env` passes into the sandbox.
    pub passed_names: Vec<String>,
}

impl AgentResolver<'_> {
    /// Resolves the task's agent and endpoint, and reads the secrets that the task needs from the environment.
    pub fn find(&self, spec: &TaskSpec, role: &Role, submitter: &Submitter) -> Result<AgentLookup> {
        let find_agent = |name: &str| {
            if spec.on.is_none() {
                return self.installed(name, submitter);
            }
            // The worker looks for the program itself. One on this machine is needed only to renew a login.
            let (definition, _) = agent::load(self.library, name)?;
            let program = program::find(&definition, submitter).unwrap_or_else(|| definition.program.clone().into());
            Ok(InstalledProgram::new(name.into(), program, definition))
        };
        let agent = spec.agent.as_deref().map(find_agent).transpose()?;
        if let Some(agent) = agent.as_ref().filter(|agent| agent.definition.arguments(spec.interactive).is_none()) {
            let mode = if spec.interactive { "interactive" } else { "headless" };
            let fix = if spec.interactive { "without" } else { "with" };
            return Err(Error::usage(format!(
                "the agent {} has no {mode} form; add the task {fix} --interactive",
                agent.name
            )));
        }
        let mut resolved_agent = ResolvedAgent {
            host_env: host_env(agent.as_ref().map(|installed| &installed.definition), submitter),
            agent,
            endpoint: None,
        };
        let model = spec.model.as_deref().or(role.models.first().map(|rule| rule.text.as_str()));
        let (endpoint, endpoint_secrets) =
            self.resolve_endpoint(&resolved_agent, spec.provider.as_deref(), model, submitter)?.unzip();
        let mut roles = spec.reviewers.iter().map(|reviewer| &reviewer.role).chain([role]);
        let runs_host_commands = !role.actions.is_empty()
            || roles.any(|role| !role.host.is_empty())
            || endpoint.as_ref().is_some_and(|endpoint| matches!(endpoint.key, KeySource::Command | KeySource::Login));
        if !runs_host_commands {
            let home_variable = resolved_agent.definition().and_then(|agent| agent.home_variable.clone());
            resolved_agent.host_env.retain(|name, _| Some(name) == home_variable.as_ref());
        }
        if let Some(endpoint) = endpoint.as_ref().filter(|endpoint| endpoint.direct().is_some()) {
            if let Some(worker) = &spec.on {
                return Err(Error::usage(format!(
                    "in direct mode the agent holds its credential, and none may go to the worker {worker}"
                ))
                .hint("use a provider with an API key, or run the task with --on local"));
            }
            direct::require_unmetered(spec, role, &endpoint.provider)?;
        }
        resolved_agent.endpoint = endpoint;

        let mut secrets = endpoint_secrets.unwrap_or_default();
        let gateway_secrets: Vec<Secret> =
            secrets.values().filter(|_| resolved_agent.gateway_endpoint().is_some()).cloned().collect();
        for (name, action) in &role.actions {
            for variable in &action.env {
                let unset =
                    || Error::host(format!("the action {name} of the role {} needs {variable}; export it", role.name));
                let (variable, secret) = keys::secret_from_env(variable).ok_or_else(unset)?;
                secrets.insert(variable, secret);
            }
        }
        // What the gateway adds to a call never enters the sandbox, even if the role's `env` names it.
        let is_model_key = |value: &str| gateway_secrets.iter().any(|secret| secret.0.trim() == value.trim());
        let is_secret = |(name, value): &(String, Secret)| {
            (is_secret_name(name) || !Masker::default().find(value.0.as_bytes()).is_empty()) && !is_model_key(&value.0)
        };
        let passed: Secrets =
            role.env.iter().filter_map(|name| keys::secret_from_env(name)).filter(is_secret).collect();
        let names = passed.keys().cloned().collect();
        secrets.extend(passed);
        Ok(AgentLookup { resolved_agent, secrets, passed_names: names })
    }

    /// Returns the configured `default_agent` if it is installed. Otherwise returns the first installed agent that has
    /// a key, or else the first installed agent.
    pub fn default_agent(&self, submitter: &Submitter) -> Result<String> {
        let chosen = Settings::load(self.paths)?.load_default_agent(self.library)?;
        if let Some((name, agent)) = &chosen
            && program::find(agent, submitter).is_some()
        {
            return Ok(name.clone());
        }
        let names: Vec<&str> =
            agent::AGENTS.built_in.iter().map(|(name, _)| *name).filter(|name| *name != agent::BUILTIN_AGENT).collect();
        // `checkrein agents` says why an agent is not usable, and naming it gives the error.
        let installed: Vec<_> = names.iter().filter_map(|name| self.installed(name, submitter).ok()).collect();
        // An agent whose own settings name another model address, such as a company's proxy, counts as set up too.
        // Adding the task then says what to configure, whereas skipping the agent would send the work to another
        // vendor.
        let is_set_up = |agent: &&InstalledProgram| match self.default_endpoint(agent, submitter) {
            Ok(_) => true,
            Err(error) => error.kind == ErrorKind::Usage || direct::NotSignedIn::behind(&error).is_some(),
        };
        let ready = installed.iter().find(is_set_up);
        match (ready.or(installed.first()), chosen) {
            (Some(agent), _) => Ok(agent.name.clone()),
            (None, Some((name, _))) => self.installed(&name, submitter).map(|agent| agent.name),
            (None, None) => Err(Error::host(format!(
                "no agent is installed; install one of {} (`checkrein agents` says how), use `--agent builtin`, or end with -- and a command",
                names.join(", ")
            ))),
        }
    }

    /// Loads the agent's definition and finds its program. Fails if the program is not installed.
    pub fn installed(&self, name: &str, submitter: &Submitter) -> Result<InstalledProgram> {
        let (definition, _) = agent::load(self.library, name)?;
        let program = program::require(&definition, submitter)?;
        Ok(InstalledProgram::new(name.into(), program, definition))
    }

    /// Returns the endpoint that a task for `agent` would get by default, without asking the user anything.
    pub fn default_endpoint(&self, agent: &InstalledProgram, submitter: &Submitter) -> Result<Option<ModelEndpoint>> {
        let resolved_agent = without_endpoint(agent, submitter);
        let resolver = AgentResolver { consent: &|_| false, ..*self };
        let resolved = resolver.resolve_endpoint(&resolved_agent, None, None, submitter)?;
        Ok(resolved.map(|(endpoint, _)| endpoint))
    }
}

fn without_endpoint(agent: &InstalledProgram, submitter: &Submitter) -> ResolvedAgent {
    ResolvedAgent { host_env: host_env(Some(&agent.definition), submitter), agent: Some(agent.clone()), endpoint: None }
}

/// Returns the environment for commands that run on the host on behalf of a task.
fn host_env(agent: Option<&AgentDefinition>, submitter: &Submitter) -> BTreeMap<String, String> {
    let names =
        HOST_VARIABLES.into_iter().chain(CERTIFICATES).chain(agent.and_then(|agent| agent.home_variable.as_deref()));
    let inherited = names.filter_map(|name| Some((name.to_owned(), nonempty_env_var(name)?)));
    inherited.chain(submitter.proxies.iter().map(|(name, url)| (name.to_uppercase(), url.clone()))).collect()
}

fn nonempty_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl AgentLookup {
    /// Stores the resolved agent and its scheduling needs in `task`. Returns the secrets, which are never stored.
    pub fn assign_to(self, task: &mut Task) -> Secrets {
        let Self { resolved_agent, secrets, passed_names: passed } = self;
        task.scheduling.sandbox_variables = passed;
        // A role's `env` may name the same variable as an action does.
        let is_action_only = |name: &String| {
            !task.scheduling.sandbox_variables.contains(name)
                && task.role.actions.values().any(|action| action.env.contains(name))
        };
        let is_secret = |value: &String| {
            secrets.iter().any(|(name, secret)| value.trim() == secret.0.trim() && !is_action_only(name))
        };
        task.submitter.env.retain(|name, value| environment::is_basic(name) || !is_secret(value));
        task.scheduling.provider = resolved_agent.endpoint.as_ref().map(|endpoint| endpoint.provider.clone());
        task.scheduling.variables = secrets.keys().cloned().collect();
        task.resolved_agent = resolved_agent;
        if task.spec.on.is_some() {
            task.submitter.worker_env = workers::capture_environment();
        }
        secrets
    }
}
