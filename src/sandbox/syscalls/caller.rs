//! Looking into the process behind a held call: its memory, and its paths as it would resolve them.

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

/// No page is smaller, so a read of this size never straddles a mapped and an unmapped one.
const PAGE: usize = 4096;

/// More than the kernel would take.
const MOST_PAGES: usize = 4096;
const MOST_BYTES: usize = 8 << 20;

pub struct Caller {
    thread: Pid,
    /// Its directory in the host's `/proc`.
    process: PathBuf,
    pages: HashMap<usize, Vec<u8>>,
    read: usize,
}

pub enum Found {
    At(PathBuf, Kind),
    Nothing(Errno),
    /// A link that leads nowhere, or that only the caller can follow.
    Unknown,
}

pub enum Unread {
    /// The call was bound to fail with this error, as when a search of the PATH tries a directory without the program.
    Fails(Errno),
    /// The host does not let checkrein look at the caller.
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

    /// What a descriptor is open on. `AT_FDCWD` is the current directory.
    pub fn descriptor(&self, number: i32) -> Result<PathBuf, Unread> {
        match number {
            libc::AT_FDCWD => fs::read_link(self.process.join("cwd")).map_err(|_| Unread::Hidden(Errno::last())),
            _ => fs::read_link(self.process.join(format!("fd/{number}"))).map_err(|_| Unread::Fails(Errno::EBADF)),
        }
    }

    pub fn absolute(&self, from: i32, path: &Path) -> Result<PathBuf, Unread> {
        if path.is_absolute() { Ok(path.to_owned()) } else { Ok(self.descriptor(from)?.join(path)) }
    }

    /// Links before the last part are always followed.
    pub fn find(&self, path: &Path, follows: bool) -> Result<Found, Unread> {
        let mut path = path.to_owned();
        for (prefix, directory) in [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")] {
            let Ok(rest) = path.strip_prefix(prefix) else { continue };
            let own = self.process.join(directory).join(rest);
            let mut links = own.ancestors().take_while(|link| *link != self.process);
            let through = links.find_map(|link| Some(fs::read_link(link).ok()?.join(own.strip_prefix(link).ok()?)));
            let Some(through) = through.filter(|path| path.is_absolute()) else { return Ok(Found::Unknown) };
            // A file that has been deleted, or that lives in memory, has a name that leads nowhere.
            path = through.components().collect();
            if own.is_symlink() && self.open(&path, OFlags::empty())?.is_err() {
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

    pub fn link_target(&self, link: &Path) -> Option<PathBuf> {
        let target = rustix::fs::readlinkat(self.open(link, OFlags::NOFOLLOW).ok()?.ok()?, "", Vec::new()).ok()?;
        Some(OsString::from_vec(target.into_bytes()).into())
    }

    fn open(&self, path: &Path, more: OFlags) -> Result<Result<OwnedFd, Errno>, Unread> {
        let (flags, errno) =
            (OFlags::PATH | OFlags::CLOEXEC, |error: rustix::io::Errno| Errno::from_raw(error.raw_os_error()));
        let root =
            open(self.process.join("root"), flags, Mode::empty()).map_err(|error| Unread::Hidden(errno(error)))?;
        // A rename anywhere on the machine makes the kernel unsure of a "..".
        let mut tries = std::iter::repeat_with(|| {
            openat2(&root, path, flags | more, Mode::empty(), ResolveFlags::IN_ROOT).map_err(errno)
        });
        Ok(tries.by_ref().take(8).find(|tried| !matches!(tried, Err(Errno::EAGAIN))).unwrap_or(Err(Errno::EAGAIN)))
    }

    pub fn path(&mut self, address: u64) -> Result<PathBuf, Unread> {
        Ok(OsString::from_vec(self.string(address)?).into())
    }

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

    /// Never empty.
    fn rest_of_page(&mut self, address: usize) -> Result<&[u8], Unread> {
        if self.read > MOST_BYTES || self.pages.len() > MOST_PAGES {
            return Err(Unread::Fails(Errno::E2BIG));
        }
        let base = address - address % PAGE;
        let page = match self.pages.entry(base) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let mut page = vec![0; PAGE];
                match process_vm_readv(
                    self.thread,
                    &mut [IoSliceMut::new(&mut page)],
                    &[RemoteIoVec { base, len: PAGE }],
                ) {
                    Ok(_) => unknown.insert(page),
                    Err(Errno::EFAULT) => return Err(Unread::Fails(Errno::EFAULT)),
                    Err(errno) => return Err(Unread::Hidden(errno)),
                }
            }
        };
        Ok(&page[address - base..])
    }
}
