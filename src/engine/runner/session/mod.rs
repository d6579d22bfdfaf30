//! One sandbox under supervision: its commands, its gates and its clock.

mod exec;
mod services;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use super::agent_monitor::AgentMonitor;
use super::filter::{Files, Filter};
use super::hooks::Prepared;
use super::job::{Job, Signal};
use super::network::Network;
use super::sandbox_setup::{SandboxPurpose, SandboxSpec};
use super::watchdog::Watchdog;
use crate::domain::event::Event;
use crate::domain::run::{CheckResult, Ending};
use crate::domain::task::{Budget, TaskCommand};
use crate::domain::text;
use crate::engine::approvals::gates::Gates;
use crate::engine::approvals::grants::SharedGrants;
use crate::error::{Error, ErrorContext, Result};
use crate::gateway::Gateway;
use crate::gateway::holds::ModelHolds;
use crate::os::thread;
use crate::sandbox::{CommandEnd, CommandStdio, InitEvent, Sandbox, SandboxAccess, SandboxCommand};
use crate::terminal::live::LiveScreen;
use crate::workspace::overlay::Overlay;
pub use exec::{ExecRequest, ExecSession, ExecSocketGuard};
use services::Running;

const GONE: &str = "something other than checkrein killed the sandbox";
const UNFILTERED: &str =
    "it ran WITHOUT THE FILTER, as config allows: no command rule held, and file rules only on the finished change";

/// Dropping it ends every process of the sandbox.
pub struct Session<'a> {
    job: &'a Job,
    sandbox: Sandbox,
    overlay: Overlay,
    filter: Arc<Filter>,
    gates: Gates<'a>,
    watchdog: Watchdog,
    pub grants: SharedGrants,
    /// Only the agent's sandbox has one.
    screen: Option<Arc<LiveScreen>>,
    /// Likewise.
    monitor: Option<AgentMonitor<'a>>,
    /// The time so far, less what was spent paused or waiting for the developer.
    pub spent: Duration,
    paused: bool,
    services: Vec<Running>,
    guests: HashMap<u32, Box<ExecSession>>,
    /// Last, so that the role's `cleanup` comes when nothing holds a connection any more.
    _prepared: Prepared<'a>,
}

pub enum Outcome {
    Ended(CommandEnd),
    Killed(&'static str),
    OutOfTime(Duration),
    Idle(Duration),
    /// Names the limit. The command may still be running.
    OverLimit(String),
    /// The gateway has ended the run.
    Halted(Ending, String),
}

impl<'a> Session<'a> {
    pub fn start(job: &'a Job, site: &SandboxSpec<'_>) -> Result<Self> {
        let settings = job.settings()?;
        let prepared = Prepared::start(job)?;
        let (overlay, sandbox, SandboxAccess { listener, meter, project, network }) =
            site.build(job, &settings, &prepared)?;
        // A killer raises the flag and then reads this; `run` reads the flag after this. One of them sees the other.
        job.live.record_sandbox(job.lane, sandbox.init).cannot("record the sandbox's process")?;
        let screen = if let SandboxPurpose::Agent { terminal, .. } = site.purpose {
            Some(terminal.screen.clone())
        } else {
            None
        };
        let (grants, may_ask, unfiltered) = (SharedGrants::load(job)?, screen.is_some(), listener.is_none());

        let sorter = overlay.classifier(site.base.clone(), &job.project).cannot("read the workspace")?;
        let files = Files::new(job.task.project.clone(), job.project.open()?, project, sorter);
        let filter = Filter::new(job, grants.clone(), files, sandbox.init, may_ask)?;
        match listener {
            Some(listener) => filter.serve(listener)?,
            None => job.note(UNFILTERED.into()),
        }
        let network = Network::start(job, &settings, network, &grants, filter.clone(), may_ask)?;
        if may_ask {
            let published = job
                .task
                .role
                .network
                .publish
                .iter()
                .map(|port| network.publish(*port).cannot(format_args!("publish port {port}")));
            let (published, limiter) =
                (published.collect::<Result<_>>()?, meter.lock().unwrap_or_else(PoisonError::into_inner).limiter());
            job.mark([], |run| {
                run.set_published(published);
                run.observed.limited_by = Some(limiter);
                run.observed.is_unfiltered = unfiltered;
            })?;
        }

        let (news, post, init) = (sandbox.events().cannot("watch the sandbox")?, job.post.clone(), sandbox.init);
        let forward = move || news.map(Some).chain([None]).all(|news| post.send(Signal::Sandbox(init, news)).is_ok());
        thread::spawn("init-events", forward).cannot("watch the sandbox")?;
        let (gates, watchdog) =
            (Gates::new(job, grants.clone(), filter.clone(), network), Watchdog::start(job, meter)?);
        Ok(Self {
            job,
            sandbox,
            overlay,
            filter,
            gates,
            watchdog,
            grants,
            screen,
            monitor: None,
            spent: Duration::ZERO,
            paused: false,
            services: services::of(job, site.scratch)?,
            guests: HashMap::new(),
            _prepared: prepared,
        })
    }

    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.sandbox.env
    }

