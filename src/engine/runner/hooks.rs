//! The role's `prepare` and `cleanup`, on the host around one sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use super::host::{HostCommand, Ran};
use super::job::Job;
use crate::config::file::values;
use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::text;
use crate::engine::verify::capture::Capture;
use crate::error::{Error, ErrorContext, Result};
use crate::policy::environment::without_credentials;
use crate::policy::secrets::is_secret_name;
use crate::secrets;
use crate::terminal::plain::PlainText;

const SANDBOX: &str = "CHECKREIN_SANDBOX";
const TIMEOUT: Duration = Duration::from_secs(5 * 60);
const LONGEST_OUTPUT: usize = 8000;

/// Dropping it runs `cleanup`.
pub struct Prepared<'a> {
    job: &'a Job,
    /// Lower-case letters and digits, so that it can be part of any name.
    sandbox: String,
    /// For the sandbox.
    pub variables: BTreeMap<String, String>,
}

impl<'a> Prepared<'a> {
    /// A `prepare` that fails is cleaned up after, since it may have got half way.
    pub fn start(job: &'a Job) -> Result<Self> {
        let (hooks, unique) =
            (&job.task.role.host, format!("{:?} {} {}", job.paths.state, job.key, jiff::Timestamp::now()));
        let sandbox = Digest::of(unique.as_bytes()).short();
        if hooks.cleanup.is_some() {
            job.update(|run| run.observed.pending_cleanups.push(sandbox.clone()))?;
        }
        let mut prepared = Self { job, variables: [(SANDBOX.into(), sandbox.clone())].into(), sandbox };
        if let Some(line) = &hooks.prepare {
            prepared.variables.extend(run(job, "prepare", line, &prepared.sandbox)?);
        }
        Ok(prepared)
    }
}

impl Drop for Prepared<'_> {
    fn drop(&mut self) {
        // Should the store fail, the next runner finds it owed.
        let _ = clean(self.job, &self.sandbox);
    }
}

/// Cleans up after a runner that died.
pub fn recover(job: &Job) -> Result<()> {
    job.run()?.observed.pending_cleanups.iter().try_for_each(|sandbox| clean(job, sandbox))
}

fn clean(job: &Job, sandbox: &str) -> Result<()> {
    let Some(line) = &job.task.role.host.cleanup else { return Ok(()) };
    if let Err(error) = run(job, "cleanup", line, sandbox) {
        job.note(format!("{}; what it had to remove for the sandbox {sandbox} may be left", error.one_line()));
    }
    job.update(|run| run.observed.pending_cleanups.retain(|other| other != sandbox))
}

/// Gives the variables that it printed. No kill ends `cleanup`, since that is when it is most needed.
fn run(job: &Job, step: &str, line: &str, sandbox: &str) -> Result<BTreeMap<String, String>> {
    let (task, is_prepare) = (&job.task, step == "prepare");
    let mut env = task.submitter.env.clone();
    env.extend(task.resolved_agent.host_env.clone());
    env.extend(job.passed_secrets()?);
    let own = [(SANDBOX, sandbox), ("CHECKREIN_TASK", &task.id), ("CHECKREIN_RUN", &job.id)];
    env.extend(own.map(|(name, value)| (name.into(), value.into())));

    let timeout = task.role.host.timeout.unwrap_or(TIMEOUT);
    let (command, record) =
        (HostCommand { line, directory: &task.project, env: &env, timeout }, job.live.preparation(job.lane));
    let start = || {
        let stdout = Capture::start()?;
        let ran =
            command.run(is_prepare.then_some(&record), Some(&stdout), || !is_prepare || job.killed().is_none())?;
        std::io::Result::Ok((ran, PlainText::convert(&stdout.finish())))
    };
    let (Ran { exit, output }, printed) = start().cannot(format_args!("start the role's {step}"))?;

    let variables: BTreeMap<_, _> = printed.lines().filter_map(assignment).collect();
    let is_secret = |(name, value): &(&String, &String)| is_secret_name(name) || without_credentials(value) != **value;
    variables.iter().filter(is_secret).for_each(|(_, value)| secrets::learn(value));
    let prose: String = printed.split_inclusive('\n').filter(|line| assignment(line.trim_end()).is_none()).collect();
    let output =
        text::abridge(&secrets::masker().mask_text((prose + &PlainText::convert(&output)).trim()), LONGEST_OUTPUT);
    let last =
        Some(text::last_lines(&output, 3)).filter(|it| !it.is_empty()).map(|it| format!(": {}", it.replace('\n', " ")));
    let names = variables.keys().cloned().collect();
    job.journal.record(Event::Host {
        step: step.into(),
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
    Err(Error::host(format!("the role's {step} {how}{}", last.unwrap_or_default())))
}

fn assignment(line: &str) -> Option<(String, String)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    Some((values::variable_name(name).ok()?, values::argument(name, value).ok()?))
}
