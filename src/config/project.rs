//! Which folder a task works on.

use std::path::{Path, PathBuf};

use super::places::Places;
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
