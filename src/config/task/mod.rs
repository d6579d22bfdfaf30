//! Builds a validated task from a task file, command-line flags and the project's defaults.
//!
//! A flag takes precedence over the task file, and the task file over `.checkrein/project.toml`.

mod candidates;
mod commits;
mod replacement;
pub mod tables;

use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::budget::BudgetTable;
use super::file::source::TomlSource;
use super::file::spanned::Spanned;
use super::file::values::{self, OneOrMany};
use super::library::DefinitionLibrary;
use super::trust::DEFAULTS_FILE;
use super::{agent, role};
use crate::config::settings::workers;
use crate::domain::action::ActionTiming;
use crate::domain::role::Role;
use crate::domain::round::{DEFAULT_IDLE_ROUNDS, DEFAULT_ROUNDS};
use crate::domain::task::{ApplyMode, Budget, KnownFailures, ReportMode, TaskCommand, TaskSpec};
use crate::domain::{model, text};
use crate::error::{Error, Result};
pub use commits::CommitSettings;
pub use replacement::ChecksReplacement;
use tables::{CheckTable, DeliverTable, ServiceTable, actions, checks, deliverables, reviewers, services};

/// A validated task that has not been queued yet. If its spec has neither a command nor an agent, the default agent
/// runs it.
#[derive(Debug, Clone)]
pub struct TaskDraft {
    pub naming: TaskNaming,
    pub spec: TaskSpec,
    pub role: Role,
    /// For best of N, one entry for each candidate, with its agent if that is not the spec's. Otherwise this is empty.
    pub candidates: Vec<Option<String>>,
}

impl TaskDraft {
    /// Returns warnings about settings that are valid, but that probably do not do what their author expects.
    pub fn warnings(&self) -> Vec<String> {
        let is_checked = self.spec.is_checked();
        let mut warnings = Vec::new();
        for name in &self.spec.actions {
            let Some(action) = self.role.actions.get(name) else { continue };
            if action.when == ActionTiming::Verified && !is_checked {
                warnings.push(format!(
    "the action {name} waits for verified work, and the task has no check or file to deliver, so it will never run"
        ));
            } else if action.confirm.is_none() {
                warnings.push(format!(
    "the action {name} has no `confirm`, so it is delivered only once you say so with `checkrein resolve`"
        ));
            }
        }
        warnings
    }
}

/// The id that a new task should get, and where the id came from. The origin decides what happens if the id is taken.
#[derive(Debug, Clone)]
pub enum TaskNaming {
    /// The user chose the id. A different task with the same id is refused.
    Explicit(String),
    /// The id is the task file's name. A number is added if a different task has that id. Adding the same file again
    /// adds no task.
    FromFileName(String),
    /// The id was generated from the goal or the command. A number is added if the id is taken, so a command that is
    /// added twice runs twice.
    Generated(String),
}

/// The task settings that were given on the command line. A single value replaces the task file's value, and a list is
/// added to the task file's list.
#[derive(Debug, Clone, Default)]
pub struct TaskFlags {
    pub id: Option<String>,
    pub goal: Option<String>,
    pub agent: Option<String>,
    /// The agents after the first, each of which gets a candidate of its own.
    pub other_agents: Vec<String>,
    pub best_of: Option<i64>,
    pub interactive: bool,
    pub auto_sync: bool,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub role: Option<String>,
    pub report: Option<ReportMode>,
    pub setup: Option<String>,
    pub apply: Option<ApplyMode>,
    pub priority: Option<i64>,
    pub attempts: Option<i64>,
    pub after: Vec<String>,
    pub claims: Vec<String>,
    pub checks: Vec<String>,
    pub deliver: Vec<String>,
    pub command: Vec<String>,
    pub from: Option<String>,
    pub on: Option<String>,
    pub features: Option<String>,
    pub dir: Option<String>,
    /// The directory in which an opened agent starts, relative to the project's root.
    pub agent_dir: Option<String>,
    /// Whether an issue will give the task its goal. A `goal` is then the developer's addition to that.
    pub has_issue: bool,
    /// The extra arguments to pass to the agent's program. Only `checkrein open` sets this field.
    pub open: Option<Vec<String>>,
}

