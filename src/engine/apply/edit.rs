//! The user's own edit of one file in a run's change.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use tempfile::TempDir;

use super::request::{self, OperationHandle};
use crate::domain::change::{Change, Digest, FileChange, FileKind, FileVersion};
use crate::domain::event::Event;
use crate::domain::operation::OperationRequest;
use crate::domain::path::RelPath;
use crate::domain::run::{Phase, Run, Stage, Verdict};
use crate::domain::task::Task;
use crate::engine::apply::changes;
use crate::engine::ipc::wake;
use crate::engine::tasks::target::Target;
use crate::engine::verify::flags;
use crate::engine::{Engine, evidence, rounds, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::diff;

/// A temporary copy of the file for the user to edit. The copy is alone in its directory, so that the editor cannot
/// load any settings that a run wrote.
pub struct FileEdit {
    pub path: RelPath,
    before: FileVersion,
    /// The file's content after the editor has exited.
    pub content: Vec<u8>,
    directory: TempDir,
}

/// Returns the run if its change can be edited, or else the reason why not.
pub fn require_editable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    let run = match run {
        Some(run) if run.phase() == Phase::Working => run,
        Some(run) if run.is_only_branched() && run.phase() == Phase::Finished && !task.state.is_active() => run,
        _ => request::require_undecided_change(task, run)?,
    };
    rounds::check_editable(task, run)?;
    request::require_evidence(task, run)?;
    Ok(run)
}

impl FileEdit {
    /// Opens a copy of the file in the user's editor, and waits for it to exit. Returns `None` if the file is
    /// unchanged.
    pub fn open_in_editor(engine: &Engine, target: &Target, path: &RelPath) -> Result<Option<Self>> {
        let (before, text) = read_editable_file(engine, target, path)?;
        engine.blobs().put(&text[..]).cannot("keep the file as it was")?;
        let directory = tempfile::Builder::new().prefix("checkrein-edit-").tempdir().cannot("make a copy to edit")?;
        let mut edit = Self { path: path.clone(), before, content: Vec::new(), directory };
        std::fs::write(edit.file(), &text).cannot("make a copy to edit")?;

        let editor = configured_editor().unwrap_or("vi".into());
        let status = run_editor(&editor, &edit.file())?;
        edit.content = std::fs::read(edit.file()).cannot("read the edited file")?;
        let failure = Error::refused(format!("`{editor}` ended with {status}, so nothing was changed"));
        match (status.success(), edit.content == text) {
            (true, is_same) => Ok((!is_same).then_some(edit)),
            (false, true) => Err(failure.hint("VISUAL or EDITOR names the editor")),
            (false, false) => Err(edit.keep_copy(failure)),
        }
    }

    /// Keeps the copy of an edit that could not be stored, and adds its location to `error`.
    pub fn keep_copy(self, error: Error) -> Error {
        let hint = format!("your edit is in {}", self.file().display());
        let _ = self.directory.keep();
        error.hint(hint)
    }

    /// Refuses if the agent, or another edit, has changed the file meanwhile.
    pub fn require_unchanged(&self, engine: &Engine, target: &Target) -> Result<()> {
        let (current, _) = read_editable_file(engine, target, &self.path)?;
        if current != self.before {
            return Err(Error::refused(format!("{} has changed while you edited it", self.path)));
        }
        Ok(())
    }

    /// Stores the new content and records the edit as evidence. For a live run, call this after writing the file in its
    /// sandbox.
    pub fn record(&self, engine: &Engine, run: &Run) -> Result<Digest> {
        let Engine { paths, store } = engine;
        let blobs = engine.blobs();
        let new = blobs.put(&self.content[..]).cannot("store the edit")?;
        blobs.sync().cannot("store the edit")?;
        store.transaction(|| {
            evidence::record(store, run.key, Event::Edited { path: self.path.clone(), old: self.before.content, new })?;
            runs::update(store, run.key, |run| run.add_edited_file(self.path.to_string()))
        })?;
        wake::announce_change(paths);
        Ok(new)
    }

