//! Finds the MCP servers in an agent's settings, and the variables and ports of the host that they use.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::settings::{self, SettingsFile};
use crate::domain::agent::context::ContextDefinition;
use crate::domain::agent::template::TemplateValues;

/// The most servers of one file that are looked at. A project's file may be of any size.
const MAX_SERVERS: usize = 200;

/// Matches `${NAME}`, `{env:NAME}` and `$NAME`. A reference with a default, `${NAME:-value}`, needs no variable.
static VARIABLE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)(?:\$\{|\{env:)([A-Za-z_]\w*)\}|\$([A-Z_][A-Z0-9_]*)\b").ok());

/// Matches a URL of the loopback interface, and captures its scheme and its port.
static LOOPBACK_URL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"([a-z]+)://(?:[^/@ ]*@)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?::([0-9]+))?(?:[/?} ]|$)").ok()
});

pub struct McpServer<'a> {
    pub name: &'a str,
    pub file: &'a SettingsFile,
    pub settings: &'a Value,
}

/// Returns the servers in `files` that none of those files turns off.
pub fn enabled<'a>(
    files: &'a [SettingsFile],
    context: &ContextDefinition,
    values: &TemplateValues,
) -> Vec<McpServer<'a>> {
    let is_off = |name: &str| {
        let mut switches = context.server_switches.iter().map(|dotted| values.fill_keys(dotted));
        switches.any(|keys| {
            let keys: Vec<_> = keys.into_iter().map(|key| if key == "*" { name.to_owned() } else { key }).collect();
            let mut found = files.iter().filter_map(|file| settings::get(&file.settings, &keys));
            found.any(|switch| *switch == false || switch.as_array().is_some_and(|names| names.contains(&name.into())))
        })
    };
    let mut servers = Vec::new();
    for file in files {
        let tables = context.servers.iter().filter_map(|key| settings::get(&file.settings, &values.fill_keys(key)));
        for (name, settings) in
            tables.filter_map(Value::as_object).flatten().take(MAX_SERVERS).filter(|(name, _)| !is_off(name))
        {
            servers.push(McpServer { name, file, settings });
        }
    }
    servers
}

impl McpServer<'_> {
    /// Returns the names of the variables that the server takes from the agent's environment.
    pub fn variables(&self, context: &ContextDefinition) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for text in settings::strings(self.settings) {
            let references = VARIABLE.iter().flat_map(|pattern| pattern.captures_iter(text));
            names.extend(references.filter_map(|found| found.get(1).or(found.get(2))).map(|name| name.as_str()));
        }
        let named = context.server_variables.iter().filter_map(|key| self.settings.get(key));
        names.extend(named.flat_map(settings::strings));
        names.retain(|name| is_variable_name(name));
        // The server's own `env` gives a value to its shell line, unless that value is itself a reference.
        let is_defined = |name: &str| self.settings["env"][name].as_str().is_some_and(|value| !value.contains(name));
        names.retain(|name| !is_defined(name) && !context.own_variables.iter().any(|own| own == name));
        names
    }

    /// Returns the ports of the loopback interface that the server is at, or that its arguments name.
    pub fn ports(&self) -> BTreeSet<u16> {
        let texts = settings::strings(self.settings);
        let urls = texts.iter().flat_map(|text| LOOPBACK_URL.iter().flat_map(|pattern| pattern.captures_iter(text)));
        let port = |url: regex::Captures<'_>| match (url.get(2), &url[1]) {
            (Some(port), _) => port.as_str().parse().ok(),
            (None, "http" | "ws") => Some(80),
            (None, "https" | "wss") => Some(443),
            (None, _) => None,
        };
        urls.filter_map(port).collect()
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.len() <= 100
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
