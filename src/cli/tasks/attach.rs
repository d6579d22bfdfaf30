//! `checkrein attach`: connects the user's terminal to a running task.

use crate::cli::{CommandContext, output};
use crate::console::{self, StartScreen};
use crate::describe::summary;
use crate::engine::Target;
use crate::error::{Error, Result};

pub fn attach(context: &CommandContext, target: Target) -> Result<()> {
    let id = target.task.id.clone();
    if !target.task.state.is_active() {
        return Err(Error::refused(format!("{id} is not running: its state is {}", target.task.state))
            .hint(format!("`checkrein replay {id}` plays its terminal again")));
    }
    console::open(context.engine.paths().clone(), StartScreen::Attach(Box::new(target.clone())))?;
    match target.reread(&context.engine)? {
        Target { run: Some(run), .. } if run.ending().is_some() => {
            output::line(format_args!("{id}: {}", summary::status_line(&run)))
        }
        _ => output::line(format_args!("{id} is still running; `checkrein attach {id}` comes back to it")),
    }
}
