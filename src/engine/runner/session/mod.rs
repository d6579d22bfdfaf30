//! Supervises one sandbox: runs its commands, handles its gates, and enforces its time budget.

mod commands;
mod exec;
mod sandbox;
mod services;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::exec::{ExecRequest, ExecSession, ExecSocketGuard};
pub use self::sandbox::{SandboxFacts, SandboxId, SandboxLocation, SessionSandbox};
use self::services::ServiceProcess;
use super::agent_monitor::{AgentMonitor, AgentStatus};
use super::hooks::HostHooksGuard;
use super::job::{Job, JobMessage};
use super::sandbox_setup::{SandboxPurpose, SandboxSpec};
use crate::domain::event::Event;
use crate::domain::run::{CheckResult, Ending};
use crate::domain::task::{Budget, TaskCommand};
use crate::domain::text;
use crate::engine::apply::LiveApplyWorker;
use crate::engine::approvals::gates::Gates;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::workers::RemoteSandbox;
use crate::error::{Error, ErrorContext, Result};
use crate::gateway::Gateway;
use crate::gateway::holds::ModelHolds;
use crate::sandbox::{CommandEnd, CommandStdio, InitEvent, SandboxCommand};
use crate::terminal::live::LiveScreen;
use crate::workspace::overlay::Overlay;
use crate::workspace::overlay::mask::MaskUpdater;

const SANDBOX_GONE: &str = "something other than checkrein killed the sandbox";

/// A running sandbox with everything that serves it. Dropping the session ends every process of the sandbox.
pub struct SandboxSession<'a> {
    job: &'a Job,
    pub sandbox: Rc<dyn SessionSandbox>,
    overlay: Overlay,
    /// Only the agent's sandbox has one. The checks are run again if the host has added a file meanwhile.
    _mask_updater: Option<MaskUpdater>,
    gates: Gates<'a>,
    pub grants: SharedGrants,
    /// The terminal's screen. Only the agent's sandbox has one.
    screen: Option<Arc<LiveScreen>>,
    /// The monitor of the agent. Only the agent's sandbox has one.
    monitor: Option<AgentMonitor<'a>>,
    /// The time used so far, not counting time spent paused or waiting for the user.
    pub time_used: Duration,
    is_paused: bool,
    services: Vec<ServiceProcess>,
    exec_sessions: HashMap<u32, Box<ExecSession>>,
    /// The thread that applies and syncs. A run that is not interactive gets one only for its first sync.
    pub live_worker: Option<LiveApplyWorker>,
    /// This field is last so that it is dropped last. The role's `cleanup` then runs when nothing holds a connection
    /// any more.
    _hooks: HostHooksGuard<'a>,
}

/// What is left of a session whose processes have ended.
pub struct EndedSession {
    /// The workspace as the processes left it.
    pub overlay: Overlay,
    pub services: Vec<CheckResult>,
    /// Whether the workspace is up to date. That of a sandbox on a worker is not, if the worker was lost.
    pub files_saved: Result<()>,
}

/// Why the session stopped waiting for a command.
pub enum CommandOutcome {
    Ended(CommandEnd),
    Killed(&'static str),
    OutOfTime(Duration),
    Idle(Duration),
    /// The sandbox exceeded the resource limit that the text names. The command may still be running.
    OverLimit(String),
    /// The gateway has ended the run.
    Halted(Ending, String),
}

impl<'a> SandboxSession<'a> {
    /// Runs the role's `prepare`, builds the sandbox, and starts its filter, network and watchdog.
    pub fn start(job: &'a Job, spec: &SandboxSpec<'_>) -> Result<Self> {
        let settings = job.settings()?;
        let hooks = HostHooksGuard::start(job)?;
        let screen = if let SandboxPurpose::Agent { terminal, .. } = spec.purpose {
            Some(terminal.screen.clone())
        } else {
            None
        };
        let grants = SharedGrants::load(job)?;
        let may_ask = screen.is_some();
        if let Some(access) = job.task.resolved_agent.direct().filter(|_| may_ask) {
            grants.lock().permissions.allow_provider(access);
        }
        let (overlay, sandbox): (_, Rc<dyn SessionSandbox>) = if job.task.spec.on.is_some() {
            let (overlay, sandbox) = RemoteSandbox::start(job, spec, &settings, &hooks, &grants)?;
            (overlay, Rc::new(sandbox))
        } else {
            let (overlay, sandbox) = spec.start_here(job, &settings, &hooks, &grants)?;
            (overlay, Rc::new(sandbox))
        };
        let ports = grants.lock().permissions.ports();
        for port in ports {
            sandbox.grant_port(port).cannot(format_args!("open the host's port {port} inside"))?;
        }
        let mut mask_updater = None;
        if may_ask {
            match overlay.keep_masked(&job.project) {
                Ok(updater) => mask_updater = updater,
                Err(error) => job.record_run_note(format!("it may see files that you create while it runs: {error}")),
            }
            let mut published = Vec::new();
            for port in &job.task.role.network.publish {
                published.push(sandbox.publish(*port, 0).cannot(format_args!("publish port {port}"))?);
            }
            let SandboxFacts { limiter, is_unfiltered, .. } = *sandbox.facts();
            job.record_progress([], |run| {
                run.set_published(published);
                run.observed.limited_by = Some(limiter);
                run.observed.is_unfiltered = is_unfiltered;
            })?;
        }
        Ok(Self {
            job,
            gates: Gates::new(job, grants.clone(), sandbox.clone()),
            sandbox,
            overlay,
            _mask_updater: mask_updater,
            grants,
            screen,
            monitor: None,
            time_used: Duration::ZERO,
            is_paused: false,
            services: services::prepare_all(job, spec.directory)?,
            exec_sessions: HashMap::new(),
            live_worker: None,
            _hooks: hooks,
        })
    }

