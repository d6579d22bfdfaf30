//! File operations inside one directory that never follow a symlink, so that they cannot be led outside it.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags, StatxFlags, Timespec, Timestamps};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::blobs::copy_hashing;
use crate::domain::change::{FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::os::cancel::CancelToken;

/// An open directory. Every path given to its methods is relative to it, and is resolved without following symlinks.
pub struct FileTree(OwnedFd);

/// The type of a directory entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    Directory,
    File,
    Symlink,
    /// An overlay's record of a deletion.
    Whiteout,
    /// A FIFO, socket or device.
    Special,
}

/// The metadata of a file, from `statx`. If two of these are equal, nothing touched the file between the two readings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMetadata {
    pub kind: EntryKind,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    /// The uid and the gid.
    pub owner: (u32, u32),
    /// The mtime: when the contents last changed.
    pub modified: FileTime,
    /// The ctime: when the contents or the metadata last changed.
    pub changed: FileTime,
}

/// A file's timestamp, as seconds and nanoseconds since the Unix epoch.
pub type FileTime = (i64, u32);

impl FileMetadata {
    /// Returns the metadata of an open file.
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(metadata_at(file, OsStr::new(""))?)
    }

    /// Returns whether the file belongs to another user or group. An overlay cannot write to or remove such a file.
    pub fn has_foreign_owner(&self) -> bool {
        self.owner != (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
    }

    /// Returns the kind that this entry has in a change, or `None` unless it is a regular file or a symlink.
    pub fn file_kind(&self) -> Option<FileKind> {
        match self.kind {
            EntryKind::File => Some(FileKind::file(self.mode)),
            EntryKind::Symlink => Some(FileKind::Link),
            _ => None,
        }
    }
}

impl From<OwnedFd> for FileTree {
    fn from(directory: OwnedFd) -> Self {
        Self(directory)
    }
}

