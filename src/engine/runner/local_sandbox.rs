//! A sandbox on this machine, with the filter, network and watchdog that serve it. A worker uses this too.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::mpsc::Sender;
use std::sync::{Arc, PoisonError};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::filter::{Filter, FilterFiles};
use super::job::JobMessage;
use super::network::NetworkServices;
use super::session::{SandboxFacts, SandboxId, SandboxLocation, SessionSandbox};
use super::watchdog::Watchdog;
use crate::domain::event::Event;
use crate::domain::run::PublishedPort;
use crate::domain::task::Task;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::evidence::event_writer::EventWriter;
use crate::error::{ErrorContext, Result};
use crate::gateway::Gateway;
use crate::gateway::holds::ModelHolds;
use crate::os::thread;
use crate::policy::hosts::rule::CanonicalHost;
use crate::sandbox::ports::ListeningPorts;
use crate::sandbox::{CommandStdio, Sandbox, SandboxAccess, SandboxCommand};
use crate::workspace::collect::classifier::LivePathClassifier;
use crate::workspace::tree::FileTree;

const UNFILTERED_NOTE: &str =
    "it ran WITHOUT THE FILTER, as config allows: no command rule held, and file rules only on the finished change";

/// What a sandbox's filter, network and watchdog decide by, and where they report.
pub struct SandboxContext<'a> {
    pub id: SandboxId,
    pub task: &'a Task,
    pub grants: &'a SharedGrants,
    /// The addresses from `[network.resolve]`.
    pub fixed_addresses: &'a HashMap<CanonicalHost, IpAddr>,
    /// Whether the user can be asked. During the checks, whatever would need approval is denied.
    pub may_ask: bool,
    pub event_writer: &'a EventWriter,
    pub sender: &'a Sender<JobMessage>,
}

pub struct LocalSandbox {
    /// This field is first, so that the processes end before anything that serves them.
    pub processes: Sandbox,
    pub filter: Arc<Filter>,
    pub network: NetworkServices,
    watchdog: Watchdog,
    facts: SandboxFacts,
    event_writer: EventWriter,
}

impl LocalSandbox {
    /// Starts serving a sandbox that has just been built. `host_tree` is the directory that has its shared paths.
    pub fn serve(
        context: &SandboxContext<'_>,
        (processes, access): (Sandbox, SandboxAccess),
        host_tree: FileTree,
        classifier: LivePathClassifier,
    ) -> Result<Self> {
        let SandboxAccess { listener, meter, project, network, problems } = access;
        let is_unfiltered = listener.is_none();
        for text in problems.into_iter().chain(is_unfiltered.then(|| UNFILTERED_NOTE.into())) {
            context.event_writer.record(Event::Note { text });
        }
        let files = FilterFiles::new(context.task.project.clone(), host_tree, project, classifier);
        let filter = Filter::new(context, files, processes.init)?;
        if let Some(listener) = listener {
            filter.serve(listener)?;
        }
        let network = NetworkServices::start(context, network, filter.clone())?;
        forward_init_events(context, &processes)?;
        let limiter = meter.lock().unwrap_or_else(PoisonError::into_inner).limiter();
        Ok(Self {
            facts: SandboxFacts { id: context.id, env: processes.env.clone(), limiter, is_unfiltered },
            watchdog: Watchdog::start(context.sender.clone(), meter)?,
            event_writer: context.event_writer.clone(),
            processes,
            filter,
            network,
        })
    }
}

// Sending a command to init fails only if init is gone, which `forward_init_events` reports.
impl SessionSandbox for LocalSandbox {
    fn facts(&self) -> &SandboxFacts {
        &self.facts
    }

    fn location(&self) -> SandboxLocation<'_> {
        SandboxLocation::Local(self)
    }

    fn holds(&self) -> &ModelHolds {
        &self.filter.holds
    }

    fn run(&self, command: SandboxCommand, streams: CommandStdio<'_>) {
        let _ = self.processes.run(command, streams);
    }

    fn run_side_command(&self, number: u32, command: SandboxCommand, streams: CommandStdio<'_>) {
        let _ = self.processes.run_side_command(number, command, streams);
    }

    fn run_service(&self, number: u32, command: SandboxCommand, _log_path: &str, log: BorrowedFd<'_>) {
        self.run_side_command(number, command, CommandStdio::Output(log));
    }

    fn kill_side_command(&self, number: u32) {
        let _ = self.processes.kill_side_command(number);
    }

    fn clear(&self) {
        let _ = self.processes.clear();
    }

    fn end(&self) -> Result<()> {
        let before = children_usage();
        self.processes.kill();
        self.filter.exits.record_exits();
        let after = children_usage();
        self.event_writer.record(Event::Resources {
            cpu_millis: after.cpu_millis.saturating_sub(before.cpu_millis),
            largest_process_bytes: after.largest_process_bytes,
        });
        self.filter.wait_for_copy_up();
        Ok(())
    }

    fn expect_agent(&self, argv: &[String]) {
        self.filter.expect_agent(argv);
    }

    fn expect_tool(&self, line: &str) -> Result<()> {
        self.filter.expect_tool(line);
        Ok(())
    }

    fn watch_check(&self, is_hidden: bool) {
        self.filter.watch_check(is_hidden);
    }

    fn programs_of_check(&self) -> Option<BTreeSet<String>> {
        self.filter.programs_of_check()
    }

    fn last_call(&self) -> Instant {
        self.filter.last_call()
    }

    fn has_started_command_since(&self, time: Instant) -> bool {
        self.filter.exits.has_any_started_since(time)
    }

    fn is_running_command_since(&self, time: Instant) -> bool {
        self.filter.exits.is_any_running_since(time)
    }

    fn take_breach(&self) -> Option<String> {
        self.watchdog.take_breach()
    }

    fn take_breach_at_end(&self) -> Option<String> {
        self.watchdog.take_breach_at_end()
    }

    fn serve_gateway(&self, gateway: Arc<Gateway>) -> Result<()> {
        self.network.serve_gateway(gateway)
    }

    fn grant_port(&self, port: u16) -> io::Result<()> {
        self.network.grant_port(port)
    }

    fn listening_ports(&self) -> Result<ListeningPorts> {
        ListeningPorts::read(self.processes.init).cannot("list the sandbox's ports")
    }

    fn publish(&self, port: u16, host_port: u16) -> io::Result<PublishedPort> {
        self.network.publish(port, host_port)
    }

    fn close_published(&self, port: u16) -> bool {
        self.network.published.close(port)
    }
}

/// Starts a thread that passes init's events to the job's inbox, followed by `None` when the sandbox is gone.
fn forward_init_events(context: &SandboxContext<'_>, sandbox: &Sandbox) -> Result<()> {
    let events = sandbox.events().cannot("watch the sandbox")?;
    let sender = context.sender.clone();
    let id = context.id;
    let forward = move || {
        for event in events {
            if sender.send(JobMessage::Sandbox(id, Some(event))).is_err() {
                return;
            }
        }
        let _ = sender.send(JobMessage::Sandbox(id, None));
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
