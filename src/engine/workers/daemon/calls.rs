//! Answers the runner's requests about a running sandbox.

use std::io;
use std::os::unix::net::UnixStream;

use serde::Serialize;

use super::sandbox::{Mirrors, WorkerSandbox};
use super::{Daemon, files};
use crate::domain::path::RelPath;
use crate::engine::runner::network::connect_inside;
use crate::engine::runner::session::SessionSandbox;
use crate::engine::sync::SyncStep;
use crate::engine::workers::protocol::{Fetch, Json, RunnerService, SandboxCall, SandboxDirectory};
use crate::error::{ErrorContext, Result};
use crate::link;
use crate::os::message;
use crate::os::thread::lock;
use crate::policy::deliverables::DeliverPattern;
use crate::workspace::base::warm;
use crate::workspace::blobs::BlobStore;
use crate::workspace::collect::classifier::LivePathClassifier;
use crate::workspace::home::relative_to_home;
use crate::workspace::mirror;
use crate::workspace::mirror::directory::{MirroredDirectory, Selection, UpdateMode};
use crate::workspace::mirror::written::WrittenFiles;
use crate::workspace::sync::git::SandboxGit;
use crate::workspace::tree::FileTree;

impl WorkerSandbox {
    pub fn answer(&self, daemon: &Daemon, stream: &UnixStream, call: SandboxCall) -> Result<()> {
        match call {
            SandboxCall::ListPorts => return reply(stream, &self.local.listening_ports()?),
            SandboxCall::IsIdleAt(checkout) => {
                return reply(stream, &SandboxGit(&self.mounted()?).is_idle_at(&checkout));
            }
            SandboxCall::Connect(port) => return self.connect(stream, port).cannot("connect to the port"),
            SandboxCall::GrantPort(port) => {
                self.forward_port(port, RunnerService::GrantedPort(port)).cannot("listen")?
            }
            SandboxCall::UpdateGrants(Json(update)) => self.grants.lock().apply_update(update),
            SandboxCall::ExpectTool(line) => self.local.expect_tool(&line)?,
            SandboxCall::Send(directory) => {
                let mode =
                    if directory == SandboxDirectory::Shown { UpdateMode::Overwrite } else { UpdateMode::AddMissing };
                let mut copy = MirroredDirectory::new(directory.path(&self.directory));
                copy.receive(stream, mode, u64::MAX).cannot("receive the files")?;
            }
            SandboxCall::Fetch(fetch) => self.send_files(stream, &fetch)?,
            SandboxCall::Sync(Json(step)) => self.sync(stream, &step)?,
            SandboxCall::MoveHead { from, to } => {
                let (project, _hold) =
                    files::receive_base(daemon, stream, &self.project).cannot("receive git's files")?;
                SandboxGit(&self.mounted()?).move_head(&from, &to, &project).cannot("write to its .git")?;
            }
            SandboxCall::KeepWarm => self.keep_warm(daemon)?,
        }
        reply(stream, &())
    }

    /// Returns the project as the sandbox sees it.
    fn mounted(&self) -> Result<FileTree> {
        self.local.filter.sandbox_tree().cannot("open the sandbox's files")
    }

    fn classifier(&self) -> Result<LivePathClassifier> {
        self.overlay.classifier(self.base.clone(), &self.project).cannot("read the workspace")
    }

    fn connect(&self, stream: &UnixStream, port: u16) -> io::Result<()> {
        let stream = stream.try_clone()?;
        let network = self.local.network.sandbox_network.clone();
        self.local.network.background.handle.spawn(async move {
            let server = connect_inside(&network, port).await?;
            server.set_nodelay(true)?;
            link::join_streams(link::into_async(stream)?, server).await;
            io::Result::Ok(())
        });
        Ok(())
    }

    fn send_files(&self, stream: &UnixStream, fetch: &Fetch) -> Result<()> {
        let Mirrors { directories, known, has_ended } = &mut *lock(&self.mirrors);
        for directory in &fetch.directories {
            let copy = directories
                .entry(*directory)
                .or_insert_with(|| MirroredDirectory::new(directory.path(&self.directory)));
            copy.may_change_modes = *has_ended;
            let sent = match directory {
                SandboxDirectory::Upper => {
                    // The runner has refused any pattern that cannot be parsed.
                    let patterns = fetch.patterns.iter().flat_map(|pattern| DeliverPattern::parse(pattern)).collect();
                    let classifier = self.classifier()?;
                    let mut written = WrittenFiles::new(classifier.for_walk(), patterns, known);
                    copy.send(stream, |path, kind| written.select(path, kind))
                        .map(|sent| known.extend(sent.into_keys()))
                }
                SandboxDirectory::Home => copy.send(stream, |path, _| self.select_conversation(path)).map(drop),
                _ => copy.send(stream, |_, _| Selection::Keep).map(drop),
            };
            sent.cannot("read what the run wrote")?;
        }
        Ok(())
    }

    fn select_conversation(&self, path: &RelPath) -> Selection {
        let wanted = || {
            self.task
                .resolved_agent
                .definition()
                .into_iter()
                .flat_map(|agent| &agent.conversation)
                .map(|it| relative_to_home(it))
        };
        if wanted().any(|wanted| path.is_within(&wanted)) {
            Selection::Keep
        } else if wanted().any(|wanted| wanted.is_within(path)) {
            Selection::Search
        } else {
            Selection::Skip
        }
    }

    fn sync(&self, stream: &UnixStream, step: &SyncStep) -> Result<()> {
        let directory = self.directory.join("sync");
        let blobs = BlobStore::new(directory.join("blobs"));
        if let SyncStep::Write { change, .. } = step {
            mirror::blobs::receive(stream, &blobs).cannot("receive the files")?;
            lock(&self.mirrors).known.extend(change.files.iter().map(|file| file.path.clone()));
        }
        step.carry_out(&self.mounted()?, &directory, &blobs, &self.project.cancel)
    }

    fn keep_warm(&self, daemon: &Daemon) -> Result<()> {
        let spec = &self.task.spec;
        let is_due = self.warm.as_ref().is_none_or(|warm| warm.is_outdated(&self.base));
        let Some(setup) = spec.setup.as_ref().filter(|_| is_due) else { return Ok(()) };
        let directory = files::warm_directory(daemon, &self.project, setup, &spec.dir).cannot("keep the files")?;
        warm::keep(&directory, &self.mounted()?, self.classifier()?).cannot("keep the files")
    }
}

fn reply(stream: &UnixStream, value: &impl Serialize) -> Result<()> {
    message::write_reply(stream, value).cannot("reply")
}
