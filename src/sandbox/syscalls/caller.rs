//! Inspects the process that made a held system call: reads its memory, and resolves paths as it would.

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

use super::listener::Call;
use crate::workspace::tree::{Kind, Status, by_number};

/// The smallest page size. An aligned read of this size never spans both a mapped and an unmapped page.
const PAGE: usize = 4096;

/// The limits on how much memory is read for one call. They are above what the kernel accepts for an exec.
const MOST_PAGES: usize = 4096;
const MOST_BYTES: usize = 8 << 20;

/// The thread that made a held system call.
pub struct Caller {
    thread: Pid,
    /// The thread's directory in the host's `/proc`.
    process: PathBuf,
    /// The pages of the thread's memory that have been read, by address.
    pages: HashMap<usize, Vec<u8>>,
    read: usize,
}

/// What a path leads to in the caller's file system.
pub enum Found {
    /// A file of this kind exists, at this resolved path.
    At(PathBuf, Kind),
    Nothing(Errno),
    /// The path is a dangling symlink, or one that only the caller can follow.
    Unknown,
}

/// Why the arguments of a held call could not be read.
pub enum Unread {
    /// The call would fail with this error anyway, as when a search of PATH tries a directory without the program.
    Fails(Errno),
    /// The host does not let checkrein inspect the caller.
    Hidden(Errno),
}

impl Caller {
    pub fn of(call: &Call) -> Self {
        Self {
            thread: Pid::from_raw(call.thread),
            process: format!("/proc/{}", call.thread).into(),
            pages: HashMap::new(),
            read: 0,
        }
    }

    /// Returns the path that one of the caller's descriptors is open on. `AT_FDCWD` means its working directory.
    pub fn descriptor(&self, number: i32) -> Result<PathBuf, Unread> {
        match number {
            libc::AT_FDCWD => fs::read_link(self.process.join("cwd")).map_err(|_| Unread::Hidden(Errno::last())),
            _ => fs::read_link(self.process.join(format!("fd/{number}"))).map_err(|_| Unread::Fails(Errno::EBADF)),
        }
    }

    /// Makes `path` absolute as the `*at` system calls do, relative to the caller's descriptor `dirfd`.
    pub fn absolute(&self, dirfd: i32, path: &Path) -> Result<PathBuf, Unread> {
        if path.is_absolute() { Ok(path.to_owned()) } else { Ok(self.descriptor(dirfd)?.join(path)) }
    }

    /// Resolves an absolute `path` as the caller would. `follows` says whether a symlink in the last component is
    /// followed. Symlinks before that always are.
    pub fn find(&self, path: &Path, follows: bool) -> Result<Found, Unread> {
        let mut path = path.to_owned();
        // These prefixes mean something different to each process, so they are translated to the caller's own entries.
        for (prefix, directory) in [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")] {
            let Ok(rest) = path.strip_prefix(prefix) else { continue };
            let in_proc = self.process.join(directory).join(rest);
            let mut links = in_proc.ancestors().take_while(|link| *link != self.process);
            let target = links.find_map(|link| Some(fs::read_link(link).ok()?.join(in_proc.strip_prefix(link).ok()?)));
            let Some(target) = target.filter(|path| path.is_absolute()) else { return Ok(Found::Unknown) };
            // The link for a deleted file, or for one that exists only in memory, has a target that does not exist.
            path = target.components().collect();
            if in_proc.is_symlink() && self.open(&path, OFlags::empty())?.is_err() {
                return Ok(Found::Unknown);
            }
            break;
        }
        let describe =
            |found: OwnedFd| Some(Found::At(fs::read_link(by_number(&found)).ok()?, Status::of(&found).ok()?.kind));
        Ok(match self.open(&path, if follows { OFlags::empty() } else { OFlags::NOFOLLOW })? {
            Ok(found) => describe(found).unwrap_or(Found::Unknown),
            Err(_) if follows && self.open(&path, OFlags::NOFOLLOW)?.is_ok() => Found::Unknown,
            Err(errno @ (Errno::ENOENT | Errno::ENOTDIR)) => Found::Nothing(errno),
            Err(_) => Found::Unknown,
        })
    }

    /// Returns the target of the symlink `link` in the caller's file system.
    pub fn link_target(&self, link: &Path) -> Option<PathBuf> {
        let target = rustix::fs::readlinkat(self.open(link, OFlags::NOFOLLOW).ok()?.ok()?, "", Vec::new()).ok()?;
        Some(OsString::from_vec(target.into_bytes()).into())
    }

    /// Opens `path` with `O_PATH`, inside the caller's root. The outer error means that the root itself is not
    /// accessible.
    fn open(&self, path: &Path, extra_flags: OFlags) -> Result<Result<OwnedFd, Errno>, Unread> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let errno = |error: rustix::io::Errno| Errno::from_raw(error.raw_os_error());
        let root =
            open(self.process.join("root"), flags, Mode::empty()).map_err(|error| Unread::Hidden(errno(error)))?;
        for _ in 0..8 {
            match openat2(&root, path, flags | extra_flags, Mode::empty(), ResolveFlags::IN_ROOT).map_err(errno) {
                // The kernel asks for a retry if a rename anywhere on the machine raced with a `..` in the path.
                Err(Errno::EAGAIN) => {}
                result => return Ok(result),
            }
        }
        Ok(Err(Errno::EAGAIN))
    }

    /// Reads the C string at `address` in the caller's memory as a path.
    pub fn path(&mut self, address: u64) -> Result<PathBuf, Unread> {
        Ok(OsString::from_vec(self.string(address)?).into())
    }

    /// Reads a null-terminated array of pointers to C strings, such as `argv`, from the caller's memory.
    pub fn strings(&mut self, list: u64) -> Result<Vec<String>, Unread> {
        let mut strings = Vec::new();
        let mut address = list as usize;
        while address != 0 {
            let mut pointer = [0; 8];
            for byte in &mut pointer {
                *byte = self.rest_of_page(address)?[0];
                address = address.wrapping_add(1);
            }
            self.read += pointer.len();
            match u64::from_ne_bytes(pointer) {
                0 => break,
                pointer => strings.push(String::from_utf8_lossy(&self.string(pointer)?).into_owned()),
            }
        }
        Ok(strings)
    }

    fn string(&mut self, address: u64) -> Result<Vec<u8>, Unread> {
        let mut string = Vec::new();
        loop {
            let rest = self.rest_of_page((address as usize).wrapping_add(string.len()))?;
            let end = rest.iter().position(|byte| *byte == 0);
            let length = end.unwrap_or(rest.len());
            string.extend_from_slice(&rest[..length]);
            self.read += length;
            if end.is_some() {
                return Ok(string);
            }
        }
    }

    /// Returns the caller's memory from `address` to the end of its page. The slice is never empty.
    fn rest_of_page(&mut self, address: usize) -> Result<&[u8], Unread> {
        if self.read > MOST_BYTES || self.pages.len() > MOST_PAGES {
            return Err(Unread::Fails(Errno::E2BIG));
        }
        let base = address - address % PAGE;
        let page = match self.pages.entry(base) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(vacant) => {
                let mut page = vec![0; PAGE];
                match process_vm_readv(
                    self.thread,
                    &mut [IoSliceMut::new(&mut page)],
                    &[RemoteIoVec { base, len: PAGE }],
                ) {
                    Ok(_) => vacant.insert(page),
                    Err(Errno::EFAULT) => return Err(Unread::Fails(Errno::EFAULT)),
                    Err(errno) => return Err(Unread::Hidden(errno)),
                }
            }
        };
        Ok(&page[address - base..])
    }
}
