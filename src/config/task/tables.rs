//! The lists of tables in a task file: deliverables, checks and services.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Flags;
use crate::config::file::source::Source;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::config::library::Library;
use crate::config::role;
use crate::domain::review::Reviewer;
use crate::domain::role::Role;
use crate::domain::task::{Check, Deliverable, Service};
use crate::domain::text;
use crate::error::{Error, Result};
use crate::policy::deliver::DeliverPattern;

const CHECK_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const SERVICE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct DeliverTable {
    path: Option<Spanned<String>>,
    action: Option<Spanned<String>>,
    contains: Option<Spanned<String>>,
}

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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ServiceTable {
    run: Spanned<String>,
    name: Option<Spanned<String>>,
    ready: Option<Spanned<String>>,
    timeout: Option<Spanned<String>>,
}

pub fn actions((source, tables): (&Source, &[Spanned<DeliverTable>]), role: &Role) -> Result<Vec<String>> {
    let known = |name: &String| match role.actions.contains_key(name) {
        true => Ok(name.clone()),
        false => Err(Error::usage(format!("the role {} has no action \"{name}\"", role.name))
            .suggest(name, &role.actions.keys().collect::<Vec<_>>())
            .hint("a role names its actions in [actions.NAME] tables")),
    };
    let named = tables.iter().map(|table| {
        source.convert(table, |it| match (&it.path, &it.action, &it.contains) {
            (Some(_), None, _) | (None, Some(_), None) => source.convert_optional(&it.action, known),
            _ => Err(Error::usage("a deliverable is either a file or an action")
                .hint("give it path = \"…\", or action = \"…\" alone")),
        })
    });
    named.filter_map(Result::transpose).collect()
}

pub fn deliverables((source, tables): (&Source, &[Spanned<DeliverTable>]), flags: &Flags) -> Result<Vec<Deliverable>> {
    let path = |path: &String| match DeliverPattern::parse(path) {
        Ok(_) => Ok(path.clone()),
        Err(why) => Err(Error::usage(format!("\"{path}\" cannot be a deliverable: {why}"))
            .hint("give a path or glob from the project's root, such as \"docs/*.md\"")),
    };
    let in_file = tables
        .iter()
        .filter_map(|table| Some((table.get_ref().path.as_ref()?, &table.get_ref().contains)))
        .map(|(given, contains)| {
            let contains = source.convert_optional(contains, |text| values::filled("contains", text))?;
            Ok(Deliverable { path: source.convert(given, path)?, contains })
        });
    in_file.chain(flags.deliver.iter().map(|flag| Ok(Deliverable { path: path(flag)?, contains: None }))).collect()
}

pub fn reviewers((source, tables): (&Source, &[Spanned<CheckTable>]), library: &Library) -> Result<Vec<Reviewer>> {
    let read = |table: &CheckTable| match (&table.run, &table.review) {
        (Some(_), None) => Ok(None),
        (None, Some(review)) => {
            let role = source.convert(review, |name| role::load(library, name))?;
            let name = source.convert_optional(&table.name, |name| values::filled("the name", name))?;
            Ok(Some(Reviewer { name: name.unwrap_or_else(|| role.name.clone()), role }))
        }
        _ => Err(Error::usage("a check is either a command or a review")
            .hint("give it run = \"…\", or review = \"reviewer\"")),
    };
    tables.iter().filter_map(|table| source.convert(table, read).transpose()).collect()
}

pub fn checks((source, tables): (&Source, &[Spanned<CheckTable>]), flags: &Flags) -> Result<Vec<Check>> {
    let plain = |run: &String| {
        let run = values::filled("the check", run)?;
        Ok(Check { name: text::shorten(run.trim(), 200), run, timeout: CHECK_TIMEOUT, optional: false })
    };
    let in_file = tables.iter().map(Spanned::get_ref).filter_map(|table| Some((table, table.run.as_ref()?))).map(
        |(table, run)| {
            let check = source.convert(run, plain)?;
            Ok(Check {
                name: source
                    .convert_optional(&table.name, |name| values::filled("the name", name))?
                    .unwrap_or(check.name),
                timeout: source.convert_optional(&table.timeout, |text| values::limit(text))?.unwrap_or(check.timeout),
                optional: table.optional,
                run: check.run,
            })
        },
    );
    in_file.chain(flags.checks.iter().map(plain)).collect()
}

pub fn services((source, tables): (&Source, &[Spanned<ServiceTable>])) -> Result<Vec<Service>> {
    let mut all = Vec::<Service>::new();
    for table in tables.iter().map(Spanned::get_ref) {
        let is_taken = |name: &str| all.iter().any(|other| other.name == name);
        let run = source.convert(&table.run, |line| values::filled("the service", line))?;
        let given = source.convert_optional(&table.name, |name| match is_taken(name) {
            true => Err(Error::usage(format!("another service is called {name}")).hint("give each its own name")),
            false => values::name("a service's name", name),
        })?;
        let usual = Some(values::slug(&run)).filter(|name| !is_taken(name));
        all.push(Service {
            name: given.or(usual).unwrap_or_else(|| format!("{}-{}", values::slug(&run), all.len() + 1)),
            ready: source.convert_optional(&table.ready, |line| values::filled("ready", line))?,
            timeout: source.convert_optional(&table.timeout, |text| values::limit(text))?.unwrap_or(SERVICE_TIMEOUT),
            run,
        });
    }
    Ok(all)
}
