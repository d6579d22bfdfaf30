//! Tracks whether the user trusts a project's `.checkrein/` files.
//!
//! These files come with the project, which may be hostile. checkrein therefore uses them only in the version that the
//! user last reviewed with `checkrein trust`. A trust record in the config directory holds that version.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::source::{self, TomlSource};
use super::paths::Paths;
use crate::domain::change::Digest;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};

/// The name of the file in `.checkrein/` that holds the project's defaults for tasks.
pub const DEFAULTS_FILE: &str = "project.toml";

/// A project's `.checkrein/` files, both as they are on disk and as they were last trusted.
///
/// The files are read only once, so that they cannot change between the comparison and their use.
pub struct ProjectFiles {
    project: PathBuf,
    /// The path of the project's trust record.
    record_path: PathBuf,
    /// The files as they are on disk, by their path below `.checkrein/`.
    pub files: BTreeMap<String, Result<TomlSource>>,
    /// The digests of the files as they were last trusted. `None` means that the project was never trusted.
    trusted_digests: Option<BTreeMap<String, Digest>>,
    /// The files as they were last trusted, which are the versions that tasks use. `None` means that the project was
    /// never trusted, or that its trust record has no texts.
    trusted_sources: Option<BTreeMap<String, TomlSource>>,
}

/// The stored form of a project's trust: the digest and the text of each file that the user reviewed.
#[derive(Default, Serialize, Deserialize)]
struct TrustRecord {
    project: String,
    files: BTreeMap<String, Digest>,
    /// The text of each file. A record that an earlier release wrote has no texts.
    texts: Option<BTreeMap<String, String>>,
}

impl ProjectFiles {
    /// Reads the project's files and its trust record. Nothing in the project can make this fail: a file or directory
    /// that cannot be read counts as changed.
    pub fn read(paths: &Paths, project: &Path) -> Self {
        let directory = project.join(".checkrein");
        let mut names = vec![DEFAULTS_FILE.to_owned()];
        for subdirectory in ["roles", "agents", "toolchains", "forges"] {
            let Ok(entries) = fs::read_dir(directory.join(subdirectory)) else { continue };
            for entry in entries.flatten() {
                names.push(format!("{subdirectory}/{}", entry.file_name().to_string_lossy()));
            }
        }
        let mut files = BTreeMap::new();
        for name in names.into_iter().filter(|name| name.ends_with(".toml")) {
            let path = directory.join(&name);
            let source = match path.symlink_metadata() {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => continue,
                Ok(metadata) if !metadata.is_file() => {
                    Err(Error::usage(format!("{} is not a plain file", path.display()))
                        .hint("replace it with a regular file"))
                }
                _ => TomlSource::read(&path),
            };
            files.insert(name, source);
        }
        let mut project_files = Self {
            project: project.to_owned(),
            record_path: record_path(paths, project),
            files,
            trusted_digests: None,
            trusted_sources: None,
        };
        if let Some(record) = TrustRecord::read(&project_files.record_path, project) {
            let as_source = |(name, text): (String, String)| {
                (name.clone(), TomlSource::new(directory.join(name).display().to_string(), &text))
            };
            project_files.trusted_sources = record.texts.map(|texts| texts.into_iter().map(as_source).collect());
            project_files.trusted_digests = Some(record.files);
        }
        if project_files.trusted_sources.is_none() && project_files.are_trusted() && !project_files.files.is_empty() {
            // A record from an earlier release has only digests, so add the texts. If that fails, the next read tries
            // again.
            let _ = project_files.save_trust();
        }
        project_files
    }

    /// Returns whether all the files on disk are as the user last trusted them. They are trusted together or not at
    /// all, because adding or removing one file changes what the others mean.
    pub fn are_trusted(&self) -> bool {
        self.trusted_digests.is_some() && self.changed().is_empty()
    }

    /// Returns whether the user once trusted the files, and they have changed since.
    pub fn are_edited(&self) -> bool {
        self.trusted_digests.is_some() && !self.are_trusted()
    }

    /// Returns whether tasks use a trusted version of the files. That version may be older than the one on disk.
    pub fn has_trusted_version(&self) -> bool {
        self.trusted_sources.is_some()
    }

    /// Returns the last trusted version of the file `name`, which is a path below `.checkrein/`.
    pub fn trusted(&self, name: &str) -> Option<&TomlSource> {
        self.trusted_sources.as_ref()?.get(name)
    }

    /// Returns the path below `.checkrein/` of each file that has a trusted version.
    pub fn trusted_names(&self) -> impl Iterator<Item = &String> {
        self.trusted_sources.iter().flat_map(BTreeMap::keys)
    }

