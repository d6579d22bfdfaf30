//! Lets the user resolve the conflicts of a change. A resolution is stored beside the change, which stays the agent's
//! own, and each later merge uses it.

use std::fs;

use super::{changes, edit, request};
use crate::domain::change::conflict::{Conflict, ConflictKind};
use crate::domain::change::markers::{self, MarkedText};
use crate::domain::change::{FileChange, FileVersion};
use crate::domain::event::Event;
use crate::domain::review::ChangeSelection;
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::engine::ipc::wake;
use crate::engine::landing::forecast;
use crate::engine::tasks::target::Target;
use crate::engine::{Engine, evidence, runs, sync};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::git::GitRepository;
use crate::workspace::git::merge_tool::MergeTool;
use crate::workspace::merge::{ChangeOrigin, MergeStyle, Merger};
use crate::workspace::project::Project;
use crate::workspace::selection;

/// A conflict that waits for the user.
#[derive(Clone)]
pub struct OpenConflict {
    pub conflict: Conflict,
    /// The file's text, if the conflict is in its lines.
    pub text: Option<MarkedText>,
    /// The text with which the user has resolved this conflict before, if that result was refused.
    pub earlier_text: Option<Vec<u8>>,
}

/// What the user wants a conflicting file to be.
pub enum ConflictChoice {
    Mine,
    Theirs,
    /// This is possible only for a conflict in lines.
    Content(Vec<u8>),
}

/// Returns the hint that goes with a refusal because of a conflict.
pub fn hint(run_id: &str) -> String {
    format!(
        "nothing was written: resolve it with `checkrein apply {run_id} --resolve`, or let the agent with `checkrein retry`"
    )
}

/// Returns the run if its change can be merged with the project, for an apply or for a sync.
fn require_mergeable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    match sync::require_syncable(task, run) {
        Ok(run) if !task.spec.interactive => Ok(run),
        _ => request::require_appliable(task, run),
    }
}

/// Returns the conflicts of the selected part of a change, with the project as it will be after the applies that are in
/// progress. If all of them are resolved and the result was refused, they are returned again for another try.
pub fn find(engine: &Engine, target: &Target, selected: &ChangeSelection) -> Result<Vec<OpenConflict>> {
    let Target { task, run, .. } = &target.reread(engine)?;
    let run = require_mergeable(task, run.as_ref())?;
    let blobs = engine.blobs();
    let project = Project::for_task(&engine.paths, task)?;
    let change = if run.is_live() {
        // The contents of a live change are in a temporary store.
        let diff = super::diff::diff(engine, task, run)?;
        for content in diff.change.contents() {
            diff.blobs.open(content).and_then(|content| blobs.put(content)).cannot("read the change")?;
        }
        diff.change
    } else {
        changes::for_working_tree(&engine.store, &blobs, task, run, selected)?
    };
    let change = selection::select(&change, selected, &blobs)?;
    let tree = project.open()?;
    let merger = Merger::new(&project, &blobs, changes::merge_style(run));
    let projected = forecast::with_pending_applies(&engine.store, &merger, &tree, &task.project)?;
    let mut conflicts = merger.merge(&projected, &change, ChangeOrigin::of(run))?.conflicts;
    if conflicts.is_empty() && run.apply_refusal().is_some() && !run.resolutions().is_empty() {
        let unresolved = ChangeOrigin { resolutions: &[], ..ChangeOrigin::of(run) };
        conflicts = merger.merge(&projected, &change, unresolved)?.conflicts;
    }
    let open = |conflict: Conflict| {
        let is_in_lines = matches!(conflict.kind, ConflictKind::Lines { .. });
        let text = is_in_lines.then(|| merger.split_at_conflicts(conflict.versions)).transpose();
        let text = text.cannot(format_args!("read the conflict in {}", conflict.path))?;
        let earlier = run.resolutions().iter().find(|earlier| is_in_lines && earlier.path == conflict.path);
        let earlier = earlier.and_then(|earlier| earlier.files.first()?.new).map(|version| blobs.get(version.content));
        Ok(OpenConflict { text, earlier_text: earlier.transpose().cannot("read your earlier resolution")?, conflict })
    };
    conflicts.into_iter().map(open).collect()
}

