//! Examines a change: looks for its deliverables, and runs its checks in a fresh sandbox that has nothing else from the
//! agent.

use std::sync::Arc;
use std::time::Duration;

use super::capture::OutputCapture;
use super::check_output;
use crate::domain::change::{Change, FileKind};
use crate::domain::event::Event;
use crate::domain::run::{CheckResult, DeliverableResult, ExitStatus, Findings};
use crate::domain::task::{Budget, Check, Deliverable, TaskCommand};
use crate::domain::text;
use crate::engine::runner::job::Job;
use crate::engine::runner::sandbox_setup::{SandboxPurpose, SandboxSpec};
use crate::engine::runner::session::{CommandOutcome, SandboxSession};
use crate::error::{Error, ErrorContext, Result};
use crate::policy::deliverables::DeliverPattern;
use crate::sandbox::{CommandEnd, CommandStdio};
use crate::secrets;
use crate::workspace::base::Base;
use crate::workspace::base::shared::SharedKind;

/// The most times that the checks run while shared paths keep changing on the host. The last time, the build
/// directories are empty.
const MAX_ATTEMPTS: usize = 3;

const LOGGED_OUTPUT_LINES: usize = 20;

/// The change to examine, in the two forms that the checks and the deliverables need.
pub struct ExaminedChange<'a> {
    /// The change to apply to the base for the checks.
    pub for_checks: &'a Change,
    /// Each path that the run wrote, with its content in the result.
    pub for_deliverables: &'a Change,
}

/// Looks for the deliverables, and runs `checks` on the change. A kill of the run is returned as an error.
pub fn examine(job: &Job, base: &Arc<Base>, change: ExaminedChange<'_>, checks: &[Check]) -> Result<Findings> {
    let spec = &job.task.spec;
    let deliverables = spec
        .deliver
        .iter()
        .map(|deliverable| check_deliverable(job, deliverable, change.for_deliverables))
        .collect::<Result<_>>()?;
    let mut findings = Findings { deliverables, ..Findings::default() };
    if checks.is_empty() && spec.setup.is_none() {
        return Ok(findings);
    }
    let scratch = job.paths.checks_workspace(job.key);
    let mut omitted = Vec::new();
    for attempt in 1..=MAX_ATTEMPTS {
        job.set_activity("preparing the checks")?;
        let purpose = SandboxPurpose::Checks { change: change.for_checks, omitted: &omitted };
        let mut session = SandboxSession::start(job, &SandboxSpec { directory: &scratch, base, purpose })?;
        let checked = run_checks(job, &mut session, checks, &mut findings);
        let (overlay, services) = session.end();
        checked?;
        findings.services = services;

        // Build output that the user made on the host meanwhile is newer than the change's files. A build tool in a
        // check may have taken it as up to date.
        let changed = overlay.changed_on_host(&job.project);
        if changed.is_empty() {
            break;
        }
        let next = match MAX_ATTEMPTS - attempt {
            0 => "their last result stands",
            1 => "they ran again, with empty build directories",
            _ => "they ran again",
        };
        job.record_run_note(format!("{} changed on the host during the checks, so {next}", text::short_list(&changed)));
        if attempt + 1 == MAX_ATTEMPTS {
            let suspect = base
                .shared()
                .iter()
                .filter(|shared| shared.kind == SharedKind::Build || changed.contains(&shared.path));
            omitted = suspect
                .filter(|shared| shared.kind != SharedKind::Dependencies)
                .map(|shared| shared.path.clone())
                .collect();
        }
    }
    job.blobs.sync().cannot("store the checks' output")?;
    Ok(findings)
}

/// Runs `setup` and then each check. This stops early if `setup` or a service fails.
fn run_checks(job: &Job, session: &mut SandboxSession<'_>, checks: &[Check], findings: &mut Findings) -> Result<()> {
    let spec = &job.task.spec;
    findings.checks.clear();
    if let Some(run) = spec.setup.clone() {
        let timeout = job.task.budget().time.unwrap_or(Duration::from_secs(3600));
        let result = run_check(job, session, &Check { name: "setup".into(), run, timeout, optional: false })?;
        if findings.setup.insert(result).failure.is_some() {
            return Ok(());
        }
    }
    for check in checks {
        match session.start_services()? {
            Some(CommandOutcome::Killed(reason)) => return Err(Error::refused(reason)),
            Some(_) => break,
            None => {}
        }
        findings.checks.push(run_check(job, session, check)?);
    }
    Ok(())
}

