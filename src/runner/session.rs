//! One sandbox under supervision: its commands, its gates and its clock.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::filter::Filter;
use super::gates::Gates;
use super::job::{Job, Signal};
use crate::domain::event::Event;
use crate::domain::task::{Budget, Launch};
use crate::error::{Attempt, Error, Result};
use crate::sandbox::view::View;
use crate::sandbox::{Ended, Sandbox, Streams};
use crate::terminal::live::{Screen, Terminal};
use crate::workspace::base::Base;
use crate::workspace::overlay::Overlay;

/// Dropping it ends every process of the sandbox.
pub struct Session<'a> {
    job: &'a Job,
    sandbox: Sandbox,
    filter: Arc<Filter>,
    gates: Gates<'a>,
    /// Only the agent's sandbox has one.
    screen: Option<Arc<Screen>>,
    /// The time so far, less what was spent paused or waiting for the developer.
    pub spent: Duration,
    paused: bool,
}

/// What only the agent gets, and the checks do not.
pub struct Attended<'a> {
    pub terminal: &'a Terminal,
    pub socket: &'a Path,
}

pub enum Outcome {
    Ended(Ended),
    Killed(&'static str),
    OutOfTime(Duration),
    Idle(Duration),
}

impl<'a> Session<'a> {
    pub fn start(
        job: &'a Job,
        scratch: &Path,
        base: &Base,
        overlay: &Overlay,
        attended: Option<Attended<'_>>,
    ) -> Result<Self> {
        let (sandbox, listener) = Sandbox::start(&View {
            places: &job.places,
            scratch,
            project: &job.task.project,
            layers: &overlay.layers,
            object_stores: base.object_stores(),
            submitter: &job.task.submitter,
            variables: variables(job),
            terminal: attended.as_ref().map(|it| it.terminal.slave_path.as_path()),
            agent_socket: attended.as_ref().map(|it| it.socket),
            pause_flags: vec![job.live.pause().path().into(), job.switches.frozen.path().into()],
        })?;
        // A killer raises the flag and then reads this; `run` reads the flag after this. One of them sees the other.
        job.live.record_sandbox(sandbox.init).cannot("record the sandbox's process")?;
        let filter = Filter::start(job, listener, sandbox.init, attended.is_some())?;

        let (endings, post, init) = (sandbox.endings().cannot("watch the sandbox")?, job.post.clone(), sandbox.init);
        let forward =
            move || endings.map(Some).chain([None]).all(|ended| post.send(Signal::Sandbox(init, ended)).is_ok());
        std::thread::Builder::new().spawn(forward).cannot("watch the sandbox")?;
        let (gates, screen) = (Gates::new(job, filter.clone()), attended.map(|it| it.terminal.screen.clone()));
        Ok(Self { job, sandbox, filter, gates, screen, spent: Duration::ZERO, paused: false })
    }

    /// Runs one command. `budget.time` is measured against all that the session has spent.
    pub fn run(&mut self, name: &str, command: &Launch, streams: Streams<'_>, budget: Budget) -> Result<Outcome> {
        if let Some(reason) = self.job.killed() {
            return Ok(Outcome::Killed(reason));
        }
        self.job.journal.record(Event::Step { name: name.into(), command: command.line() });
        // If init is gone, that is about to be heard.
        let _ = self.sandbox.run(command.argv(), streams);
        self.supervise(budget)
    }

    /// Ends a command that has run out of time, so that another can follow.
    pub fn abandon(&mut self) -> Result<Outcome> {
        let _ = self.sandbox.clear();
        self.supervise(Budget::default())
    }

    fn supervise(&mut self, budget: Budget) -> Result<Outcome> {
        let mut counting_since = Instant::now();
        loop {
            if let Some(reason) = self.job.killed() {
                return Ok(Outcome::Killed(reason));
            }
            self.notice_pause();
            let counting = !self.paused && !self.gates.are_holding();
            let last_output = self.screen.as_ref().map_or(counting_since, |screen| screen.last_output());
            let quiet = counting_since.max(last_output).max(*self.filter.last_command()).elapsed();
            let mut patience = self.gates.time_to_next_timeout();
            for (limit, used, outcome) in
                [(budget.time, self.spent, Outcome::OutOfTime as fn(_) -> _), (budget.idle, quiet, Outcome::Idle)]
            {
                match limit.filter(|_| counting) {
                    Some(limit) if used >= limit => return Ok(outcome(limit)),
                    Some(limit) => patience = Some(patience.unwrap_or(limit).min(limit - used)),
                    None => {}
                }
            }

            let began = Instant::now();
            let signal = self.job.next_signal(patience);
            match counting {
                true => self.spent += began.elapsed(),
                false => counting_since = Instant::now(),
            }
            match signal {
                Some(Signal::Sandbox(init, ended)) if init == self.sandbox.init => {
                    let outcome = self.job.killed().map(Outcome::Killed).or(ended.map(Outcome::Ended));
                    return outcome.ok_or_else(|| Error::host("something other than checkrein killed the sandbox"));
                }
                Some(Signal::Asked(held)) if self.screen.is_some() => self.gates.ask(*held)?,
                Some(Signal::Report(statement, stored)) if self.screen.is_some() => {
                    self.job.commit([Event::Report { statement: statement.clone() }], |run| {
                        run.statement = Some(statement)
                    })?;
                    let _ = stored.send(());
                }
                _ => {}
            }
            self.gates.review()?;
        }
    }

    /// Init does the pausing. This is for the evidence and the clock.
    fn notice_pause(&mut self) {
        if self.job.is_paused() != self.paused {
            self.paused = !self.paused;
            self.job.journal.record(if self.paused { Event::Paused } else { Event::Resumed });
        }
    }
}

fn variables(job: &Job) -> BTreeMap<String, String> {
    let contract = &job.task.contract;
    let variables = [
        ("CHECKREIN_TASK", Some(job.task.id.clone())),
        ("CHECKREIN_RUN", Some(job.id.clone())),
        ("CHECKREIN_GOAL", contract.goal.clone()),
        ("CHECKREIN_STOP_WHEN", contract.stop_when.clone()),
        ("CHECKREIN_AUDIENCE", contract.audience.clone()),
        ("CHECKREIN_INPUTS", Some(contract.inputs.join("\n")).filter(|inputs| !inputs.is_empty())),
    ];
    variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