/// Stores the user's choice, and records it as their edit.
pub fn resolve(engine: &Engine, target: &Target, conflict: &Conflict, choice: ConflictChoice) -> Result<()> {
    let Engine { paths, store } = engine;
    let blobs = engine.blobs();
    let impossible = || Error::refused(format!("{conflict} cannot be resolved in that way"));
    let files = match (choice, &conflict.kind) {
        (ConflictChoice::Mine, _) => conflict.keep_mine.clone(),
        (ConflictChoice::Theirs, _) => conflict.take_theirs.clone().ok_or_else(impossible)?,
        (ConflictChoice::Content(text), ConflictKind::Lines { merged }) => {
            let content = blobs.put(&text[..]).cannot("store the resolution")?;
            vec![FileChange { new: merged.new.map(|version| FileVersion { content, ..version }), ..merged.clone() }]
        }
        (ConflictChoice::Content(_), _) => return Err(impossible()),
    };
    // Storing a content again also syncs it, and keeps retention from removing it before the run refers to it.
    let keep = |version: Option<FileVersion>| {
        let content = version.map_or(Ok(Vec::new()), |version| blobs.get(version.content));
        content.and_then(|content| blobs.put(&content[..])).cannot("store the resolution")
    };
    keep(conflict.versions.mine)?;
    let old = keep(conflict.versions.theirs)?;
    let new = keep(files.iter().find_map(|file| file.new))?;
    blobs.sync().cannot("store the resolution")?;
    store.transaction(|| {
        let target = target.reread(engine)?;
        let run = require_mergeable(&target.task, target.run.as_ref())?;
        evidence::record(store, run.key, Event::Edited { path: conflict.path.clone(), old, new })?;
        runs::update(store, run.key, |run| run.add_resolution(conflict.resolved_as(files)))
    })?;
    wake::announce_change(paths);
    Ok(())
}

/// Opens a conflict in lines in the user's editor or merge tool, and returns the text once it has no markers left.
/// `start` is the text to begin with, if the user has resolved a part of it already.
pub fn edit(
    engine: &Engine,
    target: &Target,
    conflict: &Conflict,
    start: Option<Vec<u8>>,
    wants_merge_tool: bool,
) -> Result<Vec<u8>> {
    let path = &conflict.path;
    let blobs = engine.blobs();
    let project = Project::for_task(&engine.paths, &target.task)?;
    let merger = Merger::new(&project, &blobs, MergeStyle::AsGit);
    let repository = GitRepository::around(&project, path);
    let setting = |key| match &repository {
        Some(repository) => repository.setting(key).cannot("read git's config"),
        None => Ok(None),
    };
    let shows_base = setting("merge.conflictStyle")?.is_some_and(|style| style.ends_with("diff3"));
    let marked = start.map_or_else(|| merger.with_markers(conflict.versions, shows_base), Ok);
    let marked = marked.cannot("mark the conflict")?;
    let directory = tempfile::Builder::new().prefix("checkrein-edit-").tempdir().cannot("make a copy to edit")?;
    let file = directory.path().join(path.name());
    fs::write(&file, &marked).cannot("make a copy to edit")?;

    let tool = repository.as_ref().map(MergeTool::of).transpose().cannot("read git's config")?.flatten();
    let inputs = merger.read_versions(conflict.versions).cannot("read the conflict")?;
    let (program, status) = match (edit::configured_editor().filter(|_| !wants_merge_tool), tool) {
        (None, Some(tool)) => {
            let status = tool.run(directory.path(), path.name(), &inputs).cannot("run git mergetool")?;
            (tool.name, status)
        }
        (None, None) if wants_merge_tool => {
            return Err(Error::usage("git has no merge tool").hint("choose one with `git config merge.tool NAME`"));
        }
        (editor, _) => {
            let editor = editor.or(setting("core.editor")?).unwrap_or("vi".into());
            let status = edit::run_editor(&editor, &file)?;
            (editor, status)
        }
    };
    let edited = fs::read(&file).cannot("read the edited file")?;
    let problem = if !status.success() {
        format!("`{program}` ended with {status}, so {path} is not resolved")
    } else if markers::has_marker_of_size(&edited, markers::unambiguous_marker_size(&inputs)) {
        format!("{path} still has a conflict's markers")
    } else {
        return Ok(edited);
    };
    let mut error = Error::refused(problem).hint("nothing was written");
    if edited != marked {
        let _ = directory.keep();
        error = error.hint(format!("your edit is in {}", file.display()));
    }
    Err(error)
}
