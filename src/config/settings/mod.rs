//! `config.toml`.

pub mod console;
pub mod providers;
pub mod queue;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::agent;
use super::file::source::Source;
use super::file::spanned::Spanned;
use super::file::values;
use super::library::Library;
use super::notes::{Allowance, NotesTable};
use super::paths::Paths;
use super::role::actions::ToolTable;
use crate::domain::action::ToolDefinition;
use crate::domain::agent::AgentDefinition;
use crate::domain::model::Price;
use crate::error::{Error, Result};
use crate::policy::hosts::rule::Host;
use crate::policy::queue::admission::QueueRules;
use crate::policy::queue::guards::Guards;
use console::Preferences;
use providers::{Prices, Provider, ProviderTable};
use queue::{GuardsTable, QueueTable};

/// `[retention]`.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub keep: Duration,
    pub size: u64,
    pub undo: Duration,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct RetentionTable {
    keep: Option<Spanned<String>>,
    size: Option<Spanned<String>>,
    undo: Option<Spanned<String>>,
}

const RETENTION: Retention =
    Retention { keep: Duration::from_secs(90 * 86_400), size: 10 << 30, undo: Duration::from_secs(7 * 86_400) };

#[derive(Debug, Clone)]
pub struct Settings {
    pub queue: QueueRules,
    pub guards: Guards,
    pub retention: Retention,
    /// A shell line.
    pub notify: Option<String>,
    /// Likewise.
    pub pull_request: Option<String>,
    /// Answers that the proxy takes in place of a look-up, whatever kind of address they are.
    pub resolve: HashMap<Host, IpAddr>,
    pub filter: Filtering,
    pub default_agent: Option<String>,
    pub providers: BTreeMap<String, Provider>,
    pub prices: Prices,
    /// Those that an agent may request.
    pub tools: BTreeMap<String, ToolDefinition>,
    pub notes: Allowance,
    pub console: Preferences,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Filtering {
    #[default]
    Required,
    /// Where the host has no seccomp listener to give, run without one.
    Optional,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ConfigFile {
    default_agent: Option<Spanned<String>>,
    providers: BTreeMap<String, Spanned<ProviderTable>>,
    prices: BTreeMap<String, Spanned<Price>>,
    queue: QueueTable,
    tools: BTreeMap<String, Spanned<ToolTable>>,
    notes: NotesTable,
    guards: GuardsTable,
    retention: RetentionTable,
    notify: CommandTable,
    pull_request: CommandTable,
    network: NetworkTable,
    sandbox: SandboxTable,
    console: Preferences,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct CommandTable {
    command: Option<Spanned<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct NetworkTable {
    #[schemars(with = "HashMap<String, serde_json::Value>")]
    resolve: HashMap<String, Spanned<toml::Value>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct SandboxTable {
    filter: Filtering,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            queue: QueueRules::default(),
            guards: Guards::default(),
            retention: RETENTION,
            notify: None,
            pull_request: None,
            resolve: HashMap::new(),
            filter: Filtering::Required,
            default_agent: None,
            providers: providers::built_in(),
            prices: Prices::default(),
            tools: BTreeMap::new(),
            notes: Allowance::default(),
            console: Preferences::default(),
        }
    }
}

impl Settings {
    pub fn load(paths: &Paths) -> Result<Self> {
        Source::read_if_present(&paths.config_file())?.map_or(Ok(Self::default()), |source| Self::read(&source))
    }

    /// For the scheduler and for whatever explains the queue, which must go on working while the file is broken. The
    /// settings then admit no task, and keep only the notify command, so that the alarm about this can be sent.
    pub fn load_or_stop_admission(paths: &Paths) -> Self {
        Self::load(paths).unwrap_or_else(|error| Self {
            notify: error.location.as_ref().and_then(|place| notify_command_in(&place.text)),
            queue: QueueRules { config_error: Some(error.one_line()), ..QueueRules::default() },
            ..Self::default()
        })
    }

    /// With its proper name.
    pub fn chosen_agent(&self, library: &Library) -> Result<Option<(String, AgentDefinition)>> {
        let Some(name) = &self.default_agent else { return Ok(None) };
        let name = agent::proper_name(library, name);
        let (agent, _) =
            agent::load(library, name).map_err(|error| error.hint("default_agent in config.toml names it"))?;
        Ok(Some((name.into(), agent)))
    }

    pub fn read(source: &Source) -> Result<Self> {
        let file: ConfigFile = source.parse()?;
        let answers = file.network.resolve.iter().map(|(name, address)| {
            source.convert(address, |address| {
                match (Host::parse(name), address.as_str().and_then(|it| it.parse().ok())) {
                    (Ok(host @ Host::Name(_)), Some(address)) => Ok((host, address)),
                    _ => Err(Error::usage("this is not a name and its address")
                        .hint("put both in quotes: \"mirror.example\" = \"127.0.0.1\"")),
                }
            })
        });
        let mut providers = providers::built_in();
        for (name, table) in &file.providers {
            providers.insert(name.clone(), source.convert(table, |table| table.read(name, source))?);
        }
        Ok(Self {
            default_agent: source
                .convert_optional(&file.default_agent, |name| values::name("an agent's name", name))?,
            providers,
            prices: Prices::read(&file.prices, source)?,
            tools: file
                .tools
                .iter()
                .map(|(name, table)| Ok((name.clone(), source.convert(table, |it| it.read(name, source))?)))
                .collect::<Result<_>>()?,
            notes: file.notes.read(source)?,
            queue: file.queue.read(source)?,
            guards: file.guards.read(source)?,
            retention: Retention {
                keep: source
                    .convert_optional(&file.retention.keep, |text| values::duration(text))?
                    .unwrap_or(RETENTION.keep),
                size: source
                    .convert_optional(&file.retention.size, |text| values::size(text))?
                    .unwrap_or(RETENTION.size),
                undo: source
                    .convert_optional(&file.retention.undo, |text| values::duration(text))?
                    .unwrap_or(RETENTION.undo),
            },
            notify: source.convert_optional(&file.notify.command, |line| values::filled("the command", line))?,
            pull_request: source
                .convert_optional(&file.pull_request.command, |line| values::filled("the command", line))?,
            resolve: answers.collect::<Result<_>>()?,
            filter: file.sandbox.filter,
            console: Preferences { source: source.clone(), ..file.console },
        })
    }
}

/// Finds `[notify] command` in a file that has a mistake somewhere else.
fn notify_command_in(text: &str) -> Option<String> {
    let (file, _errors) = toml::de::DeTable::parse_recoverable(text);
    let command = file.get_ref().get("notify")?.get_ref().get("command")?;
    command.get_ref().as_str().map(Into::into)
}
