//! Runs the user's `[notify]` command for an alarm.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::domain::alarm::Alarm;
use crate::domain::text;
use crate::engine::Engine;
use crate::os::process::{memory_file, poll_fd};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Runs the command `line` and waits for it to end. Its errors go to this process's standard error, which is the log.
pub fn send(engine: &Engine, line: &str, alarm: &Alarm) {
    // Background processes have no environment of their own, so this uses that of the shell that last added a task.
    let submitter = engine.store.newest_task().ok().flatten().map(|task| task.submitter).unwrap_or_default();
    let run = || {
        let event = memory_file(format!("{}\n", serde_json::to_string(alarm)?).as_bytes())?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).env_clear().envs(&submitter.env).envs(&submitter.proxies).envs(&submitter.desktop);
        command
            .env("CHECKREIN_TITLE", format!("checkrein: {}", alarm.kind))
            .env("CHECKREIN_BODY", text::escape_invisible(&alarm.message));
        let mut child = command.current_dir("/").stdin(event).stdout(Stdio::null()).process_group(0).spawn()?;
        let pid = Pid::from_child(&child);
        if poll_fd(pidfd_open(pid, PidfdFlags::empty())?, PollFlags::IN, Some(TIMEOUT)).is_empty() {
            kill_process_group(pid, Signal::KILL)?;
        }
        child.wait()
    };
    match run() {
        Ok(status) if status.success() => {}
        Ok(status) => tracing::warn!("the notify command failed with {status}"),
        Err(error) => tracing::warn!("cannot run the notify command: {error}"),
    }
}