/// A task file, or the project's defaults in `.checkrein/project.toml`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TaskFile {
    id: Option<Spanned<String>>,
    goal: Option<Spanned<String>>,
    stop_when: Option<Spanned<String>>,
    inputs: Option<Spanned<OneOrMany>>,
    audience: Option<Spanned<String>>,
    agent: Option<Spanned<String>>,
    interactive: Option<bool>,
    auto_sync: Option<bool>,
    provider: Option<Spanned<String>>,
    model: Option<Spanned<String>>,
    command: Option<Spanned<TaskCommand>>,
    role: Option<Spanned<String>>,
    report: Option<ReportMode>,
    priority: Option<i64>,
    after: Option<Spanned<OneOrMany>>,
    claims: Option<Spanned<OneOrMany>>,
    every: Option<Spanned<String>>,
    setup: Option<Spanned<String>>,
    attempts: Option<Spanned<i64>>,
    best_of: Option<Spanned<i64>>,
    apply: Option<ApplyMode>,
    known_failures: Option<KnownFailures>,
    budget: BudgetTable,
    deliver: Option<Vec<Spanned<DeliverTable>>>,
    check: Option<Vec<Spanned<CheckTable>>>,
    from: Option<Spanned<String>>,
    on: Option<Spanned<String>>,
    features: Option<Spanned<String>>,
    dir: Option<Spanned<String>>,
    service: Option<Vec<Spanned<ServiceTable>>>,
    keep_commits: Option<Spanned<bool>>,
    commit_hooks: Option<Spanned<bool>>,
}

/// Builds a task from the task file at `path`.
pub fn from_file(path: &Path, flags: &TaskFlags, library: &DefinitionLibrary) -> Result<TaskDraft> {
    from_source(&TomlSource::read(path)?, flags, library)
}

/// Builds a task from the text of a task file. The file's name is the default id.
pub fn from_source(source: &TomlSource, flags: &TaskFlags, library: &DefinitionLibrary) -> Result<TaskDraft> {
    let stem = Path::new(source.name()).file_stem().unwrap_or_default().to_string_lossy();
    let name = values::name("an id", &stem).unwrap_or_else(|_| values::slug(&stem));
    TaskLayers::read(source, library.project_files.trusted(DEFAULTS_FILE))?.assemble(flags, library, Some(name))
}

/// Builds a task that has no task file.
pub fn from_flags(flags: &TaskFlags, library: &DefinitionLibrary) -> Result<TaskDraft> {
    TaskLayers::read(&TomlSource::new("", ""), library.project_files.trusted(DEFAULTS_FILE))?
        .assemble(flags, library, None)
}

/// Validates `project.toml`, by building a task from it with a placeholder goal.
pub fn check_defaults(defaults: &TomlSource, library: &DefinitionLibrary) -> Result<()> {
    let flags = TaskFlags { goal: Some("any".into()), ..TaskFlags::default() };
    TaskLayers::read(&TomlSource::new("", ""), Some(defaults))?.assemble(&flags, library, None).map(drop)
}

/// A parsed task file, with the text that it was parsed from.
struct ParsedTaskFile {
    source: TomlSource,
    file: TaskFile,
}

/// A task's own file, and the project's defaults that fill in each key that the task leaves out.
struct TaskLayers {
    task: ParsedTaskFile,
    defaults: ParsedTaskFile,
}

impl TaskLayers {
    fn read(task: &TomlSource, defaults: Option<&TomlSource>) -> Result<Self> {
        let task = ParsedTaskFile { source: task.clone(), file: task.parse()? };
        commits::require_absent(&task)?;
        let defaults = defaults.cloned().unwrap_or_else(|| TomlSource::new("", ""));
        let defaults = ParsedTaskFile { file: defaults.parse()?, source: defaults };
        if let Some(id) = &defaults.file.id {
            let error = Error::usage("the project's defaults cannot set an id, because each task needs its own")
                .hint("remove it");
            return Err(defaults.source.locate(error, id.span()));
        }
        if let Some(best_of) = &defaults.file.best_of {
            let error =
                Error::usage("the project's defaults cannot set best_of, because it multiplies what a task costs")
                    .hint("set it in a task's own file, or with --best-of");
            return Err(defaults.source.locate(error, best_of.span()));
        }
        Ok(Self { task, defaults })
    }

