//! `checkrein notes`: lists or removes the notes that agents are told about a project.

use super::{CommandContext, output};
use crate::config::notes::{self, ProjectNote};
use crate::error::Result;

pub fn notes(context: &CommandContext, forget: Option<usize>, json: bool) -> Result<()> {
    let project = context.project()?;
    if let Some(number) = forget {
        return output::line(format_args!("forgot: {}", context.engine.forget_note(&project, number)?.text));
    }
    let project_notes = notes::load(context.engine.paths(), &project)?;
    if json {
        return output::json(&project_notes);
    }
    if project_notes.is_empty() {
        output::notice("This project has no notes. An agent proposes one with `checkrein agent remember`.");
    }
    let row = |(ProjectNote { text, run, expires_at, .. }, number): (ProjectNote, usize)| {
        [
            number.to_string(),
            run.unwrap_or_default(),
            expires_at.map(|at| at.strftime("until %F").to_string()).unwrap_or_default(),
            text,
        ]
    };
    output::table(project_notes.into_iter().zip(1..).map(row))
}
