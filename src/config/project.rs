//! Finds a project's directory, checks that a task may use it, and follows it when it is renamed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::file::source::{self, TomlSource};
use super::paths::Paths;
use super::{answers, notes, trust};
use crate::error::{Error, ErrorContext, Result};

/// Returns the project's directory. That is `chosen` (the `-C` flag) if it is given, else the git root above the
/// current directory, else the current directory.
pub fn find(chosen: Option<&Path>) -> Result<PathBuf> {
    if let Some(chosen) = chosen {
        let unusable =
            |why: String| Error::usage(format!("-C {}: {why}", chosen.display())).hint("give the project's directory");
        let project = chosen.canonicalize().map_err(|error| unusable(error.to_string()))?;
        return if project.is_dir() { Ok(project) } else { Err(unusable("not a directory".into())) };
    }
    let current = std::env::current_dir().cannot("read the current directory")?;
    Ok(current.ancestors().find(|directory| directory.join(".git").exists()).unwrap_or(&current).to_owned())
}

/// Returns the current directory relative to `project`, if it is below the project's root and outside `.git`.
pub fn current_subdirectory(project: &Path) -> Option<String> {
    let current = std::env::current_dir().ok()?;
    let relative = current.strip_prefix(project).ok().filter(|relative| !relative.starts_with(".git"))?;
    Some(relative.to_str()?.to_owned()).filter(|relative| !relative.is_empty())
}

/// Refuses a project that would expose the user's home, a system directory or checkrein's own files to a sandbox.
pub fn check_usable(project: &Path, home: Option<&Path>, paths: &Paths) -> Result<()> {
    let refuse =
        |why: &str, fix: &str| Err(Error::usage(format!("{} cannot be a project: {why}", project.display())).hint(fix));
    let use_another_directory = "change to the project's own directory, or name it with -C DIR";
    let system_directories = ["/", "/bin", "/etc", "/lib", "/opt", "/run", "/tmp", "/usr", "/var", "/var/tmp"];
    if project.to_str().is_none() {
        refuse("its path is not UTF-8", "rename the directory")
    } else if home.and_then(|home| home.canonicalize().ok()).is_some_and(|home| home.starts_with(project)) {
        refuse("a task would see all of your home directory", use_another_directory)
    } else if system_directories.iter().any(|directory| project == Path::new(directory))
        || project.starts_with("/proc")
        || project.starts_with("/sys")
    {
        refuse("it is a system directory", use_another_directory)
    } else if [&paths.state, &paths.config].iter().any(|own| own.starts_with(project) || project.starts_with(own)) {
        refuse(
            "it overlaps checkrein's own state or config directory",
            "set CHECKREIN_HOME to a directory outside the project",
        )
    } else {
        Ok(())
    }
}

/// Returns an id for the directory that survives a rename: its inode number and its creation time.
///
/// Returns `None` if the directory is gone, or if its file system does not record creation times. An inode number alone
/// is not enough, because the file system soon reuses it for another directory.
pub fn id(project: &Path) -> Option<String> {
    let metadata = project.metadata().ok()?;
    let created = metadata.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
    Some(format!("{}-{}", metadata.ino(), created.as_nanos()))
}

/// Moves the user's trust, saved answers and notes for a project from its old path to its new path.
pub fn relocate_settings(paths: &Paths, from: &Path, to: &Path) -> Result<()> {
    trust::relocate(paths, from, to)?;
    for (path, table_name) in [(answers::path(paths), "answer"), (notes::path(paths), "note")] {
        let Some(source) = TomlSource::read_if_present(&path)? else { continue };
        let mut file: toml_edit::DocumentMut = source.text().parse().cannot(format_args!("read {}", path.display()))?;
        let Some(tables) = file.get_mut(table_name).and_then(|item| item.as_array_of_tables_mut()) else { continue };
        for table in tables.iter_mut() {
            if table.get("project").and_then(|item| item.as_str()) == from.to_str() {
                table["project"] = toml_edit::value(&*to.to_string_lossy());
            }
        }
        if file.to_string() != source.text() {
            source::write_atomically(&path, &file.to_string()).cannot(format_args!("write {}", path.display()))?;
        }
    }
    Ok(())
}
