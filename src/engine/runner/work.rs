//! The agent's part of a run: pins the base, builds the sandbox, and runs `setup` and the agent.

use std::sync::Arc;

use super::agent_monitor::AgentMonitor;
use super::base_snapshot;
use super::briefing::{self, Briefing};
use super::conclude::{End, conclude};
use super::job::{Job, Signal};
use super::launch::{self, Launches};
use super::models::Access;
use super::sandbox_setup::{SandboxPurpose, SandboxSpec};
use super::servers::Servers;
use super::session::{ExecSocketGuard, Outcome, Session};
use crate::domain::event::Event;
use crate::domain::round::RoundFiles;
use crate::domain::run::{Ending, ExitStatus};
use crate::domain::task::{Check, TaskCommand, attempts};
use crate::domain::text;
use crate::engine::actions::ActionDispatcher;
use crate::engine::apply::{LiveApplyWorker, changes};
use crate::engine::rounds;
use crate::engine::verify::checks;
use crate::error::{Error, ErrorContext, Result};
use crate::gateway::ledger::ModelTraffic;
use crate::sandbox::{CommandEnd, CommandStdio, Sandbox};
use crate::terminal::live::LiveTerminal;

/// Takes an admitted run to the end of its agent's work, and stores its change.
pub fn work(job: &Job) -> Result<()> {
    let started = Event::Started { spec: Box::new(job.task.spec.clone()), role: Box::new(job.task.role.clone()) };
    job.mark([started], |run| {
        run.start_working();
        run.set_activity(Some("copying the source".into()));
    })?;
    let end = attend(job).unwrap_or_else(|error| {
        tracing::info!("the run could not start: {}", error.chain());
        End::found(Ending::NotStarted, error.one_line())
    });
    // Killing a sandbox while it is being built makes the build fail, and the kill is then the real cause.
    let kill_reason = job.killed();
    if end.ending.gets_verdict() && !job.task.spec.checks.is_empty() {
        Sandbox::prestart();
    }
    match kill_reason {
        Some(reason) if end.ending == Ending::NotStarted => conclude(job, End::found(Ending::Killed, reason)),
        _ => conclude(job, end),
    }
}

/// Builds the agent's sandbox, runs the agent in it, and takes the sandbox down. An error means that nothing was
/// started.
fn attend(job: &Job) -> Result<End> {
    if let Some(reason) = job.killed() {
        return Ok(End::found(Ending::Killed, reason));
    }
    let access = Access::obtain(job)?;
    let credential = access.as_ref().and_then(|access| access.credential.clone());
    let round_files = RoundFiles::of(&job.task.spec);
    let base = Arc::new(if round_files.is_some() { rounds::pin_base(job)? } else { base_snapshot::pin(job)? });
    let _ = job.base.set(base.clone());
    let actions = ActionDispatcher::open(job)?;
    for rule in &job.task.role.files.host {
        if !job.task.submitter.expand(&rule.text).exists() {
            job.note(format!("files.host names {}, which is not there", rule.text));
        }
    }
    let scratch = job.paths.agent_workspace(job.key);
    let socket = job.paths.workspace(job.key).join("socket");
    std::fs::create_dir_all(&scratch).cannot("prepare the workspace")?;
    let mut briefing = match &round_files {
        Some(files) => rounds::prepare_briefing(job, files, &base)?,
        None => briefing::prepare(job, &base)?,
    };
    let sender = job.post.clone();
    let terminal = LiveTerminal::open(&job.paths.recording(job.key), job.task.role.limits.output, move || {
        drop(sender.send(Signal::Wake))
    })?;
    let screen = terminal.screen.clone();
    let recorded_from = Some(jiff::Timestamp::now());
    let servers = Servers::start(job, screen.clone(), &socket)?;
    let purpose = SandboxPurpose::Agent { terminal: &terminal, socket: &socket, carried: briefing.change.as_ref() };
    let mut session = Session::start(job, &SandboxSpec { scratch: &scratch, base: &base, purpose })?;
    let carried = briefing.change.as_ref().map(|change| changes::put(&job.blobs, change)).transpose()?;
    job.mark([], |run| {
        run.start.recorded_from = recorded_from;
        run.start.carried = carried;
        run.start.source = Some(base.source_digest());
        run.start.began_with = briefing.change.as_ref().map(|change| change.digest());
    })?;

    let env = session.env().clone();
    let home = env.get("HOME").cloned().unwrap_or("/".into());
    let prepare = |briefing: &Briefing| launch::prepare(job, briefing, &home, credential.as_ref());
    // A round's brief has to wait for its smoke test.
    let smoke_test = rounds::smoke_test(job, &job.run()?);
    let commands = if smoke_test.is_none() { Some(prepare(&briefing)?) } else { None };
    let gateway = access.map(|access| access.gateway(job, &screen, session.holds())).transpose()?;
    let ledger = gateway.as_ref().map(|gateway| gateway.ledger.clone());
    let brief = briefing.brief.whole();
    session.attend(
        AgentMonitor {
            job,
            base,
            screen,
            ledger: ledger.clone(),
            brief,
            env,
            desk: actions.clone(),
            grants: session.grants.clone(),
            filter: session.filter(),
            silent_after: job.settings()?.guards.silent,
            memory: Default::default(),
        },
        gateway,
    )?;
    let traffic = || ledger.as_ref().map(|ledger| ledger.traffic()).unwrap_or_default();
    let exec_socket = ExecSocketGuard::open(job)?;
    let live_apply = if job.task.spec.interactive { Some(LiveApplyWorker::start(job)?) } else { None };
    let work = || {
        if let Some(end) = get_ready(job, &mut session, smoke_test.as_ref(), &mut briefing)? {
            return Ok(end);
        }
        session.brief(briefing.brief.whole());
        let commands = match commands {
            Some(commands) => commands,
            None => prepare(&briefing)?,
        };
        run_agent(job, &mut session, commands, traffic)
    };
    let mut end = work().unwrap_or_else(|error: Error| {
        tracing::info!("supervising the agent failed: {}", error.chain());
        job.killed().map_or(End::found(Ending::Lost, error.one_line()), |reason| End::found(Ending::Killed, reason))
    });

    end.accepted = session.grants.lock().accepted.iter().cloned().collect();
    drop(exec_socket);
    let (overlay, services) = session.end();
    end.services = services;
    actions.close(job);
    // The terminal closes only when nobody holds it, and an agent could have sent its descriptor in a message on this
    // socket.
    drop(servers);
    if !terminal.close() {
        job.note("the recording of the terminal is incomplete".into());
    }
    drop(live_apply);
    let replaced = overlay.replaced_on_host();
    if !replaced.is_empty() {
        job.note(format!(
            "{} changed on the host under the run, so a failure costs no attempt",
            text::some_of(&replaced)
        ));
        end.disturbed = true;
    }
    Ok(end)
}

