//! The agent's part of a run: pin the base, build the sandbox, run `setup` and the agent.

use std::sync::Arc;

use super::conclude::{End, conclude};
use super::job::Job;
use super::servers::Servers;
use super::session::{Outcome, Session};
use super::site::{Purpose, Site};
use crate::domain::event::Event;
use crate::domain::run::{Ending, Exit, Phase};
use crate::domain::task::Launch;
use crate::domain::{outcome, text};
use crate::error::{Attempt, Result};
use crate::sandbox::{Ended, Streams};
use crate::terminal::live::Terminal;
use crate::workspace::base::Base;

pub fn work(job: &Job) -> Result<()> {
    let started =
        Event::Started { contract: Box::new(job.task.contract.clone()), role: Box::new(job.task.role.clone()) };
    job.commit([started], |run| {
        run.phase = Phase::Working;
        run.activity = Some("copying the source".into());
    })?;
    let end = attend(job).unwrap_or_else(|error| End::found(Ending::NotStarted, error.one_line()));
    // Killing a sandbox while it is being built makes that fail.
    let killed = job.killed().filter(|_| end.ending == Ending::NotStarted);
    conclude(job, killed.map_or(end, |reason| End::found(Ending::Killed, reason)))
}

/// An error means that nothing was started.
fn attend(job: &Job) -> Result<End> {
    if let Some(reason) = job.killed() {
        return Ok(End::found(Ending::Killed, reason));
    }
    let (base, notes) = Base::pin(&job.project, job.key)?;
    notes.into_iter().for_each(|note| job.note(note));
    let missing = job.task.role.files.host.iter().filter(|rule| !job.task.submitter.expand(&rule.text).exists());
    missing.for_each(|rule| job.note(format!("files.host names {}, which is not there", rule.text)));
    let (base, scratch, socket) =
        (Arc::new(base), job.places.agent_workspace(job.key), job.places.workspace(job.key).join("socket"));
    std::fs::create_dir_all(&scratch).cannot("prepare the workspace")?;
    let terminal = Terminal::open(&job.places.recording(job.key))?;
    let servers = Servers::start(job, terminal.screen.clone(), &socket)?;
    let purpose = Purpose::Agent { terminal: &terminal, socket: &socket };
    let mut session = Session::start(job, &Site { scratch: &scratch, base: &base, purpose })?;
    job.update(|run| run.source = Some(base.source_digest()))?;

    let mut end = run_commands(job, &mut session).unwrap_or_else(|error| End::found(Ending::Lost, error.one_line()));

    end.accepted = session.grants.lock().accepted.iter().cloned().collect();
    let overlay = session.end();
    // The terminal closes only when nobody holds it, and an agent could have parked it in a message on its socket.
    drop(servers);
    if !terminal.close() {
        job.note("the recording of the terminal is not whole".into());
    }
    let disturbed = overlay.disturbed();
    if !disturbed.is_empty() {
        job.note(format!(
            "{} changed on the host under the run, so a failure costs no attempt",
            text::some_of(&disturbed)
        ));
        end.disturbed = true;
    }
    Ok(end)
}

fn run_commands(job: &Job, session: &mut Session<'_>) -> Result<End> {
    let (contract, budget) = (&job.task.contract, job.task.budget());
    if let Some(setup) = &contract.setup {
        job.doing("setup")?;
        match exit_of(session.run("setup", &Launch::Shell(setup.clone()), Streams::Terminal, budget)?) {
            Ok(Exit::Code(0)) => {}
            Ok(exit) => return Ok(End::found(Ending::NotStarted, format!("setup ended with {exit}"))),
            Err(end) => return Ok(end),
        }
    }
    job.update(|run| run.activity = None)?;
    Ok(match exit_of(session.run("agent", &contract.command, Streams::Terminal, budget)?) {
        Ok(exit) => {
            let (ending, reason) = outcome::ending(contract.report, job.run()?.statement.as_ref(), exit);
            End { ending, reason, exit: Some(exit), disturbed: false, accepted: Vec::new() }
        }
        Err(end) => end,
    })
}

/// How the command exited, or else the ending that checkrein found for it.
fn exit_of(outcome: Outcome) -> std::result::Result<Exit, End> {
    Err(match outcome {
        Outcome::Ended(Ended::Exited(exit)) => return Ok(exit),
        Outcome::Ended(Ended::NotStarted(cause)) => End::found(Ending::NotStarted, cause),
        Outcome::Killed(reason) => End::found(Ending::Killed, reason),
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
