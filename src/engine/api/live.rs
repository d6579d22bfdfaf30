//! Working beside a live agent: syncing its files, talking to it, showing it files, and reaching its ports.

use std::path::{Path, PathBuf};

use crate::config::file::values;
use crate::domain::run::{AgentReport, PublishedPort, RunKey};
use crate::engine::ipc::commands::{self, HostFile, RunCommand, RunReply};
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::wake;
use crate::engine::{Engine, Target, runs, sync};
use crate::error::{Error, Result};

impl Engine {
    /// Merges the project's current files into the run's sandbox. Returns a line that says what has changed.
    pub fn sync(&self, target: &Target) -> Result<String> {
        sync::require_syncable(&target.task, target.run.as_ref())?;
        self.describe_command(target, &RunCommand::Sync)
    }

    /// Sets whether an interactive run syncs by itself whenever its agent waits for input.
    pub fn set_auto_sync(&self, target: &Target, is_on: bool) -> Result<()> {
        let run = sync::require_syncable(&target.task, target.run.as_ref())?;
        if !target.task.spec.interactive {
            return Err(Error::refused(format!("{} is not interactive, so it never waits for input", target.task.id)));
        }
        self.store.transaction(|| runs::update(&self.store, run.key, |run| run.sync.is_automatic = Some(is_on)))?;
        LiveDirectory::of(&self.paths, run.key).wake();
        wake::announce_change(&self.paths);
        Ok(())
    }

    /// Leaves a message for the run's agent. Returns a line that says when it gets that.
    pub fn say(&self, target: &Target, text: &str) -> Result<String> {
        let text = values::non_blank("the message", text)?;
        if text.len() > AgentReport::MAX_TEXT_BYTES {
            return Err(Error::usage(format!("the message is longer than {} bytes", AgentReport::MAX_TEXT_BYTES))
                .hint("put it in a file of the project, and run `checkrein sync`"));
        }
        self.describe_command(target, &RunCommand::Say(text))
    }

    /// Returns the TCP ports on which the programs in a live run's sandbox listen.
    pub fn listening_ports(&self, run: RunKey) -> Result<Vec<u16>> {
        match commands::send(&LiveDirectory::of(&self.paths, run), &RunCommand::ListPorts)? {
            RunReply::Listening(ports) => Ok(ports),
            _ => Err(unexpected_reply()),
        }
    }

    /// Makes a port of the run reachable on the host's loopback, at the same number if that is free.
    pub fn publish_port(&self, target: &Target, port: u16) -> Result<PublishedPort> {
        match self.send_command(target, &RunCommand::PublishPort(port))? {
            RunReply::Published(published) => Ok(published),
            _ => Err(unexpected_reply()),
        }
    }

    pub fn close_port(&self, target: &Target, port: u16) -> Result<String> {
        self.describe_command(target, &RunCommand::ClosePort(port))
    }

    /// Describes a file of the host that the run could be shown. Returns `None` if its sandbox has the file already.
    pub fn inspect_file(&self, target: &Target, path: &Path) -> Result<Option<HostFile>> {
        match self.send_command(target, &RunCommand::InspectFile(path.into()))? {
            RunReply::Inspected(file) => Ok(file),
            _ => Err(unexpected_reply()),
        }
    }

    /// Gives the run a read-only copy of a file of the host, and returns its path in the sandbox.
    pub fn show_file(&self, target: &Target, path: &Path) -> Result<PathBuf> {
        self.show(target, &RunCommand::ShowFile(path.into()))
    }

    /// Gives the run a read-only file with this content, and returns its path in the sandbox.
    pub fn show_content(&self, target: &Target, name: &str, content: Vec<u8>) -> Result<PathBuf> {
        self.show(target, &RunCommand::ShowContent(name.into(), content))
    }

    fn show(&self, target: &Target, command: &RunCommand) -> Result<PathBuf> {
        match self.send_command(target, command)? {
            RunReply::Shown(path) => Ok(path),
            _ => Err(unexpected_reply()),
        }
    }

    fn describe_command(&self, target: &Target, command: &RunCommand) -> Result<String> {
        match self.send_command(target, command)? {
            RunReply::Done(description) => Ok(description),
            _ => Err(unexpected_reply()),
        }
    }

    fn send_command(&self, target: &Target, command: &RunCommand) -> Result<RunReply> {
        let run = sync::require_live(&target.task, target.run.as_ref())?;
        commands::send(&LiveDirectory::of(&self.paths, run.key), command)
    }
}

fn unexpected_reply() -> Error {
    Error::host("another version of checkrein started this run").hint("kill it, and retry it")
}
