//! What a worker keeps from one run to the next: bases, git objects and the results of setups.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::Daemon;
use crate::domain::change::Digest;
use crate::os::lock::FileLock;
use crate::os::message;
use crate::workspace::base::{self, Base, BaseHolder};
use crate::workspace::git::ObjectStore;
use crate::workspace::mirror::objects;
use crate::workspace::project::Project;
use crate::workspace::remove::remove_tree;

/// What no run has used for this long is removed.
const KEEP: Duration = Duration::from_secs(14 * 86_400);

/// Keeps a base and its git objects from being removed.
pub struct BaseHold {
    pub stores: Vec<ObjectStore>,
    bases: PathBuf,
    holder: BaseHolder,
    _locks: Vec<FileLock>,
}

impl Drop for BaseHold {
    fn drop(&mut self) {
        // A hold that stays is released by a later clean-up, because its thread is gone.
        let _ = base::release_in(&self.bases, self.holder);
    }
}

/// Receives what `send_base` sends. The base is held in the name of the calling thread.
pub fn receive_base(daemon: &Daemon, stream: &UnixStream, project: &Project) -> io::Result<(Base, BaseHold)> {
    // Other runs wait for the locks that are held during a transfer, so one that has stalled is dropped.
    stream.set_read_timeout(Some(daemon.limits.lease * 2))?;
    let holder = BaseHolder::Process(rustix::thread::gettid().as_raw_nonzero().get());
    let base = Base::receive(stream, project, holder)?;
    let mut hold = BaseHold { stores: Vec::new(), bases: project.bases().into(), holder, _locks: Vec::new() };
    for inside in message::read::<Vec<PathBuf>>(stream)? {
        let directory =
            daemon.paths.state.join("objects").join(Digest::of(inside.as_os_str().as_encoded_bytes()).short());
        mark_used(&directory)?;
        let _transfer = FileLock::acquire(&directory.join("lock"))?;
        let is_unused = FileLock::try_acquire(&directory.join("in-use"))?.is_some();
        let host = directory.join("objects");
        objects::receive(stream, &host, is_unused)?;
        hold._locks.extend(FileLock::try_acquire_shared(&directory.join("in-use")));
        hold.stores.push(ObjectStore { host, inside });
    }
    stream.set_read_timeout(None)?;
    Ok((base, hold))
}

/// Returns the directory for the results of one setup command, as one project and role see it.
pub fn warm_directory(daemon: &Daemon, project: &Project, setup: &str, dir: &str) -> io::Result<PathBuf> {
    let key = Digest::of(format!("{}\0{setup}\0{dir}", project.bases().display()).as_bytes());
    let directory = daemon.paths.state.join("warm").join(key.short());
    mark_used(&directory).map(|()| directory)
}

fn mark_used(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    File::open(directory)?.set_modified(SystemTime::now())
}

/// Removes what is no longer needed. Whatever cannot be removed only takes up room until the next daemon ends.
pub fn clean_up(daemon: &Daemon) {
    let state = &daemon.paths.state;
    let entries =
        |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_live =
        |holder| matches!(holder, BaseHolder::Process(thread) if Path::new(&format!("/proc/{thread}")).exists());
    for bases in entries(daemon.paths.bases()) {
        let _ = base::clean_up(&bases, KEEP, is_live);
    }
    let is_stale = |path: &PathBuf| {
        path.metadata().and_then(|it| it.modified()).is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEEP))
    };
    for directory in entries(state.join("objects")).chain(entries(state.join("warm"))).filter(is_stale) {
        let _ = remove_tree(&directory);
    }
    let own_program = std::env::current_exe().ok();
    for program in
        entries(state.with_file_name("bin")).filter(|path| is_stale(path) && Some(path) != own_program.as_ref())
    {
        let _ = fs::remove_file(program);
    }
}
