//! Words what the user's own set-up needs and a sandbox lacks, each with the line of a role that would grant it.
//!
//! A role's list replaces the one that it inherits, so each line repeats what the role has already.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::envrc::Envrc;
use super::servers::McpServer;
use crate::domain::agent::context::ContextDefinition;
use crate::domain::agent::{KeySource, ModelEndpoint};
use crate::domain::task::Task;
use crate::domain::text;

/// The most variables of an `.envrc` that are named.
const MAX_VARIABLES: usize = 100;

/// Describes a file of the host that the sandbox does not get.
pub fn file(task: &Task, path: &Path, reason: &str) -> String {
    let name = display(task, path);
    let granted = task.role.files.host.iter().map(|rule| rule.text.as_str());
    format!("{name} ({reason}; {})", grant("files.host", granted.chain([name.as_str()])))
}

/// Describes the variables and ports that `server` uses and the sandbox lacks. `env` is the agent's environment.
pub(super) fn for_server(
    task: &Task,
    context: &ContextDefinition,
    server: &McpServer<'_>,
    env: &BTreeMap<String, String>,
) -> Vec<String> {
    let user = format!("the MCP server {} in {}", text::shorten(server.name, 60), server.file.name);
    let mut lines = Vec::new();
    for name in server.variables(context).into_iter().filter(|name| !env.contains_key(*name)) {
        lines.push(format!("${{{name}}} ({user} needs it; {})", grant_variables(task, &[name])));
    }
    let granted = &task.role.network.ports;
    for port in server.ports().into_iter().filter(|port| !granted.contains(port)) {
        let line = grant("network.ports", granted.iter().copied().chain([port]));
        lines.push(format!("the host's port {port} ({user} uses it; {line})"));
    }
    lines
}

/// Describes the project's `.envrc`, unless the sandbox's environment `env` has all the variables that it sets.
pub fn envrc(task: &Task, env: &BTreeMap<String, String>) -> Option<String> {
    let Envrc { path, variables } = Envrc::find(&task.agent_directory())?;
    let is_missing = |name: &&str| !env.contains_key(*name) && !is_model_key(task, name);
    let missing: Vec<_> = variables.iter().map(String::as_str).filter(is_missing).take(MAX_VARIABLES).collect();
    let fix = match (variables.is_empty(), missing.is_empty()) {
        (true, _) => "list the variables that it sets in the role: env = [\"NAME\"]".into(),
        (false, false) => grant_variables(task, &missing),
        (false, true) => return None,
    };
    Some(format!("{} (it is not loaded; {fix})", display(task, &path)))
}

/// Returns a path as a role would name it.
pub fn display(task: &Task, path: &Path) -> String {
    match task.submitter.home().and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => format!("~/{}", rest.display()),
        None => path.display().to_string(),
    }
}

fn grant_variables(task: &Task, names: &[&str]) -> String {
    let granted = task.role.env.iter().map(String::as_str);
    let added: Vec<_> = names.iter().copied().filter(|name| !task.role.env.iter().any(|known| known == name)).collect();
    if names.iter().all(|name| is_model_key(task, name)) {
        "the model's key never enters a sandbox".into()
    } else if added.is_empty() {
        format!("the role allows {}, but the shell that added the task did not export it", names.join(", "))
    } else {
        grant("env", granted.chain(added))
    }
}

fn is_model_key(task: &Task, name: &str) -> bool {
    matches!(&task.resolved_agent.endpoint, Some(ModelEndpoint { key: KeySource::Variable(key), .. }) if key == name)
}

fn grant(key: &str, items: impl Iterator<Item = impl Into<Value>>) -> String {
    let items: Vec<_> = items.map(|item| item.into().to_string()).collect();
    format!("to grant it, write in the role: {key} = [{}]", items.join(", "))
}
