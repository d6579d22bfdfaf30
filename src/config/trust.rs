//! A project's own `.checkrein/` files. They came with the project, so they count only as the developer last saw them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::places::Places;
use super::source::Source;
use crate::domain::change::Digest;
use crate::domain::text;
use crate::error::{Attempt, Error, Result};

pub const DEFAULTS: &str = "project.toml";

/// Read once, so that what is used is what was compared.
pub struct ProjectFiles {
    project: PathBuf,
    record: PathBuf,
    /// By their path below `.checkrein/`.
    pub files: BTreeMap<String, Result<Source>>,
    pinned: Option<BTreeMap<String, Digest>>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    project: String,
    files: BTreeMap<String, Digest>,
}

impl ProjectFiles {
    /// Nothing that a project holds can make this fail.
    pub fn read(places: &Places, project: &Path) -> Self {
        let folder = project.join(".checkrein");
        let listed = ["roles", "agents"].into_iter().flat_map(|inner| {
            let entries = fs::read_dir(folder.join(inner)).into_iter().flatten().flatten();
            entries.map(move |entry| format!("{inner}/{}", entry.file_name().to_string_lossy()))
        });
        let read = |name: String| {
            let path = folder.join(&name);
            let source =
                match path.symlink_metadata().ok()?.is_file() {
                    true => Source::read(&path),
                    false => Err(Error::usage(format!("{} is not a plain file", path.display()))
                        .hint("put the text itself there")),
                };
            Some((name, source))
        };
        let files =
            listed.chain([DEFAULTS.to_owned()]).filter(|name| name.ends_with(".toml")).filter_map(read).collect();
        let name = Digest::of(project.as_os_str().as_encoded_bytes()).short();
        let record = places.config.join("trusted").join(format!("{name}.toml"));
        let pinned = fs::read_to_string(&record).ok().and_then(|text| toml::from_str::<Record>(&text).ok());
        let pinned = pinned.filter(|record| Path::new(&record.project) == project).map(|record| record.files);
        Self { project: project.to_owned(), record, files, pinned }
    }

    /// They count together or not at all: one that is removed or added changes what the others mean.
    pub fn are_trusted(&self) -> bool {
        self.pinned.is_some() && self.changed().is_empty()
    }

    pub fn trusted(&self, name: &str) -> Option<&Source> {
        self.files.get(name).filter(|_| self.are_trusted())?.as_ref().ok()
    }

    /// The files that are not as they were pinned.
    pub fn changed(&self) -> Vec<&str> {
        let now = |name: &String| Some(Digest::of(self.files.get(name)?.as_ref().ok()?.text().as_bytes()));
        let then = |name: &String| self.pinned.as_ref()?.get(name).copied();
        let gone = self.pinned.iter().flat_map(BTreeMap::keys).filter(|name| !self.files.contains_key(*name));
        self.files
            .keys()
            .filter(|name| now(name).is_none() || now(name) != then(name))
            .chain(gone)
            .map(String::as_str)
            .collect()
    }

    /// What to tell the developer, if there are files that do not count.
    pub fn warning(&self) -> Option<String> {
        let why = match self.pinned {
            _ if self.files.is_empty() || self.are_trusted() => return None,
            Some(_) => format!("{} changed since you trusted them", text::some_of(&self.changed())),
            None => "you have not trusted them".into(),
        };
        Some(format!("the project's .checkrein/ files do not count, because {why}; review them with `checkrein trust`"))
    }

    /// As they would be once trusted.
    pub fn assume_trusted(&mut self) -> Result<()> {
        let digest = |(name, source): (&String, &Result<Source>)| {
            Ok((name.clone(), Digest::of(source.as_ref().map_err(Error::clone)?.text().as_bytes())))
        };
        self.pinned = Some(self.files.iter().map(digest).collect::<Result<_>>()?);
        Ok(())
    }

    pub fn pin(&mut self) -> Result<()> {
        self.assume_trusted()?;
        let record = Record {
            project: self.project.to_string_lossy().into_owned(),
            files: self.pinned.clone().unwrap_or_default(),
        };
        let text = toml::to_string(&record).cannot("record the trust")?;
        let write = || {
            fs::create_dir_all(self.record.parent().unwrap_or(&self.record))
                .and_then(|()| fs::write(&self.record, text))
        };
        write().cannot(format_args!("write {}", self.record.display()))
    }

    pub fn revoke(&self) -> Result<()> {
        if self.record.exists() {
            fs::remove_file(&self.record).cannot(format_args!("remove {}", self.record.display()))
        } else {
            Ok(())
        }
    }
}