    pub fn holds(&self) -> ModelHolds {
        self.filter.holds.clone()
    }

    pub fn filter(&self) -> Arc<Filter> {
        self.filter.clone()
    }

    /// Replaces what `checkrein agent brief` prints.
    pub fn brief(&mut self, text: String) {
        self.monitor.iter_mut().for_each(|monitor| monitor.brief = text.clone());
    }

    /// Makes this the session of an agent.
    pub fn attend(&mut self, monitor: AgentMonitor<'a>, gateway: Option<Arc<Gateway>>) -> Result<()> {
        self.monitor = Some(monitor);
        gateway.map_or(Ok(()), |gateway| self.gates.network.serve_gateway(gateway))
    }

    /// Ends every process, and gives the workspace as they left it, and how its services fared.
    pub fn end(self) -> (Overlay, Vec<CheckResult>) {
        let before = children_usage();
        drop(self.sandbox);
        self.filter.exits.collect();
        let (cpu_millis, largest_process_bytes) = children_usage();
        self.job
            .journal
            .record(Event::Resources { cpu_millis: cpu_millis.saturating_sub(before.0), largest_process_bytes });
        self.filter.wait_until_settled();
        (self.overlay, self.services.iter().filter_map(|service| service.conclude(self.job)).collect())
    }

    /// Runs one command. `budget.time` is measured against all that the session has spent.
    pub fn run(
        &mut self,
        name: &str,
        command: &TaskCommand,
        streams: CommandStdio<'_>,
        budget: Budget,
    ) -> Result<Outcome> {
        self.start_step(
            Event::Step { name: name.into(), command: command.line() },
            command.argv().into(),
            streams,
            budget,
        )
    }

    /// Like [`Self::run`], for the task's own command or its agent.
    pub fn run_agent(&mut self, start: SandboxCommand) -> Result<Outcome> {
        let task = &self.job.task;
        let command = task.spec.command.as_ref().map_or_else(|| text::command_line(&start.argv), TaskCommand::line);
        if task.resolved_agent.agent.is_some() {
            self.filter.expect_agent(&start.argv);
        }
        self.start_step(Event::Step { name: "agent".into(), command }, start, CommandStdio::Terminal, task.budget())
    }

    fn start_step(
        &mut self,
        step: Event,
        start: SandboxCommand,
        streams: CommandStdio<'_>,
        budget: Budget,
    ) -> Result<Outcome> {
        if let Some(reason) = self.job.killed() {
            return Ok(Outcome::Killed(reason));
        }
        tracing::debug!("{}", step.in_words());
        self.job.journal.record(step);
        // If init is gone, that is about to be heard.
        let _ = self.sandbox.run(start, streams);
        self.supervise(budget)
    }

