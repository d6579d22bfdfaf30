//! The task's checks, run in the agent's own sandbox. That is advice: the verdict runs them again in a fresh one.

use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::protocol::{Checks, Reply, Request, Wanted};
use crate::domain::task::Check;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::ready;
use crate::terminal::plain::PlainText;

const LINES_SHOWN: usize = 60;

pub struct Checked {
    pub passed: bool,
    pub account: String,
}

impl Checked {
    pub fn into_result(self) -> Result<String> {
        if self.passed { Ok(self.account) } else { Err(Error::refused(self.account)) }
    }
}

pub fn check() -> Result<Checked> {
    match super::send(&Request::Checks)? {
        Reply::Checks(checks) => Ok(run_all(&checks)),
        _ => Err(Error::host("the runner did not give the checks")),
    }
}

pub(super) fn run_all(plan: &Checks) -> Checked {
    let (mut passed, mut lines) = (true, Vec::new());
    for it in &plan.deliverables {
        passed &= it.problem.is_none();
        lines.push(format!("{}: {}", if it.problem.is_some() { "FAILED" } else { "ok" }, it.in_words()));
    }
    for check in &plan.checks {
        let failure = match run(check, plan) {
            Ok((failure, output)) => {
                failure.map(|how| format!("{how}\n{}", text::last_lines(&output, LINES_SHOWN)).trim_end().into())
            }
            Err(error) => Some(format!("did not run: {error}")),
        };
        passed &= failure.is_none() || check.optional;
        let optional = if check.optional { " (optional)" } else { "" };
        lines.push(
            failure.map_or(format!("ok: `{}` passed", check.name), |why| {
                format!("FAILED{optional}: `{}` {why}", check.name)
            }),
        );
    }
    if passed {
        let _ = super::send(&Request::Passed);
    }
    Checked { passed, account: if lines.is_empty() { "the task has no checks".into() } else { lines.join("\n") } }
}

/// Runs one of the role's tools, once the runner has found its arguments fit.
pub fn tool(wanted: Wanted) -> Result<Checked> {
    let Reply::Tool(plan) = super::send(&Request::Tool(wanted))? else {
        return Err(Error::host("the runner did not give the tool"));
    };
    let tool = plan.checks.first().ok_or_else(|| Error::host("the runner did not give the tool"))?;
    let (failure, output) = run(tool, &plan).cannot(format_args!("run the tool {}", tool.name))?;
    let lines = [output.trim_end().to_owned()]
        .into_iter()
        .chain(failure.iter().map(|how| format!("the tool {} {how}", tool.name)));
    Ok(Checked {
        passed: failure.is_none(),
        account: lines.collect::<Vec<_>>().join("\n").trim_start_matches('\n').into(),
    })
}

/// Gives how it failed, and the end of its output.
fn run(check: &Check, plan: &Checks) -> io::Result<(Option<String>, String)> {
    let mut output = tempfile::tempfile_in("/tmp")?;
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", &check.run])
        .env_clear()
        .envs(&plan.env)
        .env("TERM", "dumb")
        .current_dir(&plan.directory)
        .process_group(0);
    let mut child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    let pid = Pid::from_child(&child);
    let is_late = ready(pidfd_open(pid, PidfdFlags::empty())?, PollFlags::IN, Some(check.timeout)).is_empty();
    let _ = kill_process_group(pid, Signal::KILL);
    let failure = match child.wait()? {
        _ if is_late => Some(format!("did not finish within {}", text::duration(check.timeout))),
        status => (!status.success()).then(|| format!("failed with {status}")),
    };
    let (length, mut end) = (output.metadata()?.len(), Vec::new());
    output.seek(SeekFrom::Start(length.saturating_sub(1 << 16)))?;
    output.take(1 << 16).read_to_end(&mut end)?;
    Ok((failure, PlainText::of(&end)))
}