    /// Returns the task's file if it satisfies `has_key`, else the defaults if they do.
    fn first_with(&self, has_key: impl Fn(&TaskFile) -> bool) -> Option<&ParsedTaskFile> {
        [&self.task, &self.defaults].into_iter().find(|layer| has_key(&layer.file))
    }

    /// Returns the value of a key that needs no validation beyond its type.
    fn value<T>(&self, key: impl Fn(&TaskFile) -> Option<T>) -> Option<T> {
        key(&self.task.file).or_else(|| key(&self.defaults.file))
    }

    /// Returns the value of a key after passing it through `parse`. An error points to the file that has the key.
    fn parsed<T, U>(
        &self,
        key: fn(&TaskFile) -> &Option<Spanned<T>>,
        parse: impl FnOnce(&T) -> Result<U>,
    ) -> Result<Option<U>> {
        match self.first_with(|file| key(file).is_some()) {
            Some(layer) => layer.source.convert_optional(key(&layer.file), parse),
            None => Ok(None),
        }
    }

    /// Parses the flag's value if the flag was given, and otherwise the key's value.
    fn flag_or_key<U>(
        &self,
        flag: &Option<String>,
        key: fn(&TaskFile) -> &Option<Spanned<String>>,
        parse: impl Fn(&str) -> Result<U>,
    ) -> Result<Option<U>> {
        match flag {
            Some(text) => parse(text).map(Some),
            None => self.parsed(key, |text| parse(text)),
        }
    }

    /// Returns a list of tables, such as `[[check]]`, with the file that it is in. The project's list is used only if
    /// the task gives no list of its own, either in its file or through `flags`.
    fn tables<T>(&self, flags: &[String], key: fn(&TaskFile) -> &Option<Vec<T>>) -> (&TomlSource, &[T]) {
        let has_own_list = !flags.is_empty() || key(&self.task.file).is_some();
        let layer = if has_own_list { &self.task } else { &self.defaults };
        (&layer.source, key(&layer.file).as_deref().unwrap_or_default())
    }

    /// Returns the strings of a key followed by those of `flags`, each passed through `parse`.
    fn joined_list(
        &self,
        flags: &[String],
        key: fn(&TaskFile) -> &Option<Spanned<OneOrMany>>,
        parse: fn(&str) -> Result<String>,
    ) -> Result<Vec<String>> {
        let parse_all = |texts: &[String]| texts.iter().map(|text| parse(text)).collect::<Result<Vec<_>>>();
        let mut list = self.parsed(key, |texts| parse_all(texts.as_slice()))?.unwrap_or_default();
        list.extend(parse_all(flags)?);
        Ok(list)
    }

    /// Returns the task's command or its agent's name, never both. The flags are tried first, then the task's file,
    /// then the defaults. The first of them that names either one decides.
    fn command_or_agent(
        &self,
        flags: &TaskFlags,
        library: &DefinitionLibrary,
    ) -> Result<(Option<TaskCommand>, Option<String>)> {
        let validate_agent = |name: &String| {
            let name = agent::resolve_alias(library, name);
            agent::load(library, name).map(|_| name.to_owned())
        };
        let has_both = || Error::usage("a task has an agent or a command, not both").hint("remove one of them");
        match (&flags.command[..], &flags.agent) {
            ([], None) => {}
            ([], Some(name)) => return Ok((None, Some(validate_agent(name)?))),
            (words, None) => return Ok((Some(validate_command(&TaskCommand::Words(words.to_vec()))?), None)),
            _ => return Err(has_both()),
        }
        let Some(ParsedTaskFile { source, file }) =
            self.first_with(|file| file.command.is_some() || file.agent.is_some())
        else {
            return Ok((None, None));
        };
        if file.command.is_some()
            && let Some(agent) = &file.agent
        {
            return Err(source.locate(has_both(), agent.span()));
        }
        let command = source.convert_optional(&file.command, validate_command)?;
        let agent = source.convert_optional(&file.agent, validate_agent)?;
        Ok((command, agent))
    }

