//! Parses a role file, and applies its keys to the role that it extends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::actions::{ActionTable, ToolTable};
use crate::config::budget::BudgetTable;
use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::domain::role::{Decision, HostHooks, Limits, NetworkRules, Role, Rule};
use crate::domain::task::Budget;
use crate::error::{Error, Result};
use crate::policy::commands::rule::CommandRule;
use crate::policy::files::pattern_error;
use crate::policy::hosts::rule::HostRule;

type OptionalList = Option<Spanned<Vec<Spanned<String>>>>;
type OptionalPorts = Option<Vec<Spanned<i64>>>;

/// How a list in a role file combines with the same list in the role that it extends.
#[derive(Clone, Copy, PartialEq)]
enum ListMerge {
    Replace,
    /// Lists that forbid something are appended to, so that a role cannot drop an inherited restriction by accident.
    Append,
}

/// A role, which says what a task may see, change, run and connect to.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RoleFile {
    pub extends: Option<Spanned<String>>,
    env: OptionalList,
    devices: OptionalList,
    model: Option<Spanned<values::OneOrMany>>,
    propose: OptionalList,
    actions: BTreeMap<String, Spanned<ActionTable>>,
    tools: BTreeMap<String, Spanned<ToolTable>>,
    files: FilesTable,
    commands: CommandsTable,
    network: RoleNetworkTable,
    gates: GatesTable,
    host: HostTable,
    limits: LimitsTable,
    budget: BudgetTable,
}

/// Which files a task may see and change. Patterns are written as in a .gitignore at the project's root.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct FilesTable {
    read: OptionalList,
    hide: OptionalList,
    hide_untracked: OptionalList,
    show: OptionalList,
    write: OptionalList,
    ask: OptionalList,
    ask_delete: OptionalList,
    protect: OptionalList,
    host: OptionalList,
    overlay: OptionalList,
    git: Option<bool>,
}

/// Which commands a task may run. A rule is a program followed by its first arguments.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct CommandsTable {
    default: Option<Spanned<Decision>>,
    allow: OptionalList,
    ask: OptionalList,
    deny: OptionalList,
}

/// Which hosts and ports a task may connect to.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct RoleNetworkTable {
    default: Option<Spanned<Decision>>,
    allow: OptionalList,
    deny: OptionalList,
    ports: OptionalPorts,
    publish: OptionalPorts,
}

/// How long a gate waits for your answer before it is denied.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct GatesTable {
    timeout: Option<Spanned<String>>,
}

/// Limits on the memory, processes, CPUs, disk space and recorded output of a run.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct LimitsTable {
    memory: Option<Spanned<String>>,
    processes: Option<Spanned<i64>>,
    cpus: Option<Spanned<f64>>,
    disk: Option<Spanned<String>>,
    output: Option<Spanned<String>>,
}

/// Shell commands that run on your machine before and after each sandbox.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct HostTable {
    prepare: Option<Spanned<String>>,
    cleanup: Option<Spanned<String>>,
    timeout: Option<Spanned<String>>,
}

impl RoleFile {
    pub fn parse(source: &TomlSource) -> Result<Self> {
        source.parse()
    }

