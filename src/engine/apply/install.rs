//! Tells the user which command to run after an apply has changed the project's dependencies.

use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::toolchains;
use crate::domain::change::Change;
use crate::domain::task::Task;
use crate::workspace::toolchains::install;

/// Returns a sentence that names the command, if `written` has a manifest or a lockfile. Call this once it is written.
pub fn advice(paths: &Paths, task: &Task, written: &Change) -> Option<String> {
    // This is only advice, and a broken definition is reported when a task is added.
    let toolchains = toolchains::load_all(&DefinitionLibrary::open(paths, &task.project)).ok()?;
    install::advice(&toolchains, &task.submitter, &task.project, written.files.iter().map(|file| &file.path))
}
