//! The agent's part of a run: creates the base, builds the sandbox, and runs `setup` and the agent.

use std::sync::Arc;

use super::agent_monitor::AgentMonitor;
use super::base_snapshot;
use super::briefing::{self, Briefing};
use super::conclude::{AgentEnd, conclude};
use super::job::{Job, JobMessage};
use super::launch::{self, LaunchCommands};
use super::missing_paths;
use super::models::{self, ModelAccess};
use super::sandbox_setup::{SandboxPurpose, SandboxSpec};
use super::servers::RunSockets;
use super::session::{CommandOutcome, EndedSession, ExecSocketGuard, SandboxLocation, SandboxSession, SessionSandbox};
use crate::domain::event::Event;
use crate::domain::round::RoundFiles;
use crate::domain::run::{Ending, ExitStatus, Run};
use crate::domain::task::{Check, Task, TaskCommand, attempts};
use crate::domain::text;
use crate::engine::actions::ActionDispatcher;
use crate::engine::apply::changes;
use crate::engine::candidates;
use crate::engine::rounds;
use crate::engine::verify::{checks, examination};
use crate::engine::workers::SandboxDirectory;
use crate::error::{Error, ErrorContext, Result};
use crate::gateway::ledger::ModelTraffic;
use crate::policy::files::FilePolicy;
use crate::sandbox::view::grants;
use crate::sandbox::{CommandEnd, CommandStdio, Sandbox};
use crate::terminal::live::LiveTerminal;
use crate::terminal::recording;
use crate::workspace::merge::listing;

/// How often one run resumes an agent that has stopped while its login was renewed.
const MAX_LOGIN_RESTARTS: usize = 3;

const SETUP_FAILED: &str = "setup ended with";
const SETUP_OUTPUT_LINES: usize = 8;

/// Takes an admitted run to the end of its agent's work, and stores its change.
pub fn work(job: &Job) -> Result<()> {
    let started = Event::Started { spec: Box::new(job.task.spec.clone()), role: Box::new(job.task.role.clone()) };
    job.record_progress([started], |run| {
        run.start_working();
        run.set_runner_pid(std::process::id());
        run.set_activity(Some("copying the source".into()));
    })?;
    let end = run_session(job).unwrap_or_else(|error| {
        tracing::info!("the run could not start: {}", error.chain());
        AgentEnd::detected(Ending::NotStarted, error.one_line())
    });
    // Killing a sandbox while it is being built makes the build fail, and the kill is then the real cause.
    let kill_reason = job.kill_reason();
    if end.ending.gets_verdict() && !job.task.spec.checks.is_empty() && job.task.spec.on.is_none() {
        Sandbox::prestart();
    }
    match kill_reason {
        Some(reason) if end.ending == Ending::NotStarted => conclude(job, AgentEnd::detected(Ending::Killed, reason)),
        _ => conclude(job, end),
    }
}

