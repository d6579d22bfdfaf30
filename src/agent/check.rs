//! Runs the task's checks, and the role's tools, in the agent's own sandbox. The result of these checks is only advice,
//! because checkrein runs them again in a fresh sandbox.

use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::protocol::{AgentCheckPlan, AgentRequest, NamedCall, RunnerReply};
use crate::domain::task::Check;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::poll_fd;
use crate::terminal::plain::PlainText;

/// How many lines from the end of a failed check's output the agent is shown.
const LINES_SHOWN: usize = 60;

/// The result of running checks or a tool.
pub struct AgentCheckOutcome {
    pub passed: bool,
    /// The text to show to the agent.
    pub summary: String,
}

impl AgentCheckOutcome {
    pub fn into_result(self) -> Result<String> {
        if self.passed { Ok(self.summary) } else { Err(Error::refused(self.summary)) }
    }
}

/// Gets the task's checks from the runner, and runs them.
pub fn run_task_checks() -> Result<AgentCheckOutcome> {
    match super::send(&AgentRequest::Checks)? {
        RunnerReply::Checks(checks) => Ok(run_all(&checks)),
        _ => Err(Error::host("the runner did not reply with the checks")),
    }
}

/// Runs the checks in `plan`, and tells the runner if all of the required ones passed.
pub(super) fn run_all(plan: &AgentCheckPlan) -> AgentCheckOutcome {
    let mut passed = true;
    let mut lines = Vec::new();
    for deliverable in &plan.deliverables {
        passed &= deliverable.problem.is_none();
        lines.push(format!(
            "{}: {}",
            if deliverable.problem.is_some() { "FAILED" } else { "ok" },
            deliverable.describe()
        ));
    }
    for check in &plan.checks {
        let failure = match run_one(check, plan) {
            Ok((None, _)) => None,
            Ok((Some(reason), output)) => {
                Some(format!("{reason}\n{}", text::last_lines(&output, LINES_SHOWN)).trim_end().into())
            }
            Err(error) => Some(format!("did not run: {error}")),
        };
        passed &= failure.is_none() || check.optional;
        let optional = if check.optional { " (optional)" } else { "" };
        lines.push(match failure {
            None => format!("ok: `{}` passed", check.name),
            Some(reason) => format!("FAILED{optional}: `{}` {reason}", check.name),
        });
    }
    if passed {
        // If this message is lost, the stop hook only runs the checks once more.
        let _ = super::send(&AgentRequest::Passed);
    }
    AgentCheckOutcome {
        passed,
        summary: if lines.is_empty() { "the task has no checks".into() } else { lines.join("\n") },
    }
}

/// Runs one of the role's tools, after the runner has validated the arguments.
pub fn run_role_tool(call: NamedCall) -> Result<AgentCheckOutcome> {
    let RunnerReply::Tool(plan) = super::send(&AgentRequest::Tool(call))? else {
        return Err(Error::host("the runner did not reply with the tool"));
    };
    let tool = plan.checks.first().ok_or_else(|| Error::host("the runner did not reply with the tool"))?;
    let (failure, output) = run_one(tool, &plan).cannot(format_args!("run the tool {}", tool.name))?;
    let mut summary = output.trim_end().to_owned();
    if let Some(reason) = &failure {
        summary += &format!("\nthe tool {} {reason}", tool.name);
    }
    Ok(AgentCheckOutcome { passed: failure.is_none(), summary: summary.trim_start_matches('\n').into() })
}

/// Runs one check. Returns the reason if it failed, and the end of its output.
fn run_one(check: &Check, plan: &AgentCheckPlan) -> io::Result<(Option<String>, String)> {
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
    let timed_out = poll_fd(pidfd_open(pid, PidfdFlags::empty())?, PollFlags::IN, Some(check.timeout)).is_empty();
    // This also ends anything that the check left running. It fails only if nothing is left.
    let _ = kill_process_group(pid, Signal::KILL);
    let status = child.wait()?;
    let failure = if timed_out {
        Some(format!("did not finish within {}", text::duration(check.timeout)))
    } else if !status.success() {
        Some(format!("failed with {status}"))
    } else {
        None
    };
    let length = output.metadata()?.len();
    let mut end = Vec::new();
    output.seek(SeekFrom::Start(length.saturating_sub(1 << 16)))?;
    output.take(1 << 16).read_to_end(&mut end)?;
    Ok((failure, PlainText::convert(&end)))
}
