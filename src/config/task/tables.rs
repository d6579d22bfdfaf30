//! Parses the repeatable tables of a task file: `[[deliver]]`, `[[check]]` and `[[service]]`.
//!
//! Each function takes the tables together with the file that they are in, so that an error can point to its line.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::TaskFlags;
use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::config::library::DefinitionLibrary;
use crate::config::role;
use crate::domain::review::Reviewer;
use crate::domain::role::Role;
use crate::domain::task::{Check, Deliverable, Service};
use crate::domain::text;
use crate::error::{Error, Result};
use crate::policy::deliverables::DeliverPattern;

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
            CheckTable { run: None, review: Some(role), name, .. } => {
                let role = source.convert(role, |role| role::load(library, role))?;
                let name = source.convert_optional(name, |name| values::non_blank("the name", name))?;
                reviewers.push(Reviewer { name: name.unwrap_or_else(|| role.name.clone()), role });
            }
            _ => {
                let error = Error::usage("a check is either a command or a review")
                    .hint("give it run = \"…\", or review = \"reviewer\"");
                return Err(source.locate(error, table.span()));
            }
        }
    }
    Ok(reviewers)
}

/// Returns the checks that run a command: first those of the tables, then those of `--check`.
pub fn checks((source, tables): (&TomlSource, &[Spanned<CheckTable>]), flags: &TaskFlags) -> Result<Vec<Check>> {
    let with_defaults = |run: &String| {
        let run = values::non_blank("the check", run)?;
        Ok(Check { name: text::shorten(run.trim(), 200), run, timeout: DEFAULT_CHECK_TIMEOUT, optional: false })
    };
    let mut checks = Vec::new();
    for table in tables.iter().map(Spanned::get_ref) {
        let Some(run) = &table.run else { continue };
        let mut check = source.convert(run, with_defaults)?;
        if let Some(name) = &table.name {
            check.name = source.convert(name, |name| values::non_blank("the name", name))?;
        }
        if let Some(timeout) = &table.timeout {
            check.timeout = source.convert(timeout, |text| values::nonzero_duration(text))?;
        }
        check.optional = table.optional;
        checks.push(check);
    }
    for run in &flags.checks {
        checks.push(with_defaults(run)?);
    }
    Ok(checks)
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
