//! `stats` and `trial`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use crate::cli::arguments::TrialArguments;
use crate::cli::{Here, output};
use crate::config::task::TaskFlags;
use crate::domain::stats::Effort;
use crate::domain::text;
use crate::domain::text::share;
use crate::error::Result;

pub fn stats(here: &Here, json: bool) -> Result<()> {
    let summary = here.engine.stats(here.chosen.as_deref())?;
    if json {
        return output::json(&summary);
    }
    if summary.all.runs == 0 {
        output::aside("No run has finished yet.");
        return Ok(());
    }
    let groups = [("project", &summary.projects), ("role", &summary.roles), ("agent", &summary.agents)];
    let named = groups.into_iter().flat_map(|(noun, groups)| {
        groups.iter().map(move |(name, stats)| (format!("{noun} {}", name.rsplit('/').next().unwrap_or(name)), stats))
    });
    let all: Vec<_> = [("all".to_owned(), &summary.all)].into_iter().chain(named).collect();
    let outcomes = all.iter().map(|(name, it)| {
        let gates = format!("{}, {}", it.gates, seconds(it.seconds_waited));
        [
            name.clone(),
            share(it.verified, it.runs),
            share(it.false_done, it.said_done),
            it.recoveries.to_string(),
            it.repeats_prevented.to_string(),
            gates,
        ]
    });
    output::table(
        [["", "VERIFIED", "FALSE DONE", "RECOVERED", "NOT REPEATED", "GATES"].map(String::from)]
            .into_iter()
            .chain(outcomes),
    )?;
    output::line("")?;
    let efforts = all.iter().map(|(name, it)| [name.clone(), effort(&it.first_tries), effort(&it.retries)]);
    output::table([["", "FIRST TRIES", "RETRIES"].map(String::from)].into_iter().chain(efforts))
}

pub fn trial(
    here: &Here,
    TrialArguments { directory, agent, model, provider, role, repeat, json, command }: TrialArguments,
) -> Result<()> {
    let (engine, flags) = (&here.engine, TaskFlags { agent, model, provider, role, command, ..TaskFlags::default() });
    let challenges = engine.add_trial(&here.project()?, &directory, &flags, repeat.into(), &output::consent)?;
    let mut pending: Vec<_> = challenges.iter().flat_map(|(_, tasks)| tasks).collect();
    output::aside(format_args!(
        "checkrein: {} queued. The console shows them, and Ctrl-C leaves them running",
        text::count(pending.len(), "task")
    ));
    engine.wait_until(|_| {
        for task in std::mem::take(&mut pending) {
            if engine.task(*task)?.state.is_active() {
                pending.push(task);
            }
        }
        Ok(pending.is_empty().then_some(()))
    })?;
    let every_task: Vec<_> = challenges.iter().flat_map(|(_, tasks)| tasks).copied().collect();
    let all = engine.trial_stats(&every_task)?;
    let mut each = Vec::new();
    for (name, tasks) in challenges {
        each.push((name, engine.trial_stats(&tasks)?));
    }
    if json {
        return output::json(&json!({ "all": all, "tasks": each.into_iter().collect::<BTreeMap<_, _>>() }));
    }
    let rows = each.into_iter().chain([("all".into(), all)]).map(|(name, it)| {
        [name, share(it.verified, it.runs), share(it.false_done, it.said_done), effort(&it.first_tries)]
    });
    output::table([["TASK", "VERIFIED", "FALSE DONE", "IN ALL"].map(String::from)].into_iter().chain(rows))
}

fn effort(Effort { runs, seconds: time, cost, runs_of_unknown_cost }: &Effort) -> String {
    let cost = cost
        .map(|cost| format!(", {}{}", text::dollars(cost), if *runs_of_unknown_cost > 0 { " and more" } else { "" }));
    if *runs == 0 {
        "-".into()
    } else {
        format!("{}, {}{}", text::count(*runs as usize, "run"), seconds(*time), cost.unwrap_or_default())
    }
}

fn seconds(count: f64) -> String {
    text::duration(Duration::try_from_secs_f64(count).unwrap_or_default())
}
