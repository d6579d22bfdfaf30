//! Supervises one sandbox: runs its commands, handles its gates, and enforces its time budget.

mod commands;
mod exec;
mod services;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

pub use self::exec::{ExecRequest, ExecSession, ExecSocketGuard};
use self::services::ServiceProcess;
use super::agent_monitor::{AgentMonitor, AgentStatus};
use super::filter::{Filter, FilterFiles};
use super::hooks::HostHooksGuard;
use super::job::{Job, JobMessage};
use super::network::NetworkServices;
use super::sandbox_setup::{SandboxPurpose, SandboxSpec};
use super::shown_files::ShownFiles;
use super::watchdog::Watchdog;
use crate::domain::event::Event;
use crate::domain::run::{CheckResult, Ending};
use crate::domain::task::{Budget, TaskCommand};
use crate::domain::text;
use crate::engine::apply::LiveApplyWorker;
use crate::engine::approvals::gates::Gates;
use crate::engine::approvals::grants::SharedGrants;
use crate::error::{Error, ErrorContext, Result};
use crate::gateway::Gateway;
use crate::gateway::holds::ModelHolds;
use crate::os::thread;
use crate::sandbox::{CommandEnd, CommandStdio, InitEvent, MountTable, Sandbox, SandboxAccess, SandboxCommand};
use crate::terminal::live::LiveScreen;
use crate::workspace::overlay::Overlay;

const SANDBOX_GONE: &str = "something other than checkrein killed the sandbox";
const UNFILTERED_NOTE: &str =
    "it ran WITHOUT THE FILTER, as config allows: no command rule held, and file rules only on the finished change";

