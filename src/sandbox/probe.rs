//! Whether this host can make a sandbox, and if not, why not and what to do about it.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use super::Sandbox;
use super::protocol::{Failure, Stage};
use super::view::View;
use crate::config::places::Places;
use crate::domain::task::Submitter;
use crate::error::{Attempt, Error, Result};
use crate::workspace::overlay::Layers;
use crate::workspace::remove::remove_tree;

/// Builds a real sandbox around an empty project, and runs nothing in it.
pub fn probe(places: &Places) -> Result<()> {
    let make = || {
        fs::create_dir_all(places.workspaces())?;
        let scratch = tempfile::Builder::new().prefix("probe-").tempdir_in(places.workspaces())?.keep();
        let layers =
            Layers { lower: vec![scratch.join("lower")], upper: scratch.join("upper"), work: scratch.join("work") };
        layers.lower.iter().chain([&layers.upper, &layers.work]).try_for_each(fs::create_dir)?;
        io::Result::Ok((scratch, layers))
    };
    let (scratch, layers) = make().cannot(format_args!("write to {}", places.workspaces().display()))?;
    let started = Sandbox::start(&View {
        places,
        scratch: &scratch,
        project: Path::new("/project"),
        layers: &layers,
        object_stores: &[],
        submitter: &Submitter::default(),
        variables: BTreeMap::new(),
        terminal: None,
        agent_socket: None,
        pause_flags: Vec::new(),
    })
    .map(drop);
    let _ = remove_tree(&scratch);
    started
}

pub(super) fn explain(failure: Failure) -> Error {
    let cause = match (failure.stage, failure.errno) {
        (Stage::Namespaces, libc::ENOSPC) => "the kernel's limit on namespaces is reached".to_owned(),
        (_, errno) => io::Error::from_raw_os_error(errno).to_string(),
    };
    Error::host(format!("this host cannot make the sandbox: cannot {}: {cause}", failure.step))
        .hint(fix(&failure, |name| fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default()))
}

fn fix(failure: &Failure, setting: impl Fn(&str) -> String) -> String {
    let is = |name: &str, value: &str| setting(name).trim() == value;
    let refused = matches!(failure.errno, libc::EPERM | libc::EACCES);
    match (failure.stage, failure.errno) {
        (_, libc::ENOSYS) => {
            "checkrein needs Linux 5.15 or later, and a container that lets its system calls through".into()
        }
        (Stage::Namespaces, libc::ENOSPC) => {
            "raise it: sudo sysctl user.max_user_namespaces=15000, and any other user.max_*_namespaces that is 0".into()
        }
        (Stage::Namespaces, _) if is("kernel/unprivileged_userns_clone", "0") => {
            "allow user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1".into()
        }
        (Stage::Namespaces, _) if refused && is("kernel/apparmor_restrict_unprivileged_userns", "1") => format!(
            "AppArmor keeps user namespaces from programs without a profile. Put this line in /etc/apparmor.d/checkrein, \
             then run `sudo apparmor_parser -r /etc/apparmor.d/checkrein`: \
             abi <abi/4.0>, profile checkrein \"{}\" flags=(unconfined) {{ userns, }}",
            std::env::current_exe().unwrap_or_default().display()
        ),
        (Stage::Filter, libc::EBUSY) => {
            "a parent process already has a seccomp listener, and there can be only one: start checkrein outside \
             that sandbox or, under WSL2, turn off mirrored networking"
                .into()
        }
        (Stage::Filter, _) => "use a kernel with CONFIG_SECCOMP_FILTER".into(),
        (Stage::Project, libc::ENODEV) => "load the overlay file system: sudo modprobe overlay".into(),
        (Stage::Project, _) => {
            "the state folder must be on a local file system that is not itself an overlay (set CHECKREIN_HOME), \
             and nothing may be mounted inside the project"
                .into()
        }
        (_, libc::ENOSPC | libc::EDQUOT) => "free some disk space".into(),
        _ if refused => {
            "checkrein needs unprivileged user namespaces. Docker allows them with --security-opt seccomp=unconfined \
                         --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
                .into()
        }
        _ => "checkrein needs Linux 5.15 or later, with user namespaces, overlayfs and seccomp".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_follows_the_setting_that_is_in_the_way() {
        let refused = Failure { stage: Stage::Namespaces, step: String::new(), errno: libc::EPERM };
        let with = |set: &'static str, value: &'static str| {
            fix(&refused, |name| if name.ends_with(set) { value.into() } else { String::new() })
        };
        assert!(with("apparmor_restrict_unprivileged_userns", "1\n").contains("{ userns, }"));
        assert!(with("unprivileged_userns_clone", "0\n").contains("unprivileged_userns_clone=1"));
        assert!(with("unprivileged_userns_clone", "1\n").contains("Docker"));
    }
}
