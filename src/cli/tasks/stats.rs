//! `stats` and `trial`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use crate::cli::arguments::TrialArguments;
use crate::cli::{Here, output};
use crate::config::task::Flags;
use crate::domain::run::Run;
use crate::domain::stats::{Effort, Stats, share};
use crate::domain::text;
use crate::engine::tasks::{stats, trial, wait};
use crate::error::Result;

pub fn stats(here: &Here, json: bool) -> Result<()> {
    let summary = stats::stats(&here.context, here.chosen.as_deref())?;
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
    let (context, flags) = (&here.context, Flags { agent, model, provider, role, command, ..Flags::default() });
    let challenges = trial::queue(context, &here.project()?, &directory, &flags, repeat.into(), &output::consent)?;
    let mut pending: Vec<_> = challenges.iter().flat_map(|(_, tasks)| tasks).collect();
    output::aside(format_args!(
        "checkrein: {} queued. The console shows them, and Ctrl-C leaves them running",
        text::count(pending.len(), "task")
    ));
    wait::until(context, None, |_| {
        for task in std::mem::take(&mut pending) {
            if context.store.id_and_state(*task)?.is_some_and(|(_, state)| state.is_active()) {
                pending.push(task);
            }
        }
        Ok(pending.is_empty().then_some(()))
    })?;
    let (mut all, mut each) = (Stats::default(), Vec::new());
    for (name, tasks) in challenges {
        let mut stats = Stats::default();
        // A lost run says nothing of the agent, so only the last of each task counts.
        for run in tasks
            .into_iter()
            .map(|task| context.store.runs(task))
            .collect::<Result<Vec<_>>>()?
            .iter()
            .filter_map(|runs| runs.last())
        {
            let (run, gates) = (Run { number: 1, ..run.clone() }, context.store.gates_of(run.key)?);
            [&mut stats, &mut all].into_iter().for_each(|stats| stats.add(&run, &gates));
        }
        each.push((name, stats));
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
