//! Building a sandbox's file system from its plan. This runs in init, in a mount namespace of its own.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, mkdirat, mknodat, openat2, symlinkat};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use super::plan::{Mount, Plan};
use super::protocol::{Progress, Stage, Step};
use crate::workspace::overlay::Layers;
use crate::workspace::tree::{Kind, Status, by_number};

const INERT: u64 = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
const READ_ONLY: u64 = INERT | libc::MOUNT_ATTR_RDONLY;

pub fn build(plan: &Plan) -> Progress<()> {
    let stage = Stage::Mounts;
    // From here on no mount of the host's arrives, and none of these leaves.
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)
        .step(Stage::Namespaces, "make the mounts private")?;

    let root = locate(&plan.root)
        .and_then(|directory| attach("tmpfs", &directory, MsFlags::MS_NODEV, "mode=755"))
        .and_then(|()| locate(&plan.root))
        .step(stage, "mount the root")?;
    let root = Root { directory: root, empty: &plan.empty };
    for (inside, mount) in &plan.mounts.0 {
        let stage = if matches!(mount, Mount::Project(_)) { Stage::Project } else { stage };
        root.mount(inside, mount).step(stage, format_args!("mount {}", inside.display()))?;
    }
    restrict(&root.directory, READ_ONLY, 0).step(stage, "make the root read-only")?;

    // The old root ends up on top of the new one, where it can be detached with all that is mounted in it.
    rustix::process::fchdir(&root.directory).step(stage, "enter the root")?;
    rustix::process::pivot_root(".", ".").step(stage, "switch to the root")?;
    umount2(".", MntFlags::MNT_DETACH).step(stage, "detach the host's files")?;
    std::env::set_current_dir("/").step(stage, "enter the root")
}

struct Root<'a> {
    directory: OwnedFd,
    empty: &'a Path,
}

