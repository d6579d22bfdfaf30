//! Runs the role's `prepare` and `cleanup` commands on the host, before and after each sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use super::host::{HostCommand, HostCommandOutput};
use super::job::Job;
use crate::config::file::values;
use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::text;
use crate::engine::verify::capture::OutputCapture;
use crate::error::{Error, ErrorContext, Result};
use crate::policy::environment::without_credentials;
use crate::policy::secrets::is_secret_name;
use crate::secrets;
use crate::terminal::plain::PlainText;

const SANDBOX_VARIABLE: &str = "CHECKREIN_SANDBOX";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MAX_OUTPUT_BYTES: usize = 8000;

/// A guard that exists once the role's `prepare` has run for one sandbox. Dropping it runs `cleanup`.
pub struct HostHooksGuard<'a> {
    job: &'a Job,
    /// The sandbox's id. It has only lower-case letters and digits, so that it can be part of any name.
    sandbox_id: String,
    /// The environment variables that `prepare` provides to the sandbox.
    pub variables: BTreeMap<String, String>,
}

impl<'a> HostHooksGuard<'a> {
    /// Runs `prepare`. If that fails, `cleanup` still runs, because `prepare` may have done half of its work.
    pub fn start(job: &'a Job) -> Result<Self> {
        let hooks = &job.task.role.host;
        let unique = format!("{:?} {} {}", job.paths.state, job.key, jiff::Timestamp::now());
        let sandbox = Digest::of(unique.as_bytes()).short();
        if hooks.cleanup.is_some() {
            job.update(|run| run.observed.pending_cleanups.push(sandbox.clone()))?;
        }
        let mut prepared =
            Self { job, variables: [(SANDBOX_VARIABLE.into(), sandbox.clone())].into(), sandbox_id: sandbox };
        if let Some(line) = &hooks.prepare {
            prepared.variables.extend(run_hook(job, "prepare", line, &prepared.sandbox_id)?);
        }
        Ok(prepared)
    }
}

impl Drop for HostHooksGuard<'_> {
    fn drop(&mut self) {
        // If the store fails, the cleanup stays pending and the next runner does it.
        let _ = run_cleanup(self.job, &self.sandbox_id);
    }
}

/// Runs the cleanups that a runner left pending when it died.
pub fn recover(job: &Job) -> Result<()> {
    for sandbox in &job.run()?.observed.pending_cleanups {
        run_cleanup(job, sandbox)?;
    }
    Ok(())
}

fn run_cleanup(job: &Job, sandbox: &str) -> Result<()> {
    let Some(line) = &job.task.role.host.cleanup else { return Ok(()) };
    if let Err(error) = run_hook(job, "cleanup", line, sandbox) {
        job.record_run_note(format!(
            "{}; what prepare created for the sandbox {sandbox} may still exist",
            error.one_line()
        ));
    }
    job.update(|run| run.observed.pending_cleanups.retain(|other| other != sandbox))
}

/// Runs one hook, and returns the variables that it printed. Killing the run ends `prepare` but not `cleanup`, because
/// a killed run must be cleaned up too.
fn run_hook(job: &Job, hook: &str, line: &str, sandbox: &str) -> Result<BTreeMap<String, String>> {
    let task = &job.task;
    let is_prepare = hook == "prepare";
    let mut env = task.submitter.env.clone();
    env.extend(task.resolved_agent.host_env.clone());
    env.extend(job.role_env_secrets()?);
    let identifiers = [(SANDBOX_VARIABLE, sandbox), ("CHECKREIN_TASK", &task.id), ("CHECKREIN_RUN", &job.id)];
    env.extend(identifiers.map(|(name, value)| (name.into(), value.into())));

    let timeout = task.role.host.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let command = HostCommand { line, directory: &task.project, env: &env, timeout };
    let pid_file = job.live_directory.prepare_pid_file(job.runner_thread);
    let start = || {
        let stdout = OutputCapture::start()?;
        let finished = command
            .run(is_prepare.then_some(&pid_file), Some(&stdout), || !is_prepare || job.kill_reason().is_none())?;
        std::io::Result::Ok((finished, PlainText::convert(&stdout.finish())))
    };
    let (HostCommandOutput { exit, output }, printed) = start().cannot(format_args!("start the role's {hook}"))?;

    let variables: BTreeMap<_, _> = printed.lines().filter_map(parse_assignment).collect();
    let is_secret = |(name, value): &(&String, &String)| is_secret_name(name) || without_credentials(value) != **value;
    for (_, value) in variables.iter().filter(is_secret) {
        secrets::add_to_masker(value);
    }
    let other_lines: String =
        printed.split_inclusive('\n').filter(|line| parse_assignment(line.trim_end()).is_none()).collect();
    let output = text::abridge(
        &secrets::masker().mask_text((other_lines + &PlainText::convert(&output)).trim()),
        MAX_OUTPUT_BYTES,
    );
    let last_lines = text::last_lines(&output, 3).replace('\n', " ");
    let detail = if last_lines.is_empty() { String::new() } else { format!(": {last_lines}") };
    let names = variables.keys().cloned().collect();
    job.event_writer.record(Event::Host {
        step: hook.into(),
        sandbox: sandbox.into(),
        exit_code: exit,
        output,
        variables: names,
    });
    let how = match exit {
        Some(0) => return Ok(variables),
        Some(code) => format!("ended with exit status {code}"),
        None => format!("was cut short, by a signal or by host.timeout, {}", text::duration(timeout)),
    };
    Err(Error::host(format!("the role's {hook} {how}{detail}")))
}

/// Parses a line of the form `NAME=value` or `export NAME=value`.
fn parse_assignment(line: &str) -> Option<(String, String)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    Some((values::variable_name(name).ok()?, values::argument(name, value).ok()?))
}
