//! Supervises one sandbox: runs its commands, handles its gates, and keeps its time budget.

mod exec;
mod services;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

pub use self::exec::{ExecRequest, ExecSession, ExecSocketGuard};
use self::services::Running;
use super::agent_monitor::{AgentMonitor, AgentStatus};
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

const GONE: &str = "something other than checkrein killed the sandbox";
const UNFILTERED: &str =
    "it ran WITHOUT THE FILTER, as config allows: no command rule held, and file rules only on the finished change";

/// A running sandbox with everything that serves it. Dropping the session ends every process of the sandbox.
pub struct Session<'a> {
    job: &'a Job,
    sandbox: Sandbox,
    overlay: Overlay,
    filter: Arc<Filter>,
    gates: Gates<'a>,
    watchdog: Watchdog,
    pub grants: SharedGrants,
    /// The terminal's screen. Only the agent's sandbox has one.
    screen: Option<Arc<LiveScreen>>,
    /// The monitor of the agent. Only the agent's sandbox has one.
    monitor: Option<AgentMonitor<'a>>,
    /// The time used so far, not counting time spent paused or waiting for the user.
    pub spent: Duration,
    paused: bool,
    services: Vec<Running>,
    guests: HashMap<u32, Box<ExecSession>>,
    /// This field is last so that it is dropped last. The role's `cleanup` then runs when nothing holds a connection
    /// any more.
    _prepared: Prepared<'a>,
}

