//! Direct mode, in which an agent holds its own credential and calls its provider through the ordinary proxy.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::task::Budget;

/// The path, inside a sandbox, of the directory that holds the agent's shared login.
pub const LOGIN_DIRECTORY: &str = "/run/checkrein/login";

/// What direct mode gives up, besides that its credential is readable.
pub const COST: &str = "checkrein cannot count tokens or cost, or keep the model's messages as evidence";

/// The `[direct]` table of an agent's definition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct DirectDefinition {
    /// The arguments with which the agent signs in. Without them, it has no login of its own in direct mode.
    pub sign_in: Vec<String>,
    /// The ports on which the agent waits for the user's browser while it signs in.
    pub sign_in_ports: Vec<u16>,
    /// The name of the file in `{login}` that holds the login.
    pub file: String,
    /// A path below `~/` that becomes a symlink to that file, for an agent that cannot be told where its login is.
    pub link: Option<String>,
    /// The hosts at which the agent signs in, refreshes its login and calls its model.
    pub hosts: Vec<String>,
    /// The user's settings files that may set a service's variables, at their top level or under `env`.
    pub settings: Vec<String>,
    /// The cloud services through which the agent can reach its model, by name.
    pub services: BTreeMap<String, CloudService>,
}

/// A service such as Bedrock, which takes the user's cloud credentials instead of a login.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct CloudService {
    pub title: String,
    /// The variable with which the user chooses the service.
    pub switch: String,
    /// A dotted key in the settings, and the value of it that chooses the service too.
    pub setting: Option<(String, String)>,
    /// The other variables that the agent gets. A name may end in `*`. The host of a URL in one is allowed.
    pub variables: Vec<String>,
    /// The variables that hold a credential.
    pub keys: Vec<String>,
    /// The files with credentials, which the agent can read if none of `keys` is set. A path may be `$VARIABLE`.
    pub files: Vec<String>,
    /// The hosts that the agent needs. `${NAME}` stands for one of `variables`, and a host is left out if that is unset.
    pub hosts: Vec<String>,
}

/// What the sandbox of one task's agent gets in direct mode. This holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DirectAccess {
    /// The name of the cloud service, if one is used.
    pub service: Option<String>,
    /// The agent's shared login, unless a cloud service is used.
    pub login: Option<SharedLogin>,
    /// The network rules that allow the provider.
    pub hosts: Vec<String>,
    /// The ports of the host's loopback at which the provider is.
    pub ports: Vec<u16>,
    pub env: BTreeMap<String, String>,
    /// The names of the task's secrets that the agent gets as variables.
    pub secret_variables: Vec<String>,
    /// The host's files that the agent can read.
    pub files: Vec<PathBuf>,
}

/// A login that all runs of one agent share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedLogin {
    pub agent: String,
    pub file: String,
    pub link: Option<String>,
}

impl DirectDefinition {
    pub fn is_supported(&self) -> bool {
        self.has_login() || !self.services.is_empty()
    }

    pub fn has_login(&self) -> bool {
        !self.sign_in.is_empty()
    }

    /// Returns what a sandbox needs for the login of the agent called `agent`.
    pub fn login_access(&self, agent: &str) -> DirectAccess {
        let login = SharedLogin { agent: agent.into(), file: self.file.clone(), link: self.link.clone() };
        DirectAccess { login: Some(login), hosts: self.hosts.clone(), ..DirectAccess::default() }
    }
}

impl DirectAccess {
    /// Returns the sentence that tells the user what this access gives up.
    pub fn cost(&self) -> String {
        let mut credentials: Vec<String> = self.login.iter().map(|_| "its login".to_owned()).collect();
        credentials.extend(self.secret_variables.iter().cloned());
        credentials.extend(self.files.iter().map(|file| file.display().to_string()));
        let credentials =
            if credentials.is_empty() { "any credential that it has".into() } else { credentials.join(", ") };
        format!("direct mode: the agent and its commands can read {credentials}, and {COST}")
    }
}

/// Returns the first key of `budget` that only the gateway can enforce.
pub fn metered_limit(budget: &Budget) -> Option<&'static str> {
    let limits = [
        ("cost", budget.cost.is_some()),
        ("tokens", budget.tokens.is_some()),
        ("model_calls", budget.model_calls.is_some()),
    ];
    limits.into_iter().find(|(_, is_set)| *is_set).map(|(key, _)| key)
}
