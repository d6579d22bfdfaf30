//! Builds a sandbox's file system from its plan. This runs in init, in the sandbox's own mount namespace.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, mkdirat, mknodat, openat2, symlinkat};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use super::plan::{Mount, SandboxPlan};
use super::protocol::{SetupContext, SetupResult, SetupStage};
use crate::workspace::overlay::OverlayLayers;
use crate::workspace::tree::{EntryKind, FileMetadata, fd_path};

const NOSUID_NODEV: u64 = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
const READ_ONLY: u64 = NOSUID_NODEV | libc::MOUNT_ATTR_RDONLY;

/// Mounts everything in `plan` on a new root, and then makes that the root of this process.
pub fn build(plan: &SandboxPlan) -> SetupResult<()> {
    let stage = SetupStage::Mounts;
    // From here on, mounts do not propagate from the host to the sandbox, or the other way.
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)
        .setup_context(SetupStage::Namespaces, "make the mounts private")?;

    let mount_root = || {
        mount_new("tmpfs", &open_host_path(&plan.root)?, MsFlags::MS_NODEV, "mode=755")?;
        // The path is opened again to get the new mount, not the directory under it.
        open_host_path(&plan.root)
    };
    let root = mount_root().setup_context(stage, "mount the root")?;
    let root = NewRoot { directory: root, empty: &plan.empty };
    for (inside, mount) in &plan.mounts.0 {
        let stage = if matches!(mount, Mount::Project(_)) { SetupStage::Project } else { stage };
        root.mount(inside, mount).setup_context(stage, format_args!("mount {}", inside.display()))?;
    }
    set_mount_attributes(&root.directory, READ_ONLY, 0).setup_context(stage, "make the root read-only")?;

    // The old root ends up mounted on top of the new one, where it can be detached with everything in it.
    rustix::process::fchdir(&root.directory).setup_context(stage, "enter the root")?;
    rustix::process::pivot_root(".", ".").setup_context(stage, "switch to the root")?;
    umount2(".", MntFlags::MNT_DETACH).setup_context(stage, "detach the host's files")?;
    std::env::set_current_dir("/").setup_context(stage, "enter the root")
}

/// The sandbox's root directory while it is being filled.
struct NewRoot<'a> {
    directory: OwnedFd,
    /// An empty directory on the host, for covering other directories.
    empty: &'a Path,
}