impl Root<'_> {
    fn mount(&self, inside: &Path, mount: &Mount) -> io::Result<()> {
        let directory = || self.make(inside, FileType::Directory);
        let inert = MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        match mount {
            Mount::ReadOnly(host) => self.bind(host, inside, READ_ONLY),
            Mount::Private(host) => self.bind(host, inside, INERT),
            // A device works on a read-only mount, and its owner and mode cannot be changed through one.
            Mount::Device(host) => self.bind(host, inside, libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_RDONLY),
            Mount::Project(layers) if layers.lower.is_empty() => self.bind(&layers.upper, inside, INERT),
            Mount::Project(layers) => overlay(&layers.lower, Some(layers), &directory()?),
            // An overlay cannot be laid over a file, over a directory with mounts in it, or over some file systems.
            Mount::Shielded
                if inside.is_dir() && overlay(&[inside.into(), self.empty.into()], None, &directory()?).is_ok() =>
            {
                Ok(())
            }
            Mount::Cache(layers) if overlay(&layers.lower, Some(layers), &directory()?).is_ok() => Ok(()),
            Mount::Shielded => self.bind(inside, inside, READ_ONLY),
            // A cache that cannot be written breaks its tool, and an empty one only slows it.
            Mount::Cache(layers) => self.bind(&layers.upper, inside, INERT),
            Mount::Link(target) => {
                let parent = self.make(inside.parent().unwrap_or(inside), FileType::Directory)?;
                Ok(symlinkat(target, parent, inside.file_name().unwrap_or_default())?)
            }
            Mount::Replaced(host) => self.find(inside).map_or(Ok(()), |point| bind(&locate(host)?, &point, READ_ONLY)),
            Mount::Covered => self.find(inside).map_or(Ok(()), |point| {
                let cover =
                    if Status::of(&point)?.kind == Kind::Directory { self.empty } else { Path::new("/dev/null") };
                bind(&locate(cover)?, &point, READ_ONLY)
            }),
            Mount::Memory => attach("tmpfs", &directory()?, MsFlags::MS_NODEV, "mode=1777"),
            Mount::Terminals => {
                attach("devpts", &directory()?, MsFlags::MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620")
            }
            Mount::Processes => {
                attach("proc", &directory()?, inert, "").and_then(|()| self.protect_kernel_files(inside))
            }
            // A container may forbid it, and few programs miss it.
            Mount::Kernel => attach("sysfs", &directory()?, inert | MsFlags::MS_RDONLY, "").or(Ok(())),
        }
    }

    /// When the developer is root the sandbox's user owns the kernel's switches in /proc, and could throw them.
    fn protect_kernel_files(&self, processes: &Path) -> io::Result<()> {
        let processes = self.find(processes)?;
        for entry in fs::read_dir(by_number(&processes))? {
            let entry = entry?;
            let about = entry.metadata()?;
            let is_own = about.uid() == rustix::process::geteuid().as_raw() && entry.file_name() != "1";
            if is_own && (about.is_dir() || (about.is_file() && about.mode() & 0o200 != 0)) {
                let found = locate(&entry.path())?;
                bind(&found, &found, READ_ONLY)?;
            }
        }
        Ok(())
    }

    fn bind(&self, host: &Path, inside: &Path, attributes: u64) -> io::Result<()> {
        let source = locate(host)?;
        let kind =
            if Status::of(&source)?.kind == Kind::Directory { FileType::Directory } else { FileType::RegularFile };
        bind(&source, &self.make(inside, kind)?, attributes)
    }

    /// Resolves links as the sandbox will, so that none leads back to the host.
    fn find(&self, inside: &Path) -> Result<OwnedFd, Errno> {
        loop {
            match openat2(&self.directory, inside, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT)
            {
                // A rename or mount anywhere on the machine makes the kernel unsure of a "..".
                Err(Errno::AGAIN) => {}
                found => return found,
            }
        }
    }

    /// Finds a point to mount on, making it and its directories if need be.
    fn make(&self, inside: &Path, kind: FileType) -> io::Result<OwnedFd> {
        if let (Err(Errno::NOENT), Some(parent), Some(name)) = (self.find(inside), inside.parent(), inside.file_name())
        {
            let parent = self.make(parent, FileType::Directory)?;
            match kind {
                FileType::Directory => mkdirat(parent, name, Mode::from_raw_mode(0o755))?,
                _ => mknodat(parent, name, kind, Mode::from_raw_mode(0o644), 0)?,
            }
        }
        Ok(self.find(inside)?)
    }
}

fn locate(host: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(host, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn attach(kind: &str, point: &OwnedFd, flags: MsFlags, options: &str) -> io::Result<()> {
    Ok(mount(Some(kind), by_number(point).as_str(), Some(kind), flags | MsFlags::MS_NOSUID, Some(options))?)
}

/// The attributes are in force, on the mounts below `source` too, before anything can be reached through it.
fn bind(source: &OwnedFd, point: &OwnedFd, attributes: u64) -> io::Result<()> {
    let whole = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let copy = open_tree(CWD, by_number(source), whole)?;
    restrict(&copy, attributes, libc::AT_RECURSIVE)?;
    Ok(move_mount(
        &copy,
        "",
        point,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )?)
}

fn restrict(mount: &OwnedFd, attributes: u64, flags: i32) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = flags | libc::AT_EMPTY_PATH;
    // SAFETY: the path is a C string, and `change` is a `mount_attr` of the size that is passed with it.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &change,
            size_of::<libc::mount_attr>(),
        )
    };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

/// Layers are named by descriptor, so their paths need no escaping and cannot overflow the options.
fn overlay(lower: &[PathBuf], writable: Option<&Layers>, point: &OwnedFd) -> io::Result<()> {
    let lower = lower.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
    let mut options = format!("userxattr,lowerdir={}", lower.iter().map(by_number).collect::<Vec<_>>().join(":"));
    let writable =
        writable.map(|layers| io::Result::Ok((File::open(&layers.upper)?, File::open(&layers.work)?))).transpose()?;
    if let Some((upper, work)) = &writable {
        // Without `volatile`, unmounting would sync the whole file system.
        options += &format!(",upperdir={},workdir={},volatile", by_number(upper), by_number(work));
    }
    attach("overlay", point, MsFlags::MS_NODEV, &options)
}
