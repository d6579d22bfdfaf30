//! The agent's part of a run: pin the base, build the sandbox, run `setup` and the agent.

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
    // Killing a sandbox while it is being built makes that fail.
    let killed = job.killed().filter(|_| end.ending == Ending::NotStarted);
    if end.ending.gets_verdict() && !job.task.spec.checks.is_empty() {
        Sandbox::prestart();
    }
    conclude(job, killed.map_or(end, |reason| End::found(Ending::Killed, reason)))
}

/// An error means that nothing was started.
fn attend(job: &Job) -> Result<End> {
    if let Some(reason) = job.killed() {
        return Ok(End::found(Ending::Killed, reason));
    }
    let access = Access::obtain(job)?;
    let credential = access.as_ref().and_then(|it| it.credential.clone());
    let round_files = RoundFiles::of(&job.task.spec);
    let base = Arc::new(if round_files.is_some() { rounds::pin_base(job)? } else { base_snapshot::pin(job)? });
    let _ = job.base.set(base.clone());
    let desk = ActionDispatcher::open(job)?;
    let missing = job.task.role.files.host.iter().filter(|rule| !job.task.submitter.expand(&rule.text).exists());
    missing.for_each(|rule| job.note(format!("files.host names {}, which is not there", rule.text)));
    let (scratch, socket) = (job.paths.agent_workspace(job.key), job.paths.workspace(job.key).join("socket"));
    std::fs::create_dir_all(&scratch).cannot("prepare the workspace")?;
    let mut briefing = match &round_files {
        Some(files) => rounds::prepare_briefing(job, files, &base)?,
        None => briefing::prepare(job, &base)?,
    };
    let post = job.post.clone();
    let terminal = LiveTerminal::open(&job.paths.recording(job.key), job.task.role.limits.output, move || {
        drop(post.send(Signal::Wake))
    })?;
    let (screen, recorded_from) = (terminal.screen.clone(), Some(jiff::Timestamp::now()));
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
    let launches = smoke_test.is_none().then(|| prepare(&briefing)).transpose()?;
    let gateway = access.map(|access| access.gateway(job, &screen, session.holds())).transpose()?;
    let (ledger, brief) = (gateway.as_ref().map(|gateway| gateway.ledger.clone()), briefing.brief.whole());
    session.attend(
        AgentMonitor {
            job,
            base,
            screen,
            ledger: ledger.clone(),
            brief,
            env,
            desk: desk.clone(),
            grants: session.grants.clone(),
            filter: session.filter(),
            silent_after: job.settings()?.guards.silent,
            memory: Default::default(),
        },
        gateway,
    )?;
    let traffic = || ledger.as_ref().map(|ledger| ledger.traffic()).unwrap_or_default();
    let (door, side) =
        (ExecSocketGuard::open(job)?, job.task.spec.interactive.then(|| LiveApplyWorker::start(job)).transpose()?);
    let work = || {
        if let Some(end) = get_ready(job, &mut session, smoke_test.as_ref(), &mut briefing)? {
            return Ok(end);
        }
        session.brief(briefing.brief.whole());
        run_agent(job, &mut session, launches.map_or_else(|| prepare(&briefing), Ok)?, traffic)
    };
    let mut end = work().unwrap_or_else(|error: Error| {
        tracing::info!("supervising the agent failed: {}", error.chain());
        job.killed().map_or(End::found(Ending::Lost, error.one_line()), |reason| End::found(Ending::Killed, reason))
    });

    end.accepted = session.grants.lock().accepted.iter().cloned().collect();
    drop(door);
    let (overlay, services) = session.end();
    end.services = services;
    desk.close(job);
    // The terminal closes only when nobody holds it, and an agent could have parked it in a message on its socket.
    drop(servers);
    if !terminal.close() {
        job.note("the recording of the terminal is not whole".into());
    }
    drop(side);
    let disturbed = overlay.replaced_on_host();
    if !disturbed.is_empty() {
        job.note(format!(
            "{} changed on the host under the run, so a failure costs no attempt",
            text::some_of(&disturbed)
        ));
        end.disturbed = true;
    }
    Ok(end)
}

/// Runs `setup`, the services and a round's smoke test. Gives the run's end, if it gets no further.
fn get_ready(
    job: &Job,
    session: &mut Session<'_>,
    smoke_test: Option<&Check>,
    briefing: &mut Briefing,
) -> Result<Option<End>> {
    if let Some(setup) = job.task.spec.first_setup() {
        job.doing("setup")?;
        match exit_of(session.run(
            "setup",
            &TaskCommand::Shell(setup.clone()),
            CommandStdio::Terminal,
            job.task.budget(),
        )?) {
            Ok(ExitStatus::Code(0)) => {}
            Ok(exit) => return Ok(Some(End::found(Ending::NotStarted, format!("setup ended with {exit}")))),
            Err(end) => return Ok(Some(end)),
        }
    }
    let mut block_reason = session.start_services()?;
    if let Some(check) = smoke_test.filter(|_| block_reason.is_none()) {
        briefing.tell_of(job, &checks::run_check(job, session, check)?);
        // One that ran out of time has taken them with it.
        block_reason = session.start_services()?;
    }
    job.mark([], |run| run.set_activity(None)).map(|()| block_reason.and_then(|outcome| exit_of(outcome).err()))
}

fn run_agent(
    job: &Job,
    session: &mut Session<'_>,
    launches: Launches,
    traffic: impl Fn() -> ModelTraffic,
) -> Result<End> {
    let spec = &job.task.spec;
    let mut outcome = launches.resuming.map(|start| session.run_agent(start)).transpose()?;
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
    let outcome = outcome.map_or_else(|| session.run_agent(launches.anew), Ok)?;
    let (ModelTraffic { halt, last_error, .. }, statement) = (traffic(), job.run()?.report().cloned());
    let exit = match outcome {
        Outcome::Halted(..) => None,
        outcome => match exit_of(outcome) {
            Ok(exit) => Some(exit),
            Err(end) => return Ok(end),
        },
    };
    let (ending, reason) = match halt {
        Some((ending, reason)) if statement.is_none() || spec.open => (ending, Some(reason)),
        _ if spec.open => attempts::session_ending(exit.unwrap_or(ExitStatus::Code(0))),
        halt => {
            halt.into_iter().for_each(|(_, reason)| job.note(format!("it was stopped after its report: {reason}")));
            let (ending, reason) =
                attempts::ending(spec.report, statement.as_ref(), exit.unwrap_or(ExitStatus::Code(0)));
            let cause = last_error
                .filter(|_| statement.is_none())
                .map(|error| format!("; its last model call failed: {error}"));
            (ending, reason.map(|reason| reason + &cause.unwrap_or_default()))
        }
    };
    Ok(End { reason, exit, ..End::found(ending, "") })
}

/// How the command exited, or else the ending that checkrein found for it.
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
