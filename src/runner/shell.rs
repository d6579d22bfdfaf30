//! A throwaway sandbox on a finished run's files, for the developer. It has the walls of the task's role, no filter, and
//! no way out at all. It lives in the command that opens it.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;

use crate::config::settings::Settings;
use crate::domain::brief::Carried;
use crate::domain::run::{Run, RunKey};
use crate::domain::task::Task;
use crate::domain::text;
use crate::error::{Attempt, Error, Result};
use crate::ops::Context;
use crate::sandbox::view::View;
use crate::sandbox::{Ended, News, Sandbox, Start, Streams};
use crate::terminal::live::Terminal;
use crate::workspace::base::Base;
use crate::workspace::carry;
use crate::workspace::overlay::{Overlay, Way};
use crate::workspace::project::Project;
use crate::workspace::remove::remove_tree;

pub struct Shell {
    sandbox: Sandbox,
    pub terminal: Terminal,
    /// Names the files in which the change conflicts with today's project.
    pub remark: Option<String>,
    _remains: Remains,
}

struct Remains {
    project: Project,
    holder: RunKey,
    folder: PathBuf,
}

impl Shell {
    /// The run's base is gone, so its change is laid over the project as it is now.
    pub fn open(context: &Context, task: &Task, run: &Run) -> Result<Self> {
        // No run has a number below zero, and retention clears away after a process that is gone.
        let (places, holder) = (&context.places, -RunKey::from(std::process::id()));
        let remains = Remains { project: Project::of(places, task)?, holder, folder: places.workspace(holder) };
        let ((mut base, _), mut told, blobs) =
            (Base::pin(&remains.project, holder)?, Carried::default(), context.blobs());
        let earlier =
            context.store.ancestors(task)?.into_iter().map(|before| Ok((context.store.runs(before.key)?, before)));
        let mut runs = Vec::new();
        for (all, before) in earlier.collect::<Result<Vec<_>>>()? {
            runs.extend(
                all.into_iter()
                    .filter(|it| it.has_open_change() && run.built_on.contains(&before.run_id(it.number)))
                    .map(|it| it.key),
            );
        }
        for key in runs.into_iter().chain([run.key]) {
            let change =
                carry::onto(&base, &context.store.change(key)?, &blobs, &mut told).cannot("merge the change")?;
            base.absorb(&remains.project, holder, &change, &blobs).cannot("lay the change out")?;
        }
        let (scratch, terminal) =
            (remains.folder.join("shell"), Terminal::open(&remains.folder.join("recording"), Some(0), || {})?);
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
                terminal: Some(&terminal.slave_path),
                agent_socket: None,
                pause_flags: Vec::new(),
            };
            Sandbox::start(&view).map_err(Error::from)
        };
        let (sandbox, parts) = start(Way::Layered).or_else(|_| start(Way::AllCopied))?;
        let listener = parts.listener;
        let let_through =
            move || std::iter::from_fn(|| listener.as_ref()?.next_call()).for_each(|call| _ = call.allow());
        std::thread::Builder::new().spawn(let_through).cannot("start the shell")?;
        let conflicts: Vec<_> = told.conflicts.into_iter().map(|(path, _)| path).collect();
        let remark =
            (!conflicts.is_empty()).then(|| format!("it conflicts with the project in {}", text::some_of(&conflicts)));
        Ok(Self { sandbox, terminal, remark, _remains: remains })
    }

    /// Starts `argv`, or else a shell, on the terminal. What it gives waits for that to end, and gives its exit status.
    pub fn start(&self, argv: &[String]) -> Result<impl FnOnce() -> Result<u8> + Send + use<>> {
        self.launch(argv, None, Streams::Terminal)
    }

    /// Without a terminal. `take` gets the output as it comes.
    pub fn run(
        &self,
        argv: &[String],
        input: Option<String>,
        mut take: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<u8> {
        let (mut output, theirs) = io::pipe().cannot("start the shell")?;
        let wait = self.launch(argv, input, Streams::Output(theirs.as_fd()))?;
        drop(theirs);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut buffer = [0; 1 << 14];
                while output.read(&mut buffer).is_ok_and(|length| length > 0 && take(&buffer[..length]).is_ok()) {}
            });
            // What it has left running would hold the output open.
            let status = wait();
            let _ = self.sandbox.clear();
            status
        })
    }

    fn launch(
        &self,
        argv: &[String],
        input: Option<String>,
        streams: Streams<'_>,
    ) -> Result<impl FnOnce() -> Result<u8> + Send + use<>> {
        let argv =
            if argv.is_empty() { self.sandbox.env.get("SHELL").cloned().into_iter().collect() } else { argv.to_vec() };
        let mut news = self.sandbox.news().cannot("watch the shell")?;
        self.sandbox.run(Start { argv, input, ..Start::default() }, streams).cannot("start the shell")?;
        Ok(move || match news.next() {
            Some(News::Ended(Ended::Exited(exit))) => Ok(exit.code() as u8),
            Some(News::Ended(Ended::NotStarted(cause))) => Err(Error::usage(cause)),
            _ => Err(Error::host("the shell's sandbox was killed")),
        })
    }
}

impl Drop for Remains {
    fn drop(&mut self) {
        let _ = remove_tree(&self.folder).and_then(|()| Base::release(&self.project, self.holder));
    }
}