    /// Returns the environment that commands get inside the sandbox.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.sandbox.facts().env
    }

    /// Returns the directory on the host that holds what the sandbox writes in the project.
    pub fn written_layer(&self) -> &Path {
        &self.overlay.layers.upper
    }

    /// Returns the handle through which an open gate delays the agent's model calls.
    pub fn holds(&self) -> ModelHolds {
        self.sandbox.holds().clone()
    }

    /// Replaces what `checkrein agent brief` prints.
    pub fn set_brief(&mut self, text: String) {
        if let Some(monitor) = &mut self.monitor {
            monitor.brief = text;
        }
    }

    /// Makes this the session of an agent, and starts serving its gateway.
    pub fn attach_agent(&mut self, monitor: AgentMonitor<'a>, gateway: Option<Arc<Gateway>>) -> Result<()> {
        self.monitor = Some(monitor);
        match gateway {
            Some(gateway) => self.sandbox.serve_gateway(gateway),
            None => Ok(()),
        }
    }

    /// Ends every process.
    pub fn end(self) -> EndedSession {
        let files_saved = self.sandbox.end();
        let services = self.services.iter().filter_map(|service| service.conclude(self.job)).collect();
        EndedSession { overlay: self.overlay, services, files_saved }
    }

    /// Runs one command. `budget.time` is compared with all the time that the session has used.
    pub fn run(
        &mut self,
        name: &str,
        command: &TaskCommand,
        streams: CommandStdio<'_>,
        budget: Budget,
    ) -> Result<CommandOutcome> {
        self.run_and_supervise(
            Event::Step { name: name.into(), command: command.line() },
            command.argv().into(),
            streams,
            budget,
        )
    }

    /// Runs a check, whose shell line is `line`.
    pub fn run_check(
        &mut self,
        line: &str,
        command: SandboxCommand,
        streams: CommandStdio<'_>,
        budget: Budget,
    ) -> Result<CommandOutcome> {
        self.run_and_supervise(Event::Step { name: "check".into(), command: line.into() }, command, streams, budget)
    }

    /// Runs the task's own command or its agent, on the terminal and with the task's budget.
    pub fn run_agent(&mut self, launch: SandboxCommand) -> Result<CommandOutcome> {
        let task = &self.job.task;
        let command = task.spec.command.as_ref().map_or_else(|| text::command_line(&launch.argv), TaskCommand::line);
        if task.resolved_agent.agent.is_some() {
            self.sandbox.expect_agent(&launch.argv);
        }
        self.run_and_supervise(
            Event::Step { name: "agent".into(), command },
            SandboxCommand { directory: Some(task.agent_directory()), ..launch },
            CommandStdio::Terminal,
            task.budget(),
        )
    }

    fn run_and_supervise(
        &mut self,
        step: Event,
        launch: SandboxCommand,
        streams: CommandStdio<'_>,
        budget: Budget,
    ) -> Result<CommandOutcome> {
        if let Some(reason) = self.job.kill_reason() {
            return Ok(CommandOutcome::Killed(reason));
        }
        tracing::debug!("{}", step.describe());
        self.job.event_writer.record(step);
        self.sandbox.run(launch, streams);
        self.supervise(budget)
    }

    /// Kills what is left of a command that ran out of time or exceeded a limit, so that another command can follow.
    pub fn kill_leftovers(&mut self) -> Result<()> {
        self.sandbox.clear();
        loop {
            match self.job.next_message(None) {
                Some(JobMessage::Sandbox(id, Some(InitEvent::Cleared))) if id == self.sandbox.facts().id => break,
                Some(JobMessage::Sandbox(id, None)) if id == self.sandbox.facts().id => {
                    return Err(self.why_gone());
                }
                _ => {}
            }
        }
        self.services.iter_mut().for_each(ServiceProcess::record_killed_with_check);
        // A limit that the killed command exceeded must not count against the next one.
        self.sandbox.take_breach_at_end();
        Ok(())
    }