/// Runs one check in `session`, and records its result and its output as evidence.
pub fn run_check(job: &Job, session: &mut SandboxSession<'_>, check: &Check) -> Result<CheckResult> {
    job.set_activity(format!("checking: {}", check.name))?;
    let capture = OutputCapture::start().cannot("capture a check's output")?;
    let before = session.time_used;
    let budget = Budget { time: Some(before + check.timeout), ..Budget::default() };
    let outcome =
        session.run("check", &TaskCommand::Shell(check.run.clone()), CommandStdio::Output(capture.input()), budget)?;
    if matches!(outcome, CommandOutcome::OutOfTime(_) | CommandOutcome::OverLimit(_)) {
        session.kill_leftovers()?;
    }
    let (exit_code, failure) = match outcome {
        CommandOutcome::Killed(reason) => return Err(Error::refused(reason)),
        CommandOutcome::Halted(_, reason) => (None, Some(reason)),
        CommandOutcome::Ended(CommandEnd::Exited(ExitStatus::Code(0))) => (Some(0), None),
        CommandOutcome::Ended(CommandEnd::Exited(exit)) => (Some(exit.code()), Some(format!("failed with {exit}"))),
        CommandOutcome::Ended(CommandEnd::NotStarted(cause)) => (None, Some(format!("did not run: {cause}"))),
        CommandOutcome::OverLimit(limit) => (None, Some(format!("went over {limit}"))),
        CommandOutcome::OutOfTime(_) | CommandOutcome::Idle(_) => {
            (None, Some(format!("did not finish within {}", text::duration(check.timeout))))
        }
    };
    let result = CheckResult {
        name: check.name.clone(),
        optional: check.optional,
        exit_code,
        failure,
        millis: u64::try_from((session.time_used - before).as_millis()).unwrap_or(u64::MAX),
        output: job.blobs.put(&secrets::masker().mask_bytes(&capture.finish())[..]).cannot("store a check's output")?,
    };
    log_result(job, check, &result);
    job.event_writer.record(Event::Check { result: result.clone() });
    Ok(result)
}

fn log_result(job: &Job, check: &Check, result: &CheckResult) {
    match &result.failure {
        None => tracing::debug!(check = check.name, command = check.run, millis = result.millis, "the check passed"),
        Some(failure) => tracing::debug!(
            check = check.name,
            command = check.run,
            end_of_output = text::last_lines(&check_output(&job.blobs, result.output), LOGGED_OUTPUT_LINES),
            "the check {failure}"
        ),
    }
}

/// Returns whether the change delivers `deliverable`, and if not, why.
pub fn check_deliverable(job: &Job, deliverable: &Deliverable, change: &Change) -> Result<DeliverableResult> {
    let pattern = DeliverPattern::parse(&deliverable.path).map_err(Error::usage)?;
    let written: Vec<_> =
        change.files.iter().filter(|file| pattern.matches(&file.path)).filter_map(|file| file.new).collect();
    let was_there = change.files.iter().all(|file| !pattern.matches(&file.path))
        && job.task.project.join(&deliverable.path).symlink_metadata().is_ok();
    let absence = if was_there { "is as it was before the run" } else { "was not written" };
    let mut problem = written.is_empty().then(|| absence.to_owned());
    if problem.is_none()
        && let Some(wanted) = &deliverable.contains
    {
        problem = Some(format!("does not contain {:?}", text::shorten(wanted, 80)));
        for version in written.iter().filter(|version| version.kind != FileKind::Link) {
            let content = job.blobs.get(version.content).cannot("read the change")?;
            if String::from_utf8_lossy(&content).replace("\r\n", "\n").contains(wanted) {
                problem = None;
                break;
            }
        }
    }
    Ok(DeliverableResult { path: deliverable.path.clone(), is_action: false, problem })
}
