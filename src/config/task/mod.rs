//! Task files, and the flags that stand in for one.

pub mod tables;

use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::budget::BudgetTable;
use super::file::source::Source;
use super::file::spanned::Spanned;
use super::file::values::{self, OneOrMany};
use super::library::Library;
use super::trust::DEFAULTS;
use super::{agent, role};
use crate::domain::action::When;
use crate::domain::role::Role;
use crate::domain::round::{USUAL_IDLE_ROUNDS, USUAL_ROUNDS};
use crate::domain::task::{ApplyMode, Budget, Reporting, TaskCommand, TaskSpec};
use crate::domain::{model, text};
use crate::error::{Error, Result};
use tables::{CheckTable, DeliverTable, ServiceTable, actions, checks, deliverables, reviewers, services};

/// A valid task that is not queued yet. With neither a command nor an agent, it is for the default agent.
#[derive(Debug, Clone)]
pub struct Draft {
    pub naming: Naming,
    pub spec: TaskSpec,
    pub role: Role,
}

impl Draft {
    /// What is valid, and yet unlikely to end as its author hopes.
    pub fn warnings(&self) -> Vec<String> {
        let is_checked = self.spec.is_checked();
        let doubt = |name: &String| match self.role.actions.get(name)? {
            action if action.when == When::Verified && !is_checked => Some(format!(
                "the action {name} waits for verified work, and the task has no check or file to deliver, so it will never run"
            )),
            action if action.confirm.is_none() => Some(format!(
                "the action {name} has no `confirm`, so it is delivered only once you say so with `checkrein resolve`"
            )),
            _ => None,
        };
        self.spec.actions.iter().filter_map(doubt).collect()
    }
}

#[derive(Debug, Clone)]
pub enum Naming {
    Given(String),
    /// Numbered if another task has the name. The same file added again is still the same task.
    AfterFile(String),
    /// Numbered if the name is taken: a command given twice runs twice.
    Fresh(String),
}

/// What the command line says. Beside a file, single values replace the file's and lists add to them.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub id: Option<String>,
    pub goal: Option<String>,
    pub agent: Option<String>,
    pub interactive: bool,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub role: Option<String>,
    pub report: Option<Reporting>,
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
    pub features: Option<String>,
    /// For a session: what the agent is given beside its usual arguments.
    pub open: Option<Vec<String>>,
}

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
    provider: Option<Spanned<String>>,
    model: Option<Spanned<String>>,
    command: Option<Spanned<TaskCommand>>,
    role: Option<Spanned<String>>,
    report: Option<Reporting>,
    priority: Option<i64>,
    after: Option<Spanned<OneOrMany>>,
    claims: Option<Spanned<OneOrMany>>,
    every: Option<Spanned<String>>,
    setup: Option<Spanned<String>>,
    attempts: Option<Spanned<i64>>,
    apply: Option<ApplyMode>,
    budget: BudgetTable,
    deliver: Option<Vec<Spanned<DeliverTable>>>,
    check: Option<Vec<Spanned<CheckTable>>>,
    from: Option<Spanned<String>>,
    features: Option<Spanned<String>>,
    service: Option<Vec<Spanned<ServiceTable>>>,
}

pub fn from_file(path: &Path, flags: &Flags, library: &Library) -> Result<Draft> {
    from_source(&Source::read(path)?, flags, library)
}

pub fn from_source(source: &Source, flags: &Flags, library: &Library) -> Result<Draft> {
    let stem = Path::new(source.name()).file_stem().unwrap_or_default().to_string_lossy();
    let name = values::name("an id", &stem).unwrap_or_else(|_| values::slug(&stem));
    Layers::read(source, library.project_files.trusted(DEFAULTS))?.assemble(flags, library, Some(name))
}

pub fn from_flags(flags: &Flags, library: &Library) -> Result<Draft> {
    Layers::read(&Source::new("", ""), library.project_files.trusted(DEFAULTS))?.assemble(flags, library, None)
}