    /// Handles the runner's messages until the current command ends, is killed or exceeds its budget.
    fn supervise(&mut self, budget: Budget) -> Result<CommandOutcome> {
        let mut counting_since = Instant::now();
        loop {
            if let Some(reason) = self.job.kill_reason() {
                return Ok(CommandOutcome::Killed(reason));
            }
            if let Some(limit) = self.sandbox.take_breach() {
                return Ok(CommandOutcome::OverLimit(limit));
            }
            self.track_pause();
            let is_cut_off = self.sandbox.remote().is_some_and(RemoteSandbox::is_cut_off);
            let is_held = self.is_paused || is_cut_off || self.gates.is_anything_waiting();
            let last_output = self.screen.as_ref().map_or(counting_since, |screen| screen.last_output());
            let last_activity = last_output.max(self.sandbox.last_call());
            let status = match &mut self.monitor {
                Some(monitor) => monitor.update(last_activity, is_held)?,
                None => AgentStatus::default(),
            };
            if let Some((ending, reason)) = status.halt {
                return Ok(CommandOutcome::Halted(ending, reason));
            }
            let is_counting = !is_held && !status.is_waiting;
            let idle_time = counting_since.max(status.last_activity.unwrap_or(last_activity)).elapsed();
            let mut time_left = None;
            let mut idle_left = None;
            if is_counting && let Some(limit) = budget.time.into_iter().chain(self.job.comparison_time_limit()).min() {
                if self.time_used >= limit {
                    return Ok(CommandOutcome::OutOfTime(limit));
                }
                time_left = Some(limit - self.time_used);
            }
            if is_counting && let Some(limit) = budget.idle {
                if idle_time >= limit {
                    return Ok(CommandOutcome::Idle(limit));
                }
                idle_left = Some(limit - idle_time);
            }
            let timeout = [self.gates.time_to_next_timeout(), status.next_update, time_left, idle_left]
                .into_iter()
                .flatten()
                .min();

            let wait_start = Instant::now();
            let message = self.job.next_message(timeout);
            if is_counting {
                self.time_used += wait_start.elapsed();
            } else {
                counting_since = Instant::now();
            }
            if let Some(message) = message
                && let Some(outcome) = self.handle_message(message)?
            {
                return Ok(outcome);
            }
            self.gates.process_answers()?;
        }
    }

    /// Handles one message. Returns the outcome of the current command if the message means that it is over.
    fn handle_message(&mut self, message: JobMessage) -> Result<Option<CommandOutcome>> {
        let is_agent_session = self.screen.is_some();
        match message {
            JobMessage::Sandbox(id, Some(InitEvent::SideEnded(number, ended))) if id == self.sandbox.facts().id => {
                if let Some(client) = self.exec_sessions.remove(&number) {
                    client.report_end(&ended);
                } else if let Some(service) = self.services.get_mut(number as usize) {
                    service.record_end(ended);
                }
            }
            JobMessage::Sandbox(id, event) if id == self.sandbox.facts().id => return self.outcome_of(event).map(Some),
            JobMessage::ExecOpened(client) if is_agent_session => self.start_exec(client),
            JobMessage::Command(command, responder) if is_agent_session => self.serve_command(command, responder),
            JobMessage::ExecClosed(id) => {
                let was_running = self.exec_sessions.remove(&id).is_some();
                if was_running {
                    self.sandbox.kill_side_command(id);
                }
            }
            JobMessage::SyscallHeld(held) if is_agent_session => self.gates.hold_syscall(held)?,
            JobMessage::ApprovalRequested(request, reply) if is_agent_session => self.gates.ask(*request, reply)?,
            JobMessage::Agent(request, reply) => {
                if let Some(monitor) = &mut self.monitor {
                    monitor.serve(request, reply)?;
                }
            }
            _ => {}
        }
        Ok(None)
    }

    /// Returns why the current command is over. A kill or an exceeded limit takes precedence over what init reports.
    fn outcome_of(&self, event: Option<InitEvent>) -> Result<CommandOutcome> {
        if let Some(reason) = self.job.kill_reason() {
            return Ok(CommandOutcome::Killed(reason));
        }
        if let Some(limit) = self.sandbox.take_breach_at_end() {
            return Ok(CommandOutcome::OverLimit(limit));
        }
        match event {
            Some(InitEvent::Ended(ended)) => Ok(CommandOutcome::Ended(ended)),
            _ => Err(self.why_gone()),
        }
    }

    fn why_gone(&self) -> Error {
        self.sandbox.remote().and_then(RemoteSandbox::failure).unwrap_or_else(|| Error::host(SANDBOX_GONE))
    }

    /// Tracks a pause or a resume for the evidence and the time budget. Init does the pausing itself.
    fn track_pause(&mut self) {
        if self.job.is_paused() != self.is_paused {
            self.is_paused = !self.is_paused;
            self.job.event_writer.record(if self.is_paused { Event::Paused } else { Event::Resumed });
        }
    }
}
