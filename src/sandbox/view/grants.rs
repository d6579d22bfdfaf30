//! Shows a sandbox the host's paths and devices that its role grants, and those that its agent needs.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::{SandboxView, is_kernel_path, resolve_and_mirror_symlinks};
use crate::domain::role::{Role, Rule};
use crate::domain::task::Submitter;
use crate::sandbox::plan::{Mount, MountTable};
use crate::workspace::toolchains::matching_paths;

/// Returns every host path that is granted, as it is named.
pub fn granted_paths(view: &SandboxView<'_>) -> Vec<PathBuf> {
    let rules = view.role.files.host.iter().chain(&view.role.files.overlay);
    let mut granted: Vec<_> = rules.map(|rule| view.submitter.granted_path(&rule.text, view.project)).collect();
    if let Some(definition) = view.agent.definition() {
        granted.extend(definition.needs.iter().map(|path| view.submitter.expand(path)));
    }
    if let Some(agent) = &view.agent.agent
        && !agent.program.starts_with(view.project)
    {
        granted.push(agent.program.clone());
    }
    granted
}

/// Mounts the granted paths and devices. A granted path is mounted even if it is broad, unless it contains `home`.
pub fn add_mounts(mounts: &mut MountTable, view: &SandboxView<'_>, home: &Path) -> io::Result<()> {
    let resolve = |mounts: &mut MountTable, path: &Path| {
        let real = resolve_and_mirror_symlinks(mounts, path)?;
        let is_usable = why_not_shown(&real, home).is_none() && !view.is_own_directory(&real);
        (is_usable && !real.starts_with(view.project)).then_some(real)
    };
    let mut read_only: Vec<_> = granted_paths(view).iter().filter_map(|path| resolve(mounts, path)).collect();
    read_only.sort();
    for path in read_only {
        if !mounts.exposes_host_path(&path) {
            mounts.add(path, Mount::ReadOnlyOverlay);
        }
    }
    for rule in &view.role.files.overlay {
        if let Some(path) = resolve(mounts, &view.submitter.granted_path(&rule.text, view.project))
            && path.is_dir()
        {
            view.add_throwaway_overlay(mounts, path)?;
        }
    }
    for device in view.role.devices.iter().flat_map(matching_devices) {
        mounts.0.entry(device.clone()).or_insert(Mount::Device(device));
    }
    Ok(())
}

/// Returns a sentence about each of the role's paths and devices that a sandbox does not get.
pub fn problems(role: &Role, submitter: &Submitter, project: &Path) -> Vec<String> {
    let home = submitter.home().and_then(|home| home.canonicalize().ok()).unwrap_or_default();
    let mut problems = Vec::new();
    for (key, rules) in [("files.host", &role.files.host), ("files.overlay", &role.files.overlay)] {
        for Rule { text, .. } in rules {
            let why = match submitter.granted_path(text, project).canonicalize() {
                Ok(real) if key == "files.overlay" && real.is_file() => {
                    Some("stays read-only, because it is not a directory".into())
                }
                Ok(real) => why_not_shown(&real, &home),
                Err(_) => Some("is not there".into()),
            };
            problems.extend(why.map(|why| format!("{key} names {text}, which {why}")));
        }
    }
    for rule in role.devices.iter().filter(|rule| matching_devices(rule).is_empty()) {
        problems.push(format!("devices names {}, which matches no character device that can be granted", rule.text));
    }
    problems
}

/// Returns why the canonical path `real` cannot be mounted, worded to follow "which".
fn why_not_shown(real: &Path, home: &Path) -> Option<String> {
    if real.starts_with("/dev") {
        let pattern = if real.is_dir() { real.join("*") } else { real.to_owned() };
        Some(format!("is not shown; grant a device with `devices = [\"{}\"]`", pattern.display()))
    } else if is_kernel_path(real) {
        Some("is not shown, because the sandbox has its own".into())
    } else if home.starts_with(real) {
        Some("is not shown, because it holds all of your home directory".into())
    } else if !real.is_dir() && !real.is_file() {
        Some("is not shown, because it is neither a file nor a directory".into())
    } else {
        None
    }
}

/// Returns the character devices that `rule` matches. A disk would give the task every file on it, and a terminal of the
/// host would let it read what the user types.
fn matching_devices(rule: &Rule) -> Vec<PathBuf> {
    let is_grantable = |path: &PathBuf| {
        let is_host_terminal =
            |path: &Path| ["/dev/pts", "/dev/ptmx", "/dev/console"].iter().any(|own| path.starts_with(own));
        !is_host_terminal(path)
            && !path.starts_with("/dev/fd")
            && path.canonicalize().is_ok_and(|real| !is_host_terminal(&real))
            && path.metadata().is_ok_and(|metadata| metadata.file_type().is_char_device())
    };
    let pattern = rule.text.strip_prefix("/dev/").unwrap_or_default();
    matching_paths(Path::new("/dev"), pattern).into_iter().filter(is_grantable).collect()
}
