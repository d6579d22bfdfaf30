//! Parses `config.toml`, which holds the user's settings for all projects.

pub mod console;
pub mod notify;
pub mod providers;
pub mod queue;
pub mod request_values;
pub mod workers;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use self::notify::{NotifySettings, NotifyTable};
use self::workers::{Worker, WorkerTable};
use super::agent;
use super::file::source::TomlSource;
use super::file::spanned::Spanned;
use super::file::values;
use super::library::DefinitionLibrary;
use super::notes::{NoteLimits, NotesTable};
use super::paths::Paths;
use super::role::actions::ToolTable;
use crate::domain::action::ToolDefinition;
use crate::domain::agent::AgentDefinition;
use crate::domain::model::Price;
use crate::error::{Error, Result};
use crate::policy::hosts::rule::CanonicalHost;
use crate::policy::queue::admission::QueueRules;
use crate::policy::queue::guards::AlarmThresholds;
use console::ConsolePreferences;
use providers::{Prices, Provider, ProviderTable};
use queue::{GuardsTable, QueueTable};

/// How long evidence is kept, from the `[retention]` table of `config.toml`.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// How long a run's evidence is kept after the run ended, or was last applied, undone or discarded.
    pub keep: Duration,
    /// The maximum size of all evidence, in bytes. Above that size, the oldest evidence is removed first.
    pub size: u64,
    /// How long an applied change stays available to `undo`, whatever `keep` and `size` say.
    pub undo: Duration,
}

/// How long the evidence of finished runs is kept, and how much disk space it may use.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct RetentionTable {
    keep: Option<Spanned<String>>,
    size: Option<Spanned<String>>,
    undo: Option<Spanned<String>>,
}

const DEFAULT_RETENTION: Retention =
    Retention { keep: Duration::from_secs(90 * 86_400), size: 10 << 30, undo: Duration::from_secs(7 * 86_400) };

/// The validated contents of `config.toml`, with defaults for everything that the file leaves out.
#[derive(Debug, Clone)]
pub struct Settings {
    pub queue: QueueRules,
    pub guards: AlarmThresholds,
    pub retention: Retention,
    pub notify: NotifySettings,
    /// The shell command that opens a pull request after a branch is pushed.
    pub pull_request: Option<String>,
    /// Fixed addresses that the proxy uses in place of a DNS lookup. They are used even if they are private addresses.
    pub resolve: HashMap<CanonicalHost, IpAddr>,
    pub filter: FilterMode,
    pub default_agent: Option<String>,
    pub providers: BTreeMap<String, Provider>,
    pub prices: Prices,
    /// The tools that an agent may request during a run, in addition to those of its role.
    pub tools: BTreeMap<String, ToolDefinition>,
    pub notes: NoteLimits,
    pub console: ConsolePreferences,
    pub workers: BTreeMap<String, Worker>,
}

/// Whether a run needs the seccomp filter, which sees each command and each write to the project.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FilterMode {
    /// Refuse to start a run on a machine where the filter is not available.
    #[default]
    Required,
    /// Run without the filter on a machine where it is not available.
    Optional,
}

/// The user's settings for all projects.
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
    notify: NotifyTable,
    pull_request: CommandTable,
    network: ProxyTable,
    sandbox: SandboxTable,
    console: ConsolePreferences,
    workers: BTreeMap<String, Spanned<WorkerTable>>,
}

/// A shell command that checkrein runs on your machine.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct CommandTable {
    command: Option<Spanned<String>>,
}