    /// Ends all that a command has left after running out of time or passing a limit, so that another can follow.
    pub fn abandon(&mut self) -> Result<()> {
        let _ = self.sandbox.clear();
        loop {
            match self.job.next_signal(None) {
                Some(Signal::Sandbox(init, Some(InitEvent::Cleared))) if init == self.sandbox.init => break,
                Some(Signal::Sandbox(init, None)) if init == self.sandbox.init => return Err(Error::host(GONE)),
                _ => {}
            }
        }
        self.services.iter_mut().for_each(Running::cleared);
        // Whatever was noted of it must not count against the next.
        self.watchdog.take_breach_at_end();
        Ok(())
    }

    fn supervise(&mut self, budget: Budget) -> Result<Outcome> {
        let mut counting_since = Instant::now();
        loop {
            if let Some(reason) = self.job.killed() {
                return Ok(Outcome::Killed(reason));
            }
            if let Some(limit) = self.watchdog.take_breach() {
                return Ok(Outcome::OverLimit(limit));
            }
            self.notice_pause();
            let is_held = self.paused || self.gates.are_holding();
            let last_output = self.screen.as_ref().map_or(counting_since, |screen| screen.last_output());
            let last_sign = last_output.max(self.filter.last_call());
            let look = self.monitor.as_mut().map(|it| it.look(last_sign, is_held)).transpose()?.unwrap_or_default();
            if let Some((ending, reason)) = look.halt {
                return Ok(Outcome::Halted(ending, reason));
            }
            let counting = !is_held && !look.is_waiting;
            let quiet = counting_since.max(look.last_sign.unwrap_or(last_sign)).elapsed();
            let mut timeout = self.gates.time_to_next_timeout().into_iter().chain(look.next).min();
            for (limit, used, outcome) in
                [(budget.time, self.spent, Outcome::OutOfTime as fn(_) -> _), (budget.idle, quiet, Outcome::Idle)]
            {
                match limit.filter(|_| counting) {
                    Some(limit) if used >= limit => return Ok(outcome(limit)),
                    Some(limit) => timeout = Some(timeout.unwrap_or(limit).min(limit - used)),
                    None => {}
                }
            }

            let began = Instant::now();
            let signal = self.job.next_signal(timeout);
            match counting {
                true => self.spent += began.elapsed(),
                false => counting_since = Instant::now(),
            }
            match signal {
                Some(Signal::Sandbox(init, Some(InitEvent::SideEnded(number, ended)))) if init == self.sandbox.init => {
                    if let Some(guest) = self.guests.remove(&number) {
                        guest.see_off(&ended);
                    } else if let Some(service) = self.services.get_mut(number as usize) {
                        service.ended(ended);
                    }
                }
                Some(Signal::Guest(guest)) if self.screen.is_some() => self.receive(guest),
                Some(Signal::GuestLeft(number)) => {
                    _ = self.guests.remove(&number).map(|_| self.sandbox.kill_side_command(number))
                }
                Some(Signal::Sandbox(init, news)) if init == self.sandbox.init => {
                    let ended = if let Some(InitEvent::Ended(ended)) = news { Some(ended) } else { None };
                    let over_limit = || self.watchdog.take_breach_at_end().map(Outcome::OverLimit);
                    let outcome =
                        self.job.killed().map(Outcome::Killed).or_else(over_limit).or(ended.map(Outcome::Ended));
                    return outcome.ok_or_else(|| Error::host(GONE));
                }
                Some(Signal::Held(held)) if self.screen.is_some() => self.gates.hold(held)?,
                Some(Signal::Asked(request, reply)) if self.screen.is_some() => self.gates.ask(*request, reply)?,
                Some(Signal::Agent(request, reply)) => {
                    if let Some(monitor) = &mut self.monitor {
                        monitor.serve(request, reply)?;
                    }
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

/// Milliseconds of CPU, and the most memory of any one. A sandbox counts as a whole, once its init is reaped.
fn children_usage() -> (u64, u64) {
    use nix::sys::resource::{UsageWho, getrusage};
    use nix::sys::time::TimeValLike;
    let read = |it: nix::sys::resource::Usage| {
        ((it.user_time() + it.system_time()).num_milliseconds().unsigned_abs(), it.max_rss().unsigned_abs() << 10)
    };
    getrusage(UsageWho::RUSAGE_CHILDREN).map(read).unwrap_or_default()
}
