use jiff::Timestamp;

use crate::cli::{Here, json, output};
use crate::describe::summary::{self, Tone};
use crate::domain::change::FileChange;
use crate::domain::run::{Phase, Run, verdict};
use crate::domain::task::TaskCommand;
use crate::domain::text;
use crate::engine::{Engine, Known, Status, appliable, needs_force, open_change};
use crate::error::Result;

const MOST_FILES: usize = 50;
const MOST_LEFT_OUT: usize = 5;
const MOST_OUTPUT_LINES: usize = 20;

pub fn show(here: &Here, name: &str, json: bool) -> Result<()> {
    let (engine, target) = (&here.engine, here.target(name)?);
    let mut status = engine.status(target.task.key)?;
    if let Some(named) = target.run.filter(|_| target.is_exact) {
        status.runs.retain(|run| run.key == named.key);
    }
    if json {
        return output::json(&json::shown(engine, &status)?);
    }
    let task = &status.task;
    output::line(format_args!("{}: {}", task.id, task.state))?;
    field("project", [task.project.display().to_string()])?;
    field("role", [task.role.name.clone()])?;
    field("goal", task.spec.goal.clone())?;
    field("command", task.spec.command.as_ref().map(TaskCommand::line))?;
    field(
        "agent",
        task.resolved_agent.agent.as_ref().map(|agent| format!("{} ({})", agent.name, agent.program.display())),
    )?;
    field("from", task.spec.from.clone())?;
    field("after", Some(task.spec.after.join(", ")))?;
    field("claims", Some(task.spec.claims.join(", ")))?;
    field("every", task.spec.every.map(text::duration))?;
    field("waits for", status.waiting_for.clone())?;
    let Some((latest, earlier)) = status.runs.split_last().filter(|_| task.spec.is_long()) else {
        return status.runs.iter().try_for_each(|run| print_run(engine, &status, run));
    };
    let listed = status.runs.iter().rfind(|run| run.round.is_some()).map(|run| engine.features(task, run));
    let feature = |it: Known| {
        format!(
            "{} {}: {}",
            it.sign(),
            it.id,
            text::visible(&text::shorten(it.proof.as_ref().unwrap_or(&it.description), 200))
        )
    };
    field("features", listed.transpose()?.into_iter().flatten().map(feature))?;
    field(
        "rounds",
        earlier.iter().map(|run| {
            text::visible(&format!("{}: {}", task.run_id(run.number), text::shorten(&summary::standing(run), 200)))
        }),
    )?;
    print_run(engine, &status, latest)
}

pub fn print_run(engine: &Engine, status: &Status, run: &Run) -> Result<()> {
    let (task, id) = (&status.task, status.task.run_id(run.number));
    let took = text::elapsed(run.started_at, run.ended_at().unwrap_or_else(Timestamp::now));
    output::line("")?;
    output::line(format_args!("{id}: {} ({took})", summary::headline(run)))?;
    field("ports", run.published().iter().map(ToString::to_string))?;
    field("built on", Some(run.start.built_on.join(", ")))?;
    field("message", run.retry.iter().filter_map(|retry| retry.message.clone()))?;
    field("used", run.usage.map(|usage| usage.to_string()))?;
    let more = run
        .observed
        .left_behind
        .len()
        .checked_sub(MOST_LEFT_OUT)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more, which `checkrein events {id}` lists"));
    field("left out", run.observed.left_behind.iter().take(MOST_LEFT_OUT).map(|it| text::visible(it)).chain(more))?;
    field("said", summary::said(run))?;
    let found = summary::found(run).into_iter().flat_map(|finding| {
        let output =
            finding.output.filter(|_| finding.tone != Tone::Good).map(|it| engine.check_output(it)).unwrap_or_default();
        let tail: Vec<_> =
            text::last_lines(&output, MOST_OUTPUT_LINES).lines().map(|line| format!("  | {line}")).collect();
        [format!("{} {}", finding.tone.sign(), text::visible(&finding.text))].into_iter().chain(tail)
    });
    field("found", found)?;
    let files = engine.shown_change(run)?.files;
    let applied = if run.is_partial() { engine.applied_changes(run.key)? } else { Vec::new() };
    let taken =
        |file: &FileChange| match applied.iter().flat_map(|change| &change.files).rfind(|it| it.path == file.path) {
            Some(written) if written.new == file.new => " (applied)",
            Some(_) => " (applied in part, or merged)",
            None => "",
        };
    let listed = files
        .iter()
        .take(MOST_FILES)
        .map(|file| format!("{:8} {}{}", file.status(), text::visible(&file.path.to_string()), taken(file)));
    field("files", listed.chain((files.len() > MOST_FILES).then(|| format!("and {} more", files.len() - MOST_FILES))))?;
    if run.is_partial() && appliable(task, Some(run)).is_ok() {
        field("next", [format!("checkrein apply {id} for the rest, retry {id} or undo {id}")])?;
    }
    if run.phase() == Phase::Finished && !run.is_pruned() && open_change(task, Some(run)).is_ok() {
        let failed_again = run.recheck().is_some_and(|findings| !verdict::failures(findings).is_empty());
        let force = if failed_again || needs_force(task, run).is_some() { " --force" } else { "" };
        field(
            "next",
            [format!("checkrein diff {id}, then apply {id}{force} [--branch NAME], retry {id} or discard {id}")],
        )?;
    }
    Ok(())
}

fn field(name: &str, values: impl IntoIterator<Item = String>) -> Result<()> {
    let mut label = name;
    for value in values {
        value.lines().try_for_each(|line| output::line(format_args!("  {:10}{line}", std::mem::take(&mut label))))?;
    }
    Ok(())
}
