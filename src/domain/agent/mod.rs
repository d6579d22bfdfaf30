//! An agent: how to launch one program, as data. `docs/agents.md` explains each key.

pub mod attention;
pub mod template;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::model::Api;
use super::task::Submitter;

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
    // These are needed only while a task is added, and are not stored with it: a scheduler of an earlier release may still
    // be running, and could not read the task.
    #[serde(skip_serializing)]
    pub routes: Vec<RouteSetting>,
}

/// A place in the developer's own set-up that can send the agent to another address than its provider's public one.
/// checkrein does not follow such a route, so it refuses a task rather than send the key and the prompt elsewhere.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RouteSetting {
    /// Without one, the setting concerns every provider of the agent.
    pub provider: Option<String>,
    /// Variables of the shell that adds the task.
    pub variables: Vec<String>,
    /// JSON, TOML, YAML or `.env` files. A relative path is looked for in the project and above it, and a path may start
    /// with a variable such as `$XDG_CONFIG_HOME`.
    pub files: Vec<String>,
    /// Dotted keys in those files. `*` stands for any name, and `$name` for the value of the top-level key `name`.
    pub keys: Vec<String>,
    /// If there are any, only a value that starts with one of these names a route.
    pub values: Vec<String>,
    /// These values name no route. One may end in `*`.
    pub except: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a word, or a list of words that go together")]
pub enum AgentArgument {
    Word(String),
    /// Left out as a whole when a placeholder in it has no value.
    Group(Vec<String>),
}

/// What differs with one provider, or with a subscription.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LaunchVariant {
    /// The agent's own name for the provider, if it is not that of the API.
    pub api: Option<String>,
    pub model: Option<String>,
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<String, Value>,
}

/// Where the agent keeps its own login on the host. All but `file` and the commands are JSON pointers into that file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LoginDefinition {
    pub file: String,
    pub token: String,
    /// Without it the token is read as a JWT.
    pub expires: Option<String>,
    /// For a login that is only an API key.
    pub key: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// Where the token is good, if not at the provider's usual address.
    pub url: Option<String>,
    pub refresh: Vec<String>,
    pub sign_in: Vec<String>,
}

/// What does a task's work, as it was found when the task was added or last retried. It holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResolvedAgent {
    pub agent: Option<InstalledProgram>,
    pub supply: Option<ModelEndpoint>,
    /// For what runs on the host: actions, a key's command, and the refresh of a login.
    pub host_env: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstalledProgram {
    pub name: String,
    pub program: PathBuf,
    pub definition: AgentDefinition,
}

/// The way to a model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelEndpoint {
    pub provider: String,
    pub api: Api,
    /// Absent for the provider's usual address.
    pub url: Option<String>,
    pub key: KeySource,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeySource {
    None,
    Variable(String),
    /// The line stays in config, since it may itself hold a secret.
    Command,
    File(PathBuf),
    Login,
}

impl AgentDefinition {
    pub const SUBSCRIPTION: &str = "subscription";

    pub fn arguments(&self, interactive: bool) -> Option<&[AgentArgument]> {
        if interactive { self.interactive.as_deref() } else { self.headless.as_deref() }
    }

    /// Each overrides those before it.
    pub fn variants(&self, supply: &ModelEndpoint, is_subscription: bool) -> impl Iterator<Item = &LaunchVariant> {
        let names = [supply.provider.clone(), format!("{}-compatible", supply.api), supply.api.to_string()];
        let for_provider = names.iter().find_map(|name| self.with.get(name));
        for_provider.into_iter().chain(self.with.get(Self::SUBSCRIPTION).filter(|_| is_subscription))
    }

    /// Where a path of the definition is on the host. The developer may have moved the agent's directory by a variable.
    pub fn on_host(&self, path: &str, submitter: &Submitter, host_env: &BTreeMap<String, String>) -> PathBuf {
        let moved = self.home_variable.as_ref().and_then(|name| host_env.get(name)).zip(self.home.as_ref());
        let moved = moved.and_then(|(directory, home)| {
            let below = Path::new(path).strip_prefix(home).ok();
            // What lies beside the directory under its name, such as ~/.claude.json, moves into it.
            let beside = || Path::new(path).file_name().filter(|_| path.starts_with(home.as_str())).map(Path::new);
            Some(Path::new(directory).join(below.or_else(beside)?))
        });
        moved.unwrap_or_else(|| submitter.expand(path))
    }
}

impl ModelEndpoint {
    /// Whether the provider is the maker of its API.
    pub fn is_usual(&self) -> bool {
        self.provider == self.api.name()
    }
}

impl ResolvedAgent {
    /// The files on the host that hold its key or its agent's login.
    pub fn secret_files(&self, submitter: &Submitter) -> Vec<PathBuf> {
        let key = self
            .supply
            .iter()
            .filter_map(|supply| if let KeySource::File(path) = &supply.key { Some(path.clone()) } else { None });
        let login = self
            .definition()
            .and_then(|agent| Some(agent.on_host(&agent.login.as_ref()?.file, submitter, &self.host_env)));
        key.chain(login).collect()
    }

    /// The submitter's PATH, and then the directory of the agent's program, in which its interpreter may be too.
    pub fn search_path(&self, submitter: &Submitter) -> String {
        let directory = self.agent.as_ref().and_then(|agent| agent.program.parent()?.to_str());
        let missing = directory.filter(|directory| !submitter.path().split(':').any(|known| known == *directory));
        [submitter.path()].into_iter().chain(missing).collect::<Vec<_>>().join(":")
    }

    pub fn definition(&self) -> Option<&AgentDefinition> {
        self.agent.as_ref().map(|agent| &agent.definition)
    }
}
