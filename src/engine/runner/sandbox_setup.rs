//! Builds a workspace and a sandbox around it, with the best mount strategy that this host allows.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::hooks::HostHooksGuard;
use super::job::Job;
use super::local_sandbox::{LocalSandbox, SandboxContext};
use super::session::SandboxId;
use crate::config::file::values::MAX_ARGUMENT_BYTES;
use crate::config::settings::Settings;
use crate::describe::brief;
use crate::domain::change::Change;
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::engine::approvals::grants::{Grants, SharedGrants};
use crate::error::{Error, ErrorContext, Result};
use crate::sandbox::view::SandboxView;
use crate::sandbox::{Sandbox, SandboxAccess, SandboxStartError, SetupStage};
use crate::terminal::live::LiveTerminal;
use crate::workspace::base::Base;
use crate::workspace::overlay::{self, MountStrategy, Overlay};

/// What to build a sandbox from.
pub struct SandboxSpec<'a> {
    /// A directory for the sandbox's own files, which is emptied first.
    pub directory: &'a Path,
    pub base: &'a Arc<Base>,
    pub purpose: SandboxPurpose<'a>,
}

/// What a sandbox is for, with the change that its workspace starts with.
pub enum SandboxPurpose<'a> {
    Agent {
        terminal: &'a LiveTerminal,
        socket: &'a Path,
        /// The change that this run inherits from an earlier run, if any.
        carried: Option<&'a Change>,
    },
    /// `omitted` lists the shared paths whose contents the checks do not get.
    Checks { change: &'a Change, omitted: &'a [RelPath] },
}