    /// Applies this file to the inherited `role`. A key replaces the inherited value, except that a list which forbids
    /// something is added to the inherited list.
    pub fn extend(&self, mut role: Role, source: &TomlSource, project: &Path) -> Result<Role> {
        use ListMerge::{Append, Replace};

        let file_pattern: &dyn Fn(&str) -> Result<()> = &|text| validate_file_pattern(text, project);
        let Role { files, commands, network, devices, sources, .. } = &mut role;
        for (rules, list, merge, validate) in [
            (&mut files.read, &self.files.read, Replace, file_pattern),
            (&mut files.hide, &self.files.hide, Append, file_pattern),
            (&mut files.hide_untracked, &self.files.hide_untracked, Append, file_pattern),
            (&mut files.show, &self.files.show, Replace, file_pattern),
            (&mut files.write, &self.files.write, Replace, file_pattern),
            (&mut files.ask, &self.files.ask, Replace, file_pattern),
            (&mut files.ask_delete, &self.files.ask_delete, Replace, file_pattern),
            (&mut files.protect, &self.files.protect, Append, file_pattern),
            (&mut files.host, &self.files.host, Replace, &validate_host_path),
            (&mut files.overlay, &self.files.overlay, Replace, &validate_host_path),
            (devices, &self.devices, Replace, &validate_device),
            (&mut commands.allow, &self.commands.allow, Replace, &validate_command_rule),
            (&mut commands.ask, &self.commands.ask, Replace, &validate_command_rule),
            (&mut commands.deny, &self.commands.deny, Append, &validate_command_rule),
            (&mut network.allow, &self.network.allow, Replace, &validate_host_rule),
            (&mut network.deny, &self.network.deny, Append, &validate_host_rule),
        ] {
            let Some(list) = list else { continue };
            if merge == Replace {
                rules.clear();
            }
            for text in list.get_ref() {
                source.convert(text, |text| validate(text))?;
                rules.push(Rule { text: text.get_ref().clone(), source: source.position(text.span().start) });
            }
        }
        files.git = self.files.git.or(files.git);

        // `sources` records where each key was set, for decisions that no single rule made. The empty key names the
        // role's file as a whole.
        sources.insert(String::new(), source.name().into());
        for (key, list) in [("files.read", &self.files.read), ("files.write", &self.files.write)] {
            if let Some(list) = list {
                sources.insert(key.into(), source.position(list.span().start));
            }
        }
        for (key, default, given) in [
            ("commands.default", &mut commands.default, &self.commands.default),
            ("network.default", &mut network.default, &self.network.default),
        ] {
            let Some(given) = given else { continue };
            *default = Some(*given.get_ref());
            sources.insert(key.into(), source.position(given.span().start));
        }
        self.network.apply_ports(network, source)?;

        if let Some(names) = &self.env {
            role.env = names
                .get_ref()
                .iter()
                .map(|name| source.convert(name, |name| values::variable_name(name)))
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
            let rule = |name: &String| {
                Ok(Rule { text: values::model_name(name)?, source: source.position(given.span().start) })
            };
            role.models = source.convert(given, |names| names.as_slice().iter().map(rule).collect())?;
        }
        role.gate_timeout = source
            .convert_optional(&self.gates.timeout, |text| values::nonzero_duration(text))?
            .unwrap_or(role.gate_timeout);
        role.host = self.host.apply_to(source, role.host)?;
        role.limits = self.limits.apply_to(source, role.limits)?;
        role.budget = self.budget.parse_within(source, Budget::default())?.or(role.budget);
        Ok(role)
    }
}

impl RoleNetworkTable {
    /// Replaces the inherited `ports` and `publish` lists, and checks that no port ends up in both.
    fn apply_ports(&self, network: &mut NetworkRules, source: &TomlSource) -> Result<()> {
        for (ports, given) in [(&mut network.ports, &self.ports), (&mut network.publish, &self.publish)] {
            let Some(given) = given else { continue };
            *ports = given
                .iter()
                .map(|number| source.convert(number, |number| validate_port(*number)))
                .collect::<Result<_>>()?;
            ports.sort_unstable();
            ports.dedup();
        }
        for given in [&self.ports, &self.publish] {
            for number in given.as_deref().unwrap_or_default() {
                let port = validate_port(*number.get_ref())?;
                if network.ports.contains(&port) && network.publish.contains(&port) {
                    let error = Error::usage("a port cannot be both the host's and the task's own")
                        .hint("keep it in ports or in publish");
                    return Err(source.locate(error, number.span()));
                }
            }
        }
        Ok(())
    }
}

impl HostTable {
    /// Applies this table to the `inherited` commands. An empty command removes the inherited one.
    fn apply_to(&self, source: &TomlSource, inherited: HostHooks) -> Result<HostHooks> {
        let command = |given, inherited: Option<String>| {
            let given = source.convert_optional(given, |command: &String| values::argument("the command", command))?;
            Result::Ok(given.or(inherited).filter(|command| !command.trim().is_empty()))
        };
        Ok(HostHooks {
            prepare: command(&self.prepare, inherited.prepare)?,
            cleanup: command(&self.cleanup, inherited.cleanup)?,
            timeout: source
                .convert_optional(&self.timeout, |text| values::nonzero_duration(text))?
                .or(inherited.timeout),
        })
    }
}

