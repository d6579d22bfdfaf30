//! The worker's half of a sandbox: builds it as a runner would, and carries its messages to and from the runner.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixListener};

use super::Daemon;
use super::callers::WaitingCallers;
use super::commands::Commands;
use super::files::{self, BaseHold};
use super::outbox::Outbox;
use crate::domain::agent::ResolvedAgent;
use crate::domain::event::Event;
use crate::domain::path::RelPath;
use crate::domain::task::{Submitter, Task, TaskState};
use crate::engine::agents::program;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::evidence::event_writer::EventWriter;
use crate::engine::runner::job::JobMessage;
use crate::engine::runner::local_sandbox::{LocalSandbox, SandboxContext};
use crate::engine::runner::session::SessionSandbox;
use crate::engine::tasks::submitter;
use crate::engine::workers::protocol::{
    FromSandbox, Json, RunnerService, SandboxDirectory, SandboxRequest, StartedSandbox, ToSandbox, WorkerRequest,
};
use crate::error::{Error, ErrorContext, Result};
use crate::link::{self, Link};
use crate::os::thread::{self, lock};
use crate::os::{message, socket};
use crate::policy::hosts::rule::CanonicalHost;
use crate::sandbox::network::GATEWAY_PORT;
use crate::sandbox::view::{SandboxView, grants};
use crate::sandbox::{InitEvent, Sandbox};
use crate::workspace::base::Base;
use crate::workspace::base::warm::WarmFiles;
use crate::workspace::mirror::directory::{MirroredDirectory, UpdateMode};
use crate::workspace::overlay::{MountStrategy, Overlay};
use crate::workspace::project::Project;
use crate::workspace::remove::remove_tree;
use crate::workspace::tree::FileTree;

pub struct WorkerSandbox {
    pub local: LocalSandbox,
    pub task: Task,
    /// The project's root here is the directory of the warm files.
    pub project: Project,
    pub base: Arc<Base>,
    pub overlay: Overlay,
    pub directory: PathBuf,
    pub grants: SharedGrants,
    pub warm: Option<WarmFiles>,
    pub mirrors: Mutex<Mirrors>,
    link: Link,
    outbox: Outbox,
    event_writer: EventWriter,
    commands: Commands,
    callers: WaitingCallers,
    _hold: BaseHold,
}

#[derive(Default)]
pub struct Mirrors {
    pub directories: HashMap<SandboxDirectory, MirroredDirectory>,
    /// The paths of the upper layer that the runner has.
    pub known: BTreeSet<RelPath>,
    /// Whether the sandbox's processes have ended for good.
    pub has_ended: bool,
}

/// Builds a sandbox, and serves it until the runner closes `stream`.
pub fn serve(daemon: &Daemon, stream: &UnixStream, request: SandboxRequest) -> Result<()> {
    let id = request.id;
    let directory = daemon.session.join(id.0.to_string());
    let (sender, inbox) = channel();
    let result = WorkerSandbox::start(daemon, stream, request, directory.clone(), sender).and_then(|sandbox| {
        let sandbox = Arc::new(sandbox);
        lock(&daemon.sandboxes).insert(id, sandbox.clone());
        let result = sandbox.run(daemon, stream, inbox);
        sandbox.local.processes.kill();
        lock(&daemon.sandboxes).remove(&id);
        result
    });
    // Whatever stays is removed with the session.
    let _ = remove_tree(&directory);
    result
}

/// Returns the task as it is on this machine, with the worker's own environment and agent.
fn task_here(request: &SandboxRequest) -> Result<Task> {
    let mut submitter = submitter::with_environment(&request.submitter, &request.role, &request.toolchains);
    submitter.env.extend(request.submitter.env.clone());
    let submitter = Submitter { proxies: submitter::proxies(), ..submitter };
    let mut agent = request.agent.clone();
    if let Some(agent) = &mut agent {
        agent.program = program::require(&agent.definition, &submitter)?;
    }
    Ok(Task {
        key: Default::default(),
        id: String::new(),
        project: request.project.clone(),
        state: TaskState::Running,
        added_at: jiff::Timestamp::now(),
        spec: request.spec.clone(),
        role: request.role.clone(),
        submitter,
        resolved_agent: ResolvedAgent { agent, ..ResolvedAgent::default() },
        scheduling: Default::default(),
        retry: None,
    })
}

