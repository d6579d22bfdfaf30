//! Starts a sandbox on a worker: sends it the task and the files, and sets up what serves it here.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::mpsc::channel;

use tokio::sync::Semaphore;

use super::files::{self, RemoteFiles};
use super::incoming::SandboxState;
use super::{RemoteSandbox, services, terminal};
use crate::config::settings::Settings;
use crate::config::settings::workers::WorkerAddress;
use crate::domain::task::Submitter;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::runner::background::BackgroundRuntime;
use crate::engine::runner::hooks::HostHooksGuard;
use crate::engine::runner::job::Job;
use crate::engine::runner::network::published::PublishedPorts;
use crate::engine::runner::sandbox_setup::{self, SandboxPurpose, SandboxSpec};
use crate::engine::runner::session::{SandboxFacts, SandboxId};
use crate::engine::workers::protocol::{
    Channel, Compressed, RunnerRequest, SandboxDirectory, SandboxRequest, StartedSandbox,
};
use crate::engine::workers::run_worker::elsewhere_hint;
use crate::error::{Error, ErrorContext, Result};
use crate::os::{message, progress, thread};
use crate::sandbox::view::UsersMachine;
use crate::workspace::home::instructions::ParentInstructions;
use crate::workspace::overlay::{self, MountStrategy, Overlay};

/// The most connections through published ports at once. Each takes three of the runner's file descriptors.
const MAX_PUBLISHED_CONNECTIONS: usize = 100;

impl RemoteSandbox {
    pub fn start(
        job: &Job,
        spec: &SandboxSpec<'_>,
        settings: &Settings,
        hooks: &HostHooksGuard<'_>,
        grants: &SharedGrants,
    ) -> Result<(Overlay, Self)> {
        let connection = job.worker.connection(job)?;
        let overlay = prepare_directory(job, spec)?;
        let (files, stream, started) = loop {
            let request = describe(job, spec, settings, hooks, grants)?;
            let files = Arc::new(RemoteFiles::new(connection.clone(), request.id, spec.directory, &job.task));
            let cuts = connection.cuts();
            let start = || {
                let stream = connection.request(&RunnerRequest::Start(Compressed(Box::new(request))))?;
                files::send_base(&stream, spec.base)?;
                files.send_upper(&stream)?;
                let started: StartedSandbox = message::read_reply(&stream)?;
                Ok((stream, started))
            };
            match progress::while_waiting(start) {
                Ok((stream, started)) => break (files, stream, started),
                // A worker drops a transfer that stalls, because other runs wait for its lock.
                Err(_) if connection.cuts() != cuts && connection.failure().is_none() => {}
                Err(error) if connection.failure().is_some() => {
                    return Err(connection.explain(&error).hint(elsewhere_hint(job)));
                }
                Err(error) => return Err(connection.explain(&error)),
            }
        };

        let background = BackgroundRuntime::start().cannot("serve the sandbox")?;
        let (outbox, outgoing) = channel();
        let may_ask = matches!(spec.purpose, SandboxPurpose::Agent { .. });
        let state = Arc::new(SandboxState::new(job, files.id, grants.clone(), outbox, may_ask));
        let (ended_sender, ended) = channel();
        let runtime = background.handle.clone();
        let serve = || {
            let writer = stream.try_clone()?;
            thread::spawn("worker-commands", move || outgoing.iter().try_for_each(|it| message::write(&writer, &it)))?;
            let mut agent_socket = None;
            let mut save_requests = None;
            if let SandboxPurpose::Agent { terminal: live, socket, .. } = spec.purpose {
                let slave =
                    File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&live.slave_path)?;
                terminal::attach(&state, &runtime, Channel::Terminal, slave.as_fd(), Some(live.screen.subscribe()))?;
                agent_socket = Some(socket.to_owned());
                save_requests = Some(files::keep_saved(&files, &state)?);
                job.worker.set_agents_files(&files);
            }
            connection.set_handler(files.id, Some(services::handler(&state, &runtime, agent_socket)));
            let state = state.clone();
            let reader = stream.try_clone()?;
            thread::spawn("worker-messages", move || state.read_all(reader, &runtime, ended_sender))?;
            io::Result::Ok(save_requests)
        };
        let save_requests = serve().cannot("serve the sandbox")?;
        let is_lasting = matches!(settings.worker(&connection.name)?.address, WorkerAddress::Ssh(_));
        let permits = Arc::new(Semaphore::new(MAX_PUBLISHED_CONNECTIONS));
        let sandbox = Self {
            facts: SandboxFacts { id: files.id, ..started.facts },
            agent_program: started.agent_program,
            published: PublishedPorts::new(background.handle.clone(), permits),
            holds: Default::default(),
            files,
            state,
            save_requests,
            stream,
            ended,
            is_lasting,
            background,
        };
        Ok((overlay, sandbox))
    }
}

/// Creates this machine's copy of the sandbox's directory, with the change that the sandbox starts from.
fn prepare_directory(job: &Job, spec: &SandboxSpec<'_>) -> Result<Overlay> {
    if !overlay::can_hold_layers(&job.paths.state) {
        return Err(Error::host("the state directory is on a file system that cannot hold a copy of a worker's files")
            .hint("set CHECKREIN_HOME to a directory on a local disk"));
    }
    let shared: Vec<_> = spec.base.shared().iter().map(|shared| shared.path.clone()).collect();
    let overlay = Overlay::create(spec.directory, &job.project, spec.base, &shared, MountStrategy::Layered)?;
    let change = match spec.purpose {
        SandboxPurpose::Agent { carried, .. } => carried,
        SandboxPurpose::Checks { change, .. } => Some(change),
    };
    if let Some(change) = change {
        overlay.write_change(spec.base, change, &job.blobs, &job.project.cancel)?;
    }
    for directory in [SandboxDirectory::Home, SandboxDirectory::TestLogs] {
        fs::create_dir(directory.path(spec.directory)).cannot("prepare the workspace")?;
    }
    Ok(overlay)
}

/// Returns all that the worker is told about the task.
fn describe(
    job: &Job,
    spec: &SandboxSpec<'_>,
    settings: &Settings,
    hooks: &HostHooksGuard<'_>,
    grants: &SharedGrants,
) -> Result<SandboxRequest> {
    let task = &job.task;
    let Submitter { mut env, git_name, git_email, git_excludes, mut git, .. } = task.submitter.clone();
    env.retain(|name, _| task.role.env.contains(name));
    git.variables.clear();
    let is_for_agent = matches!(spec.purpose, SandboxPurpose::Agent { .. });
    let users_machine = is_for_agent.then(|| UsersMachine {
        home: task.submitter.home().map(Into::into),
        instructions: ParentInstructions::read(&task.resolved_agent, &task.submitter, &task.project).files,
    });
    Ok(SandboxRequest {
        id: SandboxId::next(),
        project: task.project.clone(),
        spec: job.current_spec()?,
        role: task.role.clone(),
        submitter: Submitter { env, git_name, git_email, git_excludes, git, ..Submitter::default() },
        agent: task.resolved_agent.agent.clone(),
        toolchains: job.toolchains()?.to_vec(),
        variables: sandbox_setup::variables(job, hooks)?,
        fixed_addresses: settings.resolve.iter().map(|(host, address)| (host.to_string(), *address)).collect(),
        filtering: settings.filter,
        grants: grants.lock().to_update(),
        users_machine,
        has_gateway: is_for_agent && task.resolved_agent.gateway_endpoint().is_some(),
    })
}
