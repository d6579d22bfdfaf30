//! Task files, and the flags that stand in for one.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::role::Roles;
use super::role_file::BudgetTable;
use super::source::Source;
use super::trust::DEFAULTS;
use super::values;
use crate::domain::role::Role;
use crate::domain::task::{ApplyMode, Check, Contract, Deliverable, Launch, Reporting};
use crate::domain::text;
use crate::error::{Error, Result};
use crate::policy::deliver::DeliverPattern;

const CHECK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

const UNSUPPORTED: [&str; 17] = [
    "from",
    "interactive",
    "after",
    "claims",
    "every",
    "features",
    "service",
    "action",
    "review",
    "auto",
    "earned",
    "model_calls",
    "tokens",
    "cost",
    "repeats",
    "rounds",
    "idle_rounds",
];

/// A valid task that is not queued yet.
#[derive(Debug, Clone)]
pub struct Draft {
    pub naming: Naming,
    pub contract: Contract,
    pub role: Role,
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
    pub role: Option<String>,
    pub report: Option<Reporting>,
    pub setup: Option<String>,
    pub apply: Option<ApplyMode>,
    pub checks: Vec<String>,
    pub deliver: Vec<String>,
    pub command: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TaskFile {
    id: Option<Spanned<String>>,
    goal: Option<Spanned<String>>,
    stop_when: Option<Spanned<String>>,
    inputs: Option<Spanned<Inputs>>,
    audience: Option<Spanned<String>>,
    agent: Option<Spanned<String>>,
    command: Option<Spanned<Launch>>,
    role: Option<Spanned<String>>,
    report: Option<Reporting>,
    priority: Option<i64>,
    setup: Option<Spanned<String>>,
    attempts: Option<Spanned<i64>>,
    apply: Option<ApplyMode>,
    budget: BudgetTable,
    deliver: Option<Vec<DeliverTable>>,
    check: Option<Vec<CheckTable>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
enum Inputs {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct DeliverTable {
    path: Spanned<String>,
    contains: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct CheckTable {
    run: Spanned<String>,
    name: Option<Spanned<String>>,
    timeout: Option<Spanned<String>>,
    #[serde(default)]
    optional: bool,
}

pub fn from_file(path: &Path, flags: &Flags, roles: &Roles) -> Result<Draft> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = values::name("an id", &stem).unwrap_or_else(|_| values::slug(&stem));
    Layers::read(&Source::read(path)?, roles.project_files.trusted(DEFAULTS))?.assemble(flags, roles, Some(name))
}

pub fn from_flags(flags: &Flags, roles: &Roles) -> Result<Draft> {
    Layers::read(&Source::new("", ""), roles.project_files.trusted(DEFAULTS))?.assemble(flags, roles, None)
}

/// Whether `project.toml` gives a valid task, once that has a command.
pub fn check_defaults(defaults: &Source, roles: &Roles) -> Result<()> {
    let flags = Flags { command: vec!["true".into()], ..Flags::default() };
    Layers::read(&Source::new("", ""), Some(defaults))?.assemble(&flags, roles, None).map(drop)
}

/// A task's own file, and the project's defaults for each key that it leaves out.
struct Layers([(Source, TaskFile); 2]);

impl Layers {
    fn read(own: &Source, defaults: Option<&Source>) -> Result<Self> {
        let defaults = defaults.cloned().unwrap_or_else(|| Source::new("", ""));
        let (own_file, default_file): (TaskFile, TaskFile) = (own.parse(&UNSUPPORTED)?, defaults.parse(&UNSUPPORTED)?);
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

    fn assemble(&self, flags: &Flags, roles: &Roles, file_name: Option<String>) -> Result<Draft> {
        let filled = |what: &'static str| move |text: &str| values::filled(what, text);
        let id = self.text(&flags.id, |file| &file.id, |id| values::name("an id", id))?;
        self.text::<()>(&flags.agent, |file| &file.agent, |agent| {
            Err(Error::usage(format!("no agent \"{agent}\": this version of checkrein has no agent definitions"))
                .hint("give the program as a command instead: command = \"…\" in a file, or -- CMD on the command line"))
        })?;
        let command = match &flags.command[..] {
            [] => self.get(|file| &file.command, launch)?,
            words => Some(launch(&Launch::Words(words.to_vec()))?),
        };
        let command = command.ok_or_else(|| {
            let error = Error::usage("the task has no command");
            match file_name {
                Some(_) => self.0[0].0.locate(error.hint("add command = \"…\" above the first [table]"), 0..0),
                None => error.hint("give a task file, or end with -- and the command: checkrein run -- make test"),
            }
        })?;
        let role = match self.text(&flags.role, |file| &file.role, |name| roles.load(name))? {
            Some(role) => role,
            None => roles.load(super::role::DEFAULT)?,
        };
        let [own_budget, default_budget] =
            self.0.each_ref().map(|(source, file)| file.budget.within(source, role.budget));

        let contract = Contract {
            goal: self.text(&flags.goal, |file| &file.goal, filled("the goal"))?,
            stop_when: self.text(&None, |file| &file.stop_when, filled("stop_when"))?,
            inputs: self.get(|file| &file.inputs, inputs)?.unwrap_or_default(),
            audience: self.text(&None, |file| &file.audience, filled("audience"))?,
            role: role.name.clone(),
            report: flags.report.or(self.plain(|file| file.report)).unwrap_or(Reporting::ExitCode),
            priority: self.plain(|file| file.priority).unwrap_or(0),
            setup: self.text(&flags.setup, |file| &file.setup, filled("setup"))?,
            attempts: self.get(|file| &file.attempts, attempts)?.unwrap_or(1),
            apply: flags.apply.or(self.plain(|file| file.apply)).unwrap_or(ApplyMode::Ask),
            budget: own_budget?.or(default_budget?),
            deliver: deliverables(self.list(&flags.deliver, |file| &file.deliver), flags)?,
            checks: checks(self.list(&flags.checks, |file| &file.check), flags)?,
            command,
        };
        let naming = match (id, file_name) {
            (Some(id), _) => Naming::Given(id),
            (None, Some(name)) => Naming::AfterFile(name),
            (None, None) => Naming::Fresh(values::slug(contract.goal.as_deref().unwrap_or(&contract.command.line()))),
        };
        Ok(Draft { naming, contract, role })
    }
}

fn launch(command: &Launch) -> Result<Launch> {
    let words = match command {
        Launch::Shell(line) => std::slice::from_ref(line),
        Launch::Words(words) => words,
    };
    values::filled("the command", words.first().map_or("", String::as_str))?;
    words.iter().try_for_each(|word| values::argument("the command", word).map(drop))?;
    Ok(command.clone())
}

fn inputs(inputs: &Inputs) -> Result<Vec<String>> {
    let inputs = match inputs {
        Inputs::One(input) => std::slice::from_ref(input),
        Inputs::Many(inputs) => inputs,
    };
    values::argument("inputs", &inputs.join("\n"))?;
    Ok(inputs.to_vec())
}

fn attempts(number: &i64) -> Result<u32> {
    u32::try_from(*number).ok().filter(|number| (1..=100).contains(number)).ok_or_else(|| {
        Error::usage(format!("a task cannot have {number} attempts")).hint("give a number from 1 to 100")
    })
}

fn deliverables((source, tables): (&Source, &[DeliverTable]), flags: &Flags) -> Result<Vec<Deliverable>> {
    let path = |path: &String| match DeliverPattern::parse(path) {
        Ok(_) => Ok(path.clone()),
        Err(why) => Err(Error::usage(format!("\"{path}\" cannot be a deliverable: {why}"))
            .hint("give a path or glob from the project's root, such as \"docs/*.md\"")),
    };
    let in_file = tables.iter().map(|table| {
        let contains = source.convert_optional(&table.contains, |text| values::filled("contains", text))?;
        Ok(Deliverable { path: source.convert(&table.path, path)?, contains })
    });
    in_file.chain(flags.deliver.iter().map(|flag| Ok(Deliverable { path: path(flag)?, contains: None }))).collect()
}

fn checks((source, tables): (&Source, &[CheckTable]), flags: &Flags) -> Result<Vec<Check>> {
    let plain = |run: &String| {
        let run = values::filled("the check", run)?;
        Ok(Check { name: text::shorten(run.trim(), 200), run, timeout: CHECK_TIMEOUT, optional: false })
    };
    let in_file = tables.iter().map(|table| {
        let check = source.convert(&table.run, plain)?;
        Ok(Check {
            name: source.convert_optional(&table.name, |name| values::filled("the name", name))?.unwrap_or(check.name),
            timeout: source.convert_optional(&table.timeout, |text| values::limit(text))?.unwrap_or(check.timeout),
            optional: table.optional,
            run: check.run,
        })
    });
    in_file.chain(flags.checks.iter().map(plain)).collect()
}
