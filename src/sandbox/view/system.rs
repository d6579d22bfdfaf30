//! The system as a sandbox sees it: the host's programs read-only, and devices and temporary directories of its own.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::home::User;
use super::{View, retrace};
use crate::sandbox::plan::{Mount, Mounts};

const DIRECTORIES: [&str; 10] =
    ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store"];
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub fn add(mounts: &mut Mounts, view: &View<'_>, user: &User) -> io::Result<()> {
    for directory in DIRECTORIES {
        if let Some(real) = retrace(mounts, Path::new(directory)).filter(|real| !mounts.show_host(real)) {
            mounts.add(real.clone(), Mount::ReadOnly(real));
        }
    }
    // Services that are installed here tend to keep their sockets here too.
    if let Some(real) = retrace(mounts, Path::new("/opt")).filter(|real| !mounts.show_host(real)) {
        mounts.add(real, Mount::Shielded);
    }
    for device in DEVICES.iter().filter(|device| Path::new(device).exists()) {
        mounts.add(device, Mount::Device(device.into()));
    }
    for (link, target) in LINKS {
        mounts.add(link, Mount::Link(target.into()));
    }
    mounts.add("/dev/pts", Mount::Terminals);
    mounts.add("/dev/shm", Mount::Memory);
    mounts.add("/proc", Mount::Processes);
    mounts.add("/sys", Mount::Kernel);
    mounts.add("/tmp", Mount::Private(view.directory("tmp")?));
    mounts.add("/var/tmp", Mount::Private(view.directory("var-tmp")?));

    let User { name, id, group, home, shell } = user;
    let home = home.display();
    let passwd = format!(
        "root:x:0:0::/root:/bin/sh\n{name}:x:{id}:{group}::{home}:{shell}\nnobody:x:65534:65534::/:/bin/false\n"
    );
    let groups = format!("root:x:0:\n{name}:x:{group}:\nnogroup:x:65534:\n");
    let hosts = "127.0.0.1 localhost sandbox\n::1 localhost\n".to_owned();
    for (name, text) in [("passwd", passwd), ("group", groups), ("hosts", hosts)] {
        let file = view.directory("etc")?.join(name);
        fs::write(&file, text)?;
        mounts.add(Path::new("/etc").join(name), Mount::Replaced(file));
    }
    Ok(())
}

/// Hides what must stay out although the directory around it is shown.
pub fn cover(mounts: &mut Mounts, view: &View<'_>) {
    // A read-only mount does not stop a connect.
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let sockets = table.lines().filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..])));
    let mut hidden: Vec<PathBuf> = sockets.filter_map(|socket| socket.canonicalize().ok()).collect();
    hidden.extend([view.paths.state.clone(), view.paths.config.clone()]);
    hidden.extend(view.engine.secret_files(view.submitter).iter().filter_map(|file| file.canonicalize().ok()));
    if rustix::process::geteuid().is_root() {
        find_private(Path::new("/etc"), &mut hidden);
    }
    for path in hidden {
        if matches!(mounts.around(&path), Some(Mount::ReadOnly(_) | Mount::Shielded | Mount::Cache(_))) {
            mounts.0.entry(path).or_insert(Mount::Covered);
        }
    }
}

/// The sandbox of a root developer owns root's files, so those that others cannot read have to be hidden from it.
fn find_private(directory: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        match entry.metadata() {
            Ok(about) if about.mode() & 0o004 == 0 => found.push(entry.path()),
            Ok(about) if about.is_dir() => find_private(&entry.path(), found),
            _ => {}
        }
    }
}