/// Builds the agent's sandbox, runs the agent in it, and takes the sandbox down. An error means that nothing was
/// started.
fn run_session(job: &Job) -> Result<AgentEnd> {
    if let Some(reason) = job.kill_reason() {
        return Ok(AgentEnd::detected(Ending::Killed, reason));
    }
    if job.task.spec.on.is_some() {
        // The connection is made while the base is.
        job.worker.connection(job)?;
    }
    let access = ModelAccess::obtain(job)?;
    let credential = access.as_ref().and_then(|access| access.credential.clone());
    let round_files = RoundFiles::of(&job.task.spec);
    let base = Arc::new(match round_files {
        Some(_) => rounds::reuse_or_create_base(job)?,
        None if job.task.spec.group.is_some() => candidates::base::reuse_or_create(job)?,
        None => base_snapshot::create(job)?,
    });
    let _ = job.base.set(base.clone());
    let actions = ActionDispatcher::open(job)?;
    if job.task.spec.on.is_none() {
        for problem in grants::problems(&job.task.role, &job.task.submitter, &job.task.project) {
            job.record_run_note(problem);
        }
    } else if FilePolicy::new(&job.task.role)?.shows_git && !job.project.policy.shows_git {
        job.record_run_note("the worker gets no .git, since git's history may have files that the role hides".into());
    }
    let scratch = job.paths.agent_workspace(job.key);
    let socket = job.paths.workspace(job.key).join("socket");
    std::fs::create_dir_all(&scratch).cannot("prepare the workspace")?;
    let mut briefing = match &round_files {
        Some(files) => rounds::prepare_briefing(job, files, &base)?,
        None => briefing::prepare(job, &base)?,
    };
    let sender = job.sender.clone();
    let terminal = LiveTerminal::open(&job.paths.recording(job.key), job.task.role.limits.output, move || {
        drop(sender.send(JobMessage::Wake))
    })?;
    let screen = terminal.screen.clone();
    let recorded_from = Some(jiff::Timestamp::now());
    let servers = RunSockets::start(job, screen.clone(), &socket)?;
    let purpose = SandboxPurpose::Agent { terminal: &terminal, socket: &socket, carried: briefing.change.as_ref() };
    let mut session = SandboxSession::start(job, &SandboxSpec { directory: &scratch, base: &base, purpose })?;
    let carried = briefing.change.as_ref().map(|change| changes::save(&job.blobs, change)).transpose()?;
    // The change of an interactive run can be merged while it is live. Any other run lists its base when it ends.
    let store_listing = || listing::store(&base, &job.blobs).and_then(|blob| job.blobs.sync().map(|()| blob));
    let listing = job.task.spec.interactive.then(store_listing).transpose().cannot("list the base's files")?;
    job.record_progress([], |run| {
        run.start.listing = listing;
        run.start.recorded_from = recorded_from;
        run.start.carried_change_blob = carried;
        run.start.source = Some(base.source_digest());
        run.start.carried_change_digest = briefing.change.as_ref().map(|change| change.digest());
    })?;

    let runs = job.store.runs(job.task.key)?;
    let previous = runs.iter().rfind(|run| run.key != job.key && run.had_workspace());
    for text in previous.iter().flat_map(|run| &run.observed.unread_messages) {
        session.holds().messages().add_from_user(text)?;
    }

    let env = session.env().clone();
    let prepare = |briefing: &Briefing, sandbox: &dyn SessionSandbox| {
        let commands = launch::prepare(job, briefing, sandbox, credential.as_ref())?;
        if let Some(remote) = sandbox.remote().filter(|_| job.task.resolved_agent.agent.is_some()) {
            remote.files.send(SandboxDirectory::Home)?;
        }
        Result::Ok(commands)
    };
    // A round's brief reports a failure of its smoke test, so the agent's command can be prepared only after that test.
    let smoke_test = rounds::smoke_test(job, &job.run()?);
    let commands = if smoke_test.is_none() { Some(prepare(&briefing, &*session.sandbox)?) } else { None };
    let notices = briefing.conversation.as_ref().map(|earlier| earlier.notices.clone()).unwrap_or_default();
    let gateway = access.map(|access| access.into_gateway(job, &screen, session.holds(), notices)).transpose()?;
    let ledger = gateway.as_ref().map(|gateway| gateway.ledger.clone());
    let brief = briefing.brief.whole();
    session.attach_agent(
        AgentMonitor {
            job,
            base: base.clone(),
            screen,
            ledger: ledger.clone(),
            brief,
            env: env.clone(),
            actions: actions.clone(),
            grants: session.grants.clone(),
            sandbox: session.sandbox.clone(),
            silent_after: job.settings()?.guards.silent,
            state: Default::default(),
        },
        gateway,
    )?;
    let traffic = || ledger.as_ref().map(|ledger| ledger.traffic()).unwrap_or_default();
    let exec_socket = ExecSocketGuard::open(job)?;
    if job.task.spec.interactive {
        session.start_live_worker(base.clone())?;
    }
    let work = || {
        if let Some(end) = run_setup(job, &mut session, smoke_test.as_ref(), &mut briefing)? {
            return Ok(end);
        }
        session.set_brief(briefing.brief.whole());
        // A round's checks are known only once it has marked its features.
        if round_files.is_none() {
            examination::start_baseline(job, &base)?;
        }
        let commands = match commands {
            Some(commands) => commands,
            None => prepare(&briefing, &*session.sandbox)?,
        };
        run_agent(job, &mut session, commands, traffic)
    };
    let mut end = work().unwrap_or_else(|error: Error| {
        tracing::info!("supervising the agent failed: {}", error.chain());
        job.kill_reason().map_or(AgentEnd::detected(Ending::Lost, error.one_line()), |reason| {
            AgentEnd::detected(Ending::Killed, reason)
        })
    });

    let grants = session.grants.clone();
    drop(exec_socket);
    let seen_inside = match session.sandbox.location() {
        SandboxLocation::Local(local) => Some((local.processes.mounts.clone(), local.filter.take_missing_programs())),
        SandboxLocation::Remote(_) => None,
    };
    let unread_messages = session.holds().messages().unread_from_user();
    if !unread_messages.is_empty() {
        job.record_run_note("it ended before its agent got your last message, which is kept for the next run".into());
        if let Err(error) = job.record_progress([], |run| run.observed.unread_messages = unread_messages) {
            tracing::error!("cannot keep the unread messages: {}", error.chain());
        }
    }
    let live_apply = session.live_worker.take();
    let EndedSession { overlay, services, files_saved } = session.end();
    if let Err(error) = files_saved {
        job.record_run_note("its change is the one that was last saved from its worker".into());
        if end.ending != Ending::Killed {
            end = AgentEnd::detected(Ending::Lost, error.one_line());
        }
    }
    end.approved_paths = grants.lock().approved_paths.iter().cloned().collect();
    end.services = services;
    actions.close(job);
    // The agent may have refreshed its login, and the new tokens must be masked too.
    if let Err(error) = models::check_direct_login(job) {
        job.record_run_note(error.one_line());
    }
    // The terminal closes only when nobody holds its file descriptor. An agent could have sent that descriptor in a
    // message on the agent socket, so the sockets are closed first.
    drop(servers);
    if !terminal.close() {
        job.record_run_note("the recording of the terminal is incomplete".into());
    }
    drop(live_apply);
    if !matches!(end.ending, Ending::Done | Ending::Killed) {
        let output = recording::end_of_text(&job.paths.recording(job.key));
        let reason = end.reason.as_deref().unwrap_or_default();
        if end.ending == Ending::NotStarted && reason.starts_with(SETUP_FAILED) {
            let last_lines = text::abridge(&text::last_lines(output.trim_end(), SETUP_OUTPUT_LINES), 2000);
            // Only the run's summary depends on this, and the recording has all of the output.
            let _ = job.record_progress([], |run| run.observed.failed_setup_output = Some(last_lines));
        }
        if let Some((mounts, missing_programs)) = &seen_inside {
            missing_paths::note(job, mounts, missing_programs, &format!("{output}\n{reason}"));
        }
    }
    let replaced = overlay.replaced_on_host();
    if !replaced.is_empty() {
        job.record_run_note(format!(
            "{} changed on the host under the run, so a failure costs no attempt",
            text::short_list(&replaced)
        ));
        end.was_disturbed = true;
    }
    Ok(end)
}

