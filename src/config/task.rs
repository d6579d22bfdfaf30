//! Task files, and the flags that stand in for one.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::role::{BudgetTable, Roles};
use super::source::Source;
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
    priority: i64,
    setup: Option<Spanned<String>>,
    attempts: Option<Spanned<i64>>,
    apply: Option<ApplyMode>,
    budget: BudgetTable,
    deliver: Vec<DeliverTable>,
    check: Vec<CheckTable>,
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

pub fn from_file(path: &Path, flags: &Flags, roles: &Roles<'_>) -> Result<Draft> {
    let source = Source::read(path)?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = values::name("an id", &stem).unwrap_or_else(|_| values::slug(&stem));
    assemble(&source, &source.parse(&UNSUPPORTED)?, flags, roles, Some(name))
}

pub fn from_flags(flags: &Flags, roles: &Roles<'_>) -> Result<Draft> {
    assemble(&Source::new("", ""), &TaskFile::default(), flags, roles, None)
}

fn assemble(
    source: &Source,
    file: &TaskFile,
    flags: &Flags,
    roles: &Roles<'_>,
    file_name: Option<String>,
) -> Result<Draft> {
    let filled = |what: &'static str| move |text: &str| values::filled(what, text);
    let id = either(source, &flags.id, &file.id, |id| values::name("an id", id))?;
    either::<()>(source, &flags.agent, &file.agent, |agent| {
        Err(Error::usage(format!("no agent \"{agent}\": this version of checkrein has no agent definitions"))
            .hint("give the program as a command instead: command = \"…\" in a file, or -- CMD on the command line"))
    })?;
    let goal = either(source, &flags.goal, &file.goal, filled("the goal"))?;
    let command = match &flags.command[..] {
        [] => source.convert_optional(&file.command, launch)?,
        words => Some(launch(&Launch::Words(words.to_vec()))?),
    };
    let command = command.ok_or_else(|| {
        let error = Error::usage("the task has no command");
        match file_name {
            Some(_) => source.locate(error.hint("add command = \"…\" above the first [table]"), 0..0),
            None => error.hint("give a task file, or end with -- and the command: checkrein run -- make test"),
        }
    })?;
    let role = match either(source, &flags.role, &file.role, |name| roles.load(name))? {
        Some(role) => role,
        None => roles.load(super::role::DEFAULT)?,
    };

    let contract = Contract {
        stop_when: either(source, &None, &file.stop_when, filled("stop_when"))?,
        inputs: source.convert_optional(&file.inputs, inputs)?.unwrap_or_default(),
        audience: either(source, &None, &file.audience, filled("audience"))?,
        role: role.name.clone(),
        report: flags.report.or(file.report).unwrap_or(Reporting::ExitCode),
        priority: file.priority,
        setup: either(source, &flags.setup, &file.setup, filled("setup"))?,
        attempts: source.convert_optional(&file.attempts, attempts)?.unwrap_or(1),
        apply: flags.apply.or(file.apply).unwrap_or(ApplyMode::Ask),
        budget: file.budget.within(source, role.budget)?,
        deliver: deliverables(source, file, flags)?,
        checks: checks(source, file, flags)?,
        goal,
        command,
    };
    let naming = match (id, file_name) {
        (Some(id), _) => Naming::Given(id),
        (None, Some(name)) => Naming::AfterFile(name),
        (None, None) => Naming::Fresh(values::slug(contract.goal.as_deref().unwrap_or(&contract.command.line()))),
    };
    Ok(Draft { naming, contract, role })
}

/// The flag's value if there is one, else the file's.
fn either<T>(
    source: &Source,
    flag: &Option<String>,
    key: &Option<Spanned<String>>,
    read: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    match flag {
        Some(flag) => read(flag).map(Some),
        None => source.convert_optional(key, |text| read(text)),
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

fn deliverables(source: &Source, file: &TaskFile, flags: &Flags) -> Result<Vec<Deliverable>> {
    let path = |path: &String| match DeliverPattern::parse(path) {
        Ok(_) => Ok(path.clone()),
        Err(why) => Err(Error::usage(format!("\"{path}\" cannot be a deliverable: {why}"))
            .hint("give a path or glob from the project's root, such as \"docs/*.md\"")),
    };
    let in_file = file.deliver.iter().map(|table| {
        let contains = source.convert_optional(&table.contains, |text| values::filled("contains", text))?;
        Ok(Deliverable { path: source.convert(&table.path, path)?, contains })
    });
    in_file.chain(flags.deliver.iter().map(|flag| Ok(Deliverable { path: path(flag)?, contains: None }))).collect()
}

fn checks(source: &Source, file: &TaskFile, flags: &Flags) -> Result<Vec<Check>> {
    let plain = |run: &String| {
        let run = values::filled("the check", run)?;
        Ok(Check { name: text::shorten(run.trim(), 200), run, timeout: CHECK_TIMEOUT, optional: false })
    };
    let in_file = file.check.iter().map(|table| {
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
