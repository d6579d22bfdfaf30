//! Converts a file between its form in the working tree and the form in which git stores and merges it.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::GitRepository;
use crate::domain::path::RelPath;
use crate::os::process::memory_file;
use crate::workspace::project::Project;

/// The conversion of line endings and of the encoding that the user's attributes and config choose for one file.
pub struct Conversion {
    repository: GitRepository,
    path: PathBuf,
    /// The object directory that git is given, so that nothing is written to the user's.
    objects: TempDir,
}

impl Conversion {
    /// Looks up the conversion of `path`. A file that is not text has one only if its encoding is named. A file with a
    /// filter has none, because its stored form may be a pointer or encrypted.
    pub fn of(project: &Project, path: &RelPath, is_text: bool) -> io::Result<Option<Self>> {
        let Some(repository) = GitRepository::around(project, path) else { return Ok(None) };
        let absolute = project.root.join(path.as_path());
        let path = Path::new(".").join(absolute.strip_prefix(&repository.work_tree).map_err(io::Error::other)?);
        let is_set = |name| repository.attribute(&path, name).map(|value| !matches!(&*value, "unspecified" | "unset"));
        if is_set("filter")? || !(is_text || is_set("working-tree-encoding")?) {
            return Ok(None);
        }
        let path = path.components().skip(1).collect();
        Ok(Some(Self { repository, path, objects: tempfile::tempdir()? }))
    }

    pub fn to_stored_form(&self, content: &[u8]) -> io::Result<Vec<u8>> {
        let id = self.git(&["hash-object", "-w", "--stdin", "--path"], true, content)?;
        self.git(&["cat-file", "blob", String::from_utf8_lossy(&id).trim()], false, &[])
    }

    pub fn to_working_form(&self, content: &[u8]) -> io::Result<Vec<u8>> {
        let id = self.git(&["hash-object", "-w", "--stdin", "--no-filters"], false, content)?;
        self.git(&["cat-file", "--filters", String::from_utf8_lossy(&id).trim(), "--path"], true, &[])
    }

    /// Runs git with `arguments`, which are followed by the file's path if `takes_path` is set.
    fn git(&self, arguments: &[&str], takes_path: bool, input: &[u8]) -> io::Result<Vec<u8>> {
        let mut git = self.repository.command(None);
        git.env("GIT_OBJECT_DIRECTORY", self.objects.path()).args(["-c", "core.safecrlf=false"]);
        git.args(arguments).args(takes_path.then_some(&self.path)).stdin(memory_file(input)?);
        self.repository.output(git).map_err(io::Error::other)
    }
}
