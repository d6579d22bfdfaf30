use super::{Here, output};
use crate::config::notes::{self, ProjectNote};
use crate::error::Result;

pub fn notes(here: &Here, forget: Option<usize>, json: bool) -> Result<()> {
    let project = here.project()?;
    if let Some(number) = forget {
        return output::line(format_args!("forgot: {}", here.engine.forget_note(&project, number)?.text));
    }
    let all = notes::load(here.engine.paths(), &project)?;
    if json {
        return output::json(&all);
    }
    if all.is_empty() {
        output::aside("This project has no notes. An agent proposes one with `checkrein agent remember`.");
    }
    let row = |(ProjectNote { text, run, expires_at, .. }, number): (ProjectNote, usize)| {
        [
            number.to_string(),
            run.unwrap_or_default(),
            expires_at.map(|at| at.strftime("until %F").to_string()).unwrap_or_default(),
            text,
        ]
    };
    output::table(all.into_iter().zip(1..).map(row))
}
