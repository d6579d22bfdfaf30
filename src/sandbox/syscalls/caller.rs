//! Inspects the process that made a held system call: reads its memory, and resolves paths as it would.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::fs;
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};

use super::listener::HeldSyscall;
use crate::workspace::tree::{EntryKind, FileMetadata, fd_path};

/// The smallest page size. An aligned read of this size never spans both a mapped and an unmapped page.
const PAGE_BYTES: usize = 4096;

/// The limits on how much memory is read for one call. They are above what the kernel accepts for an exec.
const MAX_PAGES: usize = 4096;
const MAX_BYTES: usize = 8 << 20;

/// The thread that made a held system call.
pub struct CallingThread {
    thread: Pid,
    /// The thread's directory in the host's `/proc`.
    proc_directory: PathBuf,
    /// The thread's root directory, once a path has been resolved in it.
    root: OnceCell<rustix::io::Result<OwnedFd>>,
    /// The pages of the thread's memory that have been read, by address.
    pages: HashMap<usize, Vec<u8>>,
    bytes_read: usize,
}

/// What a path leads to in the caller's file system.
pub enum PathLookup {
    /// A file of this kind exists, at this resolved path.
    Exists(PathBuf, EntryKind),
    Missing(Errno),
    /// The path is a dangling symlink, or one that only the caller can follow.
    Unknown,
}

/// Why the arguments of a held call could not be read.
pub enum InspectError {
    /// The call would fail with this error anyway.
    CallWouldFail(Errno),
    /// The call would fail with this error, because there is no program at this absolute path.
    NoSuchProgram(PathBuf, Errno),
    /// The host does not let checkrein inspect the caller.
    NoAccess(Errno),
}

impl CallingThread {
    pub fn new(call: &HeldSyscall) -> Self {
        Self {
            thread: Pid::from_raw(call.thread),
            proc_directory: format!("/proc/{}", call.thread).into(),
            root: OnceCell::new(),
            pages: HashMap::new(),
            bytes_read: 0,
        }
    }

    /// Returns the path that one of the caller's descriptors is open on. `AT_FDCWD` means its working directory.
    pub fn descriptor_path(&self, number: i32) -> Result<PathBuf, InspectError> {
        match number {
            libc::AT_FDCWD => {
                fs::read_link(self.proc_directory.join("cwd")).map_err(|_| InspectError::NoAccess(Errno::last()))
            }
            _ => fs::read_link(self.proc_directory.join(format!("fd/{number}")))
                .map_err(|_| InspectError::CallWouldFail(Errno::EBADF)),
        }
    }

    /// Makes `path` absolute as the `*at` system calls do, relative to the caller's descriptor `dirfd`.
    pub fn absolute(&self, dirfd: i32, path: &Path) -> Result<PathBuf, InspectError> {
        if path.is_absolute() { Ok(path.to_owned()) } else { Ok(self.descriptor_path(dirfd)?.join(path)) }
    }

    /// Resolves an absolute `path` as the caller would. `follows` says whether a symlink in the last component is
    /// followed. Symlinks before that always are.
    pub fn resolve(&self, path: &Path, follows: bool) -> Result<PathLookup, InspectError> {
        let mut path = path.to_owned();
        // These prefixes mean something different to each process, so they are translated to the caller's own entries.
        for (prefix, directory) in [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")] {
            let Ok(rest) = path.strip_prefix(prefix) else { continue };
            let in_proc = self.proc_directory.join(directory).join(rest);
            let mut links = in_proc.ancestors().take_while(|link| *link != self.proc_directory);
            let target = links.find_map(|link| Some(fs::read_link(link).ok()?.join(in_proc.strip_prefix(link).ok()?)));
            let Some(target) = target.filter(|path| path.is_absolute()) else { return Ok(PathLookup::Unknown) };
            // The link for a deleted file, or for one that exists only in memory, has a target that does not exist.
            path = target.components().collect();
            if in_proc.is_symlink() && self.open(&path, OFlags::empty())?.is_err() {
                return Ok(PathLookup::Unknown);
            }
            break;
        }
        let describe = |found: OwnedFd| {
            Some(PathLookup::Exists(fs::read_link(fd_path(&found)).ok()?, FileMetadata::of(&found).ok()?.kind))
        };
        Ok(match self.open(&path, if follows { OFlags::empty() } else { OFlags::NOFOLLOW })? {
            Ok(found) => describe(found).unwrap_or(PathLookup::Unknown),
            Err(_) if follows && self.open(&path, OFlags::NOFOLLOW)?.is_ok() => PathLookup::Unknown,
            Err(errno @ (Errno::ENOENT | Errno::ENOTDIR)) => PathLookup::Missing(errno),
            Err(_) => PathLookup::Unknown,
        })
    }

