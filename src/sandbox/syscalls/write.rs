//! Reading a held call that would write, delete or rename a file.

use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, c_long};

use super::caller::{Caller, Found};
use super::listener::Call;
use crate::workspace::tree::Kind;

/// The same number on every architecture, and newer than the libc crate's lists.
const FCHMODAT2: c_long = 452;

/// Each call, and which argument holds its open flags if only some opens matter.
#[cfg(target_arch = "x86_64")]
const OLD_CALLS: &[(c_long, Option<u32>)] = &[
    (libc::SYS_open, Some(1)),
    (libc::SYS_creat, None),
    (libc::SYS_unlink, None),
    (libc::SYS_rename, None),
    (libc::SYS_link, None),
    (libc::SYS_symlink, None),
    (libc::SYS_chmod, None),
];
#[cfg(not(target_arch = "x86_64"))]
const OLD_CALLS: &[(c_long, Option<u32>)] = &[];

#[cfg(target_arch = "x86_64")]
const RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
const RENAMEAT: c_long = 38;

const CALLS: [(c_long, Option<u32>); 9] = [
    (libc::SYS_openat, Some(2)),
    (libc::SYS_truncate, None),
    (libc::SYS_unlinkat, None),
    (RENAMEAT, None),
    (libc::SYS_renameat2, None),
    (libc::SYS_linkat, None),
    (libc::SYS_symlinkat, None),
    (libc::SYS_fchmodat, None),
    (FCHMODAT2, None),
];

pub(super) const WRITING: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;

pub(super) fn trapped_calls() -> impl Iterator<Item = (c_long, Option<u32>)> {
    CALLS.into_iter().chain(OLD_CALLS.iter().copied())
}

/// Paths are absolute, as the sandbox sees them, with links followed as far as the call would.
pub enum Write {
    Put(PathBuf),
    Delete(PathBuf),
    Rename { from: PathBuf, to: PathBuf, is_directory: bool, exchanges: bool },
}

impl Write {
    /// `None` for a call that is bound to fail, that alters no file, or that cannot be read.
    pub fn read(call: &Call) -> Option<Self> {
        let mut reader = Reader(Caller::of(call));
        let [a, b, c, d, e, _] = call.data.args;
        let here = AT_FDCWD as u64;
        match c_long::from(call.data.nr) {
            libc::SYS_openat => reader.open(a, b, c as i32),
            libc::SYS_truncate => reader.open(here, a, libc::O_WRONLY),
            libc::SYS_fchmodat | FCHMODAT2 => reader.open(a, b, libc::O_WRONLY),
            libc::SYS_unlinkat => reader.delete(a, b),
            RENAMEAT => reader.rename([a, b], [c, d], 0),
            libc::SYS_renameat2 => reader.rename([a, b], [c, d], e as u32),
            libc::SYS_linkat => reader.create(c, d),
            libc::SYS_symlinkat => reader.create(b, c),
            #[cfg(target_arch = "x86_64")]
            old => match old {
                libc::SYS_open => reader.open(here, a, b as i32),
                libc::SYS_creat => reader.open(here, a, libc::O_CREAT),
                libc::SYS_chmod => reader.open(here, a, libc::O_WRONLY),
                libc::SYS_unlink => reader.delete(here, a),
                libc::SYS_rename => reader.rename([here, a], [here, b], 0),
                libc::SYS_link | libc::SYS_symlink => reader.create(here, b),
                _ => None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }
}

struct Reader(Caller);

impl Reader {
    fn open(&mut self, from: u64, path: u64, flags: i32) -> Option<Write> {
        let (creates, is_exclusive) =
            (flags & libc::O_CREAT != 0, flags & libc::O_CREAT != 0 && flags & libc::O_EXCL != 0);
        match self.locate([from, path], flags & libc::O_NOFOLLOW == 0 && !is_exclusive)? {
            (path, Some(Kind::File)) if !is_exclusive => Some(Write::Put(path)),
            (path, None) if creates => Some(Write::Put(path)),
            _ => None,
        }
    }

    fn create(&mut self, from: u64, path: u64) -> Option<Write> {
        self.open(from, path, libc::O_CREAT | libc::O_EXCL)
    }

    /// Only an empty directory can be removed, and those are no part of a change.
    fn delete(&mut self, from: u64, path: u64) -> Option<Write> {
        let (path, kind) = self.locate([from, path], false)?;
        (kind? != Kind::Directory).then_some(Write::Delete(path))
    }

    fn rename(&mut self, from: [u64; 2], to: [u64; 2], flags: u32) -> Option<Write> {
        let ((from, kind), (to, there)) = (self.locate(from, false)?, self.locate(to, false)?);
        let is_refused = from == to || (there.is_some() && flags & libc::RENAME_NOREPLACE != 0);
        let exchanges = flags & libc::RENAME_EXCHANGE != 0;
        let is_directory = kind? == Kind::Directory || (exchanges && there == Some(Kind::Directory));
        (!is_refused).then_some(Write::Rename { from, to, is_directory, exchanges })
    }

    /// Where the path leads, and what is there now.
    fn locate(&mut self, [from, path]: [u64; 2], follows: bool) -> Option<(PathBuf, Option<Kind>)> {
        let path = self.0.path(path).ok().filter(|path| path != Path::new("/dev/null"))?;
        let mut path = self.0.absolute(from as i32, &path).ok()?;
        for _ in 0..8 {
            let directory = || match self.0.find(path.parent()?, true).ok()? {
                Found::At(directory, Kind::Directory) => Some(directory),
                _ => None,
            };
            match self.0.find(&path, follows).ok()? {
                Found::At(path, kind) => return Some((path, Some(kind))),
                Found::Nothing(_) => return Some((directory()?.join(path.file_name()?), None)),
                // Writing through a link that leads nowhere makes its target.
                Found::Unknown => path = directory()?.join(self.0.link_target(&path)?),
            }
        }
        None
    }
}