    /// Merges the flags and both files into a task. `file_name` is the default id, or `None` if there is no task file.
    fn assemble(&self, flags: &TaskFlags, library: &DefinitionLibrary, file_name: Option<String>) -> Result<TaskDraft> {
        let non_blank = |what: &'static str| move |text: &str| values::non_blank(what, text);
        let id = self.flag_or_key(&flags.id, |file| &file.id, |id| values::name("an id", id))?;
        let (command, agent) = self.command_or_agent(flags, library)?;
        let goal = self.flag_or_key(&flags.goal, |file| &file.goal, non_blank("the goal"))?;
        let interactive =
            flags.interactive || flags.open.is_some() || self.value(|file| file.interactive).unwrap_or(false);
        let has_goal = goal.is_some() || flags.has_issue;
        if command.is_none() && !has_goal && !interactive {
            let error = Error::usage(if agent.is_some() {
                "the task has no goal"
            } else {
                "the task has no goal and no command"
            });
            return Err(match file_name {
                Some(_) => self
                    .task
                    .source
                    .locate(error.hint("add goal = \"…\" or command = \"…\" above the first [table]"), 0..0),
                None => error.hint("give a task file, or --goal TEXT for an agent, or end with -- and a command"),
            });
        }
        let role = match self.flag_or_key(&flags.role, |file| &file.role, |name| role::load(library, name))? {
            Some(role) => role,
            None => role::load(library, role::DEFAULT)?,
        };
        let default_report = if command.is_some() || !has_goal { ReportMode::ExitCode } else { ReportMode::Required };
        let task_budget = self.task.file.budget.parse_within(&self.task.source, role.budget);
        let default_budget = self.defaults.file.budget.parse_within(&self.defaults.source, role.budget);

        let mut spec = TaskSpec {
            features: self.flag_or_key(&flags.features, |file| &file.features, validate_features_path)?,
            dir: self.flag_or_key(&flags.dir, |file| &file.dir, validate_dir)?.unwrap_or_default(),
            agent_dir: flags.agent_dir.clone(),
            group: None,
            issue: None,
            open: false,
            auto_sync: interactive && (flags.auto_sync || self.value(|file| file.auto_sync).unwrap_or(false)),
            taken_over: None,
            arguments: Vec::new(),
            from: self.flag_or_key(&flags.from, |file| &file.from, non_blank("from"))?,
            on: self
                .flag_or_key(&flags.on, |file| &file.on, |name| values::name("a worker's name", name))?
                .filter(|name| name != workers::LOCAL),
            trial: false,
            services: services(self.tables(&[], |file| &file.service))?,
            goal,
            agent,
            interactive,
            provider: self.flag_or_key(
                &flags.provider,
                |file| &file.provider,
                |name| values::name("a provider's name", name),
            )?,
            model: self.flag_or_key(&flags.model, |file| &file.model, |name| validate_model(name, &role))?,
            stop_when: self.flag_or_key(&None, |file| &file.stop_when, non_blank("stop_when"))?,
            inputs: self.parsed(|file| &file.inputs, validate_inputs)?.unwrap_or_default(),
            audience: self.flag_or_key(&None, |file| &file.audience, non_blank("audience"))?,
            role: role.name.clone(),
            report: flags.report.or(self.value(|file| file.report)).unwrap_or(default_report),
            priority: flags.priority.or(self.value(|file| file.priority)).unwrap_or(0),
            after: self.joined_list(&flags.after, |file| &file.after, |id| values::name("a task's id", id))?,
            claims: self.joined_list(&flags.claims, |file| &file.claims, validate_claim)?,
            every: self.parsed(|file| &file.every, |text| parse_period(text))?,
            setup: self.flag_or_key(&flags.setup, |file| &file.setup, non_blank("setup"))?,
            attempts: self.attempts(flags)?,
            apply: flags.apply.or(self.value(|file| file.apply)).unwrap_or(ApplyMode::Ask),
            known_failures: self.value(|file| file.known_failures).unwrap_or_default(),
            budget: task_budget?.or(default_budget?),
            deliver: deliverables(self.tables(&flags.deliver, |file| &file.deliver), flags)?,
            actions: actions(self.tables(&flags.deliver, |file| &file.deliver), &role)?,
            checks: checks(self.tables(&flags.checks, |file| &file.check), flags, &library.project, &role)?,
            reviewers: reviewers(self.tables(&flags.checks, |file| &file.check), library)?,
            command,
        };
        self.keep_own_directories(flags, &mut spec)?;
        if let Some(arguments) = &flags.open {
            spec = for_opened_agent(spec, arguments)?;
        } else if spec.features.is_some() {
            spec = for_long_task(spec, &role)?;
        }
        let naming = match (id, file_name) {
            (Some(id), _) => TaskNaming::Explicit(id),
            (None, Some(name)) => TaskNaming::FromFileName(name),
            (None, None) => TaskNaming::Generated(values::slug(&spec.subject())),
        };
        let candidates = candidates::of(&self.task, flags, &spec, library)?;
        Ok(TaskDraft { naming, spec, role, candidates })
    }

