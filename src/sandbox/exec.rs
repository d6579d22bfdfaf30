//! Reading a held exec out of its caller: the program, the arguments and the folder.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::fs;
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};

use super::listener::Call;
use crate::policy::invocation::Invocation;
use crate::workspace::tree::by_number;

/// No page is smaller, so a read of this size never straddles a mapped and an unmapped one.
const PAGE: usize = 4096;

/// More than the kernel would take.
const MOST_PAGES: usize = 4096;
const MOST_BYTES: usize = 8 << 20;

pub struct Exec {
    pub invocation: Invocation,
    pub cwd: String,
}

pub enum Unread {
    /// The call was bound to fail with this error, as when a search of the PATH tries a folder without the program.
    Fails(Errno),
    /// The host does not let checkrein look at the caller.
    Hidden(Errno),
}

impl Exec {
    pub fn read(call: &Call) -> Result<Self, Unread> {
        let process = PathBuf::from(format!("/proc/{}", call.thread));
        let link = |name: &str| fs::read_link(process.join(name)).map_err(|_| Unread::Hidden(Errno::last()));
        let mut memory = Memory { thread: Pid::from_raw(call.thread), pages: HashMap::new(), read: 0 };
        let (from, [path, argv]) = match call.data.args {
            [path, argv, ..] if libc::c_long::from(call.data.nr) == libc::SYS_execve => (libc::AT_FDCWD, [path, argv]),
            [from, path, argv, ..] => (from as i32, [path, argv]),
        };
        let path = PathBuf::from(OsString::from_vec(memory.string(path)?));
        let cwd = link("cwd")?;
        let from_descriptor = || link(&format!("fd/{from}")).map_err(|_| Unread::Fails(Errno::EBADF));
        let (path, resolved) = if path.as_os_str().is_empty() && from != libc::AT_FDCWD {
            (from_descriptor()?, None)
        } else {
            let start = if from == libc::AT_FDCWD || path.is_absolute() { cwd.clone() } else { from_descriptor()? };
            let resolved = resolve(&process, &start.join(&path))?;
            (path, resolved)
        };
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let invocation =
            Invocation { path: text(&path), resolved: resolved.as_deref().map(text), argv: memory.strings(argv)? };
        Ok(Self { invocation, cwd: text(&cwd) })
    }
}

/// Follows links as the caller would. `None` when something is there and only the caller can follow it.
fn resolve(process: &Path, path: &Path) -> Result<Option<PathBuf>, Unread> {
    for (prefix, folder) in [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")] {
        if let Ok(rest) = path.strip_prefix(prefix) {
            return Ok(fs::read_link(process.join(folder).join(rest)).ok());
        }
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = open(process.join("root"), flags, Mode::empty())
        .map_err(|error| Unread::Hidden(Errno::from_raw(error.raw_os_error())))?;
    let look = |flags| openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
    match look(flags).map_err(|_| look(flags | OFlags::NOFOLLOW)) {
        Ok(program) => Ok(fs::read_link(by_number(&program)).ok()),
        Err(Err(rustix::io::Errno::NOENT)) => Err(Unread::Fails(Errno::ENOENT)),
        Err(Err(rustix::io::Errno::NOTDIR)) => Err(Unread::Fails(Errno::ENOTDIR)),
        Err(_) => Ok(None),
    }
}

struct Memory {
    thread: Pid,
    pages: HashMap<usize, Vec<u8>>,
    read: usize,
}

impl Memory {
    fn strings(&mut self, list: u64) -> Result<Vec<String>, Unread> {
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
