//! Parses the repeatable tables of a task file: `[[deliver]]`, `[[check]]` and `[[service]]`.
//!
//! Each function takes the tables together with the file that they are in, so that an error can point to its line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::TaskFlags;
use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::config::library::DefinitionLibrary;
use crate::config::role;
use crate::domain::path::RelPath;
use crate::domain::review::Reviewer;
use crate::domain::role::Role;
use crate::domain::task::{Check, Deliverable, Service};
use crate::domain::text;
use crate::error::{Error, Result};
use crate::policy::deliverables::DeliverPattern;
use crate::policy::files::FilePolicy;

const DEFAULT_CHECK_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const DEFAULT_SERVICE_TIMEOUT: Duration = Duration::from_secs(60);

/// Something that the run must produce: a file that it adds or changes, or an action that it performs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct DeliverTable {
    path: Option<Spanned<String>>,
    action: Option<Spanned<String>>,
    contains: Option<Spanned<String>>,
}

/// A shell command that must exit 0 for the change to be verified, or a role that reviews the change.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct CheckTable {
    run: Option<Spanned<String>>,
    review: Option<Spanned<String>>,
    name: Option<Spanned<String>>,
    timeout: Option<Spanned<String>>,
    #[serde(default)]
    optional: bool,
    /// The path or glob of the JUnit XML files that the check writes.
    report: Option<Spanned<String>>,
    /// Keeps the check from the agent.
    #[serde(default)]
    hidden: bool,
    /// A directory on the host that is laid over the project for this check alone.
    files: Option<Spanned<String>>,
}

/// A server that runs beside the agent, and again beside the checks.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ServiceTable {
    run: Spanned<String>,
    name: Option<Spanned<String>>,
    ready: Option<Spanned<String>>,
    timeout: Option<Spanned<String>>,
}

/// Returns the names of the actions that the task must deliver. Also checks that each table has a path or an action.
pub fn actions((source, tables): (&TomlSource, &[Spanned<DeliverTable>]), role: &Role) -> Result<Vec<String>> {
    let validate_action = |name: &String| {
        if role.actions.contains_key(name) {
            return Ok(name.clone());
        }
        Err(Error::usage(format!("the role {} has no action \"{name}\"", role.name))
            .suggest(name, &role.actions.keys().collect::<Vec<_>>())
            .hint("a role names its actions in [actions.NAME] tables"))
    };
    let mut actions = Vec::new();
    for table in tables {
        match table.get_ref() {
            DeliverTable { path: Some(_), action: None, .. } => {}
            DeliverTable { path: None, action: Some(action), contains: None } => {
                actions.push(source.convert(action, validate_action)?)
            }
            _ => {
                let error = Error::usage("a deliverable is either a file or an action")
                    .hint("give it path = \"…\", or action = \"…\" alone");
                return Err(source.locate(error, table.span()));
            }
        }
    }
    Ok(actions)
}

/// Returns the files that the task must deliver: first those of the tables, then those of `--deliver`.
pub fn deliverables(
    (source, tables): (&TomlSource, &[Spanned<DeliverTable>]),
    flags: &TaskFlags,
) -> Result<Vec<Deliverable>> {
    let validate_path = |path: &String| match DeliverPattern::parse(path) {
        Ok(_) => Ok(path.clone()),
        Err(why) => Err(Error::usage(format!("\"{path}\" cannot be a deliverable: {why}"))
            .hint("give a path or glob from the project's root, such as \"docs/*.md\"")),
    };
    let mut deliverables = Vec::new();
    for table in tables.iter().map(Spanned::get_ref) {
        let Some(path) = &table.path else { continue };
        let contains = source.convert_optional(&table.contains, |text| values::non_blank("contains", text))?;
        deliverables.push(Deliverable { path: source.convert(path, validate_path)?, contains });
    }
    for path in &flags.deliver {
        deliverables.push(Deliverable { path: validate_path(path)?, contains: None });
    }
    Ok(deliverables)
}

/// Returns the reviewers that the `[[check]]` tables name. Also checks that each table has either `run` or `review`.
pub fn reviewers(
    (source, tables): (&TomlSource, &[Spanned<CheckTable>]),
    library: &DefinitionLibrary,
) -> Result<Vec<Reviewer>> {
    let mut reviewers = Vec::new();
    for table in tables {
        match table.get_ref() {
            CheckTable { run: Some(_), review: None, .. } => {}
            CheckTable { run: None, review: Some(role), name, report: None, hidden: false, files: None, .. } => {
                let role = source.convert(role, |role| role::load(library, role))?;
                let name = source.convert_optional(name, |name| values::non_blank("the name", name))?;
                reviewers.push(Reviewer { name: name.unwrap_or_else(|| role.name.clone()), role });
            }
            _ => {
                let error = Error::usage("a check is either a command or a review")
                    .hint("give it run = \"…\", or review = \"reviewer\" without report, hidden and files");
                return Err(source.locate(error, table.span()));
            }
        }
    }
    Ok(reviewers)
}