/// Whether `project.toml` gives a valid task, once that has a goal.
pub fn check_defaults(defaults: &Source, library: &Library) -> Result<()> {
    let flags = Flags { goal: Some("any".into()), ..Flags::default() };
    Layers::read(&Source::new("", ""), Some(defaults))?.assemble(&flags, library, None).map(drop)
}

/// A task's own file, and the project's defaults for each key that it leaves out.
struct Layers([(Source, TaskFile); 2]);

impl Layers {
    fn read(own: &Source, defaults: Option<&Source>) -> Result<Self> {
        let defaults = defaults.cloned().unwrap_or_else(|| Source::new("", ""));
        let (own_file, default_file): (TaskFile, TaskFile) = (own.parse()?, defaults.parse()?);
        defaults.convert_optional::<_, ()>(&default_file.id, |_| {
            Err(Error::usage("every task cannot have the same id").hint("remove it"))
        })?;
        Ok(Self([(own.clone(), own_file), (defaults, default_file)]))
    }

    fn plain<T>(&self, key: impl Fn(&TaskFile) -> Option<T>) -> Option<T> {
        self.0.iter().find_map(|(_, file)| key(file))
    }

    fn get<T, U>(
        &self,
        key: fn(&TaskFile) -> &Option<Spanned<T>>,
        read: impl FnOnce(&T) -> Result<U>,
    ) -> Result<Option<U>> {
        let found = self.0.iter().find(|(_, file)| key(file).is_some());
        found.map_or(Ok(None), |(source, file)| source.convert_optional(key(file), read))
    }

    /// The flag's value if there is one, else a file's.
    fn text<U>(
        &self,
        flag: &Option<String>,
        key: fn(&TaskFile) -> &Option<Spanned<String>>,
        read: impl Fn(&str) -> Result<U>,
    ) -> Result<Option<U>> {
        flag.as_ref().map_or_else(|| self.get(key, |text| read(text)), |flag| read(flag).map(Some))
    }

    /// The project's list counts only for a task that gives none, in its file or by flags.
    fn list<T>(&self, flags: &[String], key: fn(&TaskFile) -> &Option<Vec<T>>) -> (&Source, &[T]) {
        let (source, file) = &self.0[usize::from(flags.is_empty() && key(&self.0[0].1).is_none())];
        (source, key(file).as_deref().unwrap_or_default())
    }

    /// A file's list, and then the flags'.
    fn names(
        &self,
        flags: &[String],
        key: fn(&TaskFile) -> &Option<Spanned<OneOrMany>>,
        read: fn(&str) -> Result<String>,
    ) -> Result<Vec<String>> {
        let all = |names: &[String]| names.iter().map(|name| read(name)).collect::<Result<Vec<_>>>();
        Ok([self.get(key, |names| all(names.all()))?.unwrap_or_default(), all(flags)?].concat())
    }

    /// A command or an agent, from the first of the flags, the file and the defaults that has either.
    fn worker(&self, flags: &Flags, library: &Library) -> Result<(Option<TaskCommand>, Option<String>)> {
        let known = |name: &String| {
            let name = agent::proper_name(library, name);
            agent::load(library, name).map(|_| name.to_owned())
        };
        let both = || Error::usage("a task has an agent or a command, not both").hint("remove one of them");
        match (&flags.command[..], &flags.agent) {
            ([], None) => {}
            ([], Some(name)) => return Ok((None, Some(known(name)?))),
            (words, None) => return Ok((Some(launch(&TaskCommand::Words(words.to_vec()))?), None)),
            _ => return Err(both()),
        }
        match self.0.iter().find(|(_, file)| file.command.is_some() || file.agent.is_some()) {
            Some((source, TaskFile { command: Some(_), agent: Some(agent), .. })) => {
                Err(source.locate(both(), agent.span()))
            }
            Some((source, file)) => {
                Ok((source.convert_optional(&file.command, launch)?, source.convert_optional(&file.agent, known)?))
            }
            None => Ok((None, None)),
        }
    }

