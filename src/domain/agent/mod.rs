//! Agent definitions, which describe as data how to launch an agent's program, and what they resolve to on this
//! machine.

pub mod attention;
pub mod context;
pub mod direct;
pub mod template;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::context::ContextDefinition;
use self::direct::{DirectAccess, DirectDefinition};
use super::model::Api;
use super::task::Submitter;

/// The contents of an agent's TOML file. `docs/agents.md` explains each key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentDefinition {
    pub extends: Option<String>,
    pub title: String,
    pub program: String,
    #[serde(rename = "places")]
    pub install_directories: Vec<String>,
    pub needs: Vec<String>,
    pub install: Option<String>,
    pub providers: Vec<String>,
    pub headless: Option<Vec<AgentArgument>>,
    pub interactive: Option<Vec<AgentArgument>>,
    pub resume: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interactive_resume: Option<Vec<String>>,
    pub conversation: Vec<String>,
    pub input: Option<String>,
    pub answer: Option<String>,
    pub narrate: bool,
    pub advice: Option<String>,
    pub scratch: Vec<String>,
    pub helpers: Vec<String>,
    pub helper_scripts: Vec<String>,
    pub own_hosts: Vec<String>,
    pub home: Option<String>,
    pub home_variable: Option<String>,
    pub bring: Vec<String>,
    pub only: BTreeMap<String, Vec<String>>,
    pub without: BTreeMap<String, Vec<String>>,
    pub model: Option<String>,
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<String, Value>,
    pub with: BTreeMap<String, LaunchVariant>,
    pub login: Option<LoginDefinition>,
    // The routes are needed only while a task is added. They are not stored with the task, because a scheduler of an
    // earlier release may still be running, and could not read it.
    #[serde(skip_serializing)]
    pub routes: Vec<RouteSetting>,
    // A task stores what this resolves to, in its endpoint.
    #[serde(skip_serializing)]
    pub direct: DirectDefinition,
    // For the same reason, `InstalledProgram::new` moves this beside the definition, where unknown keys are ignored.
    #[serde(skip_serializing)]
    pub context: ContextDefinition,
}

/// A setting in the user's own config that can send the agent to an address other than its provider's public one.
/// checkrein does not follow such a route, so it refuses the task rather than send the key and the prompt elsewhere.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RouteSetting {
    /// The provider that the setting concerns. Without one, it concerns every provider of the agent.
    pub provider: Option<String>,
    /// The environment variables to look at, in the shell that adds the task.
    pub variables: Vec<String>,
    /// JSON, TOML, YAML or `.env` files. A relative path is looked for in the project and above it, and a path may
    /// start with a variable such as `$XDG_CONFIG_HOME`.
    pub files: Vec<String>,
    /// Dotted keys in those files. `*` stands for any name, and `$name` for the value of the top-level key `name`.
    pub keys: Vec<String>,
    /// If this list is not empty, only a value that starts with one of its entries names a route.
    pub values: Vec<String>,
    /// The values that name no route. An entry may end in `*`.
    pub except: Vec<String>,
    /// Where the details of the route are in those files, for `checkrein init`. Without this, only a value that is a URL
    /// is imported.
    pub import: Option<RouteImport>,
}

/// The dotted keys at which an agent's settings describe a route.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RouteImport {
    pub url: Option<String>,
    /// The key itself, which is sent in the API's usual header.
    pub key: Option<String>,
    /// The key itself, which is sent as a bearer token.
    pub token: Option<String>,
    /// A shell command that prints a bearer token.
    pub key_command: Option<String>,
    /// The name of the variable that holds the key.
    pub key_variable: Option<String>,
    /// A table of headers, or lines of `Name: value`.
    pub headers: Option<String>,
    /// A table that gives each header the name of the variable with its value.
    pub header_variables: Option<String>,
    /// A table of query parameters.
    pub query: Option<String>,
}

/// One entry in the list of arguments that an agent is launched with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a word, or a list of words that go together")]
pub enum AgentArgument {
    Word(String),
    /// Arguments that belong together. All of them are left out if a placeholder in any has no value.
    Group(Vec<String>),
}

/// The settings that differ with one provider, with a subscription, or in direct mode.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LaunchVariant {
    /// The agent's own name for the provider, if that differs from the API's name.
    pub api: Option<String>,
    pub model: Option<String>,
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<String, Value>,
}

/// Where the agent keeps its own login on the host. `token`, `expires`, `key` and the values of `headers` are JSON
/// pointers into `file`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LoginDefinition {
    pub file: String,
    pub token: String,
    /// Where the token's expiry time is. Without this, the token is read as a JWT.
    pub expires: Option<String>,
    /// Where the API key is, for a login that holds only a key.
    pub key: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The address at which the token is valid, if that is not the provider's default address.
    pub url: Option<String>,
    pub refresh: Vec<String>,
    pub sign_in: Vec<String>,
}

/// The agent and model endpoint that a task uses, as they were found when it was added or last retried. This holds no
/// secret.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResolvedAgent {
    /// The agent, or `None` if the task runs a plain command.
    pub agent: Option<InstalledProgram>,
    #[serde(rename = "supply")]
    pub endpoint: Option<ModelEndpoint>,
    /// The environment for commands that run on the host: actions, the command that prints a key, and the refresh of a
    /// login.
    pub host_env: BTreeMap<String, String>,
}

