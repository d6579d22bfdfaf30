//! Queueing task files as they appear in a directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode};
use notify::{EventKind, RecursiveMode, Watcher};

use super::add::{self, Added};
use crate::config::library::DefinitionLibrary;
use crate::config::task::{self, TaskFlags};
use crate::engine::Engine;
use crate::error::{Error, ErrorContext, Result};

/// A script may write a file in several goes, and the first half of a task is often a valid task.
const SETTLING: Duration = Duration::from_secs(1);

/// Returns only when the directory is gone. `tell` gets each task that is new, and each file that is bad.
pub fn watch(
    engine: &Engine,
    project: &Path,
    directory: &Path,
    mut tell: impl FnMut(&Path, Result<&Added>) -> Result<()>,
) -> Result<()> {
    let unusable = || {
        Error::usage(format!("{} is not a directory", directory.display()))
            .hint("give the directory in which task files will appear")
    };
    let directory = &directory.canonicalize().ok().filter(|real| real.is_dir()).ok_or_else(unusable)?;
    let (post, events) = channel();
    let mut watcher = notify::recommended_watcher(post).cannot("watch the directory")?;
    watcher.watch(directory, RecursiveMode::NonRecursive).cannot("watch the directory")?;
    let everything =
        || fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| (entry.path(), Instant::now()));
    let (mut changed, mut bad): (BTreeMap<PathBuf, Instant>, BTreeMap<PathBuf, String>) =
        (everything().collect(), BTreeMap::new());
    loop {
        changed.retain(|path, _| is_task_file(path));
        let timeout = changed.values().map(|at| SETTLING.saturating_sub(at.elapsed())).min().unwrap_or(Duration::MAX);
        match events.recv_timeout(timeout) {
            Ok(Ok(event)) if event.need_rescan() => changed.extend(everything()),
            Ok(Ok(event)) if matches!(event.kind, EventKind::Access(kind) if kind != AccessKind::Close(AccessMode::Write)) =>
                {}
            Ok(Ok(event)) => changed.extend(event.paths.into_iter().map(|path| (path, Instant::now()))),
            Ok(Err(_)) => changed.extend(everything()),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Error::host("the watch on the directory has ended")),
        }
        if !directory.is_dir() {
            return Err(Error::host(format!("{} is gone", directory.display())));
        }
        // One that is still open is passed over, and comes up again when it is closed.
        let settled = changed.extract_if(.., |_, at| at.elapsed() >= SETTLING).map(|(path, _)| path);
        let mut ready: BTreeSet<_> = settled.filter(|path| is_task_file(path) && !is_being_written(path)).collect();
        ready.iter().for_each(|path| drop(bad.remove(path)));
        let mut failures = BTreeMap::new();
        while let Some(path) = ready.pop_first() {
            let library = DefinitionLibrary::open(&engine.paths, project);
            match task::from_file(&path, &TaskFlags::default(), &library)
                .and_then(|draft| add::add(engine, &library, &[draft], &|_| false))
            {
                Ok(added) => {
                    (_, _) = (failures.remove(&path), bad.remove(&path));
                    for added in added.iter().filter(|added| added.is_new) {
                        tell(&path, Ok(added))?;
                        // One may have lacked only the task that it comes after.
                        ready.extend(
                            failures
                                .keys()
                                .chain(bad.keys())
                                .filter(|it| is_task_file(it) && !changed.contains_key(*it) && !is_being_written(it))
                                .cloned(),
                        );
                    }
                }
                Err(error) => drop(failures.insert(path, error)),
            }
        }
        for (path, error) in failures {
            if bad.insert(path.clone(), error.message.clone()).as_ref() != Some(&error.message) {
                tell(&path, Err(error))?;
            }
        }
    }
}

/// An empty one has not been written yet.
fn is_task_file(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden
        && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"))
        && path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
}

/// As far as the developer's own processes go. The mode of a descriptor's link says how it was opened.
fn is_being_written(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut descriptors =
        processes.flat_map(|process| fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten());
    descriptors.any(|it| {
        fs::read_link(it.path()).is_ok_and(|open| open == path)
            && it.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
    })
}