/// Runs `setup`, the services and a round's smoke test. Returns how the run ended, if it cannot continue.
fn run_setup(
    job: &Job,
    session: &mut SandboxSession<'_>,
    smoke_test: Option<&Check>,
    briefing: &mut Briefing,
) -> Result<Option<AgentEnd>> {
    if let Some(setup) = job.task.spec.setup_before_agent() {
        job.set_activity("setup")?;
        let command = TaskCommand::Shell(setup.clone());
        match exit_of(session.run("setup", &command, CommandStdio::Terminal, job.task.budget())?) {
            Ok(ExitStatus::Code(0)) => {}
            Ok(exit) => return Ok(Some(AgentEnd::detected(Ending::NotStarted, format!("{SETUP_FAILED} {exit}")))),
            Err(end) => return Ok(Some(end)),
        }
        if let Some(remote) = session.sandbox.remote()
            && has_only_users_files(&job.task, &job.run()?)
            && let Err(error) = remote.keep_warm()
        {
            job.record_run_note(format!("the result of its setup is not kept for later runs: {}", error.message));
        }
    }
    let mut interruption = session.start_services()?;
    if interruption.is_none()
        && let Some(check) = smoke_test
    {
        briefing.add_smoke_test_failure(job, &checks::run_check(job, session, check)?);
        // A smoke test that ran out of time was killed together with the services.
        interruption = session.start_services()?;
    }
    job.record_progress([], |run| run.set_activity(None))?;
    Ok(interruption.and_then(|outcome| exit_of(outcome).err()))
}

/// Returns whether the run starts on the user's working tree alone, so that no agent has had a say in what its setup does.
fn has_only_users_files(task: &Task, run: &Run) -> bool {
    let start = &run.start;
    let starts_from_commit = task.spec.from.is_some() || start.continued_branch.is_some();
    !starts_from_commit && !task.spec.is_long() && start.built_on.is_empty() && start.carried_change_blob.is_none()
}