    fn assemble(&self, flags: &Flags, library: &Library, file_name: Option<String>) -> Result<Draft> {
        let filled = |what: &'static str| move |text: &str| values::filled(what, text);
        let id = self.text(&flags.id, |file| &file.id, |id| values::name("an id", id))?;
        let (command, agent) = self.worker(flags, library)?;
        let goal = self.text(&flags.goal, |file| &file.goal, filled("the goal"))?;
        let interactive =
            flags.interactive || flags.open.is_some() || self.plain(|file| file.interactive).unwrap_or(false);
        if command.is_none() && goal.is_none() && !interactive {
            let error = Error::usage(if agent.is_some() {
                "the task has no goal"
            } else {
                "the task has no goal and no command"
            });
            return Err(match file_name {
                Some(_) => {
                    self.0[0].0.locate(error.hint("add goal = \"…\" or command = \"…\" above the first [table]"), 0..0)
                }
                None => error.hint("give a task file, or --goal TEXT for an agent, or end with -- and a command"),
            });
        }
        let role = match self.text(&flags.role, |file| &file.role, |name| role::load(library, name))? {
            Some(role) => role,
            None => role::load(library, role::DEFAULT)?,
        };
        let usual_report = if command.is_some() || goal.is_none() { Reporting::ExitCode } else { Reporting::Required };
        let [own_budget, default_budget] =
            self.0.each_ref().map(|(source, file)| file.budget.within(source, role.budget));

        let mut spec = TaskSpec {
            features: self.text(&flags.features, |file| &file.features, list_path)?,
            open: false,
            arguments: Vec::new(),
            from: self.text(&flags.from, |file| &file.from, filled("from"))?,
            services: services(self.list(&[], |file| &file.service))?,
            goal,
            agent,
            interactive,
            provider: self.text(
                &flags.provider,
                |file| &file.provider,
                |name| values::name("a provider's name", name),
            )?,
            model: self.text(&flags.model, |file| &file.model, |name| model(name, &role))?,
            stop_when: self.text(&None, |file| &file.stop_when, filled("stop_when"))?,
            inputs: self.get(|file| &file.inputs, inputs)?.unwrap_or_default(),
            audience: self.text(&None, |file| &file.audience, filled("audience"))?,
            role: role.name.clone(),
            report: flags.report.or(self.plain(|file| file.report)).unwrap_or(usual_report),
            priority: flags.priority.or(self.plain(|file| file.priority)).unwrap_or(0),
            after: self.names(&flags.after, |file| &file.after, |id| values::name("a task's id", id))?,
            claims: self.names(&flags.claims, |file| &file.claims, claim)?,
            every: self.get(|file| &file.every, |text| period(text))?,
            setup: self.text(&flags.setup, |file| &file.setup, filled("setup"))?,
            attempts: flags
                .attempts
                .as_ref()
                .map(attempts)
                .transpose()?
                .or(self.get(|file| &file.attempts, attempts)?)
                .unwrap_or(1),
            apply: flags.apply.or(self.plain(|file| file.apply)).unwrap_or(ApplyMode::Ask),
            budget: own_budget?.or(default_budget?),
            deliver: deliverables(self.list(&flags.deliver, |file| &file.deliver), flags)?,
            actions: actions(self.list(&flags.deliver, |file| &file.deliver), &role)?,
            checks: checks(self.list(&flags.checks, |file| &file.check), flags)?,
            reviewers: reviewers(self.list(&flags.checks, |file| &file.check), library)?,
            command,
        };
        if let Some(arguments) = &flags.open {
            spec = session(spec, arguments)?;
        } else if spec.features.is_some() {
            spec = in_rounds(spec, &role)?;
        }
        let naming = match (id, file_name) {
            (Some(id), _) => Naming::Given(id),
            (None, Some(name)) => Naming::AfterFile(name),
            (None, None) => Naming::Fresh(values::slug(&spec.subject())),
        };
        Ok(Draft { naming, spec, role })
    }
}

