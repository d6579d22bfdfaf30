//! Works out which file a held system call would write, delete or rename.

use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, c_long};

use super::caller::{CallingThread, PathLookup};
use super::listener::HeldSyscall;
use crate::workspace::tree::EntryKind;

/// The number of `fchmodat2`, which is the same on every architecture. The libc crate does not have it yet.
const FCHMODAT2: c_long = 452;

/// The trapped calls that only x86-64 has, in the same form as [`CALLS`].
#[cfg(target_arch = "x86_64")]
const LEGACY_CALLS: &[(c_long, Option<u32>)] = &[
    (libc::SYS_open, Some(1)),
    (libc::SYS_creat, None),
    (libc::SYS_unlink, None),
    (libc::SYS_rename, None),
    (libc::SYS_link, None),
    (libc::SYS_symlink, None),
    (libc::SYS_chmod, None),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_CALLS: &[(c_long, Option<u32>)] = &[];

#[cfg(target_arch = "x86_64")]
const RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
const RENAMEAT: c_long = 38;

/// The calls that the filter traps, which means that it holds them for the runner. An open comes with the index of its
/// flags argument, because only an open for writing is trapped.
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

/// How many symlinks in a row are followed to find a file that does not exist yet.
const MAX_DANGLING_LINKS: usize = 8;

/// An open with any of these flags may change a file.
pub(super) const WRITE_FLAGS: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;

pub(super) fn trapped_calls(holds_deletions: bool) -> impl Iterator<Item = (c_long, Option<u32>)> {
    let all = CALLS.into_iter().chain(LEGACY_CALLS.iter().copied());
    all.filter(move |(call, _)| holds_deletions || !is_deletion(*call))
}

fn is_deletion(call: c_long) -> bool {
    #[cfg(target_arch = "x86_64")]
    if call == libc::SYS_unlink {
        return true;
    }
    call == libc::SYS_unlinkat
}

/// The change that a system call would make to a file. Paths are absolute, as the sandbox sees them, with symlinks
/// followed as far as the call would follow them.
pub enum FileWrite {
    /// Creates the file, or changes its contents or its mode.
    Put(PathBuf),
    Delete(PathBuf),
    Rename {
        from: PathBuf,
        to: PathBuf,
        is_directory: bool,
        exchanges: bool,
    },
}

impl FileWrite {
    /// Returns `None` for a call that is bound to fail, that changes no file, or whose arguments cannot be read.
    pub fn read(call: &HeldSyscall) -> Option<Self> {
        let mut reader = WriteCallReader(CallingThread::new(call));
        // These are the call's arguments in order. A path is given as a directory descriptor and the address of a
        // string.
        let [arg0, arg1, arg2, arg3, arg4, _] = call.data.args;
        let cwd = AT_FDCWD as u64;
        match c_long::from(call.data.nr) {
            libc::SYS_openat => reader.open(arg0, arg1, arg2 as i32),
            libc::SYS_truncate => reader.open(cwd, arg0, libc::O_WRONLY),
            libc::SYS_fchmodat | FCHMODAT2 => reader.open(arg0, arg1, libc::O_WRONLY),
            libc::SYS_unlinkat => reader.delete(arg0, arg1),
            RENAMEAT => reader.rename([arg0, arg1], [arg2, arg3], 0),
            libc::SYS_renameat2 => reader.rename([arg0, arg1], [arg2, arg3], arg4 as u32),
            libc::SYS_linkat => reader.create(arg2, arg3),
            libc::SYS_symlinkat => reader.create(arg1, arg2),
            #[cfg(target_arch = "x86_64")]
            legacy => match legacy {
                libc::SYS_open => reader.open(cwd, arg0, arg1 as i32),
                libc::SYS_creat => reader.open(cwd, arg0, libc::O_CREAT),
                libc::SYS_chmod => reader.open(cwd, arg0, libc::O_WRONLY),
                libc::SYS_unlink => reader.delete(cwd, arg0),
                libc::SYS_rename => reader.rename([cwd, arg0], [cwd, arg1], 0),
                libc::SYS_link | libc::SYS_symlink => reader.create(cwd, arg1),
                _ => None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }
}

/// Turns the raw arguments of each kind of call into a [`FileWrite`].
struct WriteCallReader(CallingThread);

impl WriteCallReader {
    fn open(&mut self, dirfd: u64, path: u64, flags: i32) -> Option<FileWrite> {
        let creates = flags & libc::O_CREAT != 0;
        let is_exclusive = creates && flags & libc::O_EXCL != 0;
        let follows = flags & libc::O_NOFOLLOW == 0 && !is_exclusive;
        match self.locate([dirfd, path], follows)? {
            (path, Some(EntryKind::File)) if !is_exclusive => Some(FileWrite::Put(path)),
            (path, None) if creates => Some(FileWrite::Put(path)),
            _ => None,
        }
    }

    fn create(&mut self, dirfd: u64, path: u64) -> Option<FileWrite> {
        self.open(dirfd, path, libc::O_CREAT | libc::O_EXCL)
    }

    /// Removing a directory is ignored: only an empty one can be removed, and empty directories are not part of a
    /// change.
    fn delete(&mut self, dirfd: u64, path: u64) -> Option<FileWrite> {
        let (path, kind) = self.locate([dirfd, path], false)?;
        (kind? != EntryKind::Directory).then_some(FileWrite::Delete(path))
    }

    fn rename(&mut self, from: [u64; 2], to: [u64; 2], flags: u32) -> Option<FileWrite> {
        let (from, kind) = self.locate(from, false)?;
        let (to, kind_at_target) = self.locate(to, false)?;
        let has_no_effect = from == to || (kind_at_target.is_some() && flags & libc::RENAME_NOREPLACE != 0);
        let exchanges = flags & libc::RENAME_EXCHANGE != 0;
        let is_directory = kind? == EntryKind::Directory || (exchanges && kind_at_target == Some(EntryKind::Directory));
        (!has_no_effect).then_some(FileWrite::Rename { from, to, is_directory, exchanges })
    }

    /// Returns the path that a directory descriptor and a string address lead to, and the kind of file that is there
    /// now, if any.
    fn locate(&mut self, [dirfd, path]: [u64; 2], follows: bool) -> Option<(PathBuf, Option<EntryKind>)> {
        let path = self.0.read_path(path).ok().filter(|path| path != Path::new("/dev/null"))?;
        let mut path = self.0.absolute(dirfd as i32, &path).ok()?;
        for _ in 0..MAX_DANGLING_LINKS {
            let directory = || match self.0.resolve(path.parent()?, true).ok()? {
                PathLookup::Exists(directory, EntryKind::Directory) => Some(directory),
                _ => None,
            };
            match self.0.resolve(&path, follows).ok()? {
                PathLookup::Exists(path, kind) => return Some((path, Some(kind))),
                PathLookup::Missing(_) => return Some((directory()?.join(path.file_name()?), None)),
                // Writing through a dangling symlink creates its target.
                PathLookup::Unknown => path = directory()?.join(self.0.link_target(&path)?),
            }
        }
        None
    }
}
