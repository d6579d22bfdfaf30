//! Finished runs, added up by project, role and agent.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::domain::stats::Stats;
use crate::engine::Engine;
use crate::error::Result;

#[derive(Default, Serialize)]
pub struct Summary {
    pub all: Stats,
    pub projects: BTreeMap<String, Stats>,
    pub roles: BTreeMap<String, Stats>,
    /// Tasks with no agent are under "(command)".
    pub agents: BTreeMap<String, Stats>,
    /// By the local date on which a run started.
    pub days: BTreeMap<String, Stats>,
}

pub fn stats(Engine { store, .. }: &Engine, project: Option<&Path>) -> Result<Summary> {
    store.snapshot(|| {
        let (mut summary, zone) = (Summary::default(), jiff::tz::TimeZone::system());
        for task in store.tasks()?.into_iter().filter(|task| project.is_none_or(|project| project == task.project)) {
            for run in store.runs(task.key)?.into_iter().filter(|run| !run.is_live()) {
                let (Summary { all, projects, roles, agents, days }, gates) = (&mut summary, store.gates_of(run.key)?);
                let agent = task.spec.agent.clone().unwrap_or_else(|| "(command)".into());
                let groups = [
                    (projects, task.project.display().to_string()),
                    (roles, task.role.name.clone()),
                    (agents, agent),
                    (days, zone.to_datetime(run.started_at).date().to_string()),
                ];
                groups
                    .into_iter()
                    .map(|(groups, name)| groups.entry(name).or_default())
                    .chain([all])
                    .for_each(|stats| stats.add(&run, &gates));
            }
        }
        Ok(summary)
    })
}
