use std::io::IsTerminal;

use super::{Here, output};
use crate::domain::text;
use crate::error::{ErrorContext, Result};
use crate::workspace::patch;

pub fn diff(here: &Here, name: &str, json: bool) -> Result<()> {
    let target = here.kept_target(name)?.at_checkpoint(&here.engine)?;
    let diff = target.run.as_ref().map(|run| here.engine.diff(&target.task, run)).transpose()?;
    let mut listed = Vec::new();
    for (file, blobs) in diff.iter().flat_map(|diff| diff.change.files.iter().map(|file| (file, &diff.blobs))) {
        let mut patch = Vec::new();
        patch::write(file, blobs, &mut patch).cannot(format_args!("read the change to {}", file.path))?;
        if json {
            listed.push(serde_json::json!({ "path": file.path.to_string(), "status": file.status(), "patch": String::from_utf8_lossy(&patch) }));
        } else if std::io::stdout().is_terminal() {
            output::bytes(text::visible_lines(&String::from_utf8_lossy(&patch)).as_bytes())?;
        } else {
            output::bytes(&patch)?;
        }
    }
    if json { output::json(&listed) } else { Ok(()) }
}
