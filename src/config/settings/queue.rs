//! The `[queue]` and `[guards]` of `config.toml`.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use crate::config::budget;
use crate::config::file::source::Source;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::error::{Error, Result};
use crate::policy::queue::admission::QueueRules;
use crate::policy::queue::guards::Guards;

type Text = Option<Spanned<String>>;
type Slots = BTreeMap<String, Spanned<i64>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct QueueTable {
    slots: Option<Spanned<i64>>,
    roles: Slots,
    agents: Slots,
    providers: Slots,
    free_memory: Text,
    free_disk: Text,
    #[schemars(with = "Option<serde_json::Value>")]
    daily_cost: Option<Spanned<Value>>,
    backoff: Text,
    lease: Text,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct GuardsTable {
    stalled: Text,
    silent: Text,
    gate: Text,
    review: Text,
    same_failure: Option<Spanned<i64>>,
    disk: Text,
}

impl QueueTable {
    pub fn read(&self, source: &Source) -> Result<QueueRules> {
        let (usual, slots) = (QueueRules::default(), |count: &i64| number(*count, 1, "slots"));
        let each = |given: &Slots| {
            given.iter().map(|(name, count)| Ok((name.clone(), source.convert(count, slots)?))).collect::<Result<_>>()
        };
        let lease = |text: &String| match values::duration(text)? {
            lease if lease >= Duration::from_secs(1) => Ok(lease),
            _ => Err(Error::usage("so short a lease would end healthy runs").hint("give a second or more")),
        };
        Ok(QueueRules {
            slots: source.convert_optional(&self.slots, slots)?.unwrap_or(usual.slots),
            roles: each(&self.roles)?,
            agents: each(&self.agents)?,
            providers: each(&self.providers)?,
            free_memory: source
                .convert_optional(&self.free_memory, |text| values::memory(text))?
                .unwrap_or(usual.free_memory),
            free_disk: source.convert_optional(&self.free_disk, |text| values::size(text))?.unwrap_or(usual.free_disk),
            daily_cost: source.convert_optional(&self.daily_cost, budget::dollars)?,
            backoff: source.convert_optional(&self.backoff, |text| values::duration(text))?.unwrap_or(usual.backoff),
            lease: source.convert_optional(&self.lease, lease)?.unwrap_or(usual.lease),
            config_error: None,
        })
    }
}

impl GuardsTable {
    pub fn read(&self, source: &Source) -> Result<Guards> {
        let usual = Guards::default();
        let time = |given: &Text, usual| {
            Result::Ok(source.convert_optional(given, |text| values::limit(text))?.unwrap_or(usual))
        };
        Ok(Guards {
            stalled: time(&self.stalled, usual.stalled)?,
            silent: time(&self.silent, usual.silent)?,
            gate: time(&self.gate, usual.gate)?,
            review: time(&self.review, usual.review)?,
            same_failure: source
                .convert_optional(&self.same_failure, |count| number(*count, 2, "tasks"))?
                .unwrap_or(usual.same_failure),
            disk: source.convert_optional(&self.disk, |text| values::size(text))?.unwrap_or(usual.disk),
        })
    }
}

fn number(count: i64, least: usize, of: &str) -> Result<usize> {
    let usable = usize::try_from(count).ok().filter(|count| (least..=1000).contains(count));
    usable.ok_or_else(|| {
        Error::usage(format!("there cannot be {count} {of} here")).hint(format!("give a number from {least} to 1000"))
    })
}
