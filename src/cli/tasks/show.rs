//! `checkrein show`: prints a task and the results of its runs.

use std::time::Instant;

use jiff::Timestamp;

use super::list::FORECAST_TIME;
use crate::describe::candidates;
use crate::domain::candidate::Candidate;

use crate::cli::{CommandContext, json, output};
use crate::describe::summary::{self, SummaryTone};
use crate::domain::run::{Phase, Run, verdict};
use crate::domain::task::{TaskCommand, attempts};
use crate::domain::text;
use crate::engine::{
    Engine, FeatureStatus, MergeForecast, TaskStatus, require_appliable, require_undecided_change, run_in_review,
    why_force_is_needed,
};
use crate::error::Result;

const MAX_FILES: usize = 50;
const MAX_LEFT_OUT: usize = 5;
const MAX_OUTPUT_LINES: usize = 20;
const MAX_QUOTED_LINES: usize = 30;

/// Prints a task with all of its runs, or with only the run that `name` gives as `TASK.N`.
pub fn show(context: &CommandContext, name: &str, json: bool) -> Result<()> {
    let engine = &context.engine;
    let target = context.target(name)?;
    let mut status = engine.status(target.task.key)?;
    if target.is_exact
        && let Some(named) = target.run
    {
        status.runs.retain(|run| run.key == named.key);
    }
    let forecast = forecast_of(engine, &status)?;
    if json {
        return output::json(&json::with_forecast(json::task_details(engine, &status)?, forecast.as_ref()));
    }
    let task = &status.task;
    output::line(format_args!("{}: {}", task.id, task.state))?;
    print_field("project", [task.project.display().to_string()])?;
    print_field("dir", task.spec.working_directory().map(str::to_owned))?;
    print_field("role", [task.role.name.clone()])?;
    print_field(
        "goal",
        task.spec.goal.as_ref().map(|goal| if task.spec.issue.is_some() { first_lines(goal) } else { goal.clone() }),
    )?;
    print_field("command", task.spec.command.as_ref().map(TaskCommand::line))?;
    print_field(
        "agent",
        task.resolved_agent.agent.as_ref().map(|agent| format!("{} ({})", agent.name, agent.program.display())),
    )?;
    print_field("from", task.spec.from.clone())?;
    print_field("after", Some(task.spec.after.join(", ")))?;
    print_field("claims", Some(task.spec.claims.join(", ")))?;
    print_field("every", task.spec.every.map(text::duration))?;
    print_field("waits for", status.waiting_for.clone())?;
    print_field("merge", forecast.map(|it| it.describe().unwrap_or("it merges cleanly with the project".into())))?;
    print_candidates(&engine.candidates(task)?)?;
    match status.runs.split_last() {
        Some((latest, earlier)) if task.spec.is_long() => print_rounds(engine, &status, earlier, latest),
        _ => status.runs.iter().try_for_each(|run| print_run(engine, &status, run)),
    }
}

/// Predicts the conflicts of a task in review, with the project and with the other changes in review there.
fn forecast_of(engine: &Engine, status: &TaskStatus) -> Result<Option<MergeForecast>> {
    let Some(run) = run_in_review(status) else { return Ok(None) };
    let in_review = engine.statuses_in_review(&status.task.project)?;
    Ok(engine.forecasts(&in_review, Instant::now() + FORECAST_TIME).remove(&run.key))
}

/// Prints the ranked candidates of a group, and the matrix of their new tests.
fn print_candidates(ranked: &[Candidate]) -> Result<()> {
    if ranked.is_empty() {
        return Ok(());
    }
    let mut results = vec![candidates::RESULT_HEADINGS.map(String::from).to_vec()];
    results.extend(candidates::result_rows(ranked).iter().map(|row| row.to_vec()));
    print_field("best of", text::aligned(&results))?;
    print_field("", candidates::reasons(ranked).iter().map(|reason| text::escape_invisible(reason)))?;
    print_field("matrix", text::aligned(&candidates::test_matrix(ranked)))
}

/// Prints a long task's features, one line for each earlier round, and the latest round in full.
fn print_rounds(engine: &Engine, status: &TaskStatus, earlier: &[Run], latest: &Run) -> Result<()> {
    let task = &status.task;
    let feature_line = |feature: FeatureStatus| {
        let detail = text::shorten(feature.proof.as_ref().unwrap_or(&feature.description), 200);
        format!("{} {}: {}", feature.symbol(), feature.id, text::escape_invisible(&detail))
    };
    if let Some(last_round) = status.runs.iter().rfind(|run| run.round.is_some()) {
        print_field("features", engine.features(task, last_round)?.into_iter().map(feature_line))?;
    }
    print_field(
        "rounds",
        earlier.iter().map(|run| {
            text::escape_invisible(&format!(
                "{}: {}",
                task.run_id(run.number),
                text::shorten(&summary::status_line(run), 200)
            ))
        }),
    )?;
    print_run(engine, status, latest)
}