/// Runs the agent, resuming its conversation if possible, and works out how it ended.
fn run_agent(
    job: &Job,
    session: &mut SandboxSession<'_>,
    commands: LaunchCommands,
    traffic: impl Fn() -> ModelTraffic,
) -> Result<AgentEnd> {
    let spec = &job.task.spec;
    let mut login = models::check_direct_login(job)?;
    if let Some(message) = commands.message_on_resume {
        session.holds().messages().add_from_checkrein(message);
    }
    let mut outcome = commands.resume.map(|start| session.run_agent(start)).transpose()?;
    // The conversation may be of a version that the agent no longer reads.
    if outcome.as_ref().is_some_and(has_failed)
        && traffic().last_call.is_none()
        && job.task.resolved_agent.gateway_endpoint().is_some()
        && job.run()?.report().is_none()
    {
        job.record_run_note("the agent could not resume its conversation, and began a new one".into());
        outcome = None;
    }
    let mut outcome = match outcome {
        Some(outcome) => outcome,
        None => session.run_agent(commands.fresh)?,
    };
    // A refresh token works once. If two runs use it at the same moment, one agent gives up although the shared login is good.
    for _ in 0..MAX_LOGIN_RESTARTS {
        let Some(command) = commands.after_new_login.clone() else { break };
        // A login that has gone is reported below.
        let Ok(current) = models::check_direct_login(job) else { break };
        if !has_failed(&outcome) || job.run()?.report().is_some() || std::mem::replace(&mut login, current) == current {
            break;
        }
        job.record_run_note("the agent stopped while its shared login was renewed, and was resumed".into());
        outcome = session.run_agent(command)?;
    }
    let ModelTraffic { halt, last_error, .. } = traffic();
    let report = job.run()?.report().cloned();
    // Another attempt would fail in the same way.
    let lost_login = models::check_direct_login(job).err().filter(|_| has_failed(&outcome));
    let halt = halt.or(lost_login.map(|error| (Ending::Blocked, error.one_line())));
    let exit = match outcome {
        CommandOutcome::Halted(..) => None,
        outcome => match exit_of(outcome) {
            Ok(exit) => Some(exit),
            Err(end) => return with_denial(job, end),
        },
    };
    let (ending, reason) = match halt {
        Some((ending, reason)) if report.is_none() || spec.open => (ending, Some(reason)),
        _ if spec.open => attempts::opened_agent_ending(exit.unwrap_or(ExitStatus::Code(0))),
        halt => {
            if let Some((_, reason)) = halt {
                job.record_run_note(format!("it was stopped after its report: {reason}"));
            }
            let (ending, mut reason) =
                attempts::ending(spec.report, report.as_ref(), exit.unwrap_or(ExitStatus::Code(0)));
            if report.is_none()
                && let Some(reason) = &mut reason
                && let Some(error) = last_error
            {
                *reason += &format!("; its last model call failed: {error}");
            }
            if let (Some(ExitStatus::Signal(libc::SIGXFSZ)), Some(reason)) = (exit, &mut reason) {
                *reason += "; that signal means a file far larger than limits.disk";
            }
            (ending, reason)
        }
    };
    Ok(AgentEnd { reason, exit, ..AgentEnd::detected(ending, "") })
}

/// Names the denial as the reason, if the task's own command was not allowed to start.
fn with_denial(job: &Job, mut end: AgentEnd) -> Result<AgentEnd> {
    // The sandbox reports the cause as text. The filter fails a denied exec with this error.
    let denied = std::io::Error::from_raw_os_error(libc::EPERM).to_string();
    if end.ending == Ending::NotStarted
        && let Some(reason) = end.reason.as_mut().filter(|reason| reason.ends_with(&denied))
        && let Some(denial) = job.run()?.observed.denials.last()
    {
        *reason = format!("`{}` was denied: {}", denial.subject, denial.reason.as_ref().unwrap_or(&denial.rule));
    }
    Ok(end)
}

fn has_failed(outcome: &CommandOutcome) -> bool {
    matches!(outcome, CommandOutcome::Ended(CommandEnd::Exited(ExitStatus::Code(1..))))
}

/// Returns the command's exit status, or else the run's ending if the command did not exit by itself.
fn exit_of(outcome: CommandOutcome) -> std::result::Result<ExitStatus, AgentEnd> {
    Err(match outcome {
        CommandOutcome::Ended(CommandEnd::Exited(exit)) => return Ok(exit),
        CommandOutcome::Ended(CommandEnd::NotStarted(cause)) => AgentEnd::detected(Ending::NotStarted, cause),
        CommandOutcome::Killed(reason) => AgentEnd::detected(Ending::Killed, reason),
        CommandOutcome::Halted(ending, reason) => AgentEnd::detected(ending, reason),
        CommandOutcome::OutOfTime(limit) => {
            AgentEnd::detected(Ending::OverBudget, format!("it used up budget.time, {}", text::duration(limit)))
        }
        CommandOutcome::OverLimit(limit) => AgentEnd::detected(Ending::OverBudget, format!("it went over {limit}")),
        CommandOutcome::Idle(limit) => AgentEnd::detected(
            Ending::Idle,
            format!("it printed, started and wrote nothing for budget.idle, {}", text::duration(limit)),
        ),
    })
}
