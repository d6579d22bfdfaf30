//! Explains a failure by the paths that exist on the host and not in the sandbox.
//!
//! The filter does not see reads, because holding them would slow every build. The evidence is therefore indirect: the
//! programs that could not be started, the paths in the end of the output, and what the project's manifests name.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::job::Job;
use crate::domain::path::normalize;
use crate::domain::text;
use crate::domain::toolchain::Toolchain;
use crate::policy::secrets;
use crate::sandbox::MountTable;
use crate::workspace::toolchains::{host_files, outside};

const EXAMINED_LINES: usize = 200;
const MAX_EXAMINED_WORDS: usize = 2000;
const MAX_NOTES: usize = 5;

/// Adds a note for each missing path. `programs` are the paths that failed to start, and `output` is what the failed
/// command printed.
pub fn note(job: &Job, mounts: &MountTable, programs: &[PathBuf], output: &str) {
    // The sandbox could not have been built without its toolchains.
    let Ok(toolchains) = job.toolchains() else { return };
    let task = &job.task;
    let home = task.submitter.home().unwrap_or(Path::new("/"));
    let mut missing: BTreeMap<PathBuf, (&str, String)> = BTreeMap::new();
    for dependency in outside::find(toolchains, &task.submitter, &task.project, |path| mounts.shows(path)) {
        let source = dependency.named_by.strip_prefix(&task.project).unwrap_or(&dependency.named_by);
        let key = if dependency.is_written { "files.overlay" } else { "files.host" };
        let relation = if dependency.is_workspace { "refers to a package of the workspace" } else { "refers to" };
        missing.insert(dependency.path, (key, format!("{} {relation}", source.display())));
    }

    let directory = task.checks_directory();
    let output = text::last_lines(output, EXAMINED_LINES);
    let in_output = paths_in(&output).map(|word| normalize(&directory.join(task.submitter.expand(word))));
    for path in programs.iter().map(|path| normalize(path)).chain(in_output) {
        let Ok(real) = path.canonicalize() else { continue };
        // A link in the project is in the sandbox, so its target is what is missing.
        let path = if path.starts_with(&task.project) { real } else { path };
        if !mounts.has(&path) && !missing.keys().any(|known| path.starts_with(known)) {
            let is_device = path.metadata().is_ok_and(|metadata| metadata.file_type().is_char_device());
            missing.insert(path, (if is_device { "devices" } else { "files.host" }, "it looked for".into()));
        }
    }

    // An agent reads the notes, so they must not confirm where a secret is.
    let private =
        toolchains.iter().flat_map(Toolchain::private_paths).flat_map(|path| host_files(&task.submitter, path));
    let mut private: Vec<_> = private.map(|(path, _)| path).collect();
    private.extend([job.paths.state.clone(), job.paths.config.clone()]);
    missing.retain(|path, (key, _)| {
        (*key == "devices" || path.is_file() || path.is_dir())
            && !home.starts_with(path)
            && !secrets::is_secret_path(path, home)
            && !private.iter().any(|private| path.starts_with(private) || private.parent() == Some(path))
    });
    for (path, (key, why)) in missing.iter().take(MAX_NOTES) {
        let rule = toml::Value::from(task.submitter.rule_for_path(path, &task.project));
        job.record_run_note(format!(
            "the sandbox lacks {}, which {why}; to show it, add {rule} to {key} in the role {}",
            path.display(),
            task.role.name
        ));
    }
}

/// Returns the words of `output` that may be paths. A message often puts quotes around one, so a path with spaces is found
/// between those.
fn paths_in(output: &str) -> impl Iterator<Item = &str> {
    let lines = output.lines().rev();
    let words = lines.flat_map(|line| {
        let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).filter(|part| part.contains(' '));
        quoted.chain(line.split(|character: char| character.is_whitespace() || "'\"`‘’:;,=()[]<>".contains(character)))
    });
    let paths = words.filter(|word| word.contains('/')).map(|word| word.trim_end_matches('.'));
    paths.take(MAX_EXAMINED_WORDS)
}
