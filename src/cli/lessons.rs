//! `checkrein lessons`: lists repeated failures and the fixes that checkrein suggests for them.

use super::{CommandContext, output};
use crate::error::Result;

pub fn lessons(context: &CommandContext, json: bool) -> Result<()> {
    let lessons = context.engine.lessons(context.selected_project.as_deref())?;
    if json {
        return output::json(&lessons);
    }
    for group in lessons.chunk_by(|a, b| a.cause == b.cause) {
        output::line(group[0].cause)?;
        for lesson in group {
            output::line(format_args!("  {:<4} {}, in {}", lesson.id, lesson.title, lesson.project.display()))?;
            for (label, value) in
                [("first", &lesson.first_failure), ("patch", &lesson.patch), ("state", &lesson.describe_state())]
            {
                output::line(format_args!("       {label:7}{value}"))?;
            }
        }
    }
    match lessons.iter().find(|lesson| lesson.state == "open") {
        Some(open) => output::notice(format_args!(
            "`checkrein approve {0}` applies its patch, and `checkrein deny {0}` dismisses it.",
            open.id
        )),
        None if lessons.is_empty() => {
            output::notice("No lesson yet. checkrein suggests one after three runs fail in the same way.")
        }
        None => {}
    }
    Ok(())
}