/// Of the project's defaults, a session keeps those that say how work is set up, checked and applied.
fn session(usual: TaskSpec, arguments: &[String]) -> Result<TaskSpec> {
    Ok(TaskSpec {
        open: true,
        arguments: arguments.iter().map(|word| values::argument("an argument", word)).collect::<Result<_>>()?,
        report: Reporting::ExitCode,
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
        ..usual
    })
}

/// A round's report gives the next one its first step, so there must be one.
fn in_rounds(spec: TaskSpec, role: &Role) -> Result<TaskSpec> {
    if spec.interactive {
        return Err(Error::usage("a long task cannot be interactive").hint("remove `features`, or `interactive`"));
    }
    let limits = spec.budget.or(role.budget);
    let (rounds, idle_rounds) = (limits.rounds.or(Some(USUAL_ROUNDS)), limits.idle_rounds.or(Some(USUAL_IDLE_ROUNDS)));
    Ok(TaskSpec { report: Reporting::Required, budget: Budget { rounds, idle_rounds, ..spec.budget }, ..spec })
}

fn list_path(given: &str) -> Result<String> {
    let path = values::filled("features", given)?.trim_start_matches("./").to_owned();
    let is_odd = |part: &str| matches!(part, "" | "." | ".." | "~" | ".git" | ".checkrein" | "init.sh" | "progress.md");
    match path.split('/').any(is_odd) {
        true => Err(Error::usage(format!("\"{given}\" cannot be the list of features"))
            .hint("give a path from the project's root, such as \"feature_list.json\"")),
        false => Ok(path),
    }
}

fn launch(command: &TaskCommand) -> Result<TaskCommand> {
    let words = match command {
        TaskCommand::Shell(line) => std::slice::from_ref(line),
        TaskCommand::Words(words) => words,
    };
    values::filled("the command", words.first().map_or("", String::as_str))?;
    words.iter().try_for_each(|word| values::argument("a word of the command", word).map(drop))?;
    // With the usual stack the kernel takes 2 MiB, of words, their addresses and the variables.
    if words.iter().map(|word| word.len() + 9).sum::<usize>() > 1 << 20 {
        return Err(Error::usage("the command's words come to more than 1 MiB")
            .hint("keep them in a file of the project, and name that file"));
    }
    Ok(command.clone())
}

fn inputs(inputs: &OneOrMany) -> Result<Vec<String>> {
    values::argument("inputs", &inputs.all().join("\n"))?;
    Ok(inputs.all().to_vec())
}

fn model(name: &str, role: &Role) -> Result<String> {
    let name = values::model(name)?;
    let allowed: Vec<&str> = role.models.iter().map(|rule| rule.text.as_str()).collect();
    match allowed.is_empty() || allowed.iter().any(|rule| model::names(rule, &name)) {
        true => Ok(name),
        false => Err(Error::usage(format!("the role {} does not allow the model {name}", role.name))
            .hint(format!("choose from: {}", allowed.join(", ")))),
    }
}

fn attempts(number: &i64) -> Result<u32> {
    u32::try_from(*number).ok().filter(|number| (1..=100).contains(number)).ok_or_else(|| {
        Error::usage(format!("a task cannot have {number} attempts")).hint("give a number from 1 to 100")
    })
}

fn claim(given: &str) -> Result<String> {
    let text = values::filled("the claim", given)?;
    let text = text.trim();
    let is_outside = text.starts_with(['/', '~']) || text.split('/').any(|part| part == "..");
    let fix = match () {
        () if text.contains(',') && !text.contains('{') => "give each claim by itself",
        () if is_outside || text.len() > 1000 || text.starts_with('!') || text.ends_with(':') => {
            "give a path or glob from the project's root, such as \"src/**\", or a name such as \"db:staging\""
        }
        () => return Ok(text.into()),
    };
    Err(Error::usage(format!("\"{}\" cannot be a claim", text::shorten(text, 100))).hint(fix))
}

fn period(text: &str) -> Result<Duration> {
    Some(values::duration(text)?)
        .filter(|period| period.as_secs() > 0)
        .ok_or_else(|| Error::usage("that is too often").hint("give a second or more"))
}