/// Settings of the proxy through which tasks reach the network.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct ProxyTable {
    #[schemars(with = "HashMap<String, serde_json::Value>")]
    resolve: HashMap<String, Spanned<toml::Value>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct SandboxTable {
    filter: FilterMode,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            queue: QueueRules::default(),
            guards: AlarmThresholds::default(),
            retention: DEFAULT_RETENTION,
            notify: NotifySettings::default(),
            pull_request: None,
            resolve: HashMap::new(),
            filter: FilterMode::Required,
            default_agent: None,
            providers: providers::built_in(),
            prices: Prices::default(),
            tools: BTreeMap::new(),
            notes: NoteLimits::default(),
            console: ConsolePreferences::default(),
            workers: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// Reads `config.toml`, or returns the defaults if there is no such file.
    pub fn load(paths: &Paths) -> Result<Self> {
        match TomlSource::read_if_present(&paths.config_file())? {
            Some(source) => Self::read(&source),
            None => Ok(Self::default()),
        }
    }

    /// Reads `config.toml` for callers that must keep working while the file is broken, such as the scheduler and the
    /// commands that explain the queue.
    ///
    /// If the file cannot be read, the returned settings let no task start. They keep only the file's notify command,
    /// so that the alarm about the broken file can still be sent.
    pub fn load_or_stop_admission(paths: &Paths) -> Self {
        Self::load(paths).unwrap_or_else(|error| Self {
            notify: error.location.as_ref().map(|it| NotifySettings::from_broken_file(&it.text)).unwrap_or_default(),
            queue: QueueRules { config_error: Some(error.one_line()), ..QueueRules::default() },
            ..Self::default()
        })
    }

    /// Checks the name in `--on`, and returns it unless it stands for this machine.
    pub fn chosen_worker(&self, name: &str) -> Result<Option<String>> {
        if name == workers::LOCAL { Ok(None) } else { self.worker(name).map(|_| Some(name.into())) }
    }

    pub fn worker(&self, name: &str) -> Result<&Worker> {
        self.workers.get(name).ok_or_else(|| {
            let names: Vec<_> = self.workers.keys().map(String::as_str).chain([workers::LOCAL]).collect();
            Error::usage(format!("there is no worker \"{name}\""))
                .hint(format!("add [workers.{name}] to config.toml, or use one of these: {}", names.join(", ")))
        })
    }

    /// Loads the agent that `default_agent` names, if that key is set. Returns the agent's real name, never an alias.
    pub fn load_default_agent(&self, library: &DefinitionLibrary) -> Result<Option<(String, AgentDefinition)>> {
        let Some(name) = &self.default_agent else { return Ok(None) };
        let name = agent::resolve_alias(library, name);
        let (agent, _) =
            agent::load(library, name).map_err(|error| error.hint("default_agent in config.toml names it"))?;
        Ok(Some((name.into(), agent)))
    }

    /// Parses and validates the text of `config.toml`.
    pub fn read(source: &TomlSource) -> Result<Self> {
        let file: ConfigFile = source.parse()?;
        let mut providers = providers::built_in();
        for (name, table) in &file.providers {
            providers.insert(name.clone(), source.convert(table, |table| table.read(name, source))?);
        }
        let mut workers = BTreeMap::new();
        for (name, table) in &file.workers {
            workers.insert(name.clone(), source.convert(table, |table| table.read(name, source))?);
        }
        let worker_slots = workers.iter().map(|(name, worker)| (name.clone(), worker.slots)).collect();
        Ok(Self {
            workers,
            default_agent: source
                .convert_optional(&file.default_agent, |name| values::name("an agent's name", name))?,
            providers,
            prices: Prices::read(&file.prices, source)?,
            tools: file
                .tools
                .iter()
                .map(|(name, table)| Ok((name.clone(), source.convert(table, |table| table.read(name, source))?)))
                .collect::<Result<_>>()?,
            notes: file.notes.read(source)?,
            queue: QueueRules { workers: worker_slots, ..file.queue.read(source)? },
            guards: file.guards.read(source)?,
            retention: file.retention.read(source)?,
            notify: file.notify.read(source)?,
            pull_request: source
                .convert_optional(&file.pull_request.command, |line| values::non_blank("the command", line))?,
            resolve: file.network.read(source)?,
            filter: file.sandbox.filter,
            console: ConsolePreferences { source: source.clone(), ..file.console },
        })
    }
}

impl RetentionTable {
    fn read(&self, source: &TomlSource) -> Result<Retention> {
        Ok(Retention {
            keep: source.convert_optional(&self.keep, |text| values::duration(text))?.unwrap_or(DEFAULT_RETENTION.keep),
            size: source.convert_optional(&self.size, |text| values::size(text))?.unwrap_or(DEFAULT_RETENTION.size),
            undo: source.convert_optional(&self.undo, |text| values::duration(text))?.unwrap_or(DEFAULT_RETENTION.undo),
        })
    }
}

impl ProxyTable {
    /// Returns the fixed address of each host name in `[network.resolve]`.
    fn read(&self, source: &TomlSource) -> Result<HashMap<CanonicalHost, IpAddr>> {
        let mut addresses = HashMap::new();
        for (name, value) in &self.resolve {
            let address = value.get_ref().as_str().and_then(|text| text.parse().ok());
            let (Ok(host @ CanonicalHost::Name(_)), Some(address)) = (CanonicalHost::parse(name), address) else {
                let error = Error::usage("this is not a name and its address")
                    .hint("put both in quotes: \"mirror.example\" = \"127.0.0.1\"");
                return Err(source.locate(error, value.span()));
            };
            addresses.insert(host, address);
        }
        Ok(addresses)
    }
}
