//! The `[actions.NAME]` and `[tools.NAME]` tables.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::file::source::Source;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::domain::action::{ActionArguments, ActionDefinition, Approval, ToolDefinition, When};
use crate::error::{Error, Result};
use crate::policy::arguments;

const TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ActionTable {
    description: Option<String>,
    #[serde(default)]
    args: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    env: Vec<Spanned<String>>,
    dry_run: Option<Spanned<String>>,
    run: Spanned<String>,
    confirm: Option<Spanned<String>>,
    approval: Option<Approval>,
    when: Option<When>,
    timeout: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ToolTable {
    description: Option<String>,
    #[serde(default)]
    args: BTreeMap<String, Spanned<String>>,
    run: Spanned<String>,
    timeout: Option<Spanned<String>>,
}

impl ActionTable {
    pub fn read(&self, name: &str, source: &Source) -> Result<ActionDefinition> {
        values::name("an action's name", name)?;
        let line = |line: &String| values::filled("the command", line);
        Ok(ActionDefinition {
            description: self.description.clone().unwrap_or_else(|| name.into()),
            args: patterns(&self.args, source)?,
            env: self
                .env
                .iter()
                .map(|name| source.convert(name, |name| values::variable(name)))
                .collect::<Result<_>>()?,
            dry_run: source.convert_optional(&self.dry_run, line)?,
            run: source.convert(&self.run, line)?,
            confirm: source.convert_optional(&self.confirm, line)?,
            approval: self.approval.unwrap_or(Approval::Ask),
            when: self.when.unwrap_or(When::Now),
            timeout: source.convert_optional(&self.timeout, |text| values::limit(text))?.unwrap_or(TIMEOUT),
            source: source.position(self.run.span().start),
        })
    }
}

impl ToolTable {
    pub fn read(&self, name: &str, source: &Source) -> Result<ToolDefinition> {
        values::name("a tool's name", name)?;
        Ok(ToolDefinition {
            description: self.description.clone().unwrap_or_else(|| name.into()),
            args: patterns(&self.args, source)?,
            run: source.convert(&self.run, |line| values::filled("the command", line))?,
            timeout: source.convert_optional(&self.timeout, |text| values::limit(text))?.unwrap_or(TIMEOUT),
            source: source.position(self.run.span().start),
        })
    }
}

fn patterns(args: &BTreeMap<String, Spanned<String>>, source: &Source) -> Result<ActionArguments> {
    let argument = |(name, pattern): (&String, &Spanned<String>)| {
        source.convert(pattern, |pattern| {
            values::name("an argument's name", name)?;
            if args.keys().any(|other| other != name && arguments::variable(other) == arguments::variable(name)) {
                return Err(
                    Error::usage(format!("two arguments would be {}", arguments::variable(name))).hint("rename one")
                );
            }
            let flawed = |why| {
                Error::usage(format!("this is not a regular expression: {why}")).hint("write one such as \"[a-z-]+\"")
            };
            arguments::pattern(pattern).map(|_| (name.clone(), pattern.clone())).map_err(flawed)
        })
    };
    args.iter().map(argument).collect()
}
