//! Which folder a task works on.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::places::Places;
use super::source::{self, Source};
use super::{answers, notes, trust};
use crate::error::{Attempt, Error, Result};

/// `chosen` if given; else the git root above the current folder; else the current folder.
pub fn find(chosen: Option<&Path>) -> Result<PathBuf> {
    if let Some(chosen) = chosen {
        let bad =
            |why: String| Error::usage(format!("-C {}: {why}", chosen.display())).hint("give the project's folder");
        let project = chosen.canonicalize().map_err(|error| bad(error.to_string()))?;
        return if project.is_dir() { Ok(project) } else { Err(bad("not a folder".into())) };
    }
    let current = std::env::current_dir().cannot("read the current folder")?;
    Ok(current.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&current).to_owned())
}

/// Refuses a project that would put the developer's home, or checkrein's own files, inside a sandbox.
pub fn check_usable(project: &Path, home: Option<&Path>, places: &Places) -> Result<()> {
    let refuse =
        |why: &str, fix: &str| Err(Error::usage(format!("{} cannot be a project: {why}", project.display())).hint(fix));
    let elsewhere = "change to the project's own folder, or name it with -C DIR";
    let system = ["/", "/bin", "/etc", "/lib", "/opt", "/run", "/tmp", "/usr", "/var", "/var/tmp"];
    if project.to_str().is_none() {
        refuse("its path is not UTF-8", "rename the folder")
    } else if home.and_then(|home| home.canonicalize().ok()).is_some_and(|home| home.starts_with(project)) {
        refuse("a task would see all of your home folder", elsewhere)
    } else if system.iter().any(|folder| project == Path::new(folder))
        || project.starts_with("/proc")
        || project.starts_with("/sys")
    {
        refuse("it is a system folder", elsewhere)
    } else if [&places.state, &places.config].iter().any(|own| own.starts_with(project) || project.starts_with(own)) {
        refuse(
            "it overlaps checkrein's own state or config folder",
            "set CHECKREIN_HOME to a folder outside the project",
        )
    } else {
        Ok(())
    }
}

/// The folder's inode and time of birth, which a rename keeps. `None` if the folder is gone, or if its file system does
/// not record that time: an inode alone is soon given to another folder.
pub fn id(project: &Path) -> Option<String> {
    let folder = project.metadata().ok()?;
    let born = folder.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
    Some(format!("{}-{}", folder.ino(), born.as_nanos()))
}

/// Moves what the developer has decided about a project over to its new path: trust, saved answers and notes.
pub fn relocate_settings(places: &Places, from: &Path, to: &Path) -> Result<()> {
    trust::relocate(places, from, to)?;
    for (path, tables) in [(answers::path(places), "answer"), (notes::path(places), "note")] {
        let Some(source) = Source::read_if_present(&path)? else { continue };
        let mut file: toml_edit::DocumentMut = source.text().parse().cannot(format_args!("read {}", path.display()))?;
        let tables = file.get_mut(tables).and_then(|item| item.as_array_of_tables_mut());
        for table in tables.into_iter().flat_map(|tables| tables.iter_mut()) {
            if table.get("project").and_then(|item| item.as_str()) == from.to_str() {
                table["project"] = toml_edit::value(&*to.to_string_lossy());
            }
        }
        if file.to_string() != source.text() {
            source::replace(&path, &file.to_string()).cannot(format_args!("write {}", path.display()))?;
        }
    }
    Ok(())
}
