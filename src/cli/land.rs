//! `checkrein land`: puts changes in the merge queue, and reports what became of each.

use std::collections::HashSet;
use std::process::ExitCode;

use serde_json::json;

use super::arguments::LandArguments;
use super::tasks::run::{self, Verbosity};
use super::{CommandContext, output};
use crate::describe::summary;
use crate::domain::run::{LandOptions, Run};
use crate::domain::text;
use crate::engine::{Engine, FinishedOperation, ReadyChanges, Target, is_left_for_agent, is_left_for_predecessor};
use crate::error::Result;

/// What became of one task.
struct Landing {
    target: Target,
    outcome: Outcome,
}

enum Outcome {
    Landed,
    /// `--all` did not take the change, for this reason.
    PassedOver(String),
    /// The change could not join the queue, or its retry did not land, for this reason.
    Refused(String),
    /// The queue left the change in review, for this reason.
    Left(String),
}

pub fn land(context: &CommandContext, arguments: &LandArguments) -> Result<ExitCode> {
    let engine = &context.engine;
    let options = LandOptions { commit: arguments.commit };
    let ReadyChanges { ready, passed_over } = if arguments.all {
        wait_for_comparisons(context)?;
        engine.ready_changes(&context.project()?)?
    } else {
        let named = arguments.targets.iter().map(|name| context.target(name)?.at_checkpoint(engine));
        ReadyChanges { ready: named.collect::<Result<_>>()?, passed_over: Vec::new() }
    };
    for target in &ready {
        let current = engine.current_branch(&target.task);
        if let Some(warning) = target.run.as_ref().and_then(|run| summary::branch_switch(run, current.as_deref())) {
            output::warning(format_args!("{}: {warning}", target.name()));
        }
    }
    let mut landings = wait_for_queue(engine, ready, options)?;
    while arguments.retry && retry_the_rest(engine, &mut landings, options)? {
        let waiting = landings.extract_if(.., |landing| landing.is_left(is_left_for_predecessor));
        let waiting = waiting.map(|landing| landing.target).collect();
        landings.extend(wait_for_queue(engine, waiting, options)?);
    }
    landings.extend(passed_over.into_iter().map(|(target, why)| Landing { target, outcome: Outcome::PassedOver(why) }));

    if arguments.json {
        output::json(&landings.iter().map(Landing::to_json).collect::<Vec<_>>())?;
    } else {
        print(&landings)?;
    }
    let has_failed = |landing: &Landing| match landing.outcome {
        Outcome::Landed => landing.run().is_some_and(|run| commit_failure(run).is_some()),
        Outcome::PassedOver(_) => false,
        Outcome::Refused(_) | Outcome::Left(_) => true,
    };
    Ok(if landings.iter().any(has_failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Waits while the tests of a project's candidates are tried on each other, because that decides which one is taken.
fn wait_for_comparisons(context: &CommandContext) -> Result<()> {
    let project = context.project()?;
    let mut progress = output::ProgressPrinter::default();
    context.engine.wait_until(|_| {
        let statuses = context.engine.statuses_in_review(&project)?;
        let is_comparing = statuses.iter().flat_map(|status| &status.runs).any(Run::is_cross_testing);
        if is_comparing {
            progress.print_once("waiting until the candidates have been compared".into());
        }
        Ok((!is_comparing).then_some(()))
    })
}

/// Queues the changes, and waits until each has landed or has been left.
fn wait_for_queue(engine: &Engine, targets: Vec<Target>, options: LandOptions) -> Result<Vec<Landing>> {
    let mut progress = output::ProgressPrinter::default();
    let mut landings = Vec::new();
    for (mut target, handle) in engine.land(targets, options)? {
        let outcome = match handle {
            Err(error) => Outcome::Refused(error.one_line()),
            Ok(handle) => {
                let FinishedOperation { run, operation } =
                    engine.wait_for(handle, |run| run::print_activity(run, &mut progress))?;
                target.run = Some(run);
                operation.refusal().map_or(Outcome::Landed, |reason| Outcome::Left(reason.into()))
            }
        };
        landings.push(Landing { target, outcome });
    }
    Ok(landings)
}

/// Retries each change that the queue has left for its agent, and waits for the results. Returns false if there is none.
fn retry_the_rest(engine: &Engine, landings: &mut [Landing], options: LandOptions) -> Result<bool> {
    let mut left: Vec<_> = landings.iter_mut().filter(|landing| landing.is_left(is_left_for_agent)).collect();
    if left.is_empty() {
        return Ok(false);
    }
    let targets: Vec<_> = left.iter().map(|landing| landing.target.clone()).collect();
    let results = engine.retry_in_turn(&targets, options, &output::confirm_if_terminal);
    let ids: Vec<_> = targets.iter().map(|target| &target.task.id).collect();
    output::notice(format_args!("checkrein: retrying {}. Ctrl-C leaves that running", text::short_list(&ids)));
    for (landing, result) in left.iter_mut().zip(results) {
        match result {
            Ok(Some(remark)) => output::notice(remark),
            Ok(None) => {}
            Err(error) => {
                landing.outcome = Outcome::Refused(format!("it could not be retried: {}", error.one_line()));
                continue;
            }
        }
        let status = run::follow(engine, &landing.target.task, Verbosity::Progress)?;
        landing.target.run = status.runs.last().cloned();
        landing.outcome = match status.runs.last() {
            Some(run) if run.is_all_in_working_tree() => Outcome::Landed,
            Some(run) => Outcome::Refused(summary::status_line(run)),
            None => Outcome::Refused(format!("it is {}", status.task.state)),
        };
    }
    Ok(true)
}

fn print(landings: &[Landing]) -> Result<()> {
    if landings.is_empty() {
        return output::line("nothing is in review");
    }
    let mut printed = HashSet::new();
    for landing in landings {
        let name = landing.target.name();
        match (&landing.outcome, landing.run()) {
            (Outcome::Landed, Some(run)) => {
                let commit = run.landed_commit().map(|commit| format!(" as {commit:.10}")).unwrap_or_default();
                let size = run.size();
                output::line(format_args!("landed {name}{commit}: {} ({size})", text::count(size.files, "file")))?;
                for flag in run.flags() {
                    output::notice(format_args!("flagged in {name}: {flag}"));
                }
                if let Some(failure) = commit_failure(run) {
                    output::warning(format_args!("{name}: {failure}"));
                }
                let merges = run.observed.history.describe_merges().filter(|_| run.landed_commit().is_none());
                merges.iter().for_each(|warning| output::warning(format_args!("{name}: {warning}")));
                let remarks = run.observed.commit_remarks.iter().filter(|_| run.landed_commit().is_some());
                for text in remarks.chain(&run.observed.install_advice).filter(|text| printed.insert(*text)) {
                    output::notice(text);
                }
            }
            (Outcome::Landed, None) => {}
            (Outcome::PassedOver(reason), _) => output::line(format_args!("passed over {name}: {reason}"))?,
            (Outcome::Refused(reason) | Outcome::Left(reason), _) => {
                output::line(format_args!("left {name}: {reason}"))?
            }
        }
    }
    let landed = landings.iter().filter(|landing| matches!(landing.outcome, Outcome::Landed)).count();
    output::line(format_args!("{landed} of {} landed", landings.len()))
}

/// Returns the note that says why a landed change was not committed, if there is one.
fn commit_failure(run: &Run) -> Option<&String> {
    let note = run.observed.notes.iter().rfind(|note| note.starts_with(summary::NOT_COMMITTED));
    note.filter(|_| run.landed_commit().is_none())
}

impl Landing {
    fn run(&self) -> Option<&Run> {
        self.target.run.as_ref()
    }

    fn is_left(&self, has_cause: fn(&Run) -> bool) -> bool {
        matches!(self.outcome, Outcome::Left(_)) && self.run().is_some_and(has_cause)
    }

    fn to_json(&self) -> serde_json::Value {
        let reason = match &self.outcome {
            Outcome::Landed => self.run().and_then(commit_failure),
            Outcome::PassedOver(reason) | Outcome::Refused(reason) | Outcome::Left(reason) => Some(reason),
        };
        json!({
            "id": self.target.task.id,
            "run": self.run().map(|_| self.target.name()),
            "landed": matches!(self.outcome, Outcome::Landed),
            "commit": self.run().and_then(Run::landed_commit),
            "reason": reason,
        })
    }
}