impl NewRoot<'_> {
    /// Makes one mount of the plan. `inside` is its path in the sandbox.
    fn mount(&self, inside: &Path, mount: &Mount) -> io::Result<()> {
        let directory = || self.create_mount_point(inside, FileType::Directory);
        let no_dev_or_exec = MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        match mount {
            Mount::ReadOnly(host) => self.bind(host, inside, READ_ONLY),
            Mount::Private(host) => self.bind(host, inside, NOSUID_NODEV),
            // A device works on a read-only mount, and its owner and mode cannot be changed through one.
            Mount::Device(host) => self.bind(host, inside, libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_RDONLY),
            Mount::Project(layers) if layers.lower.is_empty() => self.bind(&layers.upper, inside, NOSUID_NODEV),
            Mount::Project(layers) => mount_overlay(&layers.lower, Some(layers), &directory()?),
            // An overlay cannot be mounted on a file, on a directory with mounts in it, or on some file systems. If it
            // fails, the two arms after these fall back to a bind mount.
            Mount::ReadOnlyOverlay
                if inside.is_dir()
                    && mount_overlay(&[inside.into(), self.empty.into()], None, &directory()?).is_ok() =>
            {
                Ok(())
            }
            Mount::Cache(layers) if mount_overlay(&layers.lower, Some(layers), &directory()?).is_ok() => Ok(()),
            Mount::ReadOnlyOverlay => self.bind(inside, inside, READ_ONLY),
            // The fallback is an empty writable directory. A read-only cache would break its tool, and an empty one
            // only slows the tool down.
            Mount::Cache(layers) => self.bind(&layers.upper, inside, NOSUID_NODEV),
            Mount::Symlink(target) => {
                let parent = self.create_mount_point(inside.parent().unwrap_or(inside), FileType::Directory)?;
                Ok(symlinkat(target, parent, inside.file_name().unwrap_or_default())?)
            }
            Mount::Replaced(host) => match self.open_inside(inside) {
                Ok(point) => bind_mount(&open_host_path(host)?, &point, READ_ONLY),
                Err(_) => Ok(()),
            },
            Mount::Hidden => {
                let Ok(point) = self.open_inside(inside) else { return Ok(()) };
                let cover = if FileMetadata::of(&point)?.kind == EntryKind::Directory {
                    self.empty
                } else {
                    Path::new("/dev/null")
                };
                bind_mount(&open_host_path(cover)?, &point, READ_ONLY)
            }
            Mount::Tmpfs => mount_new("tmpfs", &directory()?, MsFlags::MS_NODEV, "mode=1777"),
            Mount::Devpts => {
                mount_new("devpts", &directory()?, MsFlags::MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620")
            }
            Mount::Procfs => {
                mount_new("proc", &directory()?, no_dev_or_exec, "")?;
                self.protect_kernel_files(inside)
            }
            // A failure is ignored, because a container may forbid mounting sysfs and few programs need it.
            Mount::Sysfs => mount_new("sysfs", &directory()?, no_dev_or_exec | MsFlags::MS_RDONLY, "").or(Ok(())),
        }
    }

    /// Makes the kernel's settings in `/proc` read-only. When the user is root, the sandbox's user owns those files and
    /// could otherwise write to them.
    fn protect_kernel_files(&self, proc: &Path) -> io::Result<()> {
        let proc = self.open_inside(proc)?;
        for entry in fs::read_dir(fd_path(&proc))? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            let is_own = metadata.uid() == rustix::process::geteuid().as_raw() && entry.file_name() != "1";
            if is_own && (metadata.is_dir() || (metadata.is_file() && metadata.mode() & 0o200 != 0)) {
                let found = open_host_path(&entry.path())?;
                bind_mount(&found, &found, READ_ONLY)?;
            }
        }
        Ok(())
    }

    /// Bind-mounts the file or directory `host` at `inside`, which is a path in the sandbox.
    fn bind(&self, host: &Path, inside: &Path, attributes: u64) -> io::Result<()> {
        let source = open_host_path(host)?;
        let kind = if FileMetadata::of(&source)?.kind == EntryKind::Directory {
            FileType::Directory
        } else {
            FileType::RegularFile
        };
        bind_mount(&source, &self.create_mount_point(inside, kind)?, attributes)
    }

    /// Opens a path inside the new root. Symlinks are resolved as the sandbox will resolve them, so that none leads
    /// back to the host.
    fn open_inside(&self, inside: &Path) -> Result<OwnedFd, Errno> {
        loop {
            match openat2(&self.directory, inside, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT)
            {
                // The kernel asks for a retry if a rename or mount anywhere on the machine raced with a `..` in the
                // path.
                Err(Errno::AGAIN) => {}
                found => return found,
            }
        }
    }

    /// Opens the mount point `inside`, and first creates it and its parent directories if they are missing.
    fn create_mount_point(&self, inside: &Path, kind: FileType) -> io::Result<OwnedFd> {
        if let Err(Errno::NOENT) = self.open_inside(inside)
            && let Some(parent) = inside.parent()
            && let Some(name) = inside.file_name()
        {
            let parent = self.create_mount_point(parent, FileType::Directory)?;
            match kind {
                FileType::Directory => mkdirat(parent, name, Mode::from_raw_mode(0o755))?,
                _ => mknodat(parent, name, kind, Mode::from_raw_mode(0o644), 0)?,
            }
        }
        Ok(self.open_inside(inside)?)
    }
}

/// Opens a host path with `O_PATH`.
fn open_host_path(host: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(host, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

/// Mounts a new file system of the type `kind` on `point`.
fn mount_new(kind: &str, point: &OwnedFd, flags: MsFlags, options: &str) -> io::Result<()> {
    Ok(mount(Some(kind), fd_path(point).as_str(), Some(kind), flags | MsFlags::MS_NOSUID, Some(options))?)
}

/// Bind-mounts `source`, with the mounts below it, on `point`. The `attributes` are set on all of them before they
/// become reachable.
fn bind_mount(source: &OwnedFd, point: &OwnedFd, attributes: u64) -> io::Result<()> {
    let clone_recursively =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let copy = open_tree(CWD, fd_path(source), clone_recursively)?;
    set_mount_attributes(&copy, attributes, libc::AT_RECURSIVE)?;
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(&copy, "", point, "", by_descriptor)?)
}

fn set_mount_attributes(mount: &OwnedFd, attributes: u64, flags: i32) -> io::Result<()> {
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
    nix::errno::Errno::result(result)?;
    Ok(())
}

/// Mounts an overlay on `point`, which is read-only unless `writable` gives an upper and a work directory. The layers
/// are named by descriptor, so their paths need no escaping and cannot make the options too long.
fn mount_overlay(lower: &[PathBuf], writable: Option<&OverlayLayers>, point: &OwnedFd) -> io::Result<()> {
    let lower = lower.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
    let mut options = format!("userxattr,lowerdir={}", lower.iter().map(fd_path).collect::<Vec<_>>().join(":"));
    // These descriptors must stay open until the mount is made.
    let writable = match writable {
        Some(layers) => Some((File::open(&layers.upper)?, File::open(&layers.work)?)),
        None => None,
    };
    if let Some((upper, work)) = &writable {
        // Without `volatile`, unmounting would sync the whole file system.
        options += &format!(",upperdir={},workdir={},volatile", fd_path(upper), fd_path(work));
    }
    mount_new("overlay", point, MsFlags::MS_NODEV, &options)
}
