//! A project's own `.checkrein/` files. They came with the project, so they count only as the developer last saw them.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::source::{self, Source};
use super::paths::Paths;
use crate::domain::change::Digest;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};

pub const DEFAULTS: &str = "project.toml";

/// Read once, so that what is used is what was compared.
pub struct ProjectFiles {
    project: PathBuf,
    record: PathBuf,
    /// As they are on disk, by their path below `.checkrein/`.
    pub files: BTreeMap<String, Result<Source>>,
    /// The digests of the files as they were last trusted.
    pinned: Option<BTreeMap<String, Digest>>,
    /// The files as they were last trusted. These are the ones that count. A record may lack their texts.
    in_force: Option<BTreeMap<String, Source>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    project: String,
    files: BTreeMap<String, Digest>,
    texts: Option<BTreeMap<String, String>>,
}

impl ProjectFiles {
    /// Nothing that a project holds can make this fail. A file or directory that cannot be read counts as changed.
    pub fn read(paths: &Paths, project: &Path) -> Self {
        let directory = project.join(".checkrein");
        let listed = ["roles", "agents"].into_iter().flat_map(|inner| {
            let entries = fs::read_dir(directory.join(inner)).into_iter().flatten().flatten();
            entries.map(move |entry| format!("{inner}/{}", entry.file_name().to_string_lossy()))
        });
        let read = |name: String| {
            let path = directory.join(&name);
            let source = match path.symlink_metadata() {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return None,
                Ok(file) if !file.is_file() => {
                    Err(Error::usage(format!("{} is not a plain file", path.display()))
                        .hint("put the text itself there"))
                }
                _ => Source::read(&path),
            };
            Some((name, source))
        };
        let files =
            listed.chain([DEFAULTS.to_owned()]).filter(|name| name.ends_with(".toml")).filter_map(read).collect();
        let mut this = Self {
            project: project.to_owned(),
            record: record_path(paths, project),
            files,
            pinned: None,
            in_force: None,
        };
        if let Some(record) = Record::read(&this.record, project) {
            let as_source = |(name, text): (String, String)| {
                (name.clone(), Source::new(directory.join(name).display().to_string(), &text))
            };
            this.in_force = record.texts.map(|texts| texts.into_iter().map(as_source).collect());
            this.pinned = Some(record.files);
        }
        if this.in_force.is_none() && this.are_trusted() && !this.files.is_empty() {
            // A record from an earlier release has only digests. If it cannot be completed now, it is at the next read.
            let _ = this.pin();
        }
        this
    }

    /// They count together or not at all: one that is removed or added changes what the others mean.
    pub fn are_trusted(&self) -> bool {
        self.pinned.is_some() && self.changed().is_empty()
    }

    /// Whether they were trusted once, and differ from that now.
    pub fn are_edited(&self) -> bool {
        self.pinned.is_some() && !self.are_trusted()
    }

    /// Whether a trusted version of them counts, which may be an earlier one than that on disk.
    pub fn are_in_force(&self) -> bool {
        self.in_force.is_some()
    }

    /// The file as it was last trusted.
    pub fn trusted(&self, name: &str) -> Option<&Source> {
        self.in_force.as_ref()?.get(name)
    }

    pub fn trusted_names(&self) -> impl Iterator<Item = &String> {
        self.in_force.iter().flat_map(BTreeMap::keys)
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

    /// The lines of a unified diff from the files that count to those on disk.
    pub fn diff(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for name in self.changed() {
            lines.push(format!("── .checkrein/{name}"));
            let before = self.trusted(name).map_or("", Source::text);
            let after = match self.files.get(name) {
                Some(Ok(source)) => source.text(),
                Some(Err(error)) => {
                    lines.push(error.one_line());
                    continue;
                }
                None => "",
            };
            let diff = similar::TextDiff::from_lines(before, after).unified_diff().context_radius(2).to_string();
            lines.extend(diff.lines().map(|line| line.replace('\t', "    ")));
        }
        lines
    }

    /// What to tell the developer, if the files on disk are not the ones that count.
    pub fn warning(&self) -> Option<String> {
        let changed = text::some_of(&self.changed());
        let what = match (self.are_edited(), self.are_in_force()) {
            (true, true) => format!("are used as you last trusted them, because {changed} changed since"),
            (true, false) => format!("do not count, because {changed} changed since you trusted them"),
            (false, _) if self.files.is_empty() || self.are_trusted() => return None,
            (false, _) => "do not count, because you have not trusted them".into(),
        };
        Some(format!("the project's .checkrein/ files {what}; review them with `checkrein trust`"))
    }

    /// Refuses to go on where a task would silently lose the checks and the role that the developer had trusted.
    pub fn check_in_force(&self) -> Result<()> {
        match self.warning().filter(|_| self.are_edited() && !self.are_in_force()) {
            Some(warning) => Err(Error::refused(warning)
                .hint("checkrein has no copy of them as they were, and starts no task without their checks and role")),
            None => Ok(()),
        }
    }

    /// As they would be once trusted.
    pub fn assume_trusted(&mut self) -> Result<()> {
        let sources = self.files.iter().map(|(name, source)| Ok((name.clone(), source.clone()?)));
        let sources: BTreeMap<String, Source> = sources.collect::<Result<_>>()?;
        self.pinned =
            Some(sources.iter().map(|(name, source)| (name.clone(), Digest::of(source.text().as_bytes()))).collect());
        self.in_force = Some(sources);
        Ok(())
    }

    pub fn pin(&mut self) -> Result<()> {
        self.assume_trusted()?;
        if self.files.is_empty() {
            return self.revoke();
        }
        let texts = self.in_force.iter().flatten().map(|(name, source)| (name.clone(), source.text().to_owned()));
        let record = Record {
            project: self.project.to_string_lossy().into_owned(),
            files: self.pinned.iter().flatten().map(|(name, digest)| (name.clone(), *digest)).collect(),
            texts: Some(texts.collect()),
        };
        record.write(&self.record)
    }

    pub fn revoke(&self) -> Result<()> {
        match fs::remove_file(&self.record) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.cannot(format_args!("remove {}", self.record.display())),
        }
    }
}

impl Record {
    /// `None` if the project has never been trusted. A record that cannot be read trusts no file, so every file counts as
    /// changed and no task starts without them.
    fn read(path: &Path, project: &Path) -> Option<Self> {
        let record = match fs::read_to_string(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return None,
            text => text.ok().and_then(|text| toml::from_str::<Self>(&text).ok()),
        };
        match record {
            Some(record) => (Path::new(&record.project) == project).then_some(record),
            None => Some(Self::default()),
        }
    }

    fn write(&self, path: &Path) -> Result<()> {
        let text = toml::to_string(self).cannot("record the trust")?;
        let write = || fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| source::replace(path, &text));
        write().cannot(format_args!("write {}", path.display()))
    }
}

/// Has a project that was renamed keep its trust, unless the developer has trusted it under the new name already.
pub(super) fn relocate(paths: &Paths, from: &Path, to: &Path) -> Result<()> {
    let (old, new) = (record_path(paths, from), record_path(paths, to));
    let Some(record) = Record::read(&old, from).filter(|_| !new.exists()) else { return Ok(()) };
    Record { project: to.to_string_lossy().into_owned(), ..record }.write(&new)?;
    fs::remove_file(&old).cannot(format_args!("remove {}", old.display()))
}

fn record_path(paths: &Paths, project: &Path) -> PathBuf {
    let name = Digest::of(project.as_os_str().as_encoded_bytes()).short();
    paths.config.join("trusted").join(format!("{name}.toml"))
}