impl WorkerSandbox {
    fn start(
        daemon: &Daemon,
        stream: &UnixStream,
        request: SandboxRequest,
        directory: PathBuf,
        sender: Sender<JobMessage>,
    ) -> Result<Self> {
        let task = task_here(&request)?;
        let mut project = Project::for_task(&daemon.paths, &task)?;
        let (mut base, hold) = files::receive_base(daemon, stream, &project).cannot("receive the project's files")?;
        let warm_directory =
            task.spec.setup.as_ref().map(|setup| files::warm_directory(daemon, &project, setup, &task.spec.dir));
        let warm = warm_directory.transpose().cannot("look for an earlier setup")?.and_then(|it| WarmFiles::open(&it));
        project.root = warm.as_ref().map_or_else(|| daemon.session.join("nothing"), WarmFiles::root);
        fs::create_dir_all(&project.root).cannot("prepare the workspace")?;
        warm.iter().for_each(|warm| warm.share_with(&mut base));
        let base = Arc::new(base);

        let overlay = Overlay::create(&directory, &project, &base, &[], MountStrategy::Layered)?;
        let mut upper = MirroredDirectory::new(overlay.layers.upper.clone());
        // The change must look newer than any build output here, whatever the runner's clock says.
        upper.keeps_times = false;
        let known = upper.receive(stream, UpdateMode::Exact, u64::MAX).cannot("receive the change")?;
        if let Some(warm) = &warm {
            FileTree::open(&overlay.layers.upper)
                .and_then(|upper| warm.touch_newer_source(&base, &upper))
                .cannot("prepare the workspace")?;
        }

        let outbox = Outbox::default();
        let is_for_agent = request.users_machine.is_some();
        let commands = Commands::new(outbox.clone(), directory.clone(), is_for_agent)?;
        let socket_path = directory.join("agent.sock");
        let bind = || socket::bind(&socket_path, |path| std::os::unix::net::UnixListener::bind(path));
        let agent_listener = is_for_agent.then(bind).transpose().cannot("open the agent's socket")?;
        let grants = SharedGrants::of_role(&task.role)?;
        grants.lock().apply_update(request.grants);
        let built = Sandbox::start(&SandboxView {
            paths: &daemon.paths,
            sandbox_dir: &directory,
            project: &task.project,
            directory: &task.checks_directory(),
            toolchains: &request.toolchains,
            layers: &overlay.layers,
            object_stores: &hold.stores,
            submitter: &task.submitter,
            role: &task.role,
            agent: &task.resolved_agent,
            has_agents_credentials: false,
            filtering: request.filtering,
            variables: request.variables,
            terminal: commands.terminal_path(),
            agent_socket: is_for_agent.then_some(&socket_path),
            may_reach_hosts: is_for_agent || grants.lock().permissions.allows_any_host(),
            users_machine: request.users_machine.as_ref(),
            pause_flags: vec![daemon.pause_flag().path().into()],
        })?;

        let event_writer = forward_events(outbox.clone())?;
        let fixed_addresses = request
            .fixed_addresses
            .iter()
            .flat_map(|(name, address)| CanonicalHost::parse(name).map(|host| (host, *address)));
        let context = SandboxContext {
            id: request.id,
            task: &task,
            grants: &grants,
            fixed_addresses: &fixed_addresses.collect(),
            may_ask: is_for_agent,
            event_writer: &event_writer,
            sender: &sender,
        };
        let classifier = overlay.classifier(base.clone(), &project).cannot("read the workspace")?;
        let local = LocalSandbox::serve(&context, built, project.open()?, classifier)?;
        let sandbox = Self {
            callers: WaitingCallers::new(outbox.clone(), grants.clone(), sender.clone()),
            link: daemon.link.get().cloned().ok_or_else(|| Error::host("the daemon has no link"))?,
            mirrors: Mutex::new(Mirrors { known, ..Mirrors::default() }),
            outbox,
            _hold: hold,
            local,
            task,
            project,
            base,
            overlay,
            directory,
            grants,
            warm,
            event_writer,
            commands,
        };
        if let Some(listener) = agent_listener {
            sandbox.forward_agent_socket(listener).cannot("open the agent's socket")?;
            for text in grants::problems(&sandbox.task.role, &sandbox.task.submitter, &sandbox.task.project) {
                sandbox.event_writer.record(Event::Note { text: format!("on the worker, {text}") });
            }
        }
        if request.has_gateway {
            sandbox.forward_port(GATEWAY_PORT, RunnerService::Gateway).cannot("start the model gateway")?;
        }
        Ok(sandbox)
    }

