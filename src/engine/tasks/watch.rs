//! Queues task files as they appear in a directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode};
use notify::{EventKind, RecursiveMode, Watcher};

use super::add::{self, AddedTask};
use crate::config::library::DefinitionLibrary;
use crate::config::task::{self, TaskFlags};
use crate::engine::Engine;
use crate::error::{Error, ErrorContext, Result};

/// How long a file must stay unchanged before it is read. A script may write a file in several steps, and the first
/// half of a task is often a valid task.
const DEBOUNCE: Duration = Duration::from_secs(1);

/// Watches `directory` until it is removed. `report` is called with each new task, and with the error of each invalid
/// file.
pub fn watch(
    engine: &Engine,
    project: &Path,
    directory: &Path,
    mut report: impl FnMut(&Path, Result<&AddedTask>) -> Result<()>,
) -> Result<()> {
    let unusable = || {
        Error::usage(format!("{} is not a directory", directory.display()))
            .hint("give the directory in which task files will appear")
    };
    let directory = &directory.canonicalize().ok().filter(|real| real.is_dir()).ok_or_else(unusable)?;
    let (sender, events) = channel();
    let mut watcher = notify::recommended_watcher(sender).cannot("watch the directory")?;
    watcher.watch(directory, RecursiveMode::NonRecursive).cannot("watch the directory")?;
    let all_files =
        || fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| (entry.path(), Instant::now()));
    // The files that have changed and have not been read yet, each with the time of its last change.
    let mut changed: BTreeMap<PathBuf, Instant> = all_files().collect();
    // The files that could not be added, each with the error that was reported for it.
    let mut reported: BTreeMap<PathBuf, String> = BTreeMap::new();
    loop {
        changed.retain(|path, _| is_task_file(path));
        let timeout = changed.values().map(|at| DEBOUNCE.saturating_sub(at.elapsed())).min().unwrap_or(Duration::MAX);
        match events.recv_timeout(timeout) {
            Ok(Ok(event)) if event.need_rescan() => changed.extend(all_files()),
            Ok(Ok(event)) if is_read_only(event.kind) => {}
            Ok(Ok(event)) => changed.extend(event.paths.into_iter().map(|path| (path, Instant::now()))),
            Ok(Err(_)) => changed.extend(all_files()),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Error::host("the watch on the directory has ended")),
        }
        if !directory.is_dir() {
            return Err(Error::host(format!("{} is gone", directory.display())));
        }
        // A file that is still open is skipped, and gets another event when it is closed.
        let settled = changed.extract_if(.., |_, at| at.elapsed() >= DEBOUNCE).map(|(path, _)| path);
        let mut ready: BTreeSet<_> = settled.filter(|path| is_task_file(path) && !is_being_written(path)).collect();
        for path in &ready {
            reported.remove(path);
        }
        let mut failures = BTreeMap::new();
        while let Some(path) = ready.pop_first() {
            let library = DefinitionLibrary::open(&engine.paths, project);
            match task::from_file(&path, &TaskFlags::default(), &library)
                .and_then(|draft| add::add(engine, &library, &[draft], &|_| false))
            {
                Ok(added) => {
                    failures.remove(&path);
                    reported.remove(&path);
                    for added in added.iter().filter(|added| added.is_new) {
                        report(&path, Ok(added))?;
                        // A file may have failed only because it comes after this task, so the failed ones are tried
                        // again.
                        ready.extend(
                            failures
                                .keys()
                                .chain(reported.keys())
                                .filter(|failed| {
                                    is_task_file(failed) && !changed.contains_key(*failed) && !is_being_written(failed)
                                })
                                .cloned(),
                        );
                    }
                }
                Err(error) => drop(failures.insert(path, error)),
            }
        }
        for (path, error) in failures {
            if reported.insert(path.clone(), error.message.clone()).as_ref() != Some(&error.message) {
                report(&path, Err(error))?;
            }
        }
    }
}

/// Returns whether an event only says that a file was opened or read. Closing a file after writing is a change.
fn is_read_only(kind: EventKind) -> bool {
    matches!(kind, EventKind::Access(access) if access != AccessKind::Close(AccessMode::Write))
}

/// Returns whether `path` is a visible TOML file with contents. An empty file has not been written yet.
fn is_task_file(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden
        && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
        && path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
}

/// Returns whether any of the user's own processes has the file open for writing. The mode of a descriptor's link in
/// /proc shows how it was opened.
fn is_being_written(path: &Path) -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut descriptors =
        processes.flat_map(|process| fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten());
    descriptors.any(|descriptor| {
        fs::read_link(descriptor.path()).is_ok_and(|open| open == path)
            && descriptor.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
    })
}
