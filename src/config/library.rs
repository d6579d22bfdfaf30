//! The roles and agents that a task in one project can name, and the files that they are in.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::file::source::Source;
use super::file::values;
use super::paths::Paths;
use super::trust::ProjectFiles;
use super::{agent, role, task};
use crate::error::{Error, Result};

pub struct Library {
    config: PathBuf,
    pub project: PathBuf,
    pub project_files: ProjectFiles,
}

/// Roles, or agents.
pub struct Kind {
    pub noun: &'static str,
    pub built_in: &'static [(&'static str, &'static str)],
}

impl Library {
    pub fn open(paths: &Paths, project: &Path) -> Self {
        Self {
            config: paths.config.clone(),
            project: project.to_owned(),
            project_files: ProjectFiles::read(paths, project),
        }
    }

    /// Trusts the project's files as they were read, provided that they are valid.
    pub fn trust(&mut self) -> Result<()> {
        self.project_files.assume_trusted()?;
        for name in self.project_files.trusted_names() {
            self.check_project_file(name)?;
        }
        self.project_files.pin()
    }

    /// `name` is the path below `.checkrein/` of a file that is trusted, or assumed to be.
    pub fn check_project_file(&self, name: &str) -> Result<()> {
        match (name.trim_end_matches(".toml").split_once('/'), self.project_files.trusted(name)) {
            (Some(("roles", role)), _) => role::load(self, role).map(drop),
            (Some(("agents", agent)), _) => agent::load(self, agent).map(drop),
            (_, Some(source)) => task::check_defaults(source, self),
            (_, None) => Ok(()),
        }
    }

    /// For lists and suggestions. Loading a role or an agent by its name reports a directory that cannot be read.
    pub fn names(&self, kind: &Kind) -> Vec<String> {
        let directory = format!("{}s/", kind.noun);
        let files = std::fs::read_dir(self.config.join(&directory)).into_iter().flatten().flatten();
        let own = files.filter_map(|file| file.file_name().into_string().ok());
        let in_project = self.project_files.trusted_names();
        let files = own.chain(in_project.filter_map(|path| Some(path.strip_prefix(&directory)?.to_owned())));
        let names = files.filter_map(|file| values::name("", file.strip_suffix(".toml")?).ok());
        names
            .chain(kind.built_in.iter().map(|(name, _)| (*name).to_owned()))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// Every file for `name`. The project's comes before the developer's, and that before the built-in one.
    pub(super) fn files_named(&self, kind: &Kind, name: &str) -> Result<Vec<Source>> {
        let path = format!("{}s/{name}.toml", kind.noun);
        let built_in = kind.built_in.iter().find(|(known, _)| *known == name);
        let found = [
            self.project_files.trusted(&path).cloned(),
            Source::read_if_present(&self.config.join(&path))?,
            built_in.map(|(_, text)| Source::new(format!("built-in {name}.toml"), text)),
        ];
        Ok(found.into_iter().flatten().collect())
    }

    /// The first file for `name` that is not among `heirs`, so that each can extend the next.
    /// `heirs` are the files that are being read on the way to this one.
    pub(super) fn next_file(&self, kind: &Kind, name: &str, heirs: &[String]) -> Result<Source> {
        let noun = kind.noun;
        values::name(&format!("the name of a{} {noun}", if noun == "agent" { "n" } else { "" }), name)?;
        let path = format!("{noun}s/{name}.toml");
        let found = self.files_named(kind, name)?;
        if let Some(source) = found.iter().find(|source| !heirs.iter().any(|heir| heir == source.name())) {
            return Ok(source.clone());
        }
        if !found.is_empty() {
            return Err(Error::usage(format!("{noun}s extend each other in a circle, which comes back to {name}"))
                .hint("let one of them extend a built-in one"));
        }
        let error = Error::usage(format!("no {noun} \"{name}\""));
        Err(match self.project_files.warning().filter(|_| self.project_files.files.contains_key(&path)) {
            Some(warning) => error.hint(warning),
            None => error
                .suggest(name, &self.names(kind))
                .hint(format!("your own {noun}s are files in {}", self.config.join(format!("{noun}s")).display())),
        })
    }
}
