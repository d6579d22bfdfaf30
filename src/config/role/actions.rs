//! Parses the `[actions.NAME]` and `[tools.NAME]` tables of a role file.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::domain::action::{ActionApproval, ActionArguments, ActionDefinition, ActionTiming, ToolDefinition};
use crate::error::{Error, Result};
use crate::policy::arguments;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// A command that runs on your machine, outside the sandbox, when an agent asks for it.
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
    approval: Option<ActionApproval>,
    when: Option<ActionTiming>,
    timeout: Option<Spanned<String>>,
}

/// A command with validated arguments that an agent can run inside its sandbox.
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
    /// Validates the table of the action `name`, and fills in the defaults.
    pub fn read(&self, name: &str, source: &TomlSource) -> Result<ActionDefinition> {
        values::name("an action's name", name)?;
        let command = |text: &String| values::non_blank("the command", text);
        Ok(ActionDefinition {
            description: self.description.clone().unwrap_or_else(|| name.into()),
            args: validate_args(&self.args, source)?,
            env: self
                .env
                .iter()
                .map(|name| source.convert(name, |name| values::variable_name(name)))
                .collect::<Result<_>>()?,
            dry_run: source.convert_optional(&self.dry_run, command)?,
            run: source.convert(&self.run, command)?,
            confirm: source.convert_optional(&self.confirm, command)?,
            approval: self.approval.unwrap_or(ActionApproval::Ask),
            when: self.when.unwrap_or(ActionTiming::Now),
            timeout: source
                .convert_optional(&self.timeout, |text| values::nonzero_duration(text))?
                .unwrap_or(DEFAULT_TIMEOUT),
            source: source.position(self.run.span().start),
        })
    }
}

impl ToolTable {
    /// Validates the table of the tool `name`, and fills in the defaults.
    pub fn read(&self, name: &str, source: &TomlSource) -> Result<ToolDefinition> {
        values::name("a tool's name", name)?;
        Ok(ToolDefinition {
            description: self.description.clone().unwrap_or_else(|| name.into()),
            args: validate_args(&self.args, source)?,
            run: source.convert(&self.run, |line| values::non_blank("the command", line))?,
            timeout: source
                .convert_optional(&self.timeout, |text| values::nonzero_duration(text))?
                .unwrap_or(DEFAULT_TIMEOUT),
            source: source.position(self.run.span().start),
        })
    }
}

/// Validates an `args` table, which maps each argument's name to the regular expression that its value must match.
fn validate_args(args: &BTreeMap<String, Spanned<String>>, source: &TomlSource) -> Result<ActionArguments> {
    let validate = |name: &String, pattern: &String| {
        values::name("an argument's name", name)?;
        let variable = arguments::variable_name(name);
        if args.keys().any(|other| other != name && arguments::variable_name(other) == variable) {
            return Err(Error::usage(format!("two arguments would both be passed as {variable}")).hint("rename one"));
        }
        if let Err(why) = arguments::compile_pattern(pattern) {
            return Err(
                Error::usage(format!("this is not a regular expression: {why}")).hint("write one such as \"[a-z-]+\"")
            );
        }
        Ok((name.clone(), pattern.clone()))
    };
    args.iter().map(|(name, pattern)| source.convert(pattern, |pattern| validate(name, pattern))).collect()
}
