//! Keeping the scheduler, and the runs that it starts, alive when the user logs out or closes the terminal.
//!
//! On a host with systemd, a process stays in the control group of the login session or terminal that started it, and
//! may be killed with that group. A *user scope* is a control group under the user's own systemd service manager, and
//! lasts as long as that manager does. That is until the user's last session ends, or for good after `loginctl
//! enable-linger`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::os::cancel::CancelToken;
use crate::os::command;

const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// The facts about this login that decide how long a child process will live.
#[derive(Debug, Clone, Copy, Default)]
struct LoginFacts {
    /// Whether systemd's user manager is running and `systemd-run` is installed.
    offers_scope: bool,
    /// Whether this process is in a login session's own control group, and not below the user manager.
    is_in_session_cgroup: bool,
    /// The value of the login manager's `KillUserProcesses` setting.
    kills_at_logout: bool,
    is_lingering: bool,
}

impl LoginFacts {
    fn current() -> Self {
        // A host without this file has no control groups by which anything could be killed.
        let cgroup = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let is_in_session_cgroup = cgroup.contains("/session-");
        Self {
            offers_scope: runtime_directory().is_some_and(|directory| directory.join("systemd/private").exists())
                && systemd_run().is_some(),
            is_in_session_cgroup,
            kills_at_logout: is_in_session_cgroup && kills_user_processes(),
            is_lingering: std::env::var_os("USER")
                .is_some_and(|user| Path::new("/var/lib/systemd/linger").join(user).exists()),
        }
    }

    /// Returns whether to start the scheduler in a user scope. A login session that is not killed outlives the user
    /// manager, so in such a session a scope would only shorten the scheduler's life.
    fn wants_scope(self) -> bool {
        self.offers_scope && (!self.is_in_session_cgroup || self.kills_at_logout || self.is_lingering)
    }

    /// Describes what happens to runs at logout. Returns an error if they could be killed.
    fn describe_logout(self) -> Result<&'static str> {
        match (self.wants_scope(), self.is_lingering, self.kills_at_logout) {
            (true, true, _) => Ok("the scheduler starts in a systemd user scope, and runs go on after you log out"),
            (true, false, _) => {
                Err(Error::host("the scheduler starts in a systemd user scope, which ends with your last session")
                    .hint("run `loginctl enable-linger`, so that runs go on after you log out"))
            }
            (false, _, true) => {
                Err(Error::host("logging out kills the scheduler and every run, and systemd offers no user scope here")
                    .hint("stay logged in, or have your user added to KillExcludeUsers in logind.conf"))
            }
            (false, _, false) if self.is_in_session_cgroup => Ok("the login manager lets runs go on after you log out"),
            (false, _, false) => Err(Error::host(
                "systemd offers no user scope here, so runs end if this session's processes are killed",
            )
            .hint("stay logged in while tasks run; a run that is cut short goes on at your next command")),
        }
    }
}

/// Describes for `doctor` what happens to runs at logout. `doctor` shows an error as a warning.
pub fn diagnose() -> Result<String> {
    LoginFacts::current().describe_logout().map(Into::into)
}

/// Returns a `systemd-run` command to which the caller adds a program, or `None` if a user scope would not help.
pub fn user_scope_command() -> Option<Command> {
    // A runner lacks `XDG_RUNTIME_DIR`, so a scheduler that it restarts stays in the scope that the runner is in.
    let runtime_directory = runtime_directory()?;
    let program = systemd_run()?;
    if !LoginFacts::current().wants_scope() {
        return None;
    }
    let mut command = Command::new(program);
    command.env_clear().env("XDG_RUNTIME_DIR", runtime_directory).current_dir("/").stdout(Stdio::null());
    command.args(["--user", "--scope", "--quiet", "--collect", "--description=checkrein scheduler", "--"]);
    Some(command)
}

fn runtime_directory() -> Option<PathBuf> {
    std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|directory| directory.is_absolute())
}

fn systemd_run() -> Option<PathBuf> {
    let directories = std::env::var_os("PATH")?;
    std::env::split_paths(&directories)
        .map(|directory| directory.join("systemd-run"))
        .find(|path| path.is_absolute() && path.is_file())
}

/// Returns whether logging out kills the user's processes. The default differs between distributions, so this asks the
/// login manager. If that does not answer, this assumes systemd's own default, which is to kill them.
fn kills_user_processes() -> bool {
    let mut busctl = Command::new("busctl");
    busctl.args(["get-property", "org.freedesktop.login1", "/org/freedesktop/login1"]);
    busctl.args(["org.freedesktop.login1.Manager", "KillUserProcesses"]).stdin(Stdio::null());
    let answer = command::run(&mut busctl, Some(QUERY_TIMEOUT), &CancelToken::default())
        .and_then(|finished| std::io::read_to_string(finished.stdout));
    !answer.is_ok_and(|answer| answer.trim() == "b false")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_is_used_where_it_helps_and_doctor_warns_where_runs_could_be_killed() {
        let terminal = LoginFacts { offers_scope: true, ..LoginFacts::default() };
        let ssh = LoginFacts { is_in_session_cgroup: true, ..terminal };
        for (session, wants_scope, warning) in [
            (terminal, true, Some("enable-linger")),
            (LoginFacts { is_lingering: true, ..terminal }, true, None),
            (ssh, false, None),
            (LoginFacts { kills_at_logout: true, ..ssh }, true, Some("enable-linger")),
            (LoginFacts { kills_at_logout: true, is_lingering: true, ..ssh }, true, None),
            (LoginFacts { kills_at_logout: true, offers_scope: false, ..ssh }, false, Some("logging out kills")),
            (LoginFacts::default(), false, Some("no user scope")),
        ] {
            assert_eq!(session.wants_scope(), wants_scope, "{session:?}");
            match (session.describe_logout(), warning) {
                (Ok(_), None) => {}
                (Err(error), Some(part)) => assert!(error.one_line().contains(part), "{session:?}: {error}"),
                (result, _) => panic!("{session:?}: {result:?}"),
            }
        }
    }
}