impl SandboxSpec<'_> {
    /// Builds the sandbox on this machine, and starts serving it.
    pub fn start_here(
        &self,
        job: &Job,
        settings: &Settings,
        hooks: &HostHooksGuard<'_>,
        grants: &SharedGrants,
    ) -> Result<(Overlay, LocalSandbox)> {
        let (overlay, sandbox, access) = self.build(job, settings, hooks)?;
        // A kill raises its flag file and then reads this pid file. A session reads the flag file after this write, so at
        // least one of them sees the other.
        job.live_directory.record_sandbox(job.runner_thread, sandbox.init).cannot("record the sandbox's process")?;
        let context = SandboxContext {
            id: SandboxId::next(),
            task: &job.task,
            grants,
            fixed_addresses: &settings.resolve,
            may_ask: matches!(self.purpose, SandboxPurpose::Agent { .. }),
            event_writer: &job.event_writer,
            sender: &job.sender,
        };
        let classifier = overlay.classifier(self.base.clone(), &job.project).cannot("read the workspace")?;
        Ok((overlay, LocalSandbox::serve(&context, (sandbox, access), job.project.open()?, classifier)?))
    }

    /// Builds the sandbox. If the project cannot be mounted, this tries again with a strategy that copies more.
    fn build(
        &self,
        job: &Job,
        settings: &Settings,
        hooks: &HostHooksGuard<'_>,
    ) -> Result<(Overlay, Sandbox, SandboxAccess)> {
        loop {
            let strategy = job.mount_strategy.get();
            let cause = match self.try_build(job, settings, hooks, strategy) {
                Ok(built) => return Ok(built),
                Err(error) if strategy == MountStrategy::AllCopied || error.stage != Some(SetupStage::Project) => {
                    // This file records that a sandbox has worked on this host. Removing it makes the next `add` test a
                    // sandbox first. If the file stays, the next run fails with this same cause.
                    let _ = std::fs::remove_file(job.paths.probe_record());
                    return Err(error.into());
                }
                Err(error) => error.cause,
            };
            if let Some(reason) = job.kill_reason() {
                return Err(Error::refused(reason));
            }
            let shared: Vec<_> = self.base.shared().iter().map(|shared| &shared.path).collect();
            if strategy == MountStrategy::Layered && !shared.is_empty() && overlay::can_hold_layers(&job.paths.state) {
                let mounts = overlay::mounts_inside(&job.task.project);
                let cause = if mounts.is_empty() {
                    cause
                } else {
                    format!("{} is mounted inside the project", text::short_list(&mounts))
                };
                job.record_run_note(format!("{} had to be copied, not shared: {cause}", text::short_list(&shared)));
                job.mount_strategy.set(MountStrategy::SharedCopied);
            } else {
                job.record_run_note(format!("the workspace is a whole copy, since an overlay failed: {cause}"));
                job.mount_strategy.set(MountStrategy::AllCopied);
            }
        }
    }

    fn try_build(
        &self,
        job: &Job,
        settings: &Settings,
        hooks: &HostHooksGuard<'_>,
        strategy: MountStrategy,
    ) -> std::result::Result<(Overlay, Sandbox, SandboxAccess), SandboxStartError> {
        let (terminal, agent_socket, change, omitted) = match self.purpose {
            SandboxPurpose::Agent { terminal, socket, carried } => {
                (Some(terminal.slave_path.as_path()), Some(socket), carried, &[][..])
            }
            SandboxPurpose::Checks { change, omitted } => (None, None, Some(change), omitted),
        };
        // A file system that cannot hold an overlay layer already fails here, when whiteouts are written. That is
        // reported as a failure to mount the project, so that the caller tries a copy.
        let to_start_error = |error: Error| SandboxStartError {
            stage: (!overlay::can_hold_layers(&job.paths.state)).then_some(SetupStage::Project),
            ..error.into()
        };
        let overlay =
            Overlay::create(self.directory, &job.project, self.base, omitted, strategy).map_err(to_start_error)?;
        if let Some(change) = change {
            overlay.write_change(self.base, change, &job.blobs, &job.project.cancel).map_err(to_start_error)?;
        }
        let (sandbox, access) = Sandbox::start(&SandboxView {
            paths: &job.paths,
            sandbox_dir: self.directory,
            project: &job.task.project,
            directory: &job.task.checks_directory(),
            toolchains: job.toolchains()?,
            layers: &overlay.layers,
            object_stores: self.base.object_stores(),
            submitter: &job.task.submitter,
            role: &job.task.role,
            agent: &job.task.resolved_agent,
            has_agents_credentials: agent_socket.is_some(),
            filtering: settings.filter,
            variables: variables(job, hooks)?,
            terminal,
            agent_socket,
            may_reach_hosts: agent_socket.is_some() || Grants::load(job)?.permissions.allows_any_host(),
            users_machine: None,
            pause_flags: vec![job.live_directory.pause_flag().path().into(), job.switches.frozen.path().into()],
        })?;
        Ok((overlay, sandbox, access))
    }
}

/// Returns the environment variables that checkrein sets in the sandbox.
pub fn variables(job: &Job, hooks: &HostHooksGuard<'_>) -> Result<BTreeMap<String, String>> {
    let spec = &job.task.spec;
    let variables = [
        ("CHECKREIN_TASK", Some(job.task.id.clone())),
        ("CHECKREIN_RUN", Some(job.id.clone())),
        ("CHECKREIN_ROLE", Some(job.task.role.name.clone())),
        ("CHECKREIN_FEATURE", job.run()?.round.and_then(|round| round.feature)),
        ("CHECKREIN_CANDIDATE", spec.group.as_ref().map(|group| group.number.to_string())),
        ("CHECKREIN_GOAL", spec.goal.as_ref().map(|goal| brief::fit_argument(goal, MAX_ARGUMENT_BYTES))),
        ("CHECKREIN_STOP_WHEN", spec.stop_when.clone()),
        ("CHECKREIN_AUDIENCE", spec.audience.clone()),
        ("CHECKREIN_INPUTS", Some(spec.inputs.join("\n")).filter(|inputs| !inputs.is_empty())),
    ];
    let mut all: BTreeMap<_, _> =
        variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    all.extend(job.role_env_secrets()?);
    all.extend(hooks.variables.clone());
    Ok(all)
}
