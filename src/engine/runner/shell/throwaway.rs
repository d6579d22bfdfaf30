//! A throwaway sandbox on a finished run's files, for the user. It has the isolation of the task's role and no network
//! access. The role's command and write rules do not apply: every call that the filter holds is allowed. The sandbox
//! lives in the process of the command that opens it.

use std::path::{Path, PathBuf};

use crate::config::library::DefinitionLibrary;
use crate::config::settings::Settings;
use crate::config::toolchains;
use crate::domain::change::CarriedChange;
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::Engine;
use crate::engine::runner::base_snapshot::BaseRebuilder;
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;
use crate::sandbox::Sandbox;
use crate::sandbox::view::SandboxView;
use crate::workspace::base::{Base, BaseHolder};
use crate::workspace::overlay::{MountStrategy, Overlay};
use crate::workspace::project::Project;
use crate::workspace::remove::remove_tree;

/// The directory and the base that a shell uses. Dropping this removes the directory and releases the base.
pub struct ShellFiles {
    pub project: Project,
    pub holder: BaseHolder,
    pub directory: PathBuf,
}

/// Builds the sandbox. Also returns a warning if the change conflicts with the current project.
pub fn open(
    engine: &Engine,
    task: &Task,
    run: &Run,
    files: &ShellFiles,
    terminal: &Path,
) -> Result<(Sandbox, Option<String>)> {
    let Engine { paths, store } = engine;
    let blobs = &engine.blobs();
    let mut merge_report = CarriedChange::default();
    let rebuilder = BaseRebuilder { paths, store, blobs, project: &files.project, holder: files.holder };
    let mut base = rebuilder.rebuild_for(task, run, &mut merge_report)?;
    rebuilder.merge_into(&mut base, run, &store.change(run.key)?, &mut merge_report)?;
    let sandbox_dir = files.directory.join("shell");
    let filtering = Settings::load(paths)?.filter;
    let toolchains = toolchains::load_all(&DefinitionLibrary::open(paths, &task.project))?;
    let start = |strategy| {
        let overlay = Overlay::create(&sandbox_dir, &files.project, &base, &[], strategy)?;
        let view = SandboxView {
            paths,
            sandbox_dir: &sandbox_dir,
            project: &task.project,
            directory: &task.agent_directory(),
            toolchains: &toolchains,
            layers: &overlay.layers,
            object_stores: base.object_stores(),
            submitter: &task.submitter,
            role: &task.role,
            agent: &task.resolved_agent,
            has_agents_credentials: false,
            filtering,
            variables: [("CHECKREIN_RUN".into(), task.run_id(run.number))].into(),
            terminal: Some(terminal),
            agent_socket: None,
            may_reach_hosts: false,
            users_machine: None,
            pause_flags: Vec::new(),
        };
        Sandbox::start(&view).map_err(Error::from)
    };
    let (sandbox, access) = start(MountStrategy::Layered).or_else(|_| start(MountStrategy::AllCopied))?;
    // The filter still holds calls, and each would wait for ever without an answer.
    if let Some(listener) = access.listener {
        thread::spawn("allow-calls", move || listener.allow_all()).cannot("start the shell")?;
    }
    let conflicts: Vec<_> = merge_report.conflicts.into_iter().map(|(path, _)| path).collect();
    let remark =
        (!conflicts.is_empty()).then(|| format!("it conflicts with the project in {}", text::short_list(&conflicts)));
    Ok((sandbox, remark))
}

impl Drop for ShellFiles {
    fn drop(&mut self) {
        // Retention removes anything that cannot be removed here.
        let _ = remove_tree(&self.directory)
            .and_then(|()| Base::release(&self.project, self.holder))
            .and_then(|()| Base::remove_unused(&self.project));
    }
}
