//! Explains why a host cannot create a sandbox, and what the user can do about it.

use std::fs;
use std::io;
use std::path::Path;

use super::apparmor::Profile;
use super::protocol::{Failure, Stage};
use crate::error::Error;

/// Why a sandbox could not be started, with the suggested fix.
#[derive(Debug)]
pub struct Refusal {
    /// The stage at which a system call failed, or `None` if the error had another cause.
    pub stage: Option<Stage>,
    /// The step that failed, and its error.
    pub cause: String,
    pub fix: Option<String>,
    /// The AppArmor profile to install, if that would fix the problem.
    pub profile: Option<Box<Profile>>,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let cause = match (failure.stage, failure.errno) {
            (Stage::Namespaces, libc::ENOSPC) => "the kernel's limit on namespaces is reached".to_owned(),
            (_, errno) => io::Error::from_raw_os_error(errno).to_string(),
        };
        let fix = fix(&failure, |name| fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default());
        let program = if fix == APPARMOR { std::env::current_exe().ok() } else { None };
        let profile = program.and_then(|program| Profile::for_program(&program));
        Self {
            stage: Some(failure.stage),
            cause: format!("cannot {}: {cause}", failure.step),
            fix: Some(fix),
            profile: profile.map(Box::new),
        }
    }
}

impl From<Error> for Refusal {
    fn from(mut error: Error) -> Self {
        let hints = std::mem::take(&mut error.hints).join("; ");
        let fix = if hints.is_empty() { None } else { Some(hints) };
        Self { stage: None, fix, cause: error.one_line(), profile: None }
    }
}

impl From<Refusal> for Error {
    fn from(failure: Refusal) -> Self {
        let error = Self::host(format!("this host cannot make the sandbox: {}", failure.cause));
        match failure.fix {
            Some(fix) => error.hint(fix),
            None => error,
        }
    }
}

const APPARMOR: &str = "AppArmor gives user namespaces only to programs with a profile: `checkrein doctor --fix` shows one and installs it";

/// Returns advice for `failure`. `read_sysctl` returns the contents of a file under `/proc/sys`.
fn fix(failure: &Failure, read_sysctl: impl Fn(&str) -> String) -> String {
    let sysctl_is = |name: &str, value: &str| read_sysctl(name).trim() == value;
    let is_denied = matches!(failure.errno, libc::EPERM | libc::EACCES);
    match (failure.stage, failure.errno) {
        (_, libc::ENOSYS) => {
            "checkrein needs Linux 5.15 or later, and a container that lets its system calls through".into()
        }
        (Stage::Namespaces, libc::ENOSPC) => {
            "raise it: sudo sysctl user.max_user_namespaces=15000, and any other user.max_*_namespaces that is 0".into()
        }
        (Stage::Namespaces, _) if sysctl_is("kernel/unprivileged_userns_clone", "0") => {
            "allow user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1".into()
        }
        (Stage::Namespaces, _) if is_denied && sysctl_is("kernel/apparmor_restrict_unprivileged_userns", "1") => {
            APPARMOR.into()
        }
        (Stage::Filter, libc::EBUSY) => {
            "a parent process already has a seccomp listener, and there can be only one: start checkrein outside \
             that sandbox or, under WSL2, turn off mirrored networking. To run without the filter, put \
             filter = \"optional\" under [sandbox] in config.toml"
                .into()
        }
        (Stage::Filter, _) => "use a kernel with CONFIG_SECCOMP_FILTER".into(),
        (Stage::Project, libc::ENODEV) => "load the overlay file system: sudo modprobe overlay".into(),
        (Stage::Project, _) => {
            "set CHECKREIN_HOME to a directory on a local file system that is not itself an overlay".into()
        }
        (_, libc::ENOSPC | libc::EDQUOT) => "free some disk space".into(),
        _ if is_denied => {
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
        let fix_with = |set: &'static str, value: &'static str| {
            fix(&refused, |name| if name.ends_with(set) { value.into() } else { String::new() })
        };
        assert!(fix_with("apparmor_restrict_unprivileged_userns", "1\n").contains("doctor --fix"));
        assert!(fix_with("unprivileged_userns_clone", "0\n").contains("unprivileged_userns_clone=1"));
        assert!(fix_with("unprivileged_userns_clone", "1\n").contains("Docker"));
    }
}
