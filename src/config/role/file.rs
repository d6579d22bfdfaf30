//! The keys of a role file, and how they alter the role that it extends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::actions::{ActionTable, ToolTable};
use crate::config::budget::BudgetTable;
use crate::config::file::source::Source;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::domain::role::{Decision, Hooks, Limits, Role, Rule};
use crate::domain::task::Budget;
use crate::error::{Error, Result};
use crate::policy::commands::rule::CommandRule;
use crate::policy::files::pattern_flaw;
use crate::policy::hosts::rule::HostRule;

type List = Option<Spanned<Vec<Spanned<String>>>>;
type Ports = Option<Vec<Spanned<i64>>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RoleFile {
    pub extends: Option<Spanned<String>>,
    env: List,
    model: Option<Spanned<values::OneOrMany>>,
    propose: List,
    actions: BTreeMap<String, Spanned<ActionTable>>,
    tools: BTreeMap<String, Spanned<ToolTable>>,
    files: FilesTable,
    commands: CommandsTable,
    network: NetworkTable,
    gates: GatesTable,
    host: HostTable,
    limits: LimitsTable,
    budget: BudgetTable,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct FilesTable {
    read: List,
    hide: List,
    hide_untracked: List,
    show: List,
    write: List,
    ask: List,
    ask_delete: List,
    protect: List,
    host: List,
    git: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct CommandsTable {
    default: Option<Spanned<Decision>>,
    allow: List,
    ask: List,
    deny: List,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct NetworkTable {
    default: Option<Spanned<Decision>>,
    allow: List,
    deny: List,
    ports: Ports,
    publish: Ports,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct GatesTable {
    timeout: Option<Spanned<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct LimitsTable {
    memory: Option<Spanned<String>>,
    processes: Option<Spanned<i64>>,
    cpus: Option<Spanned<f64>>,
    disk: Option<Spanned<String>>,
    output: Option<Spanned<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct HostTable {
    prepare: Option<Spanned<String>>,
    cleanup: Option<Spanned<String>>,
    timeout: Option<Spanned<String>>,
}

impl RoleFile {
    pub fn parse(source: &Source) -> Result<Self> {
        source.parse()
    }

    /// A key replaces the inherited one, except that lists which forbid add to it.
    pub fn extend(&self, mut role: Role, source: &Source, project: &Path) -> Result<Role> {
        let pattern: &dyn Fn(&str) -> Result<()> = &|text| pattern(text, project);
        let Role { files, commands, network, sources, .. } = &mut role;
        for (rules, list, adds, read) in [
            (&mut files.read, &self.files.read, false, pattern),
            (&mut files.hide, &self.files.hide, true, pattern),
            (&mut files.hide_untracked, &self.files.hide_untracked, true, pattern),
            (&mut files.show, &self.files.show, false, pattern),
            (&mut files.write, &self.files.write, false, pattern),
            (&mut files.ask, &self.files.ask, false, pattern),
            (&mut files.ask_delete, &self.files.ask_delete, false, pattern),
            (&mut files.protect, &self.files.protect, true, pattern),
            (&mut files.host, &self.files.host, false, &host_path),
            (&mut commands.allow, &self.commands.allow, false, &command_rule),
            (&mut commands.ask, &self.commands.ask, false, &command_rule),
            (&mut commands.deny, &self.commands.deny, true, &command_rule),
            (&mut network.allow, &self.network.allow, false, &host_rule),
            (&mut network.deny, &self.network.deny, true, &host_rule),
        ] {
            let Some(list) = list else { continue };
            if !adds {
                rules.clear();
            }
            for text in list.get_ref() {
                source.convert(text, |text| read(text))?;
                rules.push(Rule { text: text.get_ref().clone(), source: source.position(text.span().start) });
            }
        }
        files.git = self.files.git.or(files.git);

        sources.insert(String::new(), source.name().into());
        for (key, list) in [("files.read", &self.files.read), ("files.write", &self.files.write)] {
            sources.extend(list.as_ref().map(|list| (key.into(), source.position(list.span().start))));
        }
        for (key, default, given) in [
            ("commands.default", &mut commands.default, &self.commands.default),
            ("network.default", &mut network.default, &self.network.default),
        ] {
            let Some(given) = given else { continue };
            *default = Some(*given.get_ref());
            sources.insert(key.into(), source.position(given.span().start));
        }
        for (ports, given) in [(&mut network.ports, &self.network.ports), (&mut network.publish, &self.network.publish)]
        {
            let Some(given) = given else { continue };
            *ports =
                given.iter().map(|number| source.convert(number, |number| port(*number))).collect::<Result<_>>()?;
            ports.sort_unstable();
            ports.dedup();
        }
        if let Some(both) = self.network.ports.iter().chain(&self.network.publish).flatten().find(|number| {
            [&network.ports, &network.publish]
                .iter()
                .all(|ports| ports.iter().any(|port| i64::from(*port) == *number.get_ref()))
        }) {
            let error = Error::usage("a port cannot be both the host's and the task's own")
                .hint("keep it in ports or in publish");
            return Err(source.locate(error, both.span()));
        }

        if let Some(names) = &self.env {
            role.env = names
                .get_ref()
                .iter()
                .map(|name| source.convert(name, |name| values::variable(name)))
                .collect::<Result<_>>()?;
        }
        if let Some(names) = &self.propose {
            let name = |name| source.convert(name, |name: &String| values::name("a role's name", name));
            role.propose = names.get_ref().iter().map(name).collect::<Result<_>>()?;
        }
        for (name, table) in &self.actions {
            role.actions.insert(name.clone(), source.convert(table, |table| table.read(name, source))?);
        }
        for (name, table) in &self.tools {
            role.tools.insert(name.clone(), source.convert(table, |table| table.read(name, source))?);
        }
        if let Some(given) = &self.model {
            let rule =
                |name: &String| Ok(Rule { text: values::model(name)?, source: source.position(given.span().start) });
            role.models = source.convert(given, |names| names.all().iter().map(rule).collect())?;
        }
        role.gate_timeout =
            source.convert_optional(&self.gates.timeout, |text| values::limit(text))?.unwrap_or(role.gate_timeout);
        role.host = self.host.over(source, role.host)?;
        role.limits = self.limits.over(source, role.limits)?;
        role.budget = self.budget.within(source, Budget::default())?.or(role.budget);
        Ok(role)
    }
}

impl HostTable {
    /// An empty line takes the inherited one away.
    fn over(&self, source: &Source, inherited: Hooks) -> Result<Hooks> {
        let line = |given, inherited: Option<String>| {
            let given = source.convert_optional(given, |line: &String| values::argument("the command", line))?;
            Result::Ok(given.or(inherited).filter(|line| !line.trim().is_empty()))
        };
        Ok(Hooks {
            prepare: line(&self.prepare, inherited.prepare)?,
            cleanup: line(&self.cleanup, inherited.cleanup)?,
            timeout: source.convert_optional(&self.timeout, |text| values::limit(text))?.or(inherited.timeout),
        })
    }
}

impl LimitsTable {
    fn over(&self, source: &Source, inherited: Limits) -> Result<Limits> {
        let processes = |count: &i64| {
            let usable = u64::try_from(*count).ok().filter(|count| (1..=1_000_000).contains(count));
            usable.ok_or_else(|| {
                Error::usage(format!("a task cannot have {count} processes")).hint("give a number from 1 to 1000000")
            })
        };
        let cpus = |count: &f64| match (0.01..=100_000.0).contains(count) {
            true => Ok(*count),
            false => {
                Err(Error::usage(format!("a task cannot have {count} CPUs")).hint("give a number such as 2 or 0.5"))
            }
        };
        Ok(Limits {
            memory: source.convert_optional(&self.memory, |text| values::memory(text))?.or(inherited.memory),
            processes: source.convert_optional(&self.processes, processes)?.or(inherited.processes),
            cpus: source.convert_optional(&self.cpus, cpus)?.or(inherited.cpus),
            disk: source.convert_optional(&self.disk, |text| values::size(text))?.or(inherited.disk),
            output: source.convert_optional(&self.output, |text| values::size(text))?.or(inherited.output),
        })
    }
}

fn port(number: i64) -> Result<u16> {
    let port = u16::try_from(number).ok().filter(|port| *port > 0);
    port.ok_or_else(|| Error::usage(format!("there is no port {number}")).hint("give a number from 1 to 65535"))
}

fn host_rule(text: &str) -> Result<()> {
    if text.split(':').next().is_some_and(|host| host.eq_ignore_ascii_case("localhost")) {
        return Err(Error::usage("inside a sandbox, localhost is the sandbox")
            .hint("for a server on this machine, list its port: ports = [5432]"));
    }
    HostRule::parse(text).map(drop).map_err(|why| {
        Error::usage(format!("\"{text}\" cannot be a network rule: {why}"))
            .hint("write \"example.com\", \"*.example.com:443\" or \"10.0.0.0/8\"")
    })
}

fn host_path(text: &str) -> Result<()> {
    let below = text.strip_prefix("~/").or(text.strip_prefix('/')).map(|rest| rest.trim_matches('/'));
    let why = match below {
        _ if text == "~" || below == Some("") => "it would show everything",
        None => "it does not start with / or ~/",
        Some(rest) if rest.split('/').any(|part| matches!(part, "." | "..")) => "it has . or .. in it",
        Some(rest) if rest.contains(['*', '?', '\0']) => "it is a pattern, and this list takes plain paths",
        Some(_) => return Ok(()),
    };
    Err(Error::usage(format!("\"{text}\" cannot be shown to a task: {why}"))
        .hint("name one file or directory, such as \"~/datasets\""))
}

fn pattern(text: &str, project: &Path) -> Result<()> {
    // A leading / anchors a pattern at the project's root, so a path of the host would quietly match nothing.
    let start: PathBuf = Path::new(text.trim_start_matches('!')).components().take(3).collect();
    let inside = start.strip_prefix("/").ok().filter(|inside| inside.components().count() == 2);
    let is_host_path = inside.is_some_and(|inside| project.starts_with(&start) && !project.join(inside).exists())
        || (Path::new(text).starts_with(project) && !project.join(&text[1..]).exists());
    let flaw = pattern_flaw(text).or(is_host_path.then(|| "it is a path of this machine".into()));
    flaw.map_or(Ok(()), |why| {
        Err(Error::usage(format!("\"{text}\" cannot be a file pattern: {why}"))
            .hint("write it as in a .gitignore at the project's root, such as \"src/**\""))
    })
}

fn command_rule(text: &str) -> Result<()> {
    CommandRule::parse(text).map(drop).map_err(|why| {
        Error::usage(format!("\"{text}\" cannot be a command rule: {why}"))
            .hint("write a program and its first words, such as \"git push\" or \"rm -r\"")
    })
}