/// A running sandbox with everything that serves it. Dropping the session ends every process of the sandbox.
pub struct SandboxSession<'a> {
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
        let (overlay, sandbox, SandboxAccess { listener, meter, project, network, problems }) =
            spec.build(job, &settings, &hooks)?;
        for problem in problems {
            job.record_run_note(problem);
        }
        // A kill raises its flag file and then reads this pid file. `run_and_supervise` reads the flag file after this
        // write, so at least one of them sees the other.
        job.live_directory.record_sandbox(job.runner_thread, sandbox.init).cannot("record the sandbox's process")?;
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
        let is_unfiltered = listener.is_none();

        let classifier = overlay.classifier(spec.base.clone(), &job.project).cannot("read the workspace")?;
        let files = FilterFiles::new(job.task.project.clone(), job.project.open()?, project, classifier);
        let filter = Filter::new(job, grants.clone(), files, sandbox.init, may_ask)?;
        match listener {
            Some(listener) => filter.serve(listener)?,
            None => job.record_run_note(UNFILTERED_NOTE.into()),
        }
        let network = NetworkServices::start(job, &settings, network, &grants, filter.clone(), may_ask)?;
        if may_ask {
            let mut published = Vec::new();
            for port in &job.task.role.network.publish {
                published.push(network.publish(*port, 0).cannot(format_args!("publish port {port}"))?);
            }
            let limiter = meter.lock().unwrap_or_else(PoisonError::into_inner).limiter();
            job.record_progress([], |run| {
                run.set_published(published);
                run.observed.limited_by = Some(limiter);
                run.observed.is_unfiltered = is_unfiltered;
            })?;
        }

        forward_init_events(job, &sandbox)?;
        let shown_files = ShownFiles::new(job, sandbox.mounts.clone(), filter.clone());
        let gates = Gates::new(job, grants.clone(), filter.clone(), network, shown_files);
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
        &self.sandbox.env
    }

    pub fn mounts(&self) -> Arc<MountTable> {
        self.sandbox.mounts.clone()
    }

    /// Returns the directory on the host that holds what the sandbox writes in the project.
    pub fn written_layer(&self) -> &Path {
        &self.overlay.layers.upper
    }

    /// Returns the handle through which an open gate delays the agent's model calls.
    pub fn holds(&self) -> ModelHolds {
        self.filter.holds.clone()
    }

    pub fn filter(&self) -> Arc<Filter> {
        self.filter.clone()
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
            Some(gateway) => self.gates.network.serve_gateway(gateway),
            None => Ok(()),
        }
    }

    /// Ends every process. Returns the workspace as they left it, and the results of the services.
    pub fn end(self) -> (Overlay, Vec<CheckResult>) {
        let before = children_usage();
        drop(self.sandbox);
        self.filter.exits.record_exits();
        let after = children_usage();
        self.job.event_writer.record(Event::Resources {
            cpu_millis: after.cpu_millis.saturating_sub(before.cpu_millis),
            largest_process_bytes: after.largest_process_bytes,
        });
        self.filter.wait_for_copy_up();
        (self.overlay, self.services.iter().filter_map(|service| service.conclude(self.job)).collect())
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
            self.filter.expect_agent(&launch.argv);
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
        // If init is gone, `supervise` finds that out.
        let _ = self.sandbox.run(launch, streams);
        self.supervise(budget)
    }

    /// Kills what is left of a command that ran out of time or exceeded a limit, so that another command can follow.
    pub fn kill_leftovers(&mut self) -> Result<()> {
        let _ = self.sandbox.clear();
        loop {
            match self.job.next_message(None) {
                Some(JobMessage::Sandbox(init, Some(InitEvent::Cleared))) if init == self.sandbox.init => break,
                Some(JobMessage::Sandbox(init, None)) if init == self.sandbox.init => {
                    return Err(Error::host(SANDBOX_GONE));
                }
                _ => {}
            }
        }
        self.services.iter_mut().for_each(ServiceProcess::record_killed_with_check);
        // A limit that the killed command exceeded must not count against the next one.
        self.watchdog.take_breach_at_end();
        Ok(())
    }

    /// Handles the runner's messages until the current command ends, is killed or exceeds its budget.
    fn supervise(&mut self, budget: Budget) -> Result<CommandOutcome> {
        let mut counting_since = Instant::now();
        loop {
            if let Some(reason) = self.job.kill_reason() {
                return Ok(CommandOutcome::Killed(reason));
            }
            if let Some(limit) = self.watchdog.take_breach() {
                return Ok(CommandOutcome::OverLimit(limit));
            }
            self.track_pause();
            let is_held = self.is_paused || self.gates.is_anything_waiting();
            let last_output = self.screen.as_ref().map_or(counting_since, |screen| screen.last_output());
            let last_activity = last_output.max(self.filter.last_call());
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
            JobMessage::Sandbox(init, Some(InitEvent::SideEnded(id, ended))) if init == self.sandbox.init => {
                if let Some(client) = self.exec_sessions.remove(&id) {
                    client.report_end(&ended);
                } else if let Some(service) = self.services.get_mut(id as usize) {
                    service.record_end(ended);
                }
            }
            JobMessage::Sandbox(init, event) if init == self.sandbox.init => return self.outcome_of(event).map(Some),
            JobMessage::ExecOpened(client) if is_agent_session => self.start_exec(client),
            JobMessage::Command(command, responder) if is_agent_session => self.serve_command(command, responder),
            JobMessage::ExecClosed(id) => {
                let was_running = self.exec_sessions.remove(&id).is_some();
                if was_running {
                    // If init is gone, so is the command.
                    let _ = self.sandbox.kill_side_command(id);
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
        if let Some(limit) = self.watchdog.take_breach_at_end() {
            return Ok(CommandOutcome::OverLimit(limit));
        }
        match event {
            Some(InitEvent::Ended(ended)) => Ok(CommandOutcome::Ended(ended)),
            _ => Err(Error::host(SANDBOX_GONE)),
        }
    }

    /// Tracks a pause or a resume for the evidence and the time budget. Init does the pausing itself.
    fn track_pause(&mut self) {
        if self.job.is_paused() != self.is_paused {
            self.is_paused = !self.is_paused;
            self.job.event_writer.record(if self.is_paused { Event::Paused } else { Event::Resumed });
        }
    }
}

/// Starts a thread that passes init's events to the job's inbox, followed by `None` when the sandbox is gone.
fn forward_init_events(job: &Job, sandbox: &Sandbox) -> Result<()> {
    let events = sandbox.events().cannot("watch the sandbox")?;
    let sender = job.sender.clone();
    let init = sandbox.init;
    let forward = move || {
        for event in events {
            if sender.send(JobMessage::Sandbox(init, Some(event))).is_err() {
                return;
            }
        }
        let _ = sender.send(JobMessage::Sandbox(init, None));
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