/// Why the session stopped waiting for a command.
pub enum Outcome {
    Ended(CommandEnd),
    Killed(&'static str),
    OutOfTime(Duration),
    Idle(Duration),
    /// The sandbox exceeded the resource limit that the text names. The command may still be running.
    OverLimit(String),
    /// The gateway has ended the run.
    Halted(Ending, String),
}

impl<'a> Session<'a> {
    /// Runs the role's `prepare`, builds the sandbox, and starts its filter, network and watchdog.
    pub fn start(job: &'a Job, spec: &SandboxSpec<'_>) -> Result<Self> {
        let settings = job.settings()?;
        let hooks = Prepared::start(job)?;
        let (overlay, sandbox, SandboxAccess { listener, meter, project, network }) =
            spec.build(job, &settings, &hooks)?;
        // A kill raises its flag and then reads this pid file. `start_step` reads the flag after this write, so one
        // sees the other.
        job.live.record_sandbox(job.lane, sandbox.init).cannot("record the sandbox's process")?;
        let screen = if let SandboxPurpose::Agent { terminal, .. } = spec.purpose {
            Some(terminal.screen.clone())
        } else {
            None
        };
        let grants = SharedGrants::load(job)?;
        let may_ask = screen.is_some();
        let is_unfiltered = listener.is_none();

        let classifier = overlay.classifier(spec.base.clone(), &job.project).cannot("read the workspace")?;
        let files = Files::new(job.task.project.clone(), job.project.open()?, project, classifier);
        let filter = Filter::new(job, grants.clone(), files, sandbox.init, may_ask)?;
        match listener {
            Some(listener) => filter.serve(listener)?,
            None => job.note(UNFILTERED.into()),
        }
        let network = Network::start(job, &settings, network, &grants, filter.clone(), may_ask)?;
        if may_ask {
            let mut published = Vec::new();
            for port in &job.task.role.network.publish {
                published.push(network.publish(*port).cannot(format_args!("publish port {port}"))?);
            }
            let limiter = meter.lock().unwrap_or_else(PoisonError::into_inner).limiter();
            job.mark([], |run| {
                run.set_published(published);
                run.observed.limited_by = Some(limiter);
                run.observed.is_unfiltered = is_unfiltered;
            })?;
        }

        forward_init_events(job, &sandbox)?;
        let gates = Gates::new(job, grants.clone(), filter.clone(), network);
        let watchdog = Watchdog::start(job, meter)?;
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
            services: services::of(job, spec.scratch)?,
            guests: HashMap::new(),
            _prepared: hooks,
        })
    }

    /// Returns the environment that commands get inside the sandbox.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.sandbox.env
    }

    /// Returns the holds through which an open gate makes model calls wait.
    pub fn holds(&self) -> ModelHolds {
        self.filter.holds.clone()
    }

    pub fn filter(&self) -> Arc<Filter> {
        self.filter.clone()
    }

    /// Replaces what `checkrein agent brief` prints.
    pub fn brief(&mut self, text: String) {
        if let Some(monitor) = &mut self.monitor {
            monitor.brief = text;
        }
    }

    /// Makes this the session of an agent, and starts serving its gateway.
    pub fn attend(&mut self, monitor: AgentMonitor<'a>, gateway: Option<Arc<Gateway>>) -> Result<()> {
        self.monitor = Some(monitor);
        match gateway {
            Some(gateway) => self.gates.network.serve_gateway(gateway),
            None => Ok(()),
        }
    }

    /// Ends every process. Returns the workspace as they left it, and the results of the services.
    pub fn end(self) -> (Overlay, Vec<CheckResult>) {
        let before = children_usage();
        drop(self.sandbox);
        self.filter.exits.collect();
        let after = children_usage();
        self.job.event_writer.record(Event::Resources {
            cpu_millis: after.cpu_millis.saturating_sub(before.cpu_millis),
            largest_process_bytes: after.largest_process_bytes,
        });
        self.filter.wait_until_settled();
        (self.overlay, self.services.iter().filter_map(|service| service.conclude(self.job)).collect())
    }

    /// Runs one command. `budget.time` is compared with all the time that the session has used.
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

    /// Runs the task's own command or its agent, on the terminal and with the task's budget.
    pub fn run_agent(&mut self, launch: SandboxCommand) -> Result<Outcome> {
        let task = &self.job.task;
        let command = task.spec.command.as_ref().map_or_else(|| text::command_line(&launch.argv), TaskCommand::line);
        if task.resolved_agent.agent.is_some() {
            self.filter.expect_agent(&launch.argv);
        }
        self.start_step(Event::Step { name: "agent".into(), command }, launch, CommandStdio::Terminal, task.budget())
    }

    fn start_step(
        &mut self,
        step: Event,
        launch: SandboxCommand,
        streams: CommandStdio<'_>,
        budget: Budget,
    ) -> Result<Outcome> {
        if let Some(reason) = self.job.killed() {
            return Ok(Outcome::Killed(reason));
        }
        tracing::debug!("{}", step.in_words());
        self.job.event_writer.record(step);
        // If init is gone, `supervise` finds that out.
        let _ = self.sandbox.run(launch, streams);
        self.supervise(budget)
    }

    /// Kills what is left of a command that ran out of time or exceeded a limit, so that another command can follow.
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
        // A limit that the killed command exceeded must not count against the next one.
        self.watchdog.take_breach_at_end();
        Ok(())
    }

    /// Handles the runner's messages until the current command ends, is killed or exceeds its budget.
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
            let last_activity = last_output.max(self.filter.last_call());
            let status = match &mut self.monitor {
                Some(monitor) => monitor.look(last_activity, is_held)?,
                None => AgentStatus::default(),
            };
            if let Some((ending, reason)) = status.halt {
                return Ok(Outcome::Halted(ending, reason));
            }
            let is_counting = !is_held && !status.is_waiting;
            let idle_time = counting_since.max(status.last_sign.unwrap_or(last_activity)).elapsed();
            let mut time_left = None;
            let mut idle_left = None;
            if is_counting && let Some(limit) = budget.time {
                if self.spent >= limit {
                    return Ok(Outcome::OutOfTime(limit));
                }
                time_left = Some(limit - self.spent);
            }
            if is_counting && let Some(limit) = budget.idle {
                if idle_time >= limit {
                    return Ok(Outcome::Idle(limit));
                }
                idle_left = Some(limit - idle_time);
            }
            let timeout =
                [self.gates.time_to_next_timeout(), status.next, time_left, idle_left].into_iter().flatten().min();

            let wait_start = Instant::now();
            let message = self.job.next_signal(timeout);
            if is_counting {
                self.spent += wait_start.elapsed();
            } else {
                counting_since = Instant::now();
            }
            if let Some(message) = message
                && let Some(outcome) = self.handle_message(message)?
            {
                return Ok(outcome);
            }
            self.gates.review()?;
        }
    }

    /// Handles one message. Returns the outcome of the current command if the message means that it is over.
    fn handle_message(&mut self, message: Signal) -> Result<Option<Outcome>> {
        let is_agent_session = self.screen.is_some();
        match message {
            Signal::Sandbox(init, Some(InitEvent::SideEnded(id, ended))) if init == self.sandbox.init => {
                if let Some(client) = self.guests.remove(&id) {
                    client.see_off(&ended);
                } else if let Some(service) = self.services.get_mut(id as usize) {
                    service.ended(ended);
                }
            }
            Signal::Sandbox(init, event) if init == self.sandbox.init => return self.outcome_of(event).map(Some),
            Signal::Guest(client) if is_agent_session => self.receive(client),
            Signal::GuestLeft(id) => {
                let was_running = self.guests.remove(&id).is_some();
                if was_running {
                    // If init is gone, so is the command.
                    let _ = self.sandbox.kill_side_command(id);
                }
            }
            Signal::Held(held) if is_agent_session => self.gates.hold(held)?,
            Signal::Asked(request, reply) if is_agent_session => self.gates.ask(*request, reply)?,
            Signal::Agent(request, reply) => {
                if let Some(monitor) = &mut self.monitor {
                    monitor.serve(request, reply)?;
                }
            }
            _ => {}
        }
        Ok(None)
    }

    /// Returns why the current command is over. A kill or an exceeded limit takes precedence over what init reports.
    fn outcome_of(&self, event: Option<InitEvent>) -> Result<Outcome> {
        if let Some(reason) = self.job.killed() {
            return Ok(Outcome::Killed(reason));
        }
        if let Some(limit) = self.watchdog.take_breach_at_end() {
            return Ok(Outcome::OverLimit(limit));
        }
        match event {
            Some(InitEvent::Ended(ended)) => Ok(Outcome::Ended(ended)),
            _ => Err(Error::host(GONE)),
        }
    }

    /// Tracks a pause or a resume for the evidence and the time budget. Init does the pausing itself.
    fn notice_pause(&mut self) {
        if self.job.is_paused() != self.paused {
            self.paused = !self.paused;
            self.job.event_writer.record(if self.paused { Event::Paused } else { Event::Resumed });
        }
    }
}

/// Starts a thread that passes init's events to the job's inbox, followed by `None` when the sandbox is gone.
fn forward_init_events(job: &Job, sandbox: &Sandbox) -> Result<()> {
    let events = sandbox.events().cannot("watch the sandbox")?;
    let sender = job.post.clone();
    let init = sandbox.init;
    let forward = move || {
        for event in events {
            if sender.send(Signal::Sandbox(init, Some(event))).is_err() {
                return;
            }
        }
        let _ = sender.send(Signal::Sandbox(init, None));
    };
    thread::spawn("init-events", forward).cannot("watch the sandbox")?;
    Ok(())
}

/// The resources that this process's ended children have used.
#[derive(Default)]
struct ChildrenUsage {
    cpu_millis: u64,
    largest_process_bytes: u64,
}

/// Reads the usage of all ended children. A sandbox is counted as a whole, once its init has been reaped.
fn children_usage() -> ChildrenUsage {
    // The figures are only informative, so a failure is reported as no usage.
    let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return ChildrenUsage::default() };
    ChildrenUsage {
        cpu_millis: (usage.user_time() + usage.system_time()).num_milliseconds().unsigned_abs(),
        largest_process_bytes: usage.max_rss().unsigned_abs() << 10,
    }
}
