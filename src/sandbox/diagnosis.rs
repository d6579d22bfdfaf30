//! Explains why a host cannot create a sandbox, and what the user can do about it.

use std::fs;
use std::io;
use std::path::Path;

use super::apparmor::AppArmorProfile;
use super::protocol::{SetupFailure, SetupStage};
use crate::error::Error;

/// Why a sandbox could not be started, with the suggested fix.
#[derive(Debug)]
pub struct SandboxStartError {
    /// The stage at which a system call failed, or `None` if the error had another cause.
    pub stage: Option<SetupStage>,
    /// What could not be done, and the error.
    pub cause: String,
    pub fix: Option<String>,
    /// The AppArmor profile to install, if that would fix the problem.
    pub profile: Option<Box<AppArmorProfile>>,
}

impl From<SetupFailure> for SandboxStartError {
    fn from(failure: SetupFailure) -> Self {
        let cause = match (failure.stage, failure.errno) {
            (SetupStage::Namespaces, libc::ENOSPC) => "the kernel's limit on namespaces is reached".to_owned(),
            (_, errno) => io::Error::from_raw_os_error(errno).to_string(),
        };
        let fix =
            suggest_fix(&failure, |name| fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default());
        let program = if fix == APPARMOR_FIX { std::env::current_exe().ok() } else { None };
        let profile = program.and_then(|program| AppArmorProfile::for_program(&program));
        Self {
            stage: Some(failure.stage),
            cause: format!("cannot {}: {cause}", failure.step),
            fix: Some(fix),
            profile: profile.map(Box::new),
        }
    }
}

impl From<Error> for SandboxStartError {
    fn from(mut error: Error) -> Self {
        let hints = std::mem::take(&mut error.hints).join("; ");
        let fix = if hints.is_empty() { None } else { Some(hints) };
        Self { stage: None, fix, cause: error.one_line(), profile: None }
    }
}

impl From<SandboxStartError> for Error {
    fn from(failure: SandboxStartError) -> Self {
        let error = Self::host(format!("this host cannot make the sandbox: {}", failure.cause));
        match failure.fix {
            Some(fix) => error.hint(fix),
            None => error,
        }
    }
}

const APPARMOR_FIX: &str = "AppArmor gives user namespaces only to programs with a profile: `checkrein doctor --fix` shows one and installs it";

/// Returns advice for `failure`. `read_sysctl` returns the contents of a file under `/proc/sys`.
fn suggest_fix(failure: &SetupFailure, read_sysctl: impl Fn(&str) -> String) -> String {
    let sysctl_is = |name: &str, value: &str| read_sysctl(name).trim() == value;
    let is_denied = matches!(failure.errno, libc::EPERM | libc::EACCES);
    match (failure.stage, failure.errno) {
        (_, libc::ENOSYS) => {
            "checkrein needs Linux 6.1 or later, and a container that lets its system calls through".into()
        }
        (SetupStage::Namespaces, libc::ENOSPC) => {
            "raise it: sudo sysctl user.max_user_namespaces=15000, and any other user.max_*_namespaces that is 0".into()
        }
        (SetupStage::Namespaces, _) if sysctl_is("kernel/unprivileged_userns_clone", "0") => {
            "allow user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1".into()
        }
        (SetupStage::Namespaces, _) if is_denied && sysctl_is("kernel/apparmor_restrict_unprivileged_userns", "1") => {
            APPARMOR_FIX.into()
        }
        (SetupStage::Filter, libc::EBUSY) => {
            "a parent process already has a seccomp listener, and there can be only one: start checkrein outside \
             that sandbox or, under WSL2, turn off mirrored networking. To run without the filter, put \
             filter = \"optional\" under [sandbox] in config.toml"
                .into()
        }
        (SetupStage::Filter, _) => "use a kernel with CONFIG_SECCOMP_FILTER".into(),
        (SetupStage::Project, libc::ENODEV) => "load the overlay file system: sudo modprobe overlay".into(),
        (SetupStage::Project, _) => {
            "set CHECKREIN_HOME to a directory on a local file system that is not itself an overlay".into()
        }
        (_, libc::ENOSPC | libc::EDQUOT) => "free some disk space".into(),
        _ if is_denied && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            "the pod needs the security settings in docs/workers.md".into()
        }
        _ if is_denied => {
            "checkrein needs unprivileged user namespaces. Docker allows them with --security-opt seccomp=unconfined \
                         --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
                .into()
        }
        _ => "checkrein needs Linux 6.1 or later, with user namespaces, overlayfs and seccomp".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_follows_the_setting_that_is_in_the_way() {
        let refused = SetupFailure { stage: SetupStage::Namespaces, step: String::new(), errno: libc::EPERM };
        let fix_with = |set: &'static str, value: &'static str| {
            suggest_fix(&refused, |name| if name.ends_with(set) { value.into() } else { String::new() })
        };
        assert!(fix_with("apparmor_restrict_unprivileged_userns", "1\n").contains("doctor --fix"));
        assert!(fix_with("unprivileged_userns_clone", "0\n").contains("unprivileged_userns_clone=1"));
        assert!(fix_with("unprivileged_userns_clone", "1\n").contains("Docker"));
    }
}
