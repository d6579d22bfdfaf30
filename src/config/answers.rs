//! Reads and appends to `answers.toml`, which holds the gate answers that the user gave with "always".

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::source::TomlSource;
use super::file::spanned::Spanned;
use super::paths::Paths;
use crate::domain::gate::{RememberedAnswer, SavedAnswer};
use crate::error::{ErrorContext, Result};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AnswersFile {
    answer: Vec<Spanned<SavedAnswer>>,
}

/// Returns the path of `answers.toml`.
pub fn path(paths: &Paths) -> PathBuf {
    paths.config.join("answers.toml")
}

/// Returns the saved answers for one role in one project, oldest first.
pub fn load(paths: &Paths, project: &Path, role: &str) -> Result<Vec<RememberedAnswer>> {
    let Some(source) = TomlSource::read_if_present(&path(paths))? else { return Ok(Vec::new()) };
    let mut answers = Vec::new();
    for entry in read(&source)? {
        let answer = entry.get_ref();
        if Path::new(&answer.project) == project && answer.role == role {
            answers.push(answer.to_remembered(source.position(entry.span().start)));
        }
    }
    Ok(answers)
}

/// Parses all the answers in the file, for every project and role.
pub(super) fn read(source: &TomlSource) -> Result<Vec<Spanned<SavedAnswer>>> {
    Ok(source.parse::<AnswersFile>()?.answer)
}

/// Appends an answer to the file. The file is not rewritten, so the user's own edits and comments are kept.
pub fn save(paths: &Paths, answer: SavedAnswer) -> Result<()> {
    let path = path(paths);
    let entry = toml::to_string(&AnswersFile { answer: vec![Spanned::without_span(answer)] })
        .cannot("write the answer as TOML")?;
    let existing = TomlSource::read_if_present(&path)?;
    if let Some(source) = &existing {
        // An answer that is appended to a file with an error in it could not be read back.
        read(source)?;
    }
    let prefix = match existing.as_ref().map(TomlSource::text) {
        None | Some("") => "# Answers given \"always\". Delete one to be asked again.\n\n",
        Some(_) => "\n",
    };
    let append = || {
        fs::create_dir_all(&paths.config)?;
        let mut file = File::options().append(true).create(true).open(&path)?;
        file.write_all(format!("{prefix}{entry}").as_bytes())?;
        file.sync_all()
    };
    append().cannot(format_args!("save the answer in {}", path.display()))
}
