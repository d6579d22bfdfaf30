//! A throwaway sandbox on a finished run's files, for the developer. It has the walls of the task's role, no filter, and
//! no way out at all. It lives in the command that opens it.

use std::path::{Path, PathBuf};

use crate::config::settings::Settings;
use crate::domain::brief::Carried;
use crate::domain::run::{Run, RunKey};
use crate::domain::task::Task;
use crate::domain::text;
use crate::error::{Attempt, Error, Result};
use crate::ops::Context;
use crate::runner::foundation::Rebuilding;
use crate::sandbox::Sandbox;
use crate::sandbox::view::View;
use crate::workspace::base::Base;
use crate::workspace::overlay::{Overlay, Way};
use crate::workspace::project::Project;
use crate::workspace::remove::remove_tree;

/// Dropping it clears away the files and the base of a shell.
pub struct Remains {
    pub project: Project,
    pub holder: RunKey,
    pub folder: PathBuf,
}

/// With it comes a remark, if the change conflicts with today's project.
pub fn open(
    context: &Context,
    task: &Task,
    run: &Run,
    remains: &Remains,
    terminal: &Path,
) -> Result<(Sandbox, Option<String>)> {
    let (Context { places, store }, blobs, mut told) = (context, &context.blobs(), Carried::default());
    let rebuilding = Rebuilding { places, store, blobs, project: &remains.project, holder: remains.holder };
    let mut base = rebuilding.base_of(task, run, &mut told)?;
    rebuilding.lay(&mut base, &store.change(run.key)?, &mut told)?;
    let scratch = remains.folder.join("shell");
    let filtering = Settings::load(places)?.filter;
    let start = |way| {
        let overlay = Overlay::create(&scratch, &remains.project, &base, &[], way)?;
        let view = View {
            places,
            scratch: &scratch,
            project: &task.project,
            layers: &overlay.layers,
            object_stores: base.object_stores(),
            submitter: &task.submitter,
            role: &task.role,
            engine: &task.engine,
            filtering,
            variables: [("CHECKREIN_RUN".into(), task.run_id(run.number))].into(),
            terminal: Some(terminal),
            agent_socket: None,
            pause_flags: Vec::new(),
        };
        Sandbox::start(&view).map_err(Error::from)
    };
    let (sandbox, parts) = start(Way::Layered).or_else(|_| start(Way::AllCopied))?;
    let listener = parts.listener;
    let let_through = move || std::iter::from_fn(|| listener.as_ref()?.next_call()).for_each(|call| _ = call.allow());
    std::thread::Builder::new().spawn(let_through).cannot("start the shell")?;
    let conflicts: Vec<_> = told.conflicts.into_iter().map(|(path, _)| path).collect();
    let remark =
        (!conflicts.is_empty()).then(|| format!("it conflicts with the project in {}", text::some_of(&conflicts)));
    Ok((sandbox, remark))
}

impl Drop for Remains {
    fn drop(&mut self) {
        // Retention removes whatever stays.
        let _ = remove_tree(&self.folder)
            .and_then(|()| Base::release(&self.project, self.holder))
            .and_then(|()| Base::remove_unused(&self.project));
    }
}
