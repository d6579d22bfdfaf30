//! Carries out the user's commands to a live run.

use std::sync::Arc;

use super::SandboxSession;
use crate::domain::event::Event;
use crate::domain::run::PublishedPort;
use crate::engine::apply::LiveApplyWorker;
use crate::engine::ipc::commands::{CommandResponder, RunCommand, RunReply};
use crate::engine::sync::{LiveSync, SyncTarget};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;

impl SandboxSession<'_> {
    /// Starts the thread that applies and syncs while the agent works, unless it is running.
    pub fn start_live_worker(&mut self, base: Arc<Base>) -> Result<&LiveApplyWorker> {
        let worker = match self.live_worker.take() {
            Some(worker) => worker,
            None => {
                let sandbox = SyncTarget::of(&*self.sandbox)?;
                LiveApplyWorker::start(self.job, LiveSync { sandbox, base, messages: self.holds().messages().clone() })?
            }
        };
        Ok(self.live_worker.insert(worker))
    }

    /// Answers `command`. A command that fails does not affect the run.
    pub(super) fn serve_command(&mut self, command: RunCommand, responder: CommandResponder) {
        let needs_worker = !matches!(command, RunCommand::Say(_) | RunCommand::FetchFiles | RunCommand::ClosePort(_));
        if needs_worker && let Some(Err(error)) = self.sandbox.remote().map(|remote| remote.require_contact()) {
            return responder.send(Err(error));
        }
        let files = &self.gates.shown_files;
        let result = match command {
            RunCommand::Sync => return self.request_sync(responder),
            RunCommand::FetchFiles => match self.sandbox.remote() {
                Some(remote) => return remote.fetch_files_for(responder),
                None => Ok(RunReply::Done(String::new())),
            },
            RunCommand::Say(text) => self.say(text),
            RunCommand::ListPorts => self.sandbox.listening_ports().map(|ports| RunReply::Listening(ports.of_sandbox)),
            RunCommand::PublishPort(port) => self.publish_port(port).map(RunReply::Published),
            RunCommand::ClosePort(port) => self.close_port(port),
            RunCommand::InspectFile(path) => files.inspect(&path).map(RunReply::Inspected),
            RunCommand::ShowFile(path) => files.show(&path, None).map(RunReply::Shown),
            RunCommand::ShowContent(name, content) => files.show_content(&name, &content).map(RunReply::Shown),
        };
        responder.send(result);
    }

    fn request_sync(&mut self, responder: CommandResponder) {
        let base = self.job.base.get().cloned().ok_or_else(|| Error::host("the run has no base"));
        match base.and_then(|base| self.start_live_worker(base)) {
            Ok(worker) => worker.request_sync(responder),
            Err(error) => responder.send(Err(error)),
        }
    }

    fn say(&self, text: String) -> Result<RunReply> {
        self.holds().messages().add_from_user(&text)?;
        self.job.update_with_events([Event::Said { text }], |_| {})?;
        let agent = &self.job.task.resolved_agent;
        let when = if agent.gateway_endpoint().is_some() {
            "gets it with its next model call"
        } else if agent.direct().is_some() {
            "does not use the gateway, so it gets it from one of its hooks, at the latest when it stops"
        } else {
            "uses no model, so it gets it only by running `checkrein agent messages`"
        };
        Ok(RunReply::Done(format!("{} {when}", self.job.task.id)))
    }

    fn publish_port(&self, port: u16) -> Result<PublishedPort> {
        let mut all = self.job.run()?.published_ports().to_vec();
        if let Some(published) = all.iter().find(|published| published.port == port) {
            return Ok(*published);
        }
        // Through the gateway's port, any program on the host could use the API key.
        if self.sandbox.listening_ports()?.of_runner.contains(&port) {
            return Err(Error::refused(format!("checkrein itself listens on port {port} in the sandbox")));
        }
        let published = self.sandbox.publish(port, port).or_else(|_| self.sandbox.publish(port, 0));
        let published = published.cannot(format_args!("publish port {port}"))?;
        all.push(published);
        let event = Event::Port { port, host_port: Some(published.host_port) };
        self.job.update_with_events([event], |run| run.set_published(all))?;
        Ok(published)
    }

    fn close_port(&self, port: u16) -> Result<RunReply> {
        if !self.sandbox.close_published(port) {
            return Err(Error::refused(format!("port {port} of {} is not published", self.job.task.id)));
        }
        self.job.update_with_events([Event::Port { port, host_port: None }], |run| {
            run.set_published(run.published_ports().iter().filter(|other| other.port != port).copied().collect());
        })?;
        Ok(RunReply::Done(format!("port {port} of {} takes no more connections from the host", self.job.task.id)))
    }
}
