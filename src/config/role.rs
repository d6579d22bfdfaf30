//! Finding a role by its name, and following what it extends.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::places::Places;
use super::role_file::RoleFile;
use super::source::Source;
use super::trust::ProjectFiles;
use super::values;
use crate::domain::role::Role;
use crate::error::{Error, Result};

pub const DEFAULT: &str = "coder";

const BUILT_IN: [(&str, &str); 4] = [
    ("careful", include_str!("../../roles/careful.toml")),
    (DEFAULT, include_str!("../../roles/coder.toml")),
    ("planner", include_str!("../../roles/planner.toml")),
    ("reviewer", include_str!("../../roles/reviewer.toml")),
];

/// The roles that a task in one project can name.
pub struct Roles {
    folder: PathBuf,
    pub project: PathBuf,
    pub project_files: ProjectFiles,
}

impl Roles {
    pub fn open(places: &Places, project: &Path) -> Self {
        Self {
            folder: places.config.join("roles"),
            project: project.to_owned(),
            project_files: ProjectFiles::read(places, project),
        }
    }

    pub fn names(&self) -> Vec<String> {
        let files = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let own = files.filter_map(|file| file.file_name().into_string().ok());
        let in_project = self.project_files.files.keys().filter(|_| self.project_files.are_trusted());
        let files = own.chain(in_project.filter_map(|path| Some(path.strip_prefix("roles/")?.to_owned())));
        let names = files.filter_map(|file| values::name("", file.strip_suffix(".toml")?).ok());
        names.chain(BUILT_IN.map(|(name, _)| name.to_owned())).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn load(&self, name: &str) -> Result<Role> {
        Ok(Role { name: name.into(), ..self.inherit(name, &mut Vec::new())? })
    }

    /// Reads a role that need not be in any folder of roles.
    pub fn read(&self, source: &Source) -> Result<Role> {
        self.build(source, &mut Vec::new())
    }

    /// The project's comes before the developer's, and that before the built-in one. Each can extend the next.
    /// `heirs` are the files that are being read on the way to this one.
    fn inherit(&self, name: &str, heirs: &mut Vec<String>) -> Result<Role> {
        values::name("a role's name", name)?;
        let in_project = self.project_files.trusted(&format!("roles/{name}.toml")).cloned();
        let own = Source::read_if_present(&self.folder.join(format!("{name}.toml")))?;
        let built_in = BUILT_IN
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, text)| Source::new(format!("built-in {name}.toml"), text));
        let found: Vec<Source> = [in_project, own, built_in].into_iter().flatten().collect();
        match found.iter().find(|source| !heirs.iter().any(|heir| heir == source.name())) {
            Some(source) => self.build(source, heirs),
            None if found.is_empty() => Err(self.missing(name)),
            None => Err(Error::usage(format!("roles extend each other in a circle, which comes back to {name}"))
                .hint(format!("let one of them extend \"{DEFAULT}\""))),
        }
    }

    fn build(&self, source: &Source, heirs: &mut Vec<String>) -> Result<Role> {
        let file = RoleFile::parse(source)?;
        heirs.push(source.name().into());
        let parent = match &file.extends {
            Some(parent) => source.convert(parent, |parent| self.inherit(parent, heirs))?,
            None if source.name() == format!("built-in {DEFAULT}.toml") => Role::default(),
            None => self.inherit(DEFAULT, heirs)?,
        };
        file.extend(parent, source, &self.project)
    }

    fn missing(&self, name: &str) -> Error {
        let error = Error::usage(format!("no role \"{name}\""));
        match self
            .project_files
            .warning()
            .filter(|_| self.project_files.files.contains_key(&format!("roles/{name}.toml")))
        {
            Some(warning) => error.hint(warning),
            None => error
                .suggest(name, &self.names())
                .hint(format!("your own roles are files in {}", self.folder.display())),
        }
    }
}
