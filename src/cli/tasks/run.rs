use std::collections::HashSet;
use std::process::ExitCode;

use super::log::Follower;
use super::{add, show, wait};
use crate::cli::arguments::TaskArguments;
use crate::cli::{Here, json, output};
use crate::domain::task::Task;
use crate::engine::{Engine, Status};
use crate::error::Result;

pub fn run(here: &Here, arguments: &TaskArguments) -> Result<ExitCode> {
    let engine = &here.engine;
    let mut finished = Vec::new();
    for added in add::queue(here, arguments)? {
        if added.task.scheduling.every.is_some() {
            output::aside(format_args!("{} is queued, and repeats, so there is no end to follow it to", added.task.id));
            continue;
        }
        let telling = if !arguments.json && added.task.state.is_active() { Telling::All } else { Telling::Nothing };
        let status = follow(engine, &added.task, telling)?;
        match arguments.json {
            true => output::json(&json::shown(engine, &status)?)?,
            false => status.runs.last().map_or(Ok(()), |run| show::print_run(engine, &status, run))?,
        }
        if !added.task.state.is_active() {
            output::aside(
                "Nothing ran just now: that is the earlier result. To run the task again, use `checkrein retry`, or give it another --id",
            );
        }
        finished.push(status);
    }
    Ok(wait::exit_code(&finished))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Telling {
    Nothing,
    Progress,
    /// Its terminal too.
    All,
}

pub fn follow(engine: &Engine, task: &Task, telling: Telling) -> Result<Status> {
    if telling == Telling::All {
        output::aside(format_args!("checkrein: following {} in {}", task.id, task.project.display()));
        output::aside("checkrein: Ctrl-C leaves it running. To type into it or kill it, open the console");
    }
    let mut follower: Option<Follower> = None;
    let mut told = HashSet::new();
    engine.wait_until(|subscription| {
        let status = engine.status(task.key)?;
        if telling == Telling::Nothing {
            return Ok(is_over(&status).then_some(status));
        }
        let reached = follower.as_ref().map(|follower| follower.run);
        for run in status.runs.iter().filter(|run| Some(run.key) >= reached && telling == Telling::All) {
            let current = follower.take().filter(|follower| follower.run == run.key);
            follower
                .insert(current.unwrap_or_else(|| Follower::new(engine.paths(), run.key, false)))
                .catch_up(run, Some(subscription))?;
        }
        let gates = status
            .gates
            .iter()
            .map(|gate| format!("{}. {}", gate.request.in_words(), crate::cli::gates::how_to_answer(gate)));
        let ports = status.runs.iter().flat_map(|run| run.published()).map(ToString::to_string);
        let waiting = status.waiting_for.iter().filter(|what| status.gates.is_empty() && *what != "the scheduler");
        let checking = status
            .runs
            .last()
            .and_then(|run| run.activity().map(String::from))
            .filter(|doing| doing.starts_with("checking"));
        for news in ports.chain(gates).chain(waiting.map(|what| format!("waiting for {what}"))).chain(checking) {
            if told.insert(news.clone()) {
                output::aside(format_args!("checkrein: {news}"));
            }
        }
        Ok(is_over(&status).then_some(status))
    })
}

fn is_over(status: &Status) -> bool {
    !status.task.state.is_active() && status.runs.iter().all(|run| run.is_settled())
}
