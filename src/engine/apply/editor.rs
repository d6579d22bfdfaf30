//! The `edit` command: opens the user's editor, and puts the result in a run's change. A live run's file is written
//! inside its sandbox, under the rules of its role.

use super::edit::FileEdit;
use super::request::OperationHandle;
use crate::domain::path::RelPath;
use crate::domain::run::Phase;
use crate::domain::task::TaskCommand;
use crate::engine::Engine;
use crate::engine::runner::shell::Shell;
use crate::engine::tasks::target::Target;
use crate::error::{Error, Result};
use crate::terminal::plain::PlainText;

/// A script that copies standard input to the file `$0`. It uses only shell builtins, because a strict role may allow
/// no programs.
const WRITE_FILE_SCRIPT: &str =
    r#"{ while IFS= read -r line; do printf '%s\n' "$line"; done; printf %s "$line"; } > "./$0""#;

/// What became of an edit.
pub enum EditResult {
    /// The user did not change the file.
    Unchanged,
    /// The file was written in a live run. The checks run when the run is applied or ends.
    Live,
    /// The edit is part of a finished run's change, and this operation checks the change again.
    Checking(OperationHandle),
}

/// Lets the user edit `path`, and stores the result. If storing fails, the error says where the edited copy is.
pub fn edit(engine: &Engine, target: &Target, path: &RelPath) -> Result<EditResult> {
    // The edit must go to this same run, even if the task starts another while the editor is open.
    let target = &Target { is_exact: true, ..target.clone() };
    let Some(edit) = FileEdit::open_in_editor(engine, target, path)? else { return Ok(EditResult::Unchanged) };
    store_edit(engine, target, &edit).map_err(|error| edit.keep_copy(error))
}

fn store_edit(engine: &Engine, target: &Target, edit: &FileEdit) -> Result<EditResult> {
    let Some(run) = target.reread(engine)?.run.filter(|run| run.phase() == Phase::Working) else {
        return edit.add_to_change(engine, target).map(EditResult::Checking);
    };
    let shell = Shell::open(engine, &target.task, &run)?;
    edit.require_unchanged(engine, target)?;
    let name = match edit.path.as_path().to_str() {
        Some(name) if shell.is_beside_the_agent() => name,
        _ => return Err(Error::refused(format!("{} cannot be written in the run just now", edit.path))),
    };
    let mut argv = TaskCommand::Shell(WRITE_FILE_SCRIPT.into()).argv();
    argv.push(name.into());
    let mut output = Vec::new();
    let status = shell.run(&argv, Some(edit.content.clone()), |bytes| {
        output.extend_from_slice(bytes);
        Ok(())
    })?;
    if status != 0 {
        return Err(Error::refused(format!("{name} was not written: {}", PlainText::convert(&output).trim())));
    }
    edit.record(engine, &run)?;
    Ok(EditResult::Live)
}
