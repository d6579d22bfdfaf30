//! Runs checks on one tree, in a fresh sandbox that has nothing else from the agent.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::capture::OutputCapture;
use super::{cache, check_output, laid_files};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::path::RelPath;
use crate::domain::run::{CheckResult, ExitStatus, Findings};
use crate::domain::task::{Budget, Check, TaskCommand};
use crate::domain::test_report::TestReport;
use crate::domain::text;
use crate::engine::runner::job::Job;
use crate::engine::runner::missing_paths;
use crate::engine::runner::sandbox_setup::{SandboxPurpose, SandboxSpec};
use crate::engine::runner::session::{CommandOutcome, SandboxSession};
use crate::engine::runner::session::{EndedSession, SandboxLocation};
use crate::engine::workers::SandboxDirectory;
use crate::error::{Error, ErrorContext, Result};
use crate::policy::proof::{self, CheckOutcome};
use crate::sandbox::{CommandEnd, CommandStdio, SandboxCommand};
use crate::secrets;
use crate::terminal::plain::PlainText;
use crate::test_runners::output::OutputParser;
use crate::test_runners::{self, CheckTraces, ReportCollector};
use crate::workspace::base::Base;
use crate::workspace::base::shared::SharedKind;
use crate::workspace::overlay::rewrites;
use crate::workspace::tree::FileTree;

/// The longest time for which the kernel gives files the same timestamp.
const FILE_TIME_RESOLUTION: Duration = Duration::from_millis(10);

/// The most times that the checks run while shared paths keep changing on the host. The last time, the build
/// directories are empty.
const MAX_ATTEMPTS: usize = 3;

const LOGGED_OUTPUT_LINES: usize = 20;
const KEPT_OUTPUT_LINES: usize = 60;

/// The results of running a list of checks on one tree.
#[derive(Default)]
pub struct ChecksRun {
    /// The results of the setup, the services and the checks that ran.
    pub findings: Findings,
    /// One outcome for each check in the list, including any that did not run.
    pub outcomes: Vec<CheckOutcome>,
    /// The source files that were rewritten before the last required check had ended, each with the name of the
    /// command that did it.
    pub rewritten: Vec<(String, RelPath)>,
}

/// A check that has ended.
struct EndedCheck {
    result: CheckResult,
    outcome: CheckOutcome,
}

/// One sandbox's share of a [`ChecksRun`].
#[derive(Default)]
struct SandboxRun {
    setup: Option<CheckResult>,
    services: Vec<CheckResult>,
    checks: Vec<EndedCheck>,
    rewritten: Vec<(String, RelPath)>,
}

impl ChecksRun {
    /// Returns whether the setup or a service failed, so that some checks did not run.
    pub fn is_cut_short(&self) -> bool {
        self.findings.checks.len() < self.outcomes.len()
    }

    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.findings.results().fold(0, |sum, result| result.millis.saturating_add(sum)))
    }
}

/// Runs `checks` on `base` with `change` applied. They share one sandbox, except that a check with `files` gets its
/// own. A kill of the run is returned as an error.
pub fn run_on_tree(job: &Job, base: &Arc<Base>, change: &Change, checks: &[Check]) -> Result<ChecksRun> {
    let ordinary: Vec<_> = checks.iter().filter(|check| check.files.is_none()).collect();
    let needs_sandbox = !ordinary.is_empty() || checks.is_empty();
    let shared = if needs_sandbox { run_in_sandbox(job, base, change, &ordinary)? } else { SandboxRun::default() };
    let mut run = ChecksRun {
        findings: Findings { setup: shared.setup, services: shared.services, ..Findings::default() },
        outcomes: Vec::new(),
        rewritten: shared.rewritten,
    };
    let mut ended_ordinary = shared.checks.into_iter();
    for check in checks {
        let ended = match &check.files {
            None => ended_ordinary.next(),
            Some(directory) => match laid_files::read(job, directory) {
                Ok(files) => {
                    let own = run_in_sandbox(job, base, &laid_files::lay_over(change, &files), &[check])?;
                    if own.checks.is_empty() || !needs_sandbox {
                        run.findings.setup = own.setup;
                        run.findings.services = own.services;
                    }
                    run.rewritten.extend(own.rewritten.into_iter().filter(|(_, path)| files.file(path).is_none()));
                    own.checks.into_iter().next()
                }
                Err(error) => {
                    let failure = Some(format!("did not run: {}", error.message));
                    Some(record_check(job, check, CheckEnd { failure, ..CheckEnd::default() })?)
                }
            },
        };
        match ended {
            Some(EndedCheck { result, outcome }) => {
                run.findings.checks.push(result);
                run.outcomes.push(outcome);
            }
            None => {
                let failed = run.findings.results().find(|result| result.failure.is_some());
                let output = failed.map(|result| check_output(&job.blobs, result.output)).unwrap_or_default();
                let end_of_output = text::last_lines(&output, KEPT_OUTPUT_LINES);
                run.outcomes.push(CheckOutcome { end_of_output, ..CheckOutcome::default() });
            }
        }
    }
    for (check, _) in checks.iter().zip(&run.outcomes).filter(|(_, outcome)| outcome.report.is_some()) {
        cache::remember_report(job, check)?;
    }
    if !job.is_comparison() {
        job.blobs.sync().cannot("store the checks' output")?;
    }
    Ok(run)
}

