//! `checkrein diff`: prints a run's change as a patch, or the difference between two runs' results.

use std::io::IsTerminal;

use serde_json::json;

use super::{CommandContext, output};
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::patch;

/// Prints the patch. Control characters are escaped only on a terminal, so that a piped patch still applies.
pub fn diff(context: &CommandContext, name: &str, other: Option<&str>, json: bool) -> Result<()> {
    let target = context.target_with_evidence(name)?.at_checkpoint(&context.engine)?;
    let Some(run) = &target.run else {
        // A task that has not run has no change.
        return if json { output::json(&json!([])) } else { Ok(()) };
    };
    let diff = match other {
        None => context.engine.diff(&target.task, run)?,
        Some(other) => {
            let other = context.target_with_evidence(other)?.at_checkpoint(&context.engine)?;
            let other_run = other.run.ok_or_else(|| Error::refused(format!("{} has not run yet", other.task.id)))?;
            context.engine.diff_between(run.key, other_run.key)?
        }
    };
    let mut json_files = Vec::new();
    for file in &diff.change.files {
        let mut patch = Vec::new();
        patch::write(file, &diff.blobs, &mut patch).cannot(format_args!("read the change to {}", file.path))?;
        if json {
            json_files.push(json!({
                "path": file.path.to_string(),
                "status": file.status(),
                "patch": String::from_utf8_lossy(&patch),
            }));
        } else if std::io::stdout().is_terminal() {
            output::bytes(text::escape_invisible_multiline(&String::from_utf8_lossy(&patch)).as_bytes())?;
        } else {
            output::bytes(&patch)?;
        }
    }
    if json { output::json(&json_files) } else { Ok(()) }
}
