//! Loads an agent's definition by name, merges in the definitions that it extends, and validates the result.

use toml::{Table, Value};

use super::file::source::TomlSource;
use super::file::values;
use super::library::{DefinitionKind, DefinitionLibrary};
use crate::domain::agent::{AgentDefinition, template};
use crate::error::{Error, Result};
use crate::policy::hosts::rule::HostRule;

/// The name of checkrein's own agent. That agent is always available, but is used only when the user names it.
pub const BUILTIN_AGENT: &str = "builtin";

/// The built-in agent definitions. For a task that names no agent, installed agents are tried in this order.
pub const AGENTS: DefinitionKind = DefinitionKind {
    noun: "agent",
    built_in: &[
        ("claude", include_str!("../../agents/claude.toml")),
        ("codex", include_str!("../../agents/codex.toml")),
        ("gemini", include_str!("../../agents/gemini.toml")),
        ("opencode", include_str!("../../agents/opencode.toml")),
        ("aider", include_str!("../../agents/aider.toml")),
        ("mini", include_str!("../../agents/mini.toml")),
        ("qwen", include_str!("../../agents/qwen.toml")),
        ("copilot", include_str!("../../agents/copilot.toml")),
        ("pi", include_str!("../../agents/pi.toml")),
        (BUILTIN_AGENT, include_str!("../../agents/builtin.toml")),
    ],
};

/// Package and product names that users may type, each with the agent that it stands for.
const ALIASES: [(&str, &str); 6] = [
    ("claude-code", "claude"),
    ("gemini-cli", "gemini"),
    ("mini-swe-agent", "mini"),
    ("qwen-code", "qwen"),
    ("copilot-cli", "copilot"),
    ("pi-coding-agent", "pi"),
];

/// Returns the agent's name that the alias `name` stands for. Any other name is returned as it is, and so is an alias
/// that has a definition of its own.
pub fn resolve_alias<'a>(library: &DefinitionLibrary, name: &'a str) -> &'a str {
    match ALIASES.iter().find(|(alias, _)| *alias == name) {
        Some((_, agent)) if !library.names(&AGENTS).iter().any(|defined| defined == name) => agent,
        _ => name,
    }
}

/// Loads the agent called `name`. Returns its definition, and the name of the file that defines it.
pub fn load(library: &DefinitionLibrary, name: &str) -> Result<(AgentDefinition, String)> {
    let source = library.next_file(&AGENTS, name, &[])?;
    Ok((read(library, name, &source)?, source.name().into()))
}

/// Reads a definition from `source`, which does not have to be in an `agents/` directory.
pub fn read(library: &DefinitionLibrary, name: &str, source: &TomlSource) -> Result<AgentDefinition> {
    let merged = merge_with_parents(library, name, source, &mut Vec::new())?;
    let mut agent: AgentDefinition = merged.try_into().map_err(|error: toml::de::Error| {
        source.locate(Error::usage(error.message()).hint("the file does not fit the definition that it extends"), 0..0)
    })?;
    if agent.title.is_empty() {
        agent.title = name.into();
    }
    let missing_key = if agent.program.is_empty() {
        "program = \"…\""
    } else if agent.headless.is_none() && agent.interactive.is_none() {
        "headless = [\"{brief}\"], or interactive"
    } else if agent.direct.has_login() && agent.direct.file.is_empty() {
        "direct.file, the name of the file that holds its login"
    } else {
        return Ok(agent);
    };
    Err(source
        .locate(Error::usage(format!("the agent {name} cannot be launched")).hint(format!("add {missing_key}")), 0..0))
}

/// Returns the keys of `source` merged over those of the definition that it extends. A file without `extends` extends
/// the next definition of the same name, if there is one.
///
/// `visited` names the files that are already part of this chain, so that none is used twice.
fn merge_with_parents(
    library: &DefinitionLibrary,
    name: &str,
    source: &TomlSource,
    visited: &mut Vec<String>,
) -> Result<Table> {
    let definition: AgentDefinition = source.parse()?;
    validate(&definition).map_err(|(text, error)| point_at(source, &text, error))?;
    visited.push(source.name().into());
    let parent = match &definition.extends {
        Some(parent) => {
            Some(library.next_file(&AGENTS, parent, visited).map_err(|error| point_at(source, parent, error))?)
        }
        None if source.name().starts_with("built-in ") => None,
        None => {
            library.files_named(&AGENTS, name)?.into_iter().find(|file| !visited.iter().any(|seen| seen == file.name()))
        }
    };
    let mut table = match parent {
        Some(parent) => merge_with_parents(library, definition.extends.as_deref().unwrap_or(name), &parent, visited)?,
        None => Table::new(),
    };
    merge_tables(&mut table, source.parse()?);
    Ok(table)
}

