//! Works out what to notify the user of, and runs their `[notify]` command.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use jiff::Timestamp;
use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::describe::summary;
use crate::domain::notification::{Notification, NotifyEvent};
use crate::domain::run::Ending;
use crate::domain::text;
use crate::engine::{Engine, TaskStatus};
use crate::os::process::{memory_file, poll_fd};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Returns what there is to tell about a task now. A task that finished before `since` is old news.
pub fn notifications_of(status: &TaskStatus, since: Timestamp) -> Vec<Notification> {
    let TaskStatus { task, runs, gates, .. } = status;
    let notification = |event: NotifyEvent, about: String, since, message: String| Notification {
        event,
        kind: event.name(),
        task: Some(task.id.clone()),
        message: format!("{} {}", task.id, text::shorten(&message, 200)),
        since,
        identity: format!("event {event} {about}"),
    };
    let mut all = Vec::new();
    for gate in gates {
        let message = format!("needs your answer at gate {}: {}", gate.id, gate.request.subject);
        all.push(notification(NotifyEvent::Gate, gate.id.to_string(), Some(gate.opened_at), message));
    }
    if let Some(reason) = status.waiting_for.as_ref().filter(|_| status.needs_user) {
        all.push(notification(NotifyEvent::Waiting, task.key.to_string(), None, format!("waits for {reason}")));
    }
    // The user knows of an end that they have caused, and a reviewer's end is a step of another task.
    let is_news = !task.state.is_active() && !task.spec.open && task.scheduling.reviews.is_none();
    if let Some(run) = runs.last().filter(|run| is_news && run.ending() != Some(Ending::Killed))
        && run.ended_at() >= Some(since)
    {
        let message = format!("has finished: {}", summary::status_line(run));
        all.push(notification(NotifyEvent::Finished, run.key.to_string(), run.ended_at(), message));
    }
    all
}

/// Runs the command `line` and waits for it to end. Its errors go to this process's standard error, which is the log.
pub fn send(engine: &Engine, line: &str, notification: &Notification) {
    // Background processes have no environment of their own, so this uses that of the shell that last added a task.
    let submitter = engine.store.newest_task().ok().flatten().map(|task| task.submitter).unwrap_or_default();
    let run = || {
        let event = memory_file(format!("{}\n", notification.to_json()).as_bytes())?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).env_clear().envs(&submitter.env).envs(&submitter.proxies).envs(&submitter.desktop);
        command
            .env("CHECKREIN_TITLE", notification.title())
            .env("CHECKREIN_EVENT", notification.event.name())
            .env("CHECKREIN_BODY", text::escape_invisible(&notification.message));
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
