//! Adds up finished runs by project, role, agent and day.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::domain::stats::Stats;
use crate::engine::Engine;
use crate::error::Result;

/// The totals of all finished runs, and of each group of them.
#[derive(Default, Serialize)]
pub struct GroupedStats {
    pub all: Stats,
    pub projects: BTreeMap<String, Stats>,
    pub roles: BTreeMap<String, Stats>,
    /// The totals by agent. Tasks with no agent are under "(command)".
    pub agents: BTreeMap<String, Stats>,
    /// The totals by the local date on which a run started.
    pub days: BTreeMap<String, Stats>,
}

/// Adds up the finished runs of one project, or of all.
pub fn stats(Engine { store, .. }: &Engine, project: Option<&Path>) -> Result<GroupedStats> {
    store.read_transaction(|| {
        let mut summary = GroupedStats::default();
        let zone = jiff::tz::TimeZone::system();
        for task in store.tasks()?.into_iter().filter(|task| project.is_none_or(|project| project == task.project)) {
            for run in store.runs(task.key)?.into_iter().filter(|run| !run.is_live()) {
                let gates = store.gates_of(run.key)?;
                let agent = task.spec.agent.clone().unwrap_or_else(|| "(command)".into());
                let day = zone.to_datetime(run.started_at).date().to_string();
                summary.all.add(&run, &gates);
                summary.projects.entry(task.project.display().to_string()).or_default().add(&run, &gates);
                summary.roles.entry(task.role.name.clone()).or_default().add(&run, &gates);
                summary.agents.entry(agent).or_default().add(&run, &gates);
                summary.days.entry(day).or_default().add(&run, &gates);
            }
        }
        Ok(summary)
    })
}
