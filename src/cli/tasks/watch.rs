use std::path::Path;

use serde_json::json;

use crate::cli::{Here, output};
use crate::error::{Error, Result};

pub fn watch(here: &Here, directory: &Path, json: bool) -> Result<()> {
    let project = here.project()?;
    if directory.is_dir() {
        output::aside(format_args!(
            "checkrein: queueing the task files in {} for {}, until Ctrl-C",
            directory.display(),
            project.display()
        ));
    }
    here.engine.watch_directory(&project, directory, |file, added| match added {
        _ if json => {
            let (id, error) =
                (added.as_ref().ok().map(|added| &added.task.id), added.as_ref().err().map(Error::one_line));
            output::json_line(&json!({ "file": file.to_string_lossy(), "id": id, "error": error }))
        }
        Ok(added) => output::line(&added.task.id),
        Err(error) => {
            output::error(&Error { message: format!("{} is not queued: {}", file.display(), error.message), ..error });
            Ok(())
        }
    })
}