    /// Returns the target of the symlink `link` in the caller's file system.
    pub fn link_target(&self, link: &Path) -> Option<PathBuf> {
        let target = rustix::fs::readlinkat(self.open(link, OFlags::NOFOLLOW).ok()?.ok()?, "", Vec::new()).ok()?;
        Some(OsString::from_vec(target.into_bytes()).into())
    }

    /// Opens `path` with `O_PATH`, inside the caller's root. The outer error means that the root itself is not
    /// accessible.
    fn open(&self, path: &Path, extra_flags: OFlags) -> Result<Result<OwnedFd, Errno>, InspectError> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let errno = |error: rustix::io::Errno| Errno::from_raw(error.raw_os_error());
        let root = self.root.get_or_init(|| open(self.proc_directory.join("root"), flags, Mode::empty()));
        let root = root.as_ref().map_err(|error| InspectError::NoAccess(errno(*error)))?;
        for _ in 0..8 {
            match openat2(root, path, flags | extra_flags, Mode::empty(), ResolveFlags::IN_ROOT).map_err(errno) {
                // The kernel asks for a retry if a rename anywhere on the machine raced with a `..` in the path.
                Err(Errno::EAGAIN) => {}
                result => return Ok(result),
            }
        }
        Ok(Err(Errno::EAGAIN))
    }

    /// Reads the C string at `address` in the caller's memory as a path.
    pub fn read_path(&mut self, address: u64) -> Result<PathBuf, InspectError> {
        Ok(OsString::from_vec(self.read_c_string(address)?).into())
    }

    /// Reads a null-terminated array of pointers to C strings, such as `argv`, from the caller's memory.
    pub fn read_string_array(&mut self, list: u64) -> Result<Vec<String>, InspectError> {
        let mut strings = Vec::new();
        let mut address = list as usize;
        while address != 0 {
            let pointer: [u8; 8] = self.read_bytes(address as u64)?;
            address = address.wrapping_add(pointer.len());
            self.bytes_read += pointer.len();
            match u64::from_ne_bytes(pointer) {
                0 => break,
                pointer => strings.push(String::from_utf8_lossy(&self.read_c_string(pointer)?).into_owned()),
            }
        }
        Ok(strings)
    }

    /// Reads `N` bytes at `address` in the caller's memory.
    pub fn read_bytes<const N: usize>(&mut self, address: u64) -> Result<[u8; N], InspectError> {
        let mut bytes = [0; N];
        for (offset, byte) in bytes.iter_mut().enumerate() {
            *byte = self.rest_of_page((address as usize).wrapping_add(offset))?[0];
        }
        Ok(bytes)
    }

    fn read_c_string(&mut self, address: u64) -> Result<Vec<u8>, InspectError> {
        let mut string = Vec::new();
        loop {
            let rest = self.rest_of_page((address as usize).wrapping_add(string.len()))?;
            let end = rest.iter().position(|byte| *byte == 0);
            let length = end.unwrap_or(rest.len());
            string.extend_from_slice(&rest[..length]);
            self.bytes_read += length;
            if end.is_some() {
                return Ok(string);
            }
        }
    }

    /// Returns the caller's memory from `address` to the end of its page. The slice is never empty.
    fn rest_of_page(&mut self, address: usize) -> Result<&[u8], InspectError> {
        if self.bytes_read > MAX_BYTES || self.pages.len() > MAX_PAGES {
            return Err(InspectError::CallWouldFail(Errno::E2BIG));
        }
        let base = address - address % PAGE_BYTES;
        let page = match self.pages.entry(base) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(vacant) => {
                let mut page = vec![0; PAGE_BYTES];
                match process_vm_readv(
                    self.thread,
                    &mut [IoSliceMut::new(&mut page)],
                    &[RemoteIoVec { base, len: PAGE_BYTES }],
                ) {
                    Ok(_) => vacant.insert(page),
                    Err(Errno::EFAULT) => return Err(InspectError::CallWouldFail(Errno::EFAULT)),
                    Err(errno) => return Err(InspectError::NoAccess(errno)),
                }
            }
        };
        Ok(&page[address - base..])
    }
}
