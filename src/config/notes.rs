//! `notes.toml`: what the developer has let agents remember of each project.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::source::Source;
use super::file::spanned::Spanned;
use super::file::values;
use super::paths::Paths;
use crate::error::{Error, ErrorContext, Result};

/// `[notes]` in config.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    /// Of the texts of one project, in bytes.
    pub size: u64,
    pub keep: Option<Duration>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct NotesTable {
    size: Option<Spanned<String>>,
    keep: Option<Spanned<String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Note {
    pub project: PathBuf,
    pub text: String,
    /// The run that proposed it.
    pub run: Option<String>,
    pub accepted_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NotesFile {
    note: Vec<Note>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { size: 4 << 10, keep: None }
    }
}

impl NotesTable {
    pub(super) fn read(&self, source: &Source) -> Result<Allowance> {
        let size = source.convert_optional(&self.size, |text| values::size(text))?.unwrap_or(Allowance::default().size);
        Ok(Allowance { size, keep: source.convert_optional(&self.keep, |text| values::limit(text))? })
    }
}

pub fn path(paths: &Paths) -> PathBuf {
    paths.config.join("notes.toml")
}

/// Those of one project that have not expired, oldest first.
pub fn load(paths: &Paths, project: &Path) -> Result<Vec<Note>> {
    let mut all = Source::read_if_present(&path(paths))?.as_ref().map(read).transpose()?.unwrap_or_default();
    all.retain(|note| note.project == project && note.expires_at.is_none_or(|at| at > Timestamp::now()));
    Ok(all)
}

pub(super) fn read(source: &Source) -> Result<Vec<Note>> {
    Ok(source.parse::<NotesFile>()?.note)
}

/// Takes `gone` out and puts `new` at the end. The developer's own edits and comments stay.
pub fn update(paths: &Paths, gone: Option<&Note>, new: Option<Note>) -> Result<()> {
    let path = path(paths);
    let source = Source::read_if_present(&path)?.unwrap_or_else(|| Source::new("", ""));
    let (known, mut file) = (read(&source)?, source.text().parse::<toml_edit::DocumentMut>().cannot("read the notes")?);
    if let Some(place) = known.iter().position(|note| Some(note) == gone) {
        let by_hand =
            || Error::usage(format!("the notes in {} are not [[note]] tables", path.display())).hint("edit it by hand");
        file.get_mut("note").and_then(|it| it.as_array_of_tables_mut()).ok_or_else(by_hand)?.remove(place);
    }
    let added =
        new.map(|note| toml::to_string(&NotesFile { note: vec![note] })).transpose().cannot("write the note")?;
    let text = format!("{}\n\n{}", file.to_string().trim_end(), added.unwrap_or_default());
    read(&Source::new(path.display().to_string(), &text))?;
    fs::create_dir_all(&paths.config)
        .and_then(|()| super::file::source::replace(&path, text.trim_start()))
        .cannot(format_args!("write {}", path.display()))
}
