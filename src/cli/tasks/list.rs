//! `checkrein list`: prints one line for each task.

use crate::cli::{CommandContext, json, output};
use crate::describe::summary;
use crate::domain::gate::GateKind;
use crate::domain::text;
use crate::engine::TaskStatus;
use crate::error::Result;

pub fn list(context: &CommandContext, json: bool) -> Result<()> {
    let statuses = context.engine.all_statuses(context.selected_project.as_deref())?;
    if statuses.is_empty() && !json {
        output::notice(
            "No tasks yet. Try `checkrein demo`, or in a project: checkrein add --goal TEXT --check 'make test'",
        );
    }
    print(&statuses, json)
}

/// Prints tasks as a table, or as a JSON array.
pub fn print(statuses: &[TaskStatus], json: bool) -> Result<()> {
    if json {
        return output::json(&statuses.iter().map(json::task_summary).collect::<Vec<_>>());
    }
    if statuses.is_empty() {
        return Ok(());
    }
    let rows = statuses.iter().map(|status| {
        let task = &status.task;
        let project = task.project.file_name().unwrap_or_default().to_string_lossy().into_owned();
        [
            task.id.clone(),
            task.state.to_string(),
            task.role.name.clone(),
            project,
            text::shorten(&status_text(status), 100),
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
        (Some(what), _) => format!("waits for {what}"),
        (None, Some(run)) => summary::status_line(run),
        (None, None) => String::new(),
    }
}