impl LimitsTable {
    /// Applies this table to the `inherited` limits.
    fn apply_to(&self, source: &TomlSource, inherited: Limits) -> Result<Limits> {
        let processes = |count: &i64| {
            let usable = u64::try_from(*count).ok().filter(|count| (1..=1_000_000).contains(count));
            usable.ok_or_else(|| {
                Error::usage(format!("a task cannot have {count} processes")).hint("give a number from 1 to 1000000")
            })
        };
        let cpus = |count: &f64| {
            if !(0.01..=100_000.0).contains(count) {
                return Err(
                    Error::usage(format!("a task cannot have {count} CPUs")).hint("give a number such as 2 or 0.5")
                );
            }
            Ok(*count)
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

fn validate_port(number: i64) -> Result<u16> {
    let port = u16::try_from(number).ok().filter(|port| *port > 0);
    port.ok_or_else(|| Error::usage(format!("there is no port {number}")).hint("give a number from 1 to 65535"))
}

fn validate_host_rule(text: &str) -> Result<()> {
    if text.split(':').next().is_some_and(|host| host.eq_ignore_ascii_case("localhost")) {
        return Err(Error::usage("inside a sandbox, localhost is the sandbox")
            .hint("for a server on this machine, list its port: ports = [5432]"));
    }
    HostRule::parse(text).map(drop).map_err(|why| {
        Error::usage(format!("\"{text}\" cannot be a network rule: {why}"))
            .hint("write \"example.com\", \"*.example.com:443\" or \"10.0.0.0/8\"")
    })
}

/// Validates an entry of `files.host` or `files.overlay`, which is a path on the host.
fn validate_host_path(text: &str) -> Result<()> {
    let absolute = text.strip_prefix("~/").or(text.strip_prefix('/')).map(|rest| rest.trim_matches('/'));
    let why = match absolute {
        _ if text.is_empty() => "it is empty",
        _ if text == "~" || absolute == Some("") => "it would show everything",
        _ if text.contains(['*', '?', '\0']) => "it is a pattern, and this list takes plain paths",
        None if text.starts_with(['~', '$']) => "only ~/ is expanded",
        Some(rest) if rest.split('/').any(|part| matches!(part, "." | "..")) => "it has . or .. in it",
        _ => return Ok(()),
    };
    Err(Error::usage(format!("\"{text}\" cannot be shown to a task: {why}"))
        .hint("name one file or directory, such as \"~/datasets\", or \"../lib\" from the project's root"))
}

fn validate_device(text: &str) -> Result<()> {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && !part.contains("**") && !part.contains('\0');
    if text.strip_prefix("/dev/").is_some_and(|rest| rest.split('/').all(is_name)) && glob::Pattern::new(text).is_ok() {
        return Ok(());
    }
    Err(Error::usage(format!("\"{text}\" cannot be a device"))
        .hint("give a path or glob below /dev, such as \"/dev/nvidia*\" or \"/dev/dri/*\""))
}

fn validate_file_pattern(text: &str, project: &Path) -> Result<()> {
    let why = match pattern_error(text) {
        Some(why) => why,
        None if looks_like_host_path(text, project) => "it is a path of this machine".into(),
        None => return Ok(()),
    };
    Err(Error::usage(format!("\"{text}\" cannot be a file pattern: {why}"))
        .hint("write it as in a .gitignore at the project's root, such as \"src/**\""))
}

/// Returns whether a file pattern seems to be an absolute path on the host, such as `/home/me/project/src`.
///
/// A leading `/` anchors a pattern at the project's root, so such a pattern would silently match nothing.
fn looks_like_host_path(pattern: &str, project: &Path) -> bool {
    // The prefix is the root and the first two directories, such as `/home/me`.
    let prefix: PathBuf = Path::new(pattern.trim_start_matches('!')).components().take(3).collect();
    if let Ok(relative) = prefix.strip_prefix("/")
        && relative.components().count() == 2
        && project.starts_with(&prefix)
        && !project.join(relative).exists()
    {
        return true;
    }
    Path::new(pattern).starts_with(project) && !project.join(&pattern[1..]).exists()
}

fn validate_command_rule(text: &str) -> Result<()> {
    CommandRule::parse(text).map(drop).map_err(|why| {
        Error::usage(format!("\"{text}\" cannot be a command rule: {why}"))
            .hint("write a program and its first words, such as \"git push\" or \"rm -r\"")
    })
}