/// Returns the checks that run a command: first those of the tables, then those of `--check`.
pub fn checks(
    (source, tables): (&TomlSource, &[Spanned<CheckTable>]),
    flags: &TaskFlags,
    project: &Path,
    role: &Role,
) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for table in tables.iter().map(Spanned::get_ref) {
        let Some(run) = &table.run else { continue };
        let mut check = source.convert(run, |line| check_from_line(line))?;
        if let Some(name) = &table.name {
            check.name = source.convert(name, |name| values::non_blank("the name", name))?;
        }
        if let Some(timeout) = &table.timeout {
            check.timeout = source.convert(timeout, |text| values::nonzero_duration(text))?;
        }
        check.optional = table.optional;
        check.hidden = table.hidden;
        check.report = source.convert_optional(&table.report, |pattern| validate_report(pattern))?;
        check.files = source.convert_optional(&table.files, |given| {
            let directory = find_files_directory(given, source, project)?;
            if table.hidden {
                require_out_of_sight(&directory, project, role)?;
            }
            Ok(directory)
        })?;
        checks.push(check);
    }
    for line in &flags.checks {
        checks.push(check_from_line(line)?);
    }
    Ok(checks)
}

/// Returns a required check that runs `line`, and has the default for every other key.
pub fn check_from_line(line: &str) -> Result<Check> {
    let run = values::non_blank("the check", line)?;
    Ok(Check::new(text::shorten(run.trim(), 200), run, DEFAULT_CHECK_TIMEOUT))
}

fn validate_report(pattern: &str) -> Result<String> {
    match DeliverPattern::parse(pattern) {
        Ok(_) => Ok(pattern.into()),
        Err(why) => Err(Error::usage(format!("\"{pattern}\" cannot name a test report: {why}"))
            .hint("give a path or glob from the project's root, such as \"reports/*.xml\"")),
    }
}

/// Returns the directory that a check's `files` names. A relative path starts at the task file if it exists there, and
/// otherwise at the project's root.
fn find_files_directory(given: &str, source: &TomlSource, project: &Path) -> Result<PathBuf> {
    values::non_blank("files", given)?;
    let in_project = match (given.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => project.join(given),
    };
    let file = Path::new(source.name());
    let beside_file = file.parent().filter(|_| file.is_file()).map(|directory| directory.join(given));
    let directory = beside_file.filter(|path| path.exists()).unwrap_or(in_project);
    let unusable = |why: String| {
        Error::usage(format!("files names {}, which cannot be used: {why}", directory.display()))
            .hint("give a directory whose contents belong at the project's root")
    };
    match directory.canonicalize() {
        Ok(real) if real.to_str().is_none() => Err(unusable("its path is not UTF-8".into())),
        Ok(real) if real.is_dir() => Ok(real),
        Ok(_) => Err(unusable("it is not a directory".into())),
        Err(error) => Err(unusable(error.to_string())),
    }
}

/// Refuses a hidden check's files if they are in a part of the project that the agent can read.
fn require_out_of_sight(directory: &Path, project: &Path, role: &Role) -> Result<()> {
    let Ok(inside) = directory.strip_prefix(project) else { return Ok(()) };
    let inside = RelPath::new(inside.as_os_str().as_encoded_bytes());
    if FilePolicy::new(role)?.hides(&inside, true, false) {
        return Ok(());
    }
    Err(Error::usage(format!(
        "the agent could read the files of this hidden check, since {} is in the project",
        directory.display()
    ))
    .hint("move the directory out of the project, or add it to files.hide in the role and keep it out of git"))
}

/// Returns the task's services. A service without a name gets a unique one that is made from its command.
pub fn services((source, tables): (&TomlSource, &[Spanned<ServiceTable>])) -> Result<Vec<Service>> {
    let mut services = Vec::<Service>::new();
    for table in tables.iter().map(Spanned::get_ref) {
        let is_taken = |name: &str| services.iter().any(|other| other.name == name);
        let run = source.convert(&table.run, |line| values::non_blank("the service", line))?;
        let given_name = source.convert_optional(&table.name, |name| {
            if is_taken(name) {
                return Err(Error::usage(format!("another service is called {name}")).hint("give each its own name"));
            }
            values::name("a service's name", name)
        })?;
        let slug = values::slug(&run);
        let name = match given_name {
            Some(name) => name,
            None if is_taken(&slug) => format!("{slug}-{}", services.len() + 1),
            None => slug,
        };
        services.push(Service {
            name,
            ready: source.convert_optional(&table.ready, |line| values::non_blank("ready", line))?,
            timeout: source
                .convert_optional(&table.timeout, |text| values::nonzero_duration(text))?
                .unwrap_or(DEFAULT_SERVICE_TIMEOUT),
            run,
        });
    }
    Ok(services)
}
