//! `answers.toml`: the answers that the developer gave "always".

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::source::Source;
use super::file::spanned::Spanned;
use super::paths::Paths;
use crate::domain::gate::{GateStatus, SavedAnswer};
use crate::error::{ErrorContext, Result};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AnswersFile {
    answer: Vec<Spanned<SavedAnswer>>,
}

pub fn path(paths: &Paths) -> PathBuf {
    paths.config.join("answers.toml")
}

/// The answers for one role in one project, oldest first.
pub fn load(paths: &Paths, project: &Path, role: &str) -> Result<Vec<GateStatus>> {
    let Some(source) = Source::read_if_present(&path(paths))? else { return Ok(Vec::new()) };
    let own = read(&source)?
        .into_iter()
        .filter(|it| Path::new(&it.get_ref().project) == project && it.get_ref().role == role);
    Ok(own.map(|answer| answer.get_ref().standing(source.position(answer.span().start))).collect())
}

pub(super) fn read(source: &Source) -> Result<Vec<Spanned<SavedAnswer>>> {
    Ok(source.parse::<AnswersFile>()?.answer)
}

/// Adds to the end of the file, so that the developer's own edits and comments stay.
pub fn save(paths: &Paths, answer: SavedAnswer) -> Result<()> {
    let path = path(paths);
    let entry =
        toml::to_string(&AnswersFile { answer: vec![Spanned::nowhere(answer)] }).cannot("write the answer as TOML")?;
    let before = Source::read_if_present(&path)?;
    before.as_ref().map(read).transpose()?;
    let lead = match before.as_ref().map(Source::text) {
        None | Some("") => "# Answers given \"always\". Delete one to be asked again.\n\n",
        Some(_) => "\n",
    };
    let append = || {
        fs::create_dir_all(&paths.config)?;
        let mut file = File::options().append(true).create(true).open(&path)?;
        file.write_all(format!("{lead}{entry}").as_bytes())?;
        file.sync_all()
    };
    append().cannot(format_args!("save the answer in {}", path.display()))
}
