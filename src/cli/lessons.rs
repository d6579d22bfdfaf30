use super::{Here, output};
use crate::error::Result;

pub fn lessons(here: &Here, json: bool) -> Result<()> {
    let all = here.engine.lessons(here.chosen.as_deref())?;
    if json {
        return output::json(&all);
    }
    for group in all.chunk_by(|a, b| a.cause == b.cause) {
        output::line(group[0].cause)?;
        for lesson in group {
            output::line(format_args!("  {:<4} {}, in {}", lesson.id, lesson.title, lesson.project.display()))?;
            for (label, words) in
                [("first", &lesson.first_step), ("patch", &lesson.patch), ("state", &lesson.standing())]
            {
                output::line(format_args!("       {label:7}{words}"))?;
            }
        }
    }
    match all.iter().find(|lesson| lesson.state == "open") {
        Some(open) => output::aside(format_args!(
            "`checkrein approve {0}` makes its patch, and `checkrein deny {0}` dismisses it.",
            open.id
        )),
        None if all.is_empty() => output::aside("No lesson yet: one comes of three runs that fail in the same way."),
        None => {}
    }
    Ok(())
}
