//! The part of an agent's definition that says where the agent finds its instructions, scripts and MCP servers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where an agent finds its instructions, scripts and MCP servers. A dotted key is looked up in every settings file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ContextDefinition {
    /// The Markdown files, and directories of them, that the agent reads in each directory above the project.
    pub instructions: Vec<String>,
    /// The agent's settings files in a project.
    pub project_settings: Vec<String>,
    /// The key of a table that has an entry for each git repository, under the path of its main working tree.
    pub repositories: Option<String>,
    /// The settings files that the agent reads in the repository's main working tree, even when it runs in another.
    /// Each is mapped to the file below `~/` that gets its `server_switches`.
    pub repository_settings: BTreeMap<String, String>,
    /// The dotted keys of the settings that name scripts or instruction files, other than those of MCP servers.
    pub scripts: Vec<String>,
    /// The dotted keys of the tables that hold MCP servers by name.
    pub servers: Vec<String>,
    /// The dotted keys that turn an MCP server off, by being false or by listing its name. `*` stands for that name.
    pub server_switches: Vec<String>,
    /// The keys of an MCP server whose values are the names of environment variables.
    pub server_variables: Vec<String>,
    /// The variables that the agent itself sets for its MCP servers.
    pub own_variables: Vec<String>,
}
