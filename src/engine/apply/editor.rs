//! From the developer's editor to a run's change. A live run's file is written inside its sandbox, and under its role.

use super::edit::Edit;
use super::request::OperationHandle;
use crate::domain::path::RelPath;
use crate::domain::run::Phase;
use crate::domain::task::TaskCommand;
use crate::engine::Engine;
use crate::engine::runner::shell::Shell;
use crate::engine::tasks::target::Target;
use crate::error::{Error, Result};
use crate::terminal::plain::PlainText;

/// With the shell's own words alone, since a strict role may allow no program.
const WRITE: &str = r#"{ while IFS= read -r line; do printf '%s\n' "$line"; done; printf %s "$line"; } > "./$0""#;

pub enum Edited {
    Not,
    /// The checks run when it is applied, or ends.
    Live,
    Checking(OperationHandle),
}

pub fn edit(engine: &Engine, target: &Target, path: &RelPath) -> Result<Edited> {
    // The run must be the same one afterwards, though its task may have moved on.
    let target = &Target { is_exact: true, ..target.clone() };
    let Some(edit) = Edit::make(engine, target, path)? else { return Ok(Edited::Not) };
    deliver(engine, target, &edit).map_err(|error| edit.keep(error))
}

fn deliver(engine: &Engine, target: &Target, edit: &Edit) -> Result<Edited> {
    let Some(run) = target.reread(engine)?.run.filter(|run| run.phase() == Phase::Working) else {
        return edit.take(engine, target).map(Edited::Checking);
    };
    let shell = Shell::open(engine, &target.task, &run)?;
    edit.check_current(engine, target)?;
    let name = edit.path.as_path().to_str().filter(|_| shell.is_beside_the_agent());
    let name = name.ok_or_else(|| Error::refused(format!("{} cannot be written in the run just now", edit.path)))?;
    let (argv, mut said) = ([TaskCommand::Shell(WRITE.into()).argv(), vec![name.into()]].concat(), Vec::new());
    let status = shell.run(&argv, Some(edit.content.clone()), |bytes| {
        said.extend_from_slice(bytes);
        Ok(())
    })?;
    match status {
        0 => edit.record(engine, &run).map(|_| Edited::Live),
        _ => Err(Error::refused(format!("{name} was not written: {}", PlainText::convert(&said).trim()))),
    }
}
