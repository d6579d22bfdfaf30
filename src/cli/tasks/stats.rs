//! `stats` and `trial`: the commands that measure how well runs have gone.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use crate::cli::arguments::TrialArguments;
use crate::cli::{CommandContext, output};
use crate::config::task::TaskFlags;
use crate::domain::stats::RunTotals;
use crate::domain::text;
use crate::domain::text::share;
use crate::error::Result;

pub fn stats(context: &CommandContext, json: bool) -> Result<()> {
    let summary = context.engine.stats(context.selected_project.as_deref())?;
    if json {
        return output::json(&summary);
    }
    if summary.all.runs == 0 {
        output::notice("No run has finished yet.");
        return Ok(());
    }
    let groups = [("project", &summary.projects), ("role", &summary.roles), ("agent", &summary.agents)];
    let named = groups.into_iter().flat_map(|(noun, groups)| {
        groups.iter().map(move |(name, stats)| (format!("{noun} {}", name.rsplit('/').next().unwrap_or(name)), stats))
    });
    let all: Vec<_> = [("all".to_owned(), &summary.all)].into_iter().chain(named).collect();
    let outcomes = all.iter().map(|(name, stats)| {
        let gates = format!("{}, {}", stats.gates, format_seconds(stats.seconds_waited));
        [
            name.clone(),
            share(stats.verified, stats.runs),
            share(stats.false_done, stats.said_done),
            stats.recoveries.to_string(),
            stats.repeats_prevented.to_string(),
            gates,
        ]
    });
    output::table(
        [["", "VERIFIED", "FALSE DONE", "RECOVERED", "NOT REPEATED", "GATES"].map(String::from)]
            .into_iter()
            .chain(outcomes),
    )?;
    output::line("")?;
    let efforts = all
        .iter()
        .map(|(name, stats)| [name.clone(), describe_totals(&stats.first_tries), describe_totals(&stats.retries)]);
    output::table([["", "FIRST TRIES", "RETRIES"].map(String::from)].into_iter().chain(efforts))
}

/// Queues each task of a directory `repeat` times, waits for them all, and prints their statistics.
pub fn trial(
    context: &CommandContext,
    TrialArguments { directory, agent, model, provider, role, repeat, json, command }: TrialArguments,
) -> Result<()> {
    let engine = &context.engine;
    let flags = TaskFlags { agent, model, provider, role, command, ..TaskFlags::default() };
    let copies_by_name =
        engine.add_trial(&context.project()?, &directory, &flags, repeat.into(), &output::confirm_if_terminal)?;
    let mut pending: Vec<_> = copies_by_name.iter().flat_map(|(_, tasks)| tasks).collect();
    output::notice(format_args!(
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
    let every_task: Vec<_> = copies_by_name.iter().flat_map(|(_, tasks)| tasks).copied().collect();
    let all = engine.trial_stats(&every_task)?;
    let mut per_task = Vec::new();
    for (name, tasks) in copies_by_name {
        per_task.push((name, engine.trial_stats(&tasks)?));
    }
    if json {
        return output::json(&json!({ "all": all, "tasks": per_task.into_iter().collect::<BTreeMap<_, _>>() }));
    }
    let rows = per_task.into_iter().chain([("all".into(), all)]).map(|(name, stats)| {
        [
            name,
            share(stats.verified, stats.runs),
            share(stats.false_done, stats.said_done),
            describe_totals(&stats.first_tries),
        ]
    });
    output::table([["TASK", "VERIFIED", "FALSE DONE", "IN ALL"].map(String::from)].into_iter().chain(rows))
}

/// Describes the number, time and cost of some runs.
fn describe_totals(RunTotals { runs, seconds: time, cost, runs_of_unknown_cost }: &RunTotals) -> String {
    let cost = cost
        .map(|cost| format!(", {}{}", text::dollars(cost), if *runs_of_unknown_cost > 0 { " and more" } else { "" }));
    if *runs == 0 {
        "-".into()
    } else {
        format!("{}, {}{}", text::count(*runs as usize, "run"), format_seconds(*time), cost.unwrap_or_default())
    }
}

fn format_seconds(count: f64) -> String {
    text::duration(Duration::try_from_secs_f64(count).unwrap_or_default())
}
