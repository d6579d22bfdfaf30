use crate::cli::{Here, json, output};
use crate::describe::summary;
use crate::domain::gate::GateKind;
use crate::domain::text;
use crate::engine::Status;
use crate::error::Result;

pub fn list(here: &Here, json: bool) -> Result<()> {
    let statuses = here.engine.all_statuses(here.chosen.as_deref())?;
    if statuses.is_empty() && !json {
        output::aside(
            "No tasks yet. Try `checkrein demo`, or in a project: checkrein add --goal TEXT --check 'make test'",
        );
    }
    print(&statuses, json)
}

pub fn print(statuses: &[Status], json: bool) -> Result<()> {
    if json {
        return output::json(&statuses.iter().map(json::listed).collect::<Vec<_>>());
    }
    let rows = statuses.iter().map(|status| {
        let task = &status.task;
        let project = task.project.file_name().unwrap_or_default().to_string_lossy().into_owned();
        [
            task.id.clone(),
            task.state.to_string(),
            task.role.name.clone(),
            project,
            text::shorten(&standing(status), 100),
        ]
    });
    let heading = ["TASK", "STATE", "ROLE", "PROJECT", ""].map(String::from);
    output::table((!statuses.is_empty()).then_some(heading).into_iter().chain(rows))
}

fn standing(status: &Status) -> String {
    let aside = status.gates.first().filter(|gate| matches!(gate.request.kind, GateKind::Lesson | GateKind::Note));
    match (&status.waiting_for, status.telling_run()) {
        (_, Some(run))
            if !status.task.state.is_active()
                && let Some(gate) = aside =>
        {
            format!("a {} at gate {}; {}", gate.request.kind, gate.id, summary::standing(run))
        }
        (Some(what), _) => format!("waits for {what}"),
        (None, Some(run)) => summary::standing(run),
        (None, None) => String::new(),
    }
}
