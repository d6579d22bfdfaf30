//! `checkrein watch`: queues the task files in a directory, or the issues with a label, as they appear.

use std::path::Path;

use serde_json::json;

use crate::cli::{CommandContext, output};
use crate::config::file::values;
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

pub fn watch_issues(context: &CommandContext, label: &str, every: &str, json: bool) -> Result<()> {
    let project = context.project()?;
    let label = values::non_blank("the label", label)?;
    let interval = values::nonzero_duration(every)?;
    output::notice(format_args!(
        "checkrein: queueing the issues with the label {label} for {}, until Ctrl-C",
        project.display()
    ));
    context.engine.watch_issues(&project, &label, interval, |issue, added| match (added, issue) {
        (added, _) if json => {
            let id = added.as_ref().ok().map(|added| &added.task.id);
            let error = added.as_ref().err().map(Error::one_line);
            output::json_line(&json!({ "issue": issue.map(|issue| issue.number), "id": id, "error": error }))
        }
        (Ok(added), _) => output::line(&added.task.id),
        (Err(error), issue) => {
            let subject =
                issue.map_or("the issues cannot be listed".into(), |it| format!("issue #{} is not queued", it.number));
            output::error(&Error { message: format!("{subject}: {}", error.message), ..error });
            Ok(())
        }
    })
}
