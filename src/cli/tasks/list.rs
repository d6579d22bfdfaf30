//! `checkrein list`: prints one line for each task.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::filter;
use crate::cli::arguments::ListArguments;
use crate::cli::{CommandContext, json, output};
use crate::describe::summary;
use crate::domain::gate::GateKind;
use crate::domain::run::RunKey;
use crate::domain::text;
use crate::engine::{MergeForecast, TaskStatus};
use crate::error::Result;

/// How long a command spends on predicting conflicts, at most.
pub const FORECAST_TIME: Duration = Duration::from_secs(2);

pub fn list(context: &CommandContext, arguments: &ListArguments) -> Result<()> {
    let json = arguments.json;
    let mut statuses = context.engine.all_statuses(context.selected_project.as_deref())?;
    let has_any = !statuses.is_empty();
    filter::retain_matching(&context.engine, &mut statuses, arguments)?;
    if statuses.is_empty() && !json {
        output::notice(if has_any {
            "No task matches."
        } else {
            "No tasks yet. Try `checkrein demo`, or in a project: checkrein add --goal TEXT --check 'make test'"
        });
    }
    print_with_forecasts(&statuses, &context.engine.forecasts(&statuses, Instant::now() + FORECAST_TIME), json)
}

/// Prints tasks as a table, or as a JSON array.
pub fn print(statuses: &[TaskStatus], json: bool) -> Result<()> {
    print_with_forecasts(statuses, &HashMap::new(), json)
}

fn print_with_forecasts(statuses: &[TaskStatus], forecasts: &HashMap<RunKey, MergeForecast>, json: bool) -> Result<()> {
    let forecast_of = |status: &TaskStatus| forecasts.get(&status.runs.last()?.key);
    if json {
        let objects =
            statuses.iter().map(|status| json::with_forecast(json::task_summary(status), forecast_of(status)));
        return output::json(&objects.collect::<Vec<_>>());
    }
    if statuses.is_empty() {
        return Ok(());
    }
    let rows = statuses.iter().map(|status| {
        let task = &status.task;
        let project = task.project.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let rank = status.rank.map(|rank| format!("#{rank} of {}", task.scheduling.candidates.len()));
        let title = status.title().map(|title| format!("“{}”", text::shorten(title, 60)));
        let remarks = [title, rank, forecast_of(status).and_then(MergeForecast::describe), Some(status_text(status))];
        [
            task.id.clone(),
            task.state.to_string(),
            task.role.name.clone(),
            project,
            text::shorten(&remarks.into_iter().flatten().collect::<Vec<_>>().join("; "), 140),
        ]
    });
    let heading = ["TASK", "STATE", "ROLE", "PROJECT", ""].map(String::from);
    output::table([heading].into_iter().chain(rows))
}

/// Returns the last column of a task's row: what the task waits for, or how its run is doing.
fn status_text(status: &TaskStatus) -> String {
    let suggestion_gate =
        status.gates.first().filter(|gate| matches!(gate.request.kind, GateKind::Lesson | GateKind::Note));
    match (&status.waiting_for, status.representative_run()) {
        (_, Some(run))
            if !status.task.state.is_active()
                && let Some(gate) = suggestion_gate =>
        {
            format!("a {} at gate {}; {}", gate.request.kind, gate.id, summary::status_line(run))
        }
        (_, Some(run))
            if status.gates.is_empty()
                && run.is_live()
                && let Some(why) = &run.sync.refusal =>
        {
            format!("not synced: {why}")
        }
        (Some(what), _) => format!("waits for {what}"),
        (None, Some(run)) => summary::status_line(run),
        (None, None) => String::new(),
    }
}
