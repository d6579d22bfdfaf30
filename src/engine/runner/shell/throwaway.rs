//! A throwaway sandbox on a finished run's files, for the developer. It has the walls of the task's role, no filter, and
//! no way out at all. It lives in the command that opens it.

use std::path::{Path, PathBuf};

use crate::config::settings::Settings;
use crate::domain::change::CarriedChange;
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::Engine;
use crate::engine::runner::base_snapshot::Rebuilding;
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;
use crate::sandbox::Sandbox;
use crate::sandbox::view::SandboxView;
use crate::workspace::base::Base;
use crate::workspace::base::BaseHolder;
use crate::workspace::overlay::{MountStrategy, Overlay};
use crate::workspace::project::Project;
use crate::workspace::remove::remove_tree;

/// Dropping it clears away the files and the base of a shell.
pub struct Remains {
    pub project: Project,
    pub holder: BaseHolder,
    pub directory: PathBuf,
}

/// With it comes a remark, if the change conflicts with today's project.
pub fn open(
    engine: &Engine,
    task: &Task,
    run: &Run,
    remains: &Remains,
    terminal: &Path,
) -> Result<(Sandbox, Option<String>)> {
    let (Engine { paths, store }, blobs, mut told) = (engine, &engine.blobs(), CarriedChange::default());
    let rebuilding = Rebuilding { paths, store, blobs, project: &remains.project, holder: remains.holder };
    let mut base = rebuilding.base_of(task, run, &mut told)?;
    rebuilding.lay(&mut base, &store.change(run.key)?, &mut told)?;
    let scratch = remains.directory.join("shell");
    let filtering = Settings::load(paths)?.filter;
    let start = |way| {
        let overlay = Overlay::create(&scratch, &remains.project, &base, &[], way)?;
        let view = SandboxView {
            paths,
            scratch: &scratch,
            project: &task.project,
            layers: &overlay.layers,
            object_stores: base.object_stores(),
            submitter: &task.submitter,
            role: &task.role,
            agent: &task.resolved_agent,
            filtering,
            variables: [("CHECKREIN_RUN".into(), task.run_id(run.number))].into(),
            terminal: Some(terminal),
            agent_socket: None,
            pause_flags: Vec::new(),
        };
        Sandbox::start(&view).map_err(Error::from)
    };
    let (sandbox, parts) = start(MountStrategy::Layered).or_else(|_| start(MountStrategy::AllCopied))?;
    let listener = parts.listener;
    let let_through = move || std::iter::from_fn(|| listener.as_ref()?.next_call()).for_each(|call| _ = call.allow());
    thread::spawn("allow-calls", let_through).cannot("start the shell")?;
    let conflicts: Vec<_> = told.conflicts.into_iter().map(|(path, _)| path).collect();
    let remark =
        (!conflicts.is_empty()).then(|| format!("it conflicts with the project in {}", text::some_of(&conflicts)));
    Ok((sandbox, remark))
}

impl Drop for Remains {
    fn drop(&mut self) {
        // Retention removes whatever stays.
        let _ = remove_tree(&self.directory)
            .and_then(|()| Base::release(&self.project, self.holder))
            .and_then(|()| Base::remove_unused(&self.project));
    }
}