    /// Adds the edit to a finished run's change, and requests a re-check. The change is unchecked until that is done.
    pub fn add_to_change(&self, engine: &Engine, target: &Target) -> Result<OperationHandle> {
        let store = &engine.store;
        let blobs = engine.blobs();
        let handle = store.transaction(|| {
            let target = target.reread(engine)?;
            let run = require_editable(&target.task, target.run.as_ref())?;
            self.require_unchanged(engine, &target)?;
            let new = Some(FileVersion { content: self.record(engine, run)?, ..self.before });
            let change = store.change(run.key)?.then(&Change::from_files(vec![FileChange {
                path: self.path.clone(),
                old: Some(self.before),
                new,
            }]));
            if change.files.is_empty() {
                return Err(Error::refused("this edit leaves nothing of the change").hint("discard it instead"));
            }
            let size = diff::size(&change, &blobs).cannot("read the change")?;
            let digest = store.save_change(run.key, &change)?;
            let mut flags: Vec<_> = run.observed.history.flags().collect();
            flags.extend(flags::for_change(&changes::including_applied_steps(store, run, &blobs)?, &blobs)?);
            evidence::record(store, run.key, Event::Change { size, scratch_files: 0, digest })?;
            evidence::record(store, run.key, Event::Stage { stage: Stage::Candidate })?;
            if run.verdict() == Some(Verdict::Verified) {
                evidence::record(store, run.key, Event::Verdict { verdict: Verdict::Unchecked, reason: None })?;
            }
            let why_unchecked = target.task.spec.is_checked().then(|| "no check has run since the edit".into());
            runs::update(store, run.key, |run| run.record_edit(size, flags, why_unchecked))?;
            request::store_user_operation(engine, run, OperationRequest::Recheck)
        })?;
        handle.wake_runner(engine)
    }

    fn file(&self) -> PathBuf {
        self.directory.path().join(self.path.name())
    }
}

/// Returns the command that `VISUAL` or `EDITOR` names.
pub(super) fn configured_editor() -> Option<String> {
    ["VISUAL", "EDITOR"].iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()))
}

/// Lets the user edit `text` in their editor, as a file called `name`, and returns the result.
pub fn edit_text(name: &str, text: &str) -> Result<String> {
    let directory = tempfile::Builder::new().prefix("checkrein-edit-").tempdir().cannot("make a file to edit")?;
    let file = directory.path().join(name);
    std::fs::write(&file, text).cannot("make a file to edit")?;
    let editor = configured_editor().unwrap_or("vi".into());
    let status = run_editor(&editor, &file)?;
    if !status.success() {
        return Err(Error::refused(format!("`{editor}` ended with {status}, so the text stays as it was")));
    }
    let edited = std::fs::read(&file).cannot("read the edited text")?;
    match crate::domain::text::decode(&edited) {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => {
            let _ = directory.keep();
            Err(Error::refused("the edited text is not UTF-8").hint(format!("it is kept in {}", file.display())))
        }
    }
}

/// Opens `file` in `editor`, from the file's own directory, and waits for the editor to exit.
pub(super) fn run_editor(editor: &str, file: &Path) -> Result<ExitStatus> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file).current_dir(file.parent().unwrap_or(file));
    command.status().cannot("start the editor")
}

/// Returns the version and the content of `path` in the run's change. Fails if the file cannot be edited.
fn read_editable_file(engine: &Engine, target: &Target, path: &RelPath) -> Result<(FileVersion, Vec<u8>)> {
    let target = target.reread(engine)?;
    let diff = super::diff::diff(engine, &target.task, require_editable(&target.task, target.run.as_ref())?)?;
    let Some(file) = diff.change.file(path) else {
        let paths: Vec<_> = diff.change.files.iter().map(|file| file.path.to_string()).collect();
        return Err(Error::usage(format!("the change has no file {path}")).suggest(&path.to_string(), &paths));
    };
    let refuse = |why: &str| Error::refused(format!("{path} cannot be edited: {why}"));
    let version = file.new.ok_or_else(|| refuse("the change deletes it"))?;
    let text = diff.blobs.get(version.content).cannot("read the change")?;
    match version.kind {
        FileKind::Link => Err(refuse("it is a link")),
        _ if target.task.spec.features == Some(path.to_string()) => {
            Err(refuse("it is frozen").hint("apply the task, edit the list, and retry"))
        }
        _ if !diff::is_text(&text) => Err(refuse("it is not text")),
        _ => Ok((version, text)),
    }
}
