//! Finding an agent's definition by its name, following what it extends, and checking it.

use toml::{Table, Value};

use super::file::source::Source;
use super::file::values;
use super::library::{Kind, Library};
use crate::domain::agent::{AgentDefinition, template};
use crate::error::{Error, Result};
use crate::policy::hosts::rule::HostRule;

/// checkrein's own. It is always there, and is used only where it is named.
pub const OWN: &str = "builtin";

/// In the order in which one is chosen for a task that names none.
pub const KIND: Kind = Kind {
    noun: "agent",
    built_in: &[
        ("claude", include_str!("../../agents/claude.toml")),
        ("codex", include_str!("../../agents/codex.toml")),
        ("gemini", include_str!("../../agents/gemini.toml")),
        ("opencode", include_str!("../../agents/opencode.toml")),
        ("aider", include_str!("../../agents/aider.toml")),
        ("mini", include_str!("../../agents/mini.toml")),
        (OWN, include_str!("../../agents/builtin.toml")),
    ],
};

/// The names of their packages and products.
const ALIASES: [(&str, &str); 3] = [("claude-code", "claude"), ("gemini-cli", "gemini"), ("mini-swe-agent", "mini")];

pub fn proper_name<'a>(library: &Library, name: &'a str) -> &'a str {
    let alias = ALIASES.iter().find(|(alias, _)| *alias == name && !library.names(&KIND).iter().any(|it| it == name));
    alias.map_or(name, |(_, proper)| proper)
}

/// Gives the name of its file too.
pub fn load(library: &Library, name: &str) -> Result<(AgentDefinition, String)> {
    let source = library.next_file(&KIND, name, &[])?;
    Ok((read(library, name, &source)?, source.name().into()))
}

/// Reads a definition that need not be in any directory of agents.
pub fn read(library: &Library, name: &str, source: &Source) -> Result<AgentDefinition> {
    let mut agent: AgentDefinition =
        inherit(library, name, source, &mut Vec::new())?.try_into().map_err(|error: toml::de::Error| {
            source.locate(Error::usage(error.message()).hint("it does not fit the definition that it extends"), 0..0)
        })?;
    if agent.title.is_empty() {
        agent.title = name.into();
    }
    let lack = match () {
        () if agent.program.is_empty() => "program = \"…\"",
        () if agent.headless.is_none() && agent.interactive.is_none() => "headless = [\"{brief}\"], or interactive",
        () => return Ok(agent),
    };
    Err(source.locate(Error::usage(format!("the agent {name} cannot be launched")).hint(format!("add {lack}")), 0..0))
}

/// A file with no `extends` alters the definition that its own name would otherwise mean, if there is one.
fn inherit(library: &Library, name: &str, source: &Source, heirs: &mut Vec<String>) -> Result<Table> {
    let own: AgentDefinition = source.parse()?;
    check(&own).map_err(|(text, error)| point_at(source, &text, error))?;
    heirs.push(source.name().into());
    let parent = match &own.extends {
        Some(parent) => Some(library.next_file(&KIND, parent, heirs).map_err(|it| point_at(source, parent, it))?),
        None if source.name().starts_with("built-in ") => None,
        None => {
            library.files_named(&KIND, name)?.into_iter().find(|file| !heirs.iter().any(|heir| heir == file.name()))
        }
    };
    let parent = parent.map(|parent| inherit(library, own.extends.as_deref().unwrap_or(name), &parent, heirs));
    let mut table = parent.transpose()?.unwrap_or_default();
    lay_over(&mut table, source.parse()?);
    Ok(table)
}

/// Tables join, and any other key replaces the inherited one.
fn lay_over(below: &mut Table, above: Table) {
    for (key, value) in above {
        match (below.get_mut(&key), value) {
            (Some(Value::Table(below)), Value::Table(above)) => lay_over(below, above),
            (_, value) => drop(below.insert(key, value)),
        }
    }
}

fn point_at(source: &Source, text: &str, error: Error) -> Error {
    let start = source.text().find(&format!("\"{text}\"")).or(source.text().find(text));
    source.locate(error, start.map_or(0..0, |start| start..start + text.len()))
}

/// A fault comes with the text that it is about.
fn check(agent: &AgentDefinition) -> std::result::Result<(), (String, Error)> {
    let each = |mut texts: &mut dyn Iterator<Item = &String>, check: &dyn Fn(&str) -> Result<()>| {
        (&mut texts).try_for_each(|text| check(text).map_err(|error| (text.clone(), error)))
    };
    let variants = || agent.with.values();
    let written = agent.files.keys().chain(variants().flat_map(|variant| variant.files.keys()));
    let in_home = agent.bring.iter().chain(&agent.conversation).chain(&agent.home).chain(written);
    each(&mut in_home.chain(agent.only.keys()).chain(agent.without.keys()), &path_in_home)?;
    let variables = agent.env.keys().chain(variants().flat_map(|variant| variant.env.keys()));
    each(&mut variables.chain(&agent.home_variable), &|name| values::variable(name).map(drop))?;
    each(&mut agent.own_hosts.iter(), &|host| {
        HostRule::parse(host).map(drop).map_err(|why| {
            Error::usage(format!("\"{host}\" cannot be a host: {why}"))
                .hint("write \"example.com\" or \"*.example.com\"")
        })
    })?;
    let templates = serde_json::json!([
        agent.headless,
        agent.interactive,
        agent.resume,
        agent.input,
        agent.env,
        agent.files,
        agent.with
    ]);
    let templates = templates.to_string();
    match template::placeholders(&templates).find(|(_, name)| !template::NAMES.contains(name)) {
        Some((_, name)) => Err((
            format!("{{{name}}}"),
            Error::usage(format!("there is no placeholder {{{name}}}")).suggest(name, &template::NAMES),
        )),
        None => Ok(()),
    }
}

fn path_in_home(path: &str) -> Result<()> {
    match path.strip_prefix("~/").map(|rest| rest.trim_end_matches('/')) {
        Some(rest) if rest.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains('\0')) => Ok(()),
        _ => {
            Err(Error::usage(format!("\"{path}\" is not a path below HOME"))
                .hint("write it as \"~/.tool/settings.json\""))
        }
    }
}