    /// An inherited command that starts with `cd` chooses its own directory, from the one that the defaults name. If the
    /// task has another directory, this makes such a command go back there first.
    fn keep_own_directories(&self, flags: &TaskFlags, spec: &mut TaskSpec) -> Result<()> {
        let defaults = &self.defaults;
        let written_for =
            defaults.source.convert_optional(&defaults.file.dir, |dir| validate_dir(dir))?.unwrap_or_default();
        if spec.dir == written_for {
            return Ok(());
        }
        let up = spec.dir.split('/').filter(|part| !part.is_empty()).map(|_| "..");
        let way_back = up.chain(Some(&*written_for).filter(|dir| !dir.is_empty())).collect::<Vec<_>>().join("/");
        let inherits_setup = flags.setup.is_none() && self.task.file.setup.is_none();
        let inherits_checks = flags.checks.is_empty() && self.task.file.check.is_none();
        let checks = spec.checks.iter_mut().filter(|_| inherits_checks).map(|check| &mut check.run);
        for line in spec.setup.iter_mut().filter(|_| inherits_setup).chain(checks) {
            if line.trim_start_matches('(').starts_with("cd ") {
                *line = format!("cd {} && {line}", text::command_line(&[&way_back]));
            }
        }
        Ok(())
    }

    /// Returns the number of attempts. A bad number in a file is an error even if a flag overrides it.
    fn attempts(&self, flags: &TaskFlags) -> Result<u32> {
        let from_flag = flags.attempts.as_ref().map(validate_attempts).transpose()?;
        let from_file = self.parsed(|file| &file.attempts, validate_attempts)?;
        Ok(from_flag.or(from_file).unwrap_or(1))
    }
}

/// Adapts a spec for `checkrein open`. Of the project's defaults, an opened agent keeps only those that say how its
/// work is set up, checked and applied.
fn for_opened_agent(spec: TaskSpec, arguments: &[String]) -> Result<TaskSpec> {
    Ok(TaskSpec {
        open: true,
        arguments: arguments.iter().map(|word| values::argument("an argument", word)).collect::<Result<_>>()?,
        report: ReportMode::ExitCode,
        attempts: 1,
        command: None,
        goal: None,
        features: None,
        stop_when: None,
        audience: None,
        every: None,
        inputs: Vec::new(),
        deliver: Vec::new(),
        actions: Vec::new(),
        ..spec
    })
}

/// Adapts a spec for a long task. A report is always required, because each round's report tells the next round what to
/// do first.
fn for_long_task(spec: TaskSpec, role: &Role) -> Result<TaskSpec> {
    if spec.interactive {
        return Err(Error::usage("a long task cannot be interactive").hint("remove `features`, or `interactive`"));
    }
    let limits = spec.budget.or(role.budget);
    let rounds = limits.rounds.or(Some(DEFAULT_ROUNDS));
    let idle_rounds = limits.idle_rounds.or(Some(DEFAULT_IDLE_ROUNDS));
    Ok(TaskSpec { report: ReportMode::Required, budget: Budget { rounds, idle_rounds, ..spec.budget }, ..spec })
}