    /// Reports that the sandbox has started, and then carries out the runner's messages.
    fn run(self: &Arc<Self>, daemon: &Daemon, stream: &UnixStream, inbox: Receiver<JobMessage>) -> Result<()> {
        // A kill that has come since this sandbox was listed finds it by itself.
        if daemon.is_killed.load(Ordering::SeqCst) {
            return Err(Error::refused("the run was killed"));
        }
        self.local.processes.reread_pause_flags();
        let agent_program = self.task.resolved_agent.agent.as_ref().map(|agent| agent.program.clone());
        message::write_reply(stream, &StartedSandbox { facts: self.local.facts().clone(), agent_program })
            .cannot("reply")?;
        self.outbox.open(stream.try_clone().cannot("serve the sandbox")?);
        let sandbox = self.clone();
        let mut reporter =
            Some(thread::spawn("sandbox-reports", move || sandbox.report_all(&inbox)).cannot("serve the sandbox")?);
        let mut stream = BufReader::new(stream);
        // However the stream ends, the runner is done with the sandbox.
        while let Ok(message) = message::read(&mut stream) {
            match message {
                ToSandbox::Run { side_number, command, stdio } => {
                    self.commands.run(&self.local, side_number, command, stdio)
                }
                ToSandbox::KillSide(number) => self.local.kill_side_command(number),
                ToSandbox::Clear => self.commands.clear(&self.local),
                ToSandbox::Input(channel, bytes) => self.commands.type_input(channel, bytes),
                ToSandbox::Resize(channel, size) => self.commands.resize(channel, size),
                ToSandbox::ExpectAgent(argv) => self.local.expect_agent(&argv),
                ToSandbox::WatchCheck { is_hidden } => self.local.watch_check(is_hidden),
                ToSandbox::Answer(number, Json((answer, update))) => self.callers.answer(number, answer, update),
                ToSandbox::End => {
                    if let Some(reporter) = reporter.take() {
                        self.local.end()?;
                        // A panic in the thread has been logged already.
                        let _ = reporter.join();
                        self.report_end();
                    }
                }
            }
        }
        Ok(())
    }

    /// Passes on what the filter, the network, the watchdog and init report, until the sandbox is gone.
    fn report_all(&self, inbox: &Receiver<JobMessage>) {
        for message in inbox {
            match message {
                JobMessage::SyscallHeld(held) => self.callers.hold_syscall(held, &self.event_writer),
                JobMessage::ApprovalRequested(request, reply) => self.callers.ask(*request, reply),
                JobMessage::Sandbox(_, event) => {
                    let is_gone = event.is_none();
                    self.report_init_event(event);
                    if is_gone {
                        return;
                    }
                }
                _ => {}
            }
            self.callers.withdraw_those_gone();
            // The runner may be out of contact, so a runaway process is stopped here.
            if let Some(limit) = self.local.take_breach() {
                self.commands.clear_unasked(&self.local);
                self.outbox.send(&FromSandbox::Breach(limit));
            }
        }
    }

