//! The system directories of a sandbox: the host's programs, read-only, and the sandbox's own devices and temporary
//! directories.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::home::SandboxUser;
use super::{SandboxView, resolve_and_mirror_symlinks};
use crate::sandbox::network::DNS_SERVER;
use crate::sandbox::plan::{Mount, MountTable};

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

/// Mounts the system directories, and replaces the host's lists of users, groups and hosts, and its settings for DNS.
pub fn add_mounts(mounts: &mut MountTable, view: &SandboxView<'_>, user: &SandboxUser) -> io::Result<()> {
    for directory in DIRECTORIES {
        if let Some(real) =
            resolve_and_mirror_symlinks(mounts, Path::new(directory)).filter(|real| !mounts.exposes_host_path(real))
        {
            mounts.add(real.clone(), Mount::ReadOnly(real));
        }
    }
    // Services that are installed in /opt often keep their sockets there too, so it is mounted through an overlay.
    if let Some(real) =
        resolve_and_mirror_symlinks(mounts, Path::new("/opt")).filter(|real| !mounts.exposes_host_path(real))
    {
        mounts.add(real, Mount::ReadOnlyOverlay);
    }
    for device in DEVICES.iter().filter(|device| Path::new(device).exists()) {
        mounts.add(device, Mount::Device(device.into()));
    }
    for (link, target) in LINKS {
        mounts.add(link, Mount::Symlink(target.into()));
    }
    mounts.add("/dev/pts", Mount::Devpts);
    mounts.add("/dev/shm", Mount::Tmpfs);
    mounts.add("/proc", Mount::Procfs);
    mounts.add("/sys", Mount::Sysfs);
    mounts.add("/tmp", Mount::Private(view.create_subdirectory("tmp")?));
    mounts.add("/var/tmp", Mount::Private(view.create_subdirectory("var-tmp")?));

    let SandboxUser { name, uid: id, gid: group, home, shell } = user;
    let home = home.display();
    let passwd = format!(
        "root:x:0:0::/root:/bin/sh\n{name}:x:{id}:{group}::{home}:{shell}\nnobody:x:65534:65534::/:/bin/false\n"
    );
    let groups = format!("root:x:0:\n{name}:x:{group}:\nnogroup:x:65534:\n");
    let hosts = "127.0.0.1 localhost sandbox\n::1 localhost\n".to_owned();
    let name_services = "passwd: files\ngroup: files\nhosts: files dns\n".to_owned();
    let resolver = format!("nameserver {}\n", DNS_SERVER.ip());
    let files = [
        ("passwd", passwd),
        ("group", groups),
        ("hosts", hosts),
        ("nsswitch.conf", name_services),
        // If the host's file is a link into /run, it leads nowhere inside, and resolvers then use the same address.
        ("resolv.conf", resolver),
    ];
    for (name, text) in files {
        let file = view.create_subdirectory("etc")?.join(name);
        fs::write(&file, text)?;
        mounts.add(Path::new("/etc").join(name), Mount::Replaced(file));
    }
    Ok(())
}

/// Hides sockets, checkrein's own directories, and secret files, where they are inside a directory that the sandbox
/// sees.
pub fn hide_sensitive_paths(mounts: &mut MountTable, view: &SandboxView<'_>) {
    // Sockets are hidden because a read-only mount does not prevent connecting to one.
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let sockets = table.lines().filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..])));
    let mut hidden: Vec<PathBuf> = sockets.filter_map(|socket| socket.canonicalize().ok()).collect();
    hidden.extend([view.paths.state.clone(), view.paths.config.clone()]);
    hidden.extend(view.agent.secret_files(view.submitter).iter().filter_map(|file| file.canonicalize().ok()));
    if rustix::process::geteuid().is_root() {
        find_private(Path::new("/etc"), &mut hidden);
    }
    for path in hidden {
        if matches!(mounts.containing(&path), Some(Mount::ReadOnly(_) | Mount::ReadOnlyOverlay | Mount::Cache(_))) {
            mounts.0.entry(path).or_insert(Mount::Hidden);
        }
    }
}

/// Adds the paths under `directory` that other users cannot read to `found`. When the user is root, the sandbox's user
/// owns root's files, so these have to be hidden.
fn find_private(directory: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        match entry.metadata() {
            Ok(metadata) if metadata.mode() & 0o004 == 0 => found.push(entry.path()),
            Ok(metadata) if metadata.is_dir() => find_private(&entry.path(), found),
            _ => {}
        }
    }
}