/// Merges `overrides` into `base`. Tables are merged key by key, and any other value replaces the one in `base`.
pub(super) fn merge_tables(base: &mut Table, overrides: Table) {
    for (key, value) in overrides {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(overrides)) => merge_tables(base, overrides),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

/// Makes `error` point to the first place where `source` has `text`, and prefers a place where the text is in quotes.
pub(super) fn point_at(source: &TomlSource, text: &str, error: Error) -> Error {
    let start = source.text().find(&format!("\"{text}\"")).or(source.text().find(text));
    source.locate(error, start.map_or(0..0, |start| start..start + text.len()))
}

/// Validates the paths, variable names, hosts and placeholders in one definition. An error comes with the offending
/// text, so that the caller can find that text in the file.
fn validate(agent: &AgentDefinition) -> std::result::Result<(), (String, Error)> {
    let context = &agent.context;
    let variants = || agent.with.values();
    let generated_files = agent.files.keys().chain(variants().flat_map(|variant| variant.files.keys()));
    let home_paths = agent
        .bring
        .iter()
        .chain(&agent.conversation)
        .chain(&agent.direct.link)
        .chain(&agent.home)
        .chain(generated_files);
    for path in
        home_paths.chain(agent.only.keys()).chain(agent.without.keys()).chain(context.repository_settings.values())
    {
        validate_home_path(path).map_err(|error| (path.clone(), error))?;
    }
    for path in context.instructions.iter().chain(&context.project_settings).chain(context.repository_settings.keys()) {
        if path.starts_with("~/") || !stays_below(path) {
            let error = Error::usage(format!("\"{path}\" is not a path below a directory"))
                .hint("write it as \"AGENTS.md\" or \".tool/settings.json\"");
            return Err((path.clone(), error));
        }
    }
    let login_file = &agent.direct.file;
    if !login_file.is_empty() && (login_file.contains('/') || !stays_below(login_file)) {
        return Err((
            login_file.clone(),
            Error::usage("direct.file is not the name of a file").hint("write it as \"auth.json\""),
        ));
    }
    let variables = agent.env.keys().chain(variants().flat_map(|variant| variant.env.keys()));
    for name in variables.chain(&agent.home_variable) {
        values::variable_name(name).map_err(|error| (name.clone(), error))?;
    }
    for host in agent.own_hosts.iter().chain(&agent.direct.hosts) {
        if let Err(why) = HostRule::parse(host) {
            let error = Error::usage(format!("\"{host}\" cannot be a host: {why}"))
                .hint("write \"example.com\" or \"*.example.com\"");
            return Err((host.clone(), error));
        }
    }
    // Serializing every field that may hold a placeholder gives one text to search.
    let templates = serde_json::json!([
        agent.headless,
        agent.interactive,
        agent.resume,
        agent.interactive_resume,
        agent.input,
        agent.env,
        agent.files,
        agent.with,
        agent.context
    ]);
    let templates = templates.to_string();
    match template::placeholders(&templates).find(|(_, name)| !template::PLACEHOLDER_NAMES.contains(name)) {
        Some((_, name)) => Err((
            format!("{{{name}}}"),
            Error::usage(format!("there is no placeholder {{{name}}}")).suggest(name, &template::PLACEHOLDER_NAMES),
        )),
        None => Ok(()),
    }
}

/// Checks that `path` starts with `~/` and stays below the home directory.
fn validate_home_path(path: &str) -> Result<()> {
    match path.strip_prefix("~/") {
        Some(rest) if stays_below(rest) => Ok(()),
        _ => {
            Err(Error::usage(format!("\"{path}\" is not a path below HOME"))
                .hint("write it as \"~/.tool/settings.json\""))
        }
    }
}

/// Returns whether `path` is relative, and names something below the directory that it starts from.
fn stays_below(path: &str) -> bool {
    path.trim_end_matches('/').split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains('\0'))
}