/// Prints one run: how it ended, what the checks found, its files, and the commands that the user can run next.
pub fn print_run(engine: &Engine, status: &TaskStatus, run: &Run) -> Result<()> {
    let task = &status.task;
    let id = task.run_id(run.number);
    let duration = text::elapsed(run.started_at, run.ended_at().unwrap_or_else(Timestamp::now));
    output::line("")?;
    output::line(format_args!("{id}: {} ({duration})", summary::headline(run)))?;
    print_field("ports", run.published_ports().iter().map(ToString::to_string))?;
    print_field("title", run.observed.title.clone())?;
    print_field("synced", (run.sync.count > 0).then(|| text::count(run.sync.count as usize, "time")))?;
    print_field("sync", run.sync.refusal.iter().filter(|_| run.is_live()).map(|why| format!("not synced: {why}")))?;
    print_field("setup", run.observed.failed_setup_output.iter().flat_map(|output| output.lines().map(String::from)))?;
    print_field("began on", summary::start_branch(run, engine.current_branch(task).as_deref()))?;
    print_field("continues", run.start.continued_branch.as_ref().map(|name| format!("the branch {name}")))?;
    print_field("built on", Some(run.start.built_on.join(", ")))?;
    print_field("message", run.retry.as_ref().and_then(|retry| retry.message.clone()))?;
    print_field("feedback", run.retry.as_ref().and_then(|retry| Some(first_lines(&retry.feedback.as_ref()?.text))))?;
    print_field("used", run.usage.map(|usage| usage.to_string()))?;
    print_field("left out", left_out_lines(run, &id))?;
    print_field("said", summary::report_lines(run))?;
    print_field("found", finding_lines(engine, run))?;
    print_field("files", file_lines(engine, run)?)?;
    if run.is_partial() && require_appliable(task, Some(run)).is_ok() {
        print_field("next", [format!("checkrein apply {id} for the rest, retry {id} or undo {id}")])?;
    }
    if (run.phase() == Phase::Finished || run.is_comparing())
        && !run.is_pruned()
        && require_undecided_change(task, Some(run)).is_ok()
    {
        let failed_again = run.findings_before_write().is_some_and(|findings| !verdict::failures(findings).is_empty());
        let force = if failed_again || why_force_is_needed(task, run).is_some() { " --force" } else { "" };
        let place = if attempts::feedback_branch(run, &status.runs).is_some() { "--push" } else { "[--branch NAME]" };
        print_field(
            "next",
            [format!("checkrein diff {id}, then apply {id}{force} {place}, retry {id} or discard {id}")],
        )?;
    }
    Ok(())
}

/// Returns the start of a text from the forge, which may be very long.
fn first_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
    match lines.len().saturating_sub(MAX_QUOTED_LINES) {
        0 => lines.join("\n"),
        more => format!(
            "{}\nand {}, which --json has",
            lines[..MAX_QUOTED_LINES].join("\n"),
            text::count(more, "more line")
        ),
    }
}

/// Lists the first few parts of the user's own agent config that were not imported into the sandbox.
fn left_out_lines(run: &Run, run_id: &str) -> Vec<String> {
    let left_out = &run.observed.left_behind;
    let mut lines: Vec<_> = left_out.iter().take(MAX_LEFT_OUT).map(|item| text::escape_invisible(item)).collect();
    if left_out.len() > MAX_LEFT_OUT {
        lines.push(format!("and {} more, which `checkrein events {run_id}` lists", left_out.len() - MAX_LEFT_OUT));
    }
    lines
}

/// Lists what checkrein found about the run. A check that did not pass is followed by the end of its output.
fn finding_lines(engine: &Engine, run: &Run) -> Vec<String> {
    let mut lines = Vec::new();
    for finding in summary::finding_lines(run) {
        lines.push(format!("{} {}", finding.tone.symbol(), text::escape_invisible(&finding.text)));
        if finding.tone != SummaryTone::Good
            && let Some(digest) = finding.output
        {
            let output = engine.check_output(digest);
            lines.extend(text::last_lines(&output, MAX_OUTPUT_LINES).lines().map(|line| format!("  | {line}")));
        }
    }
    lines
}

/// Lists the files of the run's change. After a partial apply, it marks the files that were applied.
fn file_lines(engine: &Engine, run: &Run) -> Result<Vec<String>> {
    let files = engine.shown_change(run)?.files;
    let applied = if run.is_partial() { engine.applied_changes(run.key)? } else { Vec::new() };
    let mut lines = Vec::new();
    for file in files.iter().take(MAX_FILES) {
        let last_written = applied.iter().flat_map(|change| &change.files).rfind(|written| written.path == file.path);
        let marker = match last_written {
            Some(written) if written.new == file.new => " (applied)",
            Some(_) => " (applied in part, or merged)",
            None => "",
        };
        lines.push(format!("{:8} {}{marker}", file.status(), text::escape_invisible(&file.path.to_string())));
    }
    if files.len() > MAX_FILES {
        lines.push(format!("and {} more", files.len() - MAX_FILES));
    }
    Ok(lines)
}

/// Prints each line of `values`, with `name` as a label beside the first. Prints nothing if there are no lines.
fn print_field(name: &str, values: impl IntoIterator<Item = String>) -> Result<()> {
    let mut label = name;
    for value in values {
        for line in value.lines() {
            output::line(format_args!("  {label:10}{line}"))?;
            label = "";
        }
    }
    Ok(())
}