    fn report_init_event(&self, event: Option<InitEvent>) {
        if !self.commands.finish_output(event.as_ref()) {
            return;
        }
        if let Some(InitEvent::Ended(_) | InitEvent::Cleared) = event {
            // A limit that a killed command has exceeded must not count against the next one.
            let breach = self.local.take_breach_at_end().filter(|_| !matches!(event, Some(InitEvent::Cleared)));
            let programs = self.local.programs_of_check().map(FromSandbox::ProgramsOfCheck);
            breach.map(FromSandbox::Breach).iter().chain(&programs).for_each(|message| self.outbox.send(message));
        }
        self.flush_events();
        self.outbox.send(&FromSandbox::Init(event));
    }

    fn report_end(&self) {
        self.commands.finish_all_output();
        self.flush_events();
        lock(&self.mirrors).has_ended = true;
        let approved_paths = self.grants.lock().approved_paths.iter().cloned().collect();
        self.outbox.send(&FromSandbox::Ended { approved_paths });
    }

    fn flush_events(&self) {
        // Writing events to the outbox cannot fail.
        let _ = self.event_writer.flush();
    }

    /// Passes each connection to `port` inside the sandbox on to the runner.
    pub fn forward_port(&self, port: u16, service: RunnerService) -> io::Result<()> {
        let request = WorkerRequest { sandbox: self.local.facts().id, service };
        let link = self.link.clone();
        self.local.network.forward_port(port, move |client: TcpStream| {
            let link = link.clone();
            async move {
                client.set_nodelay(true)?;
                forward(&link, request, client).await
            }
        })
    }

    fn forward_agent_socket(&self, listener: std::os::unix::net::UnixListener) -> io::Result<()> {
        /// The runner serves no more than this many at once, and each takes file descriptors on both machines.
        const MAX_CONNECTIONS: usize = 48;
        let runtime = &self.local.network.background.handle;
        let _entered = runtime.enter();
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let request = WorkerRequest { sandbox: self.local.facts().id, service: RunnerService::AgentSocket };
        let link = self.link.clone();
        let event_writer = self.event_writer.clone();
        runtime.spawn(async move {
            let permits = Arc::new(tokio::sync::Semaphore::new(MAX_CONNECTIONS));
            while let (Ok(permit), Ok((client, _))) = (permits.clone().acquire_owned().await, listener.accept().await) {
                let link = link.clone();
                let event_writer = event_writer.clone();
                tokio::spawn(async move {
                    // The answer may depend on what has just happened, such as a denial. This cannot fail.
                    let _ = tokio::task::spawn_blocking(move || event_writer.flush()).await;
                    forward(&link, request, client).await.map(|()| drop(permit))
                });
            }
        });
        Ok(())
    }
}

async fn forward(link: &Link, request: WorkerRequest, client: impl AsyncRead + AsyncWrite) -> io::Result<()> {
    let mut runner = link::into_async(link.open()?)?;
    message::send(&mut runner, &request).await?;
    link::join_streams(client, runner).await;
    Ok(())
}

fn forward_events(outbox: Outbox) -> Result<EventWriter> {
    /// A message has a size limit, and a batch that has built up during a cut may be large.
    const EVENTS_PER_MESSAGE: usize = 200;
    EventWriter::start_with(move || {
        move |batch: &[(jiff::Timestamp, Event)], _| {
            for events in batch.chunks(EVENTS_PER_MESSAGE) {
                outbox.send(&FromSandbox::Events(Json(events.iter().map(|(_, event)| event.clone()).collect())));
            }
            Ok(())
        }
    })
}
