//! Reads and edits `notes.toml`, which holds the notes that agents proposed and the user accepted.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::source::TomlSource;
use super::file::spanned::Spanned;
use super::file::values;
use super::paths::Paths;
use crate::error::{Error, ErrorContext, Result};

/// The limits on notes, from the `[notes]` table of `config.toml`.
#[derive(Debug, Clone, Copy)]
pub struct NoteLimits {
    /// The maximum total size of one project's notes, in bytes.
    pub size: u64,
    /// The longest time for which any note is kept. `None` means no limit.
    pub keep: Option<Duration>,
}

/// Limits on the notes that agents may remember about a project.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct NotesTable {
    size: Option<Spanned<String>>,
    keep: Option<Spanned<String>>,
}

/// A fact about a project that the user accepted. Every later run in that project gets the note in its brief.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProjectNote {
    pub project: PathBuf,
    pub text: String,
    /// The name of the run that proposed the note.
    pub run: Option<String>,
    pub accepted_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NotesFile {
    note: Vec<ProjectNote>,
}

impl Default for NoteLimits {
    fn default() -> Self {
        Self { size: 4 << 10, keep: None }
    }
}

impl NotesTable {
    pub(super) fn read(&self, source: &TomlSource) -> Result<NoteLimits> {
        let size =
            source.convert_optional(&self.size, |text| values::size(text))?.unwrap_or(NoteLimits::default().size);
        Ok(NoteLimits { size, keep: source.convert_optional(&self.keep, |text| values::nonzero_duration(text))? })
    }
}

/// Returns the path of `notes.toml`.
pub fn path(paths: &Paths) -> PathBuf {
    paths.config.join("notes.toml")
}

/// Returns the notes of one project that have not expired, oldest first.
pub fn load(paths: &Paths, project: &Path) -> Result<Vec<ProjectNote>> {
    let Some(source) = TomlSource::read_if_present(&path(paths))? else { return Ok(Vec::new()) };
    let mut notes = read(&source)?;
    notes.retain(|note| note.project == project && note.expires_at.is_none_or(|expiry| expiry > Timestamp::now()));
    Ok(notes)
}

/// Parses all the notes in the file, for every project.
pub(super) fn read(source: &TomlSource) -> Result<Vec<ProjectNote>> {
    Ok(source.parse::<NotesFile>()?.note)
}

/// Removes the note `to_remove` from the file, and appends `to_add`. The user's own edits and comments are kept.
pub fn update(paths: &Paths, to_remove: Option<&ProjectNote>, to_add: Option<ProjectNote>) -> Result<()> {
    let path = path(paths);
    let source = TomlSource::read_if_present(&path)?.unwrap_or_else(|| TomlSource::new("", ""));
    let existing = read(&source)?;
    let mut file: toml_edit::DocumentMut = source.text().parse().cannot("read the notes")?;
    if let Some(index) = existing.iter().position(|note| Some(note) == to_remove) {
        let Some(tables) = file.get_mut("note").and_then(|item| item.as_array_of_tables_mut()) else {
            return Err(Error::usage(format!("the notes in {} are not [[note]] tables", path.display()))
                .hint("edit the file by hand"));
        };
        tables.remove(index);
    }
    let mut text = format!("{}\n\n", file.to_string().trim_end());
    if let Some(note) = to_add {
        text += &toml::to_string(&NotesFile { note: vec![note] }).cannot("write the note")?;
    }
    // The new text is parsed first, so that a file that cannot be read back is never written.
    read(&TomlSource::new(path.display().to_string(), &text))?;
    fs::create_dir_all(&paths.config)
        .and_then(|()| super::file::source::write_atomically(&path, text.trim_start()))
        .cannot(format_args!("write {}", path.display()))
}