/// An agent whose program has been found on this machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstalledProgram {
    pub name: String,
    pub program: PathBuf,
    pub definition: AgentDefinition,
    /// The definition's `context` table.
    #[serde(default)]
    pub context: ContextDefinition,
}

/// Where a task's model calls go, and where the API key for them comes from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelEndpoint {
    pub provider: String,
    pub api: Api,
    /// The provider's address, or `None` for its default address.
    pub url: Option<String>,
    pub key: KeySource,
    /// Whether the gateway carries the login or the token of a subscription.
    #[serde(default)]
    pub is_subscription: bool,
}

/// Where an API key is read from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeySource {
    None,
    Variable(String),
    /// The provider's `key_command`. The command is not stored here but stays in the config, since it may itself hold a
    /// secret.
    Command,
    File(PathBuf),
    /// The agent's own login on the host.
    Login,
    /// There is no gateway. The agent has a credential of its own in its sandbox.
    Direct(Box<DirectAccess>),
}

impl AgentDefinition {
    /// The key under `with` whose settings apply when the user logs in with a subscription.
    pub const SUBSCRIPTION: &str = "subscription";

    /// The key under `with` whose settings apply in direct mode.
    pub const DIRECT: &str = "direct";

    /// Returns the arguments for an interactive or a headless launch, or `None` if the agent lacks that mode.
    pub fn arguments(&self, interactive: bool) -> Option<&[AgentArgument]> {
        if interactive { self.interactive.as_deref() } else { self.headless.as_deref() }
    }

    /// Returns the words that `{resume}` stands for in this mode.
    pub fn resume_arguments(&self, interactive: bool) -> &[String] {
        self.interactive_resume.as_ref().filter(|_| interactive).unwrap_or(&self.resume)
    }

    /// Returns the variants that apply with this endpoint. Each overrides those before it.
    pub fn variants(&self, endpoint: &ModelEndpoint, is_subscription: bool) -> impl Iterator<Item = &LaunchVariant> {
        let names = [endpoint.provider.clone(), format!("{}-compatible", endpoint.api), endpoint.api.to_string()];
        let for_provider = names.iter().find_map(|name| self.with.get(name));
        let for_subscription = if is_subscription { self.with.get(Self::SUBSCRIPTION) } else { None };
        let for_direct = endpoint.direct().and_then(|_| self.with.get(Self::DIRECT));
        let for_service = endpoint.direct().and_then(|direct| self.with.get(direct.service.as_ref()?));
        [for_provider, for_subscription, for_direct, for_service].into_iter().flatten()
    }

    /// Returns where a path of the definition is on the host. The user may have moved the agent's directory by setting
    /// `home_variable`.
    pub fn host_path(&self, path: &str, submitter: &Submitter, host_env: &BTreeMap<String, String>) -> PathBuf {
        if let Some(variable) = &self.home_variable
            && let Some(moved_home) = host_env.get(variable)
            && let Some(home) = &self.home
        {
            if let Ok(inside_home) = Path::new(path).strip_prefix(home) {
                return Path::new(moved_home).join(inside_home);
            }
            // A file beside the directory whose name starts the same way, such as ~/.claude.json, moves into it.
            if path.starts_with(home.as_str())
                && let Some(name) = Path::new(path).file_name()
            {
                return Path::new(moved_home).join(name);
            }
        }
        submitter.expand(path)
    }
}

impl InstalledProgram {
    pub fn new(name: String, program: PathBuf, mut definition: AgentDefinition) -> Self {
        let context = std::mem::take(&mut definition.context);
        Self { name, program, definition, context }
    }
}

impl ModelEndpoint {
    /// Returns what the agent's sandbox gets, if the agent calls this endpoint without the gateway.
    pub fn direct(&self) -> Option<&DirectAccess> {
        if let KeySource::Direct(access) = &self.key { Some(access) } else { None }
    }

    /// Returns whether the provider is the company that defines its API, such as Anthropic for the Anthropic API.
    pub fn is_first_party(&self) -> bool {
        self.provider == self.api.name()
    }
}

impl ResolvedAgent {
    pub fn direct(&self) -> Option<&DirectAccess> {
        self.endpoint.as_ref()?.direct()
    }

    /// Returns the endpoint, if the task's model calls go through the gateway.
    pub fn gateway_endpoint(&self) -> Option<&ModelEndpoint> {
        self.endpoint.as_ref().filter(|endpoint| endpoint.direct().is_none())
    }

    /// Returns the files on the host that hold the API key or the agent's login.
    pub fn secret_files(&self, submitter: &Submitter) -> Vec<PathBuf> {
        let mut files = Vec::new();
        if let Some(ModelEndpoint { key: KeySource::File(path), .. }) = &self.endpoint {
            files.push(path.clone());
        }
        if let Some(agent) = self.definition()
            && let Some(login) = &agent.login
        {
            files.push(agent.host_path(&login.file, submitter, &self.host_env));
        }
        files
    }

    /// Returns the submitter's PATH, followed by the directory of the agent's program, which may also hold its
    /// interpreter.
    pub fn search_path(&self, submitter: &Submitter) -> String {
        let directory = self.agent.as_ref().and_then(|agent| agent.program.parent()?.to_str());
        let path = submitter.path();
        match directory {
            Some(directory) if !path.split(':').any(|entry| entry == directory) => format!("{path}:{directory}"),
            _ => path.to_owned(),
        }
    }

    pub fn definition(&self) -> Option<&AgentDefinition> {
        self.agent.as_ref().map(|agent| &agent.definition)
    }
}