/// Runs the checks in a new sandbox, and again if the host has meanwhile changed what that sandbox shares with it.
fn run_in_sandbox(job: &Job, base: &Arc<Base>, change: &Change, checks: &[&Check]) -> Result<SandboxRun> {
    let directory = job.checks_directory();
    let mut omitted = Vec::new();
    let mut attempt = 0;
    loop {
        attempt += 1;
        job.set_activity("preparing the checks")?;
        let purpose = SandboxPurpose::Checks { change, omitted: &omitted };
        let mut session = SandboxSession::start(job, &SandboxSpec { directory: &directory, base, purpose })?;
        let run = run_checks(job, &mut session, base, change, checks);
        // The files that a check leaves have been read as it ended.
        let EndedSession { overlay, services, .. } = session.end();
        let run = SandboxRun { services, ..run? };

        // Build output that the user made on the host meanwhile is newer than the change's files. A build tool in a
        // check may have taken it as up to date.
        let changed = overlay.changed_on_host(&job.project);
        if changed.is_empty() {
            return Ok(run);
        }
        let next = match MAX_ATTEMPTS - attempt {
            0 => "their last result stands",
            1 => "they ran again, with empty build directories",
            _ => "they ran again",
        };
        job.record_run_note(format!("{} changed on the host during the checks, so {next}", text::short_list(&changed)));
        if attempt == MAX_ATTEMPTS {
            return Ok(run);
        }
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
}

/// Runs `setup` and then each check. This stops early if `setup` or a service fails.
fn run_checks(
    job: &Job,
    session: &mut SandboxSession<'_>,
    base: &Base,
    change: &Change,
    checks: &[&Check],
) -> Result<SandboxRun> {
    let written = FileTree::open(session.written_layer()).cannot("read the checks' workspace")?;
    let mut watcher = rewrites::RewriteWatcher::start(&written, base, change).cannot("read the checks' workspace")?;
    let mut note_rewrites = |run: &mut SandboxRun, name: &str| {
        let paths = watcher.newly_rewritten().cannot("read the checks' workspace")?;
        let is_source = |path: &RelPath| !proof::files::is_check_output(path, checks);
        run.rewritten.extend(paths.into_iter().filter(is_source).map(|path| (name.to_owned(), path)));
        Result::Ok(())
    };
    let mut run = SandboxRun::default();
    if let Some(line) = job.current_spec()?.setup {
        let timeout = job.task.budget().time.unwrap_or(Duration::from_secs(3600));
        let result = run_check(job, session, &Check::new("setup".into(), line, timeout))?;
        if run.setup.insert(result).failure.is_some() {
            return Ok(run);
        }
        note_rewrites(&mut run, "setup")?;
    }
    for (number, check) in checks.iter().enumerate() {
        match session.start_services()? {
            Some(CommandOutcome::Killed(reason)) => return Err(Error::refused(reason)),
            Some(_) => break,
            None => {}
        }
        if let Some(remote) = session.sandbox.remote() {
            // A report counts if its copy here was written during the check, so any older one must arrive first.
            remote.files.fetch_results(report_patterns(check, None))?;
            std::thread::sleep(FILE_TIME_RESOLUTION);
        }
        let collector = ReportCollector::start(&job.checks_directory(), number).cannot("prepare for test results")?;
        run.checks.push(execute(job, session, check, Some((collector, &written)))?);
        if checks[number..].iter().any(|later| !later.optional) {
            note_rewrites(&mut run, if check.hidden { "a hidden check" } else { &check.name })?;
        }
    }
    Ok(run)
}

/// Runs one command in `session` as a check, without collecting test results, and records its result as evidence.
pub fn run_check(job: &Job, session: &mut SandboxSession<'_>, check: &Check) -> Result<CheckResult> {
    Ok(execute(job, session, check, None)?.result)
}

/// Runs one check, and records it. `collection` has the collector of its test results, and the layer that its sandbox
/// writes to.
fn execute(
    job: &Job,
    session: &mut SandboxSession<'_>,
    check: &Check,
    collection: Option<(ReportCollector, &FileTree)>,
) -> Result<EndedCheck> {
    let mut end = run_command(job, session, check, collection)?;
    if end.may_be_caused_by_collection {
        end = CheckEnd { report: end.report, ..run_command(job, session, check, None)? };
    }
    if let SandboxLocation::Local(local) = session.sandbox.location() {
        let missing_programs = local.filter.take_missing_programs();
        if end.failure.is_some() && !check.hidden && !job.is_comparison() {
            missing_paths::note(job, &local.processes.mounts, &missing_programs, &PlainText::convert(&end.output));
        }
    }
    record_check(job, check, end)
}

fn run_command(
    job: &Job,
    session: &mut SandboxSession<'_>,
    check: &Check,
    collection: Option<(ReportCollector, &FileTree)>,
) -> Result<CheckEnd> {
    job.set_activity(format!("checking: {}", check.name))?;
    let capture = OutputCapture::start_with(OutputParser::default()).cannot("capture a check's output")?;
    let before = session.time_used;
    let budget = Budget { time: Some(before + check.timeout), ..Budget::default() };
    let mut command = SandboxCommand::from(TaskCommand::Shell(check.run.clone()).argv());
    if let Some((collector, _)) = &collection {
        command.env = collector.variables(session.env());
    }
    if let Some(remote) = session.sandbox.remote().filter(|_| collection.is_some()) {
        remote.files.send(SandboxDirectory::TestLogs)?;
    }
    session.sandbox.watch_check(check.hidden);
    let outcome = session.run_check(&check.run, command, CommandStdio::Output(capture.input()), budget)?;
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
    let (output, parser) = capture.finish_with_parser();
    let programs = session.sandbox.programs_of_check();
    if let Some(remote) = session.sandbox.remote() {
        remote.files.fetch_results(report_patterns(check, programs.as_ref()))?;
    }
    let printed = parser.map(OutputParser::finish).unwrap_or_default();
    let has_go_output = printed.go.is_some();
    let is_collected = collection.is_some();
    let report = collection.and_then(|(collector, written)| {
        collector.finish(CheckTraces {
            printed,
            programs,
            project: &job.task.project,
            written,
            report_pattern: check.report.as_deref(),
        })
    });
    let millis = u64::try_from((session.time_used - before).as_millis()).unwrap_or(u64::MAX);
    let may_be_caused_by_collection = is_collected
        && exit_code.is_some_and(|code| code != 0)
        && test_runners::may_have_caused_failure(report.as_ref(), has_go_output, &output);
    Ok(CheckEnd { exit_code, failure, millis, output, report, may_be_caused_by_collection })
}

/// Returns the patterns of the files in which `check` may report, if it has started `programs`.
fn report_patterns(check: &Check, programs: Option<&BTreeSet<String>>) -> Vec<String> {
    check.report.as_deref().or(test_runners::usual_reports(programs)).map(String::from).into_iter().collect()
}

/// How a check's command ended.
#[derive(Default)]
struct CheckEnd {
    exit_code: Option<i32>,
    failure: Option<String>,
    millis: u64,
    output: Vec<u8>,
    report: Option<TestReport>,
    /// Whether the check failed in a way that collecting its results may have caused. It then runs again without that.
    may_be_caused_by_collection: bool,
}

/// Masks and stores a check's output, and records its result as evidence.
fn record_check(job: &Job, check: &Check, end: CheckEnd) -> Result<EndedCheck> {
    let CheckEnd { exit_code, failure, millis, output, report, .. } = end;
    let masker = secrets::masker();
    let output = masker.mask_bytes(&output);
    let report = report.map(|report| report.masked(|text| masker.mask_text(text)));
    let result = CheckResult {
        name: check.name.clone(),
        optional: check.optional,
        hidden: check.hidden,
        exit_code,
        failure,
        millis,
        tests: report.as_ref().filter(|report| report.problem.is_none()).map(proof::counts),
        output: job.blobs.put(&output[..]).cannot("store a check's output")?,
    };
    let text = PlainText::convert(&output);
    match &result.failure {
        None => tracing::debug!(check = check.name, command = check.run, millis, "the check passed"),
        Some(failure) => tracing::debug!(
            check = check.name,
            command = check.run,
            end_of_output = text::last_lines(&text, LOGGED_OUTPUT_LINES),
            "the check {failure}"
        ),
    }
    job.event_writer.record(Event::Check { result: result.clone() });
    let end_of_output = text::last_lines(&text, KEPT_OUTPUT_LINES);
    Ok(EndedCheck { result, outcome: CheckOutcome { exit_code, millis, report, end_of_output } })
}
