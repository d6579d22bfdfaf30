//! `checkrein watch`: queues the task files in a directory as they appear or change.

use std::path::Path;

use serde_json::json;

use crate::cli::{CommandContext, output};
use crate::error::{Error, Result};

pub fn watch(context: &CommandContext, directory: &Path, json: bool) -> Result<()> {
    let project = context.project()?;
    if directory.is_dir() {
        output::notice(format_args!(
            "checkrein: queueing the task files in {} for {}, until Ctrl-C",
            directory.display(),
            project.display()
        ));
    }
    context.engine.watch_directory(&project, directory, |file, added| match added {
        _ if json => {
            let id = added.as_ref().ok().map(|added| &added.task.id);
            let error = added.as_ref().err().map(Error::one_line);
            output::json_line(&json!({ "file": file.to_string_lossy(), "id": id, "error": error }))
        }
        Ok(added) => output::line(&added.task.id),
        Err(error) => {
            output::error(&Error { message: format!("{} is not queued: {}", file.display(), error.message), ..error });
            Ok(())
        }
    })
}
