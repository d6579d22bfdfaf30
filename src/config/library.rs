//! Finds the files that define roles, agents, toolchains, forges and themes.
//!
//! A name is looked up in the project's trusted `.checkrein/` files, then in the user's config directory, and then
//! among the built-in definitions.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::file::source::TomlSource;
use super::file::values;
use super::paths::Paths;
use super::trust::ProjectFiles;
use super::{agent, forges, role, task, toolchains};
use crate::error::{Error, Result};

/// The roles, agents, toolchains, forges and themes that are available in one project.
pub struct DefinitionLibrary {
    /// The user's config directory.
    config: PathBuf,
    pub project: PathBuf,
    pub project_files: ProjectFiles,
}

/// One kind of definition that is looked up by name: roles, agents, toolchains, forges or themes.
pub struct DefinitionKind {
    /// The singular noun for messages, such as `role`. The directory of definitions is named by the plural.
    pub noun: &'static str,
    /// The name and the TOML text of each definition that is compiled into the program.
    pub built_in: &'static [(&'static str, &'static str)],
}

impl DefinitionLibrary {
    pub fn open(paths: &Paths, project: &Path) -> Self {
        Self {
            config: paths.config.clone(),
            project: project.to_owned(),
            project_files: ProjectFiles::read(paths, project),
        }
    }

    /// Validates the project's files as they were when the library was opened, and then records them as trusted.
    pub fn trust(&mut self) -> Result<()> {
        self.project_files.assume_trusted()?;
        for name in self.project_files.trusted_names() {
            self.check_project_file(name)?;
        }
        self.project_files.save_trust()
    }

    /// Validates one trusted project file. `name` is the file's path below `.checkrein/`.
    pub fn check_project_file(&self, name: &str) -> Result<()> {
        match (name.trim_end_matches(".toml").split_once('/'), self.project_files.trusted(name)) {
            (Some(("roles", role)), _) => role::load(self, role).map(drop),
            (Some(("agents", agent)), _) => agent::load(self, agent).map(drop),
            (Some(("toolchains", name)), _) => toolchains::load(self, name).map(drop),
            (Some(("forges", name)), _) => forges::load(self, name).map(drop),
            (_, Some(source)) => task::check_defaults(source, self),
            (_, None) => Ok(()),
        }
    }

    /// Returns the sorted names of all definitions of one kind, for lists and suggestions.
    ///
    /// A directory that cannot be read is skipped here. Loading a definition by its name reports that error.
    pub fn names(&self, kind: &DefinitionKind) -> Vec<String> {
        let directory = format!("{}s/", kind.noun);
        let mut file_names = Vec::new();
        if let Ok(entries) = std::fs::read_dir(self.config.join(&directory)) {
            file_names.extend(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()));
        }
        for path in self.project_files.trusted_names() {
            if let Some(file_name) = path.strip_prefix(&directory) {
                file_names.push(file_name.to_owned());
            }
        }
        let valid_name = |file_name: &String| values::name("", file_name.strip_suffix(".toml")?).ok();
        let mut names: BTreeSet<String> = file_names.iter().filter_map(valid_name).collect();
        names.extend(kind.built_in.iter().map(|(name, _)| (*name).to_owned()));
        names.into_iter().collect()
    }

    /// Returns every file that defines `name`, in this order: the project's, the user's, and the built-in one.
    pub(super) fn files_named(&self, kind: &DefinitionKind, name: &str) -> Result<Vec<TomlSource>> {
        let path = format!("{}s/{name}.toml", kind.noun);
        let built_in = kind.built_in.iter().find(|(known, _)| *known == name);
        let found = [
            self.project_files.trusted(&path).cloned(),
            TomlSource::read_if_present(&self.config.join(&path))?,
            built_in.map(|(_, text)| TomlSource::new(format!("built-in {name}.toml"), text)),
        ];
        Ok(found.into_iter().flatten().collect())
    }

    /// Returns the first file that defines `name` and is not in `visited`.
    ///
    /// `visited` names the files whose `extends` led here. Skipping them lets a file extend a definition of its own
    /// name.
    pub(super) fn next_file(&self, kind: &DefinitionKind, name: &str, visited: &[String]) -> Result<TomlSource> {
        let noun = kind.noun;
        let article = if noun == "agent" { "an" } else { "a" };
        values::name(&format!("the name of {article} {noun}"), name)?;
        let path = format!("{noun}s/{name}.toml");
        let found = self.files_named(kind, name)?;
        if let Some(source) = found.iter().find(|source| !visited.iter().any(|seen| seen == source.name())) {
            return Ok(source.clone());
        }
        if !found.is_empty() {
            return Err(Error::usage(format!("{noun}s extend each other in a circle, which comes back to {name}"))
                .hint("let one of them extend a built-in one"));
        }
        let error = Error::usage(format!("no {noun} \"{name}\""));
        // The project may have the file, although the user has not trusted it.
        if self.project_files.files.contains_key(&path)
            && let Some(warning) = self.project_files.warning()
        {
            return Err(error.hint(warning));
        }
        let directory = self.config.join(format!("{noun}s"));
        Err(error
            .suggest(name, &self.names(kind))
            .hint(format!("your own {noun}s are files in {}", directory.display())))
    }
}