    /// Returns the names of the files that were added, edited or removed since the user last trusted them. A file that
    /// cannot be read is included.
    pub fn changed(&self) -> Vec<&str> {
        let mut changed = Vec::new();
        for (name, source) in &self.files {
            let trusted_digest = self.trusted_digests.as_ref().and_then(|digests| digests.get(name));
            let is_unchanged =
                source.as_ref().is_ok_and(|source| trusted_digest == Some(&Digest::of(source.text().as_bytes())));
            if !is_unchanged {
                changed.push(name.as_str());
            }
        }
        if let Some(digests) = &self.trusted_digests {
            let removed = digests.keys().filter(|name| !self.files.contains_key(*name));
            changed.extend(removed.map(String::as_str));
        }
        changed
    }

    /// Returns the lines of a unified diff from the trusted files to the files on disk.
    pub fn diff(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for name in self.changed() {
            lines.push(format!("── .checkrein/{name}"));
            let before = self.trusted(name).map_or("", TomlSource::text);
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

    /// Returns a warning for the user if tasks do not use the files as they are on disk.
    pub fn warning(&self) -> Option<String> {
        let changed = text::short_list(&self.changed());
        let what = match (self.are_edited(), self.has_trusted_version()) {
            (true, true) => format!("are used as you last trusted them, because {changed} changed since"),
            (true, false) => format!("are ignored, because {changed} changed since you trusted them"),
            (false, _) if self.files.is_empty() || self.are_trusted() => return None,
            (false, _) => "are ignored, because you have not trusted them".into(),
        };
        Some(format!("the project's .checkrein/ files {what}; review them with `checkrein trust`"))
    }

    /// Fails if the files have changed and checkrein has no copy of the trusted version. A task would otherwise
    /// silently lose the checks and the role that the user had trusted.
    pub fn require_trusted_version(&self) -> Result<()> {
        if self.are_edited()
            && !self.has_trusted_version()
            && let Some(warning) = self.warning()
        {
            return Err(Error::refused(warning)
                .hint("checkrein has no copy of them as they were, and starts no task without their checks and role"));
        }
        Ok(())
    }

    /// Treats the files on disk as trusted, in memory only, so that they can be validated before the trust is saved.
    pub fn assume_trusted(&mut self) -> Result<()> {
        let sources = self.files.iter().map(|(name, source)| Ok((name.clone(), source.clone()?)));
        let sources: BTreeMap<String, TomlSource> = sources.collect::<Result<_>>()?;
        self.trusted_digests =
            Some(sources.iter().map(|(name, source)| (name.clone(), Digest::of(source.text().as_bytes()))).collect());
        self.trusted_sources = Some(sources);
        Ok(())
    }

    /// Trusts the files on disk, and writes the trust record. If the project has no files, the record is removed.
    pub fn save_trust(&mut self) -> Result<()> {
        self.assume_trusted()?;
        if self.files.is_empty() {
            return self.revoke();
        }
        let texts =
            self.trusted_sources.iter().flatten().map(|(name, source)| (name.clone(), source.text().to_owned()));
        let record = TrustRecord {
            project: self.project.to_string_lossy().into_owned(),
            files: self.trusted_digests.clone().unwrap_or_default(),
            texts: Some(texts.collect()),
        };
        record.write(&self.record_path)
    }

    /// Removes the trust record, so that tasks no longer use the project's files.
    pub fn revoke(&self) -> Result<()> {
        match fs::remove_file(&self.record_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.cannot(format_args!("remove {}", self.record_path.display())),
        }
    }
}

impl TrustRecord {
    /// Reads the record at `path`. Returns `None` if `project` has never been trusted.
    ///
    /// A damaged record is returned as one that trusts no file. Every file then counts as changed, and no task starts
    /// until the user trusts the files again.
    fn read(path: &Path, project: &Path) -> Option<Self> {
        let record = match fs::read_to_string(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return None,
            text => text.ok().and_then(|text| toml::from_str::<Self>(&text).ok()),
        };
        match record {
            Some(record) if Path::new(&record.project) == project => Some(record),
            Some(_) => None,
            None => Some(Self::default()),
        }
    }

    fn write(&self, path: &Path) -> Result<()> {
        let text = toml::to_string(self).cannot("record the trust")?;
        fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| source::write_atomically(path, &text))
            .cannot(format_args!("write {}", path.display()))
    }
}

/// Moves a renamed project's trust record to its new path, unless the user has already trusted the new path.
pub(super) fn relocate(paths: &Paths, from: &Path, to: &Path) -> Result<()> {
    let old = record_path(paths, from);
    let new = record_path(paths, to);
    let Some(record) = TrustRecord::read(&old, from) else { return Ok(()) };
    if new.exists() {
        return Ok(());
    }
    TrustRecord { project: to.to_string_lossy().into_owned(), ..record }.write(&new)?;
    fs::remove_file(&old).cannot(format_args!("remove {}", old.display()))
}

fn record_path(paths: &Paths, project: &Path) -> PathBuf {
    let name = Digest::of(project.as_os_str().as_encoded_bytes()).short();
    paths.config.join("trusted").join(format!("{name}.toml"))
}