impl FileTree {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Returns the metadata of `path`. Returns `None` if nothing is there, which includes when one of its parents is a
    /// file or a symlink.
    pub fn metadata(&self, path: &RelPath) -> io::Result<Option<FileMetadata>> {
        match self.resolve(path, OFlags::PATH, 0) {
            Ok(found) => FileMetadata::of(found).map(Some),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the path and metadata of each entry in `directory`, in no particular order.
    pub fn entries(&self, directory: &RelPath) -> io::Result<Vec<(RelPath, FileMetadata)>> {
        let opened = self.open_directory(directory)?;
        let mut entries = Vec::new();
        for entry in fs::Dir::read_from(&opened)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            match metadata_at(&opened, name) {
                Ok(metadata) => entries.push((directory.join(name), metadata)),
                Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(entries)
    }

    /// A faster form of [`Self::entries`] that reads no metadata. Everything but a directory is reported as a file.
    pub fn names(&self, directory: &RelPath) -> io::Result<Vec<(RelPath, EntryKind)>> {
        let entries = std::fs::read_dir(fd_path(&self.open_directory(directory)?))?.flatten();
        let kind = |entry: &std::fs::DirEntry| {
            if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                EntryKind::Directory
            } else {
                EntryKind::File
            }
        };
        Ok(entries.map(|entry| (directory.join(entry.file_name()), kind(&entry))).collect())
    }

    pub fn open_directory(&self, path: &RelPath) -> io::Result<File> {
        Ok(self.resolve(path, OFlags::RDONLY | OFlags::DIRECTORY, 0)?.into())
    }

    /// Opens `path` for reading. Fails, without opening it, if it is not a regular file.
    pub fn open_file(&self, path: &RelPath) -> io::Result<File> {
        let found = self.resolve(path, OFlags::PATH, 0)?;
        match FileMetadata::of(&found)?.kind {
            EntryKind::File => File::open(fd_path(&found)),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    /// A faster form of [`Self::open_file`] for a tree in which no sandbox can put a device. It learns the file's type only
    /// after opening it.
    pub fn open_trusted_file(&self, path: &RelPath) -> io::Result<File> {
        let file = match self.resolve(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY, 0) {
            // A file server holds a lease on the file, and has to be waited for.
            Err(Errno::WOULDBLOCK) => return self.open_file(path),
            opened => File::from(opened?),
        };
        match FileMetadata::of(&file)?.kind {
            EntryKind::File => Ok(file),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    /// Returns a reader of a file's bytes, or of a symlink's target.
    pub fn open_content(&self, path: &RelPath, kind: FileKind) -> io::Result<Box<dyn Read>> {
        Ok(match kind {
            FileKind::File { .. } => Box::new(self.open_file(path)?),
            FileKind::Link => {
                let target = fs::readlinkat(self.resolve(path, OFlags::PATH, 0)?, "", Vec::new())?;
                Box::new(io::Cursor::new(target.into_bytes()))
            }
        })
    }

    /// Returns up to the first 1 MiB of a file as text, or `None` if it cannot be read.
    pub fn read_text(&self, path: &RelPath) -> Option<String> {
        let mut bytes = Vec::new();
        self.open_file(path).ok()?.take(1 << 20).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn set_mode(&self, path: &RelPath, mode: u32) -> io::Result<()> {
        std::fs::set_permissions(fd_path(&self.resolve(path, OFlags::PATH, 0)?), Permissions::from_mode(mode))
    }

    pub fn set_modified(&self, path: &RelPath, time: FileTime) -> io::Result<()> {
        Ok(fs::utimensat(self.parent(path)?, path.name(), &timestamps(time), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Creates `directory` and any missing parents.
    pub fn create_dir_all(&self, directory: &RelPath) -> io::Result<()> {
        if self.resolve(directory, OFlags::PATH | OFlags::DIRECTORY, 0).is_ok() {
            return Ok(());
        }
        let create = |path: &RelPath| match fs::mkdirat(self.parent(path)?, path.name(), Mode::from_raw_mode(0o777)) {
            Err(Errno::EXIST) => Ok(()),
            created => created,
        };
        // Usually the parent exists. Trying each ancestor first would take cubic time in a deep tree.
        if create(directory).is_err() {
            directory.directories().chain([directory.clone()]).try_for_each(|path| create(&path))?;
        }
        Ok(())
    }

    /// Creates an empty file that only its owner may use. `path` must not exist, and its directory must.
    pub fn create_file(&self, path: &RelPath) -> io::Result<File> {
        Ok(self.resolve(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, 0o600)?.into())
    }

    /// Creates a file or symlink at `path`, which must not exist, in a directory that does. `fill` writes the content.
    pub fn create<T>(
        &self,
        path: &RelPath,
        kind: FileKind,
        fill: impl FnOnce(&mut dyn io::Write) -> io::Result<T>,
    ) -> io::Result<T> {
        match kind {
            FileKind::File { mode } => {
                let mut file = self.create_file(path)?;
                let filled = fill(&mut file)?;
                file.set_permissions(Permissions::from_mode(mode))?;
                Ok(filled)
            }
            FileKind::Link => {
                let mut target = Vec::new();
                let filled = fill(&mut target)?;
                fs::symlinkat(OsString::from_vec(target), self.parent(path)?, path.name())?;
                Ok(filled)
            }
        }
    }

    /// Copies the file or link at `path` in `other` to the same path here, with the mode and time of `metadata`.
    pub fn copy_from(
        &self,
        other: &Self,
        path: &RelPath,
        metadata: &FileMetadata,
        cancel: &CancelToken,
    ) -> io::Result<()> {
        const CHUNK: u64 = 64 << 20;
        cancel.check()?;
        match metadata.file_kind() {
            Some(FileKind::File { mode }) => {
                let mut from = other.open_file(path)?;
                let mut to = self.create_file(path)?;
                while io::copy(&mut (&mut from).take(CHUNK), &mut to)? == CHUNK {
                    cancel.check()?;
                }
                to.set_permissions(Permissions::from_mode(mode))?;
            }
            _ => {
                self.create(path, FileKind::Link, |target| {
                    io::copy(&mut other.open_content(path, FileKind::Link)?, target)
                })?;
            }
        }
        self.set_modified(path, metadata.modified)
    }

    /// Creates an overlay whiteout, which hides whatever the lower layers have at `path`.
    pub fn white_out(&self, path: &RelPath) -> io::Result<()> {
        self.create_dir_all(&path.parent())?;
        Ok(fs::mknodat(self.parent(path)?, path.name(), FileType::CharacterDevice, Mode::empty(), 0)?)
    }

    pub fn rename(&self, from: &RelPath, to: &RelPath) -> io::Result<()> {
        Ok(fs::renameat(self.parent(from)?, from.name(), self.parent(to)?, to.name())?)
    }

    /// Fails with [`io::ErrorKind::AlreadyExists`] rather than replace what is at `to`.
    pub fn rename_without_replacing(&self, from: &RelPath, to: &RelPath) -> io::Result<()> {
        let source = self.parent(from)?;
        let other_parent = (!from.has_same_parent(to)).then(|| self.parent(to)).transpose()?;
        let destination = other_parent.as_ref().unwrap_or(&source);
        match fs::renameat_with(&source, from.name(), destination, to.name(), RenameFlags::NOREPLACE) {
            // NFS and some FUSE file systems take no flags, so there the check and the rename are two steps.
            Err(Errno::INVAL) if self.metadata(to)?.is_some() => Err(io::ErrorKind::AlreadyExists.into()),
            Err(Errno::INVAL) => self.rename(from, to),
            renamed => Ok(renamed?),
        }
    }

    /// Swaps two entries in one step. Fails with [`io::ErrorKind::InvalidInput`] where the file system cannot do that.
    pub fn exchange(&self, one: &RelPath, other: &RelPath) -> io::Result<()> {
        Ok(fs::renameat_with(self.parent(one)?, one.name(), self.parent(other)?, other.name(), RenameFlags::EXCHANGE)?)
    }

    /// Returns the kind and hash of the file or symlink at `path`, or `None` if there is neither.
    pub fn version(&self, path: &RelPath) -> io::Result<Option<FileVersion>> {
        let Some(kind) = self.metadata(path)?.and_then(|metadata| metadata.file_kind()) else { return Ok(None) };
        match self.open_content(path, kind) {
            Ok(content) => Ok(Some(FileVersion { kind, content: copy_hashing(content, io::sink())?.0 })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn remove_file(&self, path: &RelPath) -> io::Result<()> {
        Ok(fs::unlinkat(self.parent(path)?, path.name(), AtFlags::empty())?)
    }

    pub fn remove_empty_directory(&self, path: &RelPath) -> io::Result<()> {
        Ok(fs::unlinkat(self.parent(path)?, path.name(), AtFlags::REMOVEDIR)?)
    }

    fn parent(&self, path: &RelPath) -> Result<OwnedFd, Errno> {
        self.resolve(&path.parent(), OFlags::PATH | OFlags::DIRECTORY, 0)
    }

    fn resolve(&self, path: &RelPath, flags: OFlags, mode: u32) -> Result<OwnedFd, Errno> {
        let path = if path.is_root() { Path::new(".") } else { path.as_path() };
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        fs::openat2(&self.0, path, flags, Mode::from_raw_mode(mode), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
    }
}

/// Sets the time at which an open file was last modified.
pub fn set_file_modified(file: &File, time: FileTime) -> io::Result<()> {
    Ok(fs::futimens(file, &timestamps(time))?)
}

fn timestamps((seconds, nanoseconds): FileTime) -> Timestamps {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() };
    Timestamps { last_access: time, last_modification: time }
}

/// Returns a path in `/proc/self/fd` for whatever `file` is open on, however long its real path is.
pub fn fd_path(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn metadata_at(directory: impl AsFd, name: &OsStr) -> Result<FileMetadata, Errno> {
    let found = fs::statx(directory, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?;
    let mode = u32::from(found.stx_mode);
    let kind = match FileType::from_raw_mode(mode) {
        FileType::Directory => EntryKind::Directory,
        FileType::RegularFile => EntryKind::File,
        FileType::Symlink => EntryKind::Symlink,
        FileType::CharacterDevice if (found.stx_rdev_major, found.stx_rdev_minor) == (0, 0) => EntryKind::Whiteout,
        _ => EntryKind::Special,
    };
    Ok(FileMetadata {
        kind,
        mode: mode & 0o7777,
        size: found.stx_size,
        inode: found.stx_ino,
        owner: (found.stx_uid, found.stx_gid),
        modified: (found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec),
        changed: (found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec),
    })
}
