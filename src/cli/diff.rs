//! `checkrein diff`: prints a run's change as a patch, or the difference between two runs' results.

use std::cell::OnceCell;
use std::fmt;
use std::io::{self, BufWriter, IsTerminal, Write};

use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::{CommandContext, output};
use crate::domain::change::{FileChange, FileStatus};
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::blobs::BlobStore;
use crate::workspace::patch::{self, BinaryFiles};

/// Prints the patch. A terminal gets control characters escaped, and no binary content. A piped patch is exact, and applies.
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
    let blobs = &diff.blobs;
    if json {
        let to_json = |file: &'_ FileChange| JsonFile {
            path: file.path.to_string(),
            status: file.status(),
            patch: StreamedPatch { file: file.clone(), blobs, failure: OnceCell::new() },
        };
        return output::json(&diff.change.files.iter().map(to_json).collect::<Vec<_>>());
    }
    let is_terminal = io::stdout().is_terminal();
    let mut out = BufWriter::new(output::RawStdout);
    for file in &diff.change.files {
        let written = if is_terminal {
            write_for_reader(file, blobs, &mut out)
        } else {
            patch::write(file, blobs, BinaryFiles::Whole, &mut out)
        };
        written.cannot(format_args!("print the change to {}", file.path))?;
    }
    out.flush().cannot("write the output")
}

fn write_for_reader(file: &FileChange, blobs: &BlobStore, out: &mut impl Write) -> io::Result<()> {
    let mut patch = Vec::new();
    patch::write(file, blobs, BinaryFiles::Named, &mut patch)?;
    out.write_all(text::escape_invisible_multiline(&String::from_utf8_lossy(&patch)).as_bytes())
}

#[derive(Serialize)]
struct JsonFile<'a> {
    path: String,
    status: FileStatus,
    patch: StreamedPatch<'a>,
}

/// One file's patch as a JSON string that is never in memory as a whole.
struct StreamedPatch<'a> {
    file: FileChange,
    blobs: &'a BlobStore,
    /// Why the file could not be read. `Display` has no way to return that.
    failure: OnceCell<io::Error>,
}

impl Serialize for StreamedPatch<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let written = serializer.collect_str(self)?;
        match self.failure.get() {
            Some(error) => Err(S::Error::custom(format!("cannot read the change to {}: {error}", self.file.path))),
            None => Ok(written),
        }
    }
}

impl fmt::Display for StreamedPatch<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = LossyText { formatter, result: Ok(()) };
        if let Err(error) = patch::write(&self.file, self.blobs, BinaryFiles::Whole, &mut out) {
            self.failure.get_or_init(|| error);
        }
        out.result
    }
}

/// Passes bytes on to a formatter as text. A patch never splits a character between two writes.
struct LossyText<'a, 'b> {
    formatter: &'a mut fmt::Formatter<'b>,
    result: fmt::Result,
}

impl Write for LossyText<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.result = self.formatter.write_str(&String::from_utf8_lossy(bytes));
        self.result.map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
