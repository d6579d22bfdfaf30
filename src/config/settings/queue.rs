//! Parses the `[queue]` and `[guards]` tables of `config.toml`.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use crate::config::budget;
use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::error::{Error, Result};
use crate::policy::queue::admission::QueueRules;
use crate::policy::queue::guards::AlarmThresholds;

type OptionalString = Option<Spanned<String>>;
/// The maximum number of tasks that may run at once, by the name of a role, an agent or a provider.
type SlotLimits = BTreeMap<String, Spanned<i64>>;

/// Limits on how many tasks run at once, and on when a task may start.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct QueueTable {
    slots: Option<Spanned<i64>>,
    roles: SlotLimits,
    agents: SlotLimits,
    providers: SlotLimits,
    free_memory: OptionalString,
    free_disk: OptionalString,
    #[schemars(with = "Option<serde_json::Value>")]
    daily_cost: Option<Spanned<Value>>,
    backoff: OptionalString,
    lease: OptionalString,
}

/// The thresholds at which alarms are raised.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct GuardsTable {
    stalled: OptionalString,
    silent: OptionalString,
    gate: OptionalString,
    review: OptionalString,
    same_failure: Option<Spanned<i64>>,
    disk: OptionalString,
}

impl QueueTable {
    pub fn read(&self, source: &TomlSource) -> Result<QueueRules> {
        let defaults = QueueRules::default();
        let slots = |count: &i64| validate_count(*count, 1, "slots");
        let slots_by_name = |given: &SlotLimits| {
            given.iter().map(|(name, count)| Ok((name.clone(), source.convert(count, slots)?))).collect::<Result<_>>()
        };
        let lease = |text: &String| match values::duration(text)? {
            lease if lease >= Duration::from_secs(1) => Ok(lease),
            _ => Err(Error::usage("a lease this short would end healthy runs").hint("give a second or more")),
        };
        Ok(QueueRules {
            slots: source.convert_optional(&self.slots, slots)?.unwrap_or(defaults.slots),
            workers: BTreeMap::new(),
            roles: slots_by_name(&self.roles)?,
            agents: slots_by_name(&self.agents)?,
            providers: slots_by_name(&self.providers)?,
            free_memory: source
                .convert_optional(&self.free_memory, |text| values::memory(text))?
                .unwrap_or(defaults.free_memory),
            free_disk: source
                .convert_optional(&self.free_disk, |text| values::size(text))?
                .unwrap_or(defaults.free_disk),
            daily_cost: source.convert_optional(&self.daily_cost, budget::parse_dollars)?,
            backoff: source.convert_optional(&self.backoff, |text| values::duration(text))?.unwrap_or(defaults.backoff),
            lease: source.convert_optional(&self.lease, lease)?.unwrap_or(defaults.lease),
            config_error: None,
        })
    }
}

impl GuardsTable {
    pub fn read(&self, source: &TomlSource) -> Result<AlarmThresholds> {
        let defaults = AlarmThresholds::default();
        let time = |given: &OptionalString, default: Duration| -> Result<Duration> {
            Ok(source.convert_optional(given, |text| values::nonzero_duration(text))?.unwrap_or(default))
        };
        Ok(AlarmThresholds {
            stalled: time(&self.stalled, defaults.stalled)?,
            silent: time(&self.silent, defaults.silent)?,
            gate: time(&self.gate, defaults.gate)?,
            review: time(&self.review, defaults.review)?,
            same_failure: source
                .convert_optional(&self.same_failure, |count| validate_count(*count, 2, "tasks"))?
                .unwrap_or(defaults.same_failure),
            disk: source.convert_optional(&self.disk, |text| values::size(text))?.unwrap_or(defaults.disk),
        })
    }
}

/// Checks that `count` is between `min` and 1000. `noun` says in the error message what is being counted.
pub(super) fn validate_count(count: i64, min: usize, noun: &str) -> Result<usize> {
    let usable = usize::try_from(count).ok().filter(|count| (min..=1000).contains(count));
    usable.ok_or_else(|| {
        Error::usage(format!("there cannot be {count} {noun} here")).hint(format!("give a number from {min} to 1000"))
    })
}
