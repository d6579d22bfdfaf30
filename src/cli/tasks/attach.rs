use crate::cli::{Here, output};
use crate::console::{self, Opening};
use crate::describe::summary;
use crate::engine::Target;
use crate::error::{Error, Result};

pub fn attach(here: &Here, target: Target) -> Result<()> {
    let id = target.task.id.clone();
    if !target.task.state.is_active() {
        return Err(Error::refused(format!("{id} is not running: its state is {}", target.task.state))
            .hint(format!("`checkrein replay {id}` plays its terminal again")));
    }
    console::open(here.engine.paths().clone(), Opening::Attach(Box::new(target.clone())))?;
    match target.reread(&here.engine)? {
        Target { run: Some(run), .. } if run.ending().is_some() => {
            output::line(format_args!("{id}: {}", summary::standing(&run)))
        }
        _ => output::line(format_args!("{id} goes on; `checkrein attach {id}` comes back to it")),
    }
}