/// Runs `setup`, the services and a round's smoke test. Returns how the run ended, if it cannot continue.
fn get_ready(
    job: &Job,
    session: &mut Session<'_>,
    smoke_test: Option<&Check>,
    briefing: &mut Briefing,
) -> Result<Option<End>> {
    if let Some(setup) = job.task.spec.first_setup() {
        job.doing("setup")?;
        let command = TaskCommand::Shell(setup.clone());
        match exit_of(session.run("setup", &command, CommandStdio::Terminal, job.task.budget())?) {
            Ok(ExitStatus::Code(0)) => {}
            Ok(exit) => return Ok(Some(End::found(Ending::NotStarted, format!("setup ended with {exit}")))),
            Err(end) => return Ok(Some(end)),
        }
    }
    let mut interruption = session.start_services()?;
    if interruption.is_none()
        && let Some(check) = smoke_test
    {
        briefing.tell_of(job, &checks::run_check(job, session, check)?);
        // A smoke test that ran out of time was killed together with the services.
        interruption = session.start_services()?;
    }
    job.mark([], |run| run.set_activity(None))?;
    Ok(interruption.and_then(|outcome| exit_of(outcome).err()))
}

/// Runs the agent, resuming its conversation if possible, and works out how it ended.
fn run_agent(
    job: &Job,
    session: &mut Session<'_>,
    commands: Launches,
    traffic: impl Fn() -> ModelTraffic,
) -> Result<End> {
    let spec = &job.task.spec;
    let mut outcome = commands.resuming.map(|start| session.run_agent(start)).transpose()?;
    // The conversation may be of a version that the agent no longer reads.
    let has_failed = matches!(outcome, Some(Outcome::Ended(CommandEnd::Exited(ExitStatus::Code(1..)))));
    if has_failed
        && traffic().last_call.is_none()
        && job.task.resolved_agent.supply.is_some()
        && job.run()?.report().is_none()
    {
        job.note("the agent could not resume its conversation, and began a new one".into());
        outcome = None;
    }
    let outcome = match outcome {
        Some(outcome) => outcome,
        None => session.run_agent(commands.anew)?,
    };
    let ModelTraffic { halt, last_error, .. } = traffic();
    let report = job.run()?.report().cloned();
    let exit = match outcome {
        Outcome::Halted(..) => None,
        outcome => match exit_of(outcome) {
            Ok(exit) => Some(exit),
            Err(end) => return Ok(end),
        },
    };
    let (ending, reason) = match halt {
        Some((ending, reason)) if report.is_none() || spec.open => (ending, Some(reason)),
        _ if spec.open => attempts::session_ending(exit.unwrap_or(ExitStatus::Code(0))),
        halt => {
            if let Some((_, reason)) = halt {
                job.note(format!("it was stopped after its report: {reason}"));
            }
            let (ending, mut reason) =
                attempts::ending(spec.report, report.as_ref(), exit.unwrap_or(ExitStatus::Code(0)));
            if report.is_none()
                && let Some(reason) = &mut reason
                && let Some(error) = last_error
            {
                *reason += &format!("; its last model call failed: {error}");
            }
            (ending, reason)
        }
    };
    Ok(End { reason, exit, ..End::found(ending, "") })
}

/// Returns the command's exit status, or else the run's ending if the command did not exit by itself.
fn exit_of(outcome: Outcome) -> std::result::Result<ExitStatus, End> {
    Err(match outcome {
        Outcome::Ended(CommandEnd::Exited(exit)) => return Ok(exit),
        Outcome::Ended(CommandEnd::NotStarted(cause)) => End::found(Ending::NotStarted, cause),
        Outcome::Killed(reason) => End::found(Ending::Killed, reason),
        Outcome::Halted(ending, reason) => End::found(ending, reason),
        Outcome::OutOfTime(limit) => {
            End::found(Ending::OverBudget, format!("it used up budget.time, {}", text::duration(limit)))
        }
        Outcome::OverLimit(limit) => End::found(Ending::OverBudget, format!("it went over {limit}")),
        Outcome::Idle(limit) => End::found(
            Ending::Idle,
            format!("it printed, started and wrote nothing for budget.idle, {}", text::duration(limit)),
        ),
    })
}