/// Validates the path of a long task's feature list.
fn validate_features_path(given: &str) -> Result<String> {
    let path = values::non_blank("features", given)?.trim_start_matches("./").to_owned();
    let is_forbidden =
        |part: &str| matches!(part, "" | "." | ".." | "~" | ".git" | ".checkrein" | "init.sh" | "progress.md");
    if path.split('/').any(is_forbidden) {
        return Err(Error::usage(format!("\"{given}\" cannot be the list of features"))
            .hint("give a path from the project's root, such as \"feature_list.json\""));
    }
    Ok(path)
}

/// Validates a task's working directory, and returns it without redundant parts. The root becomes the empty string.
pub fn validate_dir(given: &str) -> Result<String> {
    let path = values::non_blank("dir", given)?;
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if path.starts_with(['/', '~']) || parts.iter().any(|part| matches!(*part, ".." | ".git")) {
        return Err(Error::usage(format!("\"{given}\" cannot be the task's directory"))
            .hint("give a path from the project's root, such as \"packages/web\""));
    }
    Ok(parts.join("/"))
}

/// Checks that the kernel would accept `command` as a program's arguments.
fn validate_command(command: &TaskCommand) -> Result<TaskCommand> {
    let words = match command {
        TaskCommand::Shell(line) => std::slice::from_ref(line),
        TaskCommand::Words(words) => words,
    };
    values::non_blank("the command", words.first().map_or("", String::as_str))?;
    for word in words {
        values::argument("a word of the command", word)?;
    }
    // With the default stack size, the kernel allows 2 MiB for arguments and variables together. Each word also takes
    // an 8-byte pointer and a terminating NUL.
    let total_bytes: usize = words.iter().map(|word| word.len() + 9).sum();
    if total_bytes > 1 << 20 {
        return Err(Error::usage("the command's words come to more than 1 MiB")
            .hint("keep them in a file of the project, and name that file"));
    }
    Ok(command.clone())
}

/// Validates `inputs`, which reach the agent joined into one environment variable.
fn validate_inputs(inputs: &OneOrMany) -> Result<Vec<String>> {
    values::argument("inputs", &inputs.as_slice().join("\n"))?;
    Ok(inputs.as_slice().to_vec())
}

/// Validates a model's name, and checks that `role` allows the model.
fn validate_model(name: &str, role: &Role) -> Result<String> {
    let name = values::model_name(name)?;
    let allowed: Vec<&str> = role.models.iter().map(|rule| rule.text.as_str()).collect();
    if !allowed.is_empty() && !allowed.iter().any(|rule| model::rule_matches(rule, &name)) {
        return Err(Error::usage(format!("the role {} does not allow the model {name}", role.name))
            .hint(format!("choose from: {}", allowed.join(", "))));
    }
    Ok(name)
}

fn validate_attempts(number: &i64) -> Result<u32> {
    u32::try_from(*number).ok().filter(|number| (1..=100).contains(number)).ok_or_else(|| {
        Error::usage(format!("a task cannot have {number} attempts")).hint("give a number from 1 to 100")
    })
}

/// Validates one claim, which is a path or glob inside the project, or a name such as `db:staging`.
fn validate_claim(given: &str) -> Result<String> {
    let text = values::non_blank("the claim", given)?;
    let text = text.trim();
    let is_outside = text.starts_with(['/', '~']) || text.split('/').any(|part| part == "..");
    let fix = if text.contains(',') && !text.contains('{') {
        "give each claim by itself"
    } else if is_outside || text.len() > 1000 || text.starts_with('!') || text.ends_with(':') {
        "give a path or glob from the project's root, such as \"src/**\", or a name such as \"db:staging\""
    } else {
        return Ok(text.into());
    };
    Err(Error::usage(format!("\"{}\" cannot be a claim", text::shorten(text, 100))).hint(fix))
}

/// Parses `every`, the period of a repeating task.
fn parse_period(text: &str) -> Result<Duration> {
    let period = values::duration(text)?;
    if period.as_secs() == 0 {
        return Err(Error::usage("a task cannot repeat that often").hint("give a second or more"));
    }
    Ok(period)
}
