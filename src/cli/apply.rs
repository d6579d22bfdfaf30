//! `apply`, `edit`, `discard` and `undo`: the commands that decide what happens to a run's change.

use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use super::arguments::ApplyArguments;
use super::gates::how_to_answer;
use super::tasks::show;
use super::{CommandContext, output};
use crate::describe::summary;
use crate::domain::change::Change;
use crate::domain::gate::GateKind;
use crate::domain::path::RelPath;
use crate::domain::review::{Branch, ChangeSelection};
use crate::domain::run::Run;
use crate::domain::task::attempts;
use crate::domain::text;
use crate::engine::{
    BranchOptions, ConflictChoice, EditResult, Engine, FinishedOperation, OpenConflict, OperationHandle, PushOptions,
    Target, WrittenChange,
};
use crate::error::{Error, ErrorContext, Result};

/// Merges a change into the working tree or commits it to a branch, and waits for the result.
pub fn apply(context: &CommandContext, arguments: ApplyArguments) -> Result<()> {
    let engine = &context.engine;
    let target = context.target(&arguments.target)?.at_checkpoint(engine)?;
    let branch = choose_branch(engine, &target, &arguments)?;
    let ApplyArguments { target: name, paths, hunks, message, resolve, tool, force, json, .. } = arguments;
    let keep_commits = (arguments.keep_commits || arguments.squash).then_some(arguments.keep_commits);
    let push = (arguments.push || arguments.pull_request)
        .then(|| PushOptions { may_prompt: output::can_ask(), opens_pull_request: arguments.pull_request });
    let selection = parse_selection(engine, &target, &paths, &hunks)?;
    if let Some(run) = target.run.as_ref().filter(|_| branch.is_none())
        && let Some(warning) = summary::branch_switch(run, engine.current_branch(&target.task).as_deref())
    {
        output::warning(warning);
    }
    if resolve {
        resolve_conflicts(engine, &target, &selection, tool)?;
    }
    let recheck_reason = match &target.run {
        Some(run) if run.is_live() && !run.is_comparing() => "this is a snapshot",
        _ if branch.is_some() => "the branch differs from what was checked",
        _ if selection.is_whole() => "the project has changed since the run began",
        _ => "only a part is being applied",
    };
    let handle = match branch.clone() {
        Some(name) => {
            engine.commit_to_branch(&target, BranchOptions { name, message, selection, force, keep_commits, push })?
        }
        None => engine.apply(&target, selection, force)?,
    };
    let FinishedOperation { run, operation } = wait_with_progress(engine, handle, recheck_reason)?;
    if let Some(warning) = engine.missing_dependency_warning(&target.task, &run)?
        && branch.is_none()
    {
        output::warning(warning);
    }
    let summary = match (operation.refusal(), run.branch()) {
        (Some(refusal), _) => Err(Error::refused(format!("{} is not applied: {refusal}", target.name()))),
        (None, Some(written)) if branch.is_some() => finish_branch(engine, &target, &run, written, push),
        (None, _) => finish_apply(engine, &target, &run),
    };
    if json {
        // The task is printed even if the apply was refused.
        show::show(context, &name, true)?;
        return summary.map(drop);
    }
    output::line(summary?)
}

/// Returns the branch that the change goes to, or `None` for the working tree.
fn choose_branch(engine: &Engine, target: &Target, arguments: &ApplyArguments) -> Result<Option<String>> {
    let runs = engine.status(target.task.key)?.runs;
    let undecided = target.run.as_ref().filter(|run| run.has_undecided_change() && !arguments.resolve);
    let answered = undecided.and_then(|run| attempts::feedback_branch(run, &runs));
    let mut branch = arguments.branch.clone().or(answered.map(String::from));
    if branch.is_none() && (arguments.push || arguments.pull_request) {
        branch = engine.usual_branch(target)?;
    }
    let ApplyArguments { push, pull_request, keep_commits, squash, message, .. } = arguments;
    if branch.is_none() && (*push || *pull_request || *keep_commits || *squash || message.is_some()) {
        return Err(
            Error::usage("the task has no branch yet to commit its change to").hint("name one with --branch NAME")
        );
    }
    Ok(branch)
}

/// Has the user resolve each conflict of the change. Each resolution is stored at once, so none is asked for twice.
pub(super) fn resolve_conflicts(
    engine: &Engine,
    target: &Target,
    selection: &ChangeSelection,
    wants_tool: bool,
) -> Result<()> {
    // The resolutions must go to this same run, even if the task starts another while the editor is open.
    let target = &Target { is_exact: true, ..target.clone() };
    for OpenConflict { conflict, text, earlier_text } in engine.conflicts(target, selection)? {
        output::notice(format_args!("conflict in {conflict}"));
        if let Some(earlier_text) = earlier_text {
            let keep = || tempfile::NamedTempFile::with_prefix("checkrein-resolution-")?.keep().map_err(|it| it.error);
            let path = keep().and_then(|(_, path)| std::fs::write(&path, earlier_text).map(|()| path));
            let path = path.cannot("write out your earlier resolution")?;
            output::notice(format_args!("your earlier resolution is in {}", path.display()));
        }
        let choice = if text.is_some() {
            ConflictChoice::Content(engine.edit_conflict(target, &conflict, None, wants_tool)?)
        } else {
            conflict.describe_choices().iter().for_each(output::notice);
            let theirs = if conflict.take_theirs.is_some() { ", or take theirs, the task's (t)" } else { "" };
            match output::ask(&format!("Keep mine, the project's (m){theirs}?")).as_str() {
                "m" | "mine" => ConflictChoice::Mine,
                "t" | "theirs" => ConflictChoice::Theirs,
                _ => {
                    return Err(Error::refused(format!("{} is not resolved", conflict.path)).hint(
                        "nothing was written: answer m or t, or let the agent resolve it with `checkrein retry`",
                    ));
                }
            }
        };
        engine.resolve_conflict(target, &conflict, choice)?;
    }
    Ok(())
}

/// Waits for an operation, and prints its progress. If the checks run again, `recheck_reason` tells the user why.
fn wait_with_progress(engine: &Engine, handle: OperationHandle, recheck_reason: &str) -> Result<FinishedOperation> {
    let mut progress = output::ProgressPrinter::default();
    engine.wait_for(handle, |run| {
        if let Some(activity) = run.activity()
            && activity.starts_with("checking")
        {
            // The hooks run whether or not anything differs from what was checked.
            let is_hooks = activity.ends_with("commit hooks");
            progress.print_once(if is_hooks { activity.into() } else { format!("{recheck_reason}; {activity}") });
        }
        // These lines are only progress. The wait itself reads the store too, and reports a failure.
        for gate in engine.gates_of(run.key).unwrap_or_default() {
            if gate.answer.is_none() && gate.request.kind == GateKind::File {
                progress.print_once(format!("{}. {}", gate.request.describe(), how_to_answer(&gate)));
            }
        }
    })
}

/// Prints the warnings about a successful apply, and returns the line that reports it.
fn finish_apply(engine: &Engine, target: &Target, run: &Run) -> Result<String> {
    let written = summarize_written(run, &engine.written_to_tree(run)?);
    if let Some(advice) = &run.observed.install_advice {
        output::notice(advice);
    }
    run.observed.history.describe_merges().iter().for_each(output::warning);
    if let Some(operation) = engine.unfinished_git_operation(&target.task, run)? {
        let recovery = format!("`checkrein apply {}` writes it again", target.name());
        output::notice(format_args!("warning: {operation}. Aborting that wipes this change out, and {recovery}"));
    }
    let prefix = if run.is_partial() { "a part of " } else { "" };
    Ok(format!("applied {prefix}{} to {}: {written} and read back", target.name(), target.task.project.display()))
}

/// Pushes the branch if `push` is set, and returns the line that reports the commit.
fn finish_branch(
    engine: &Engine,
    target: &Target,
    run: &Run,
    branch: &Branch,
    push: Option<PushOptions>,
) -> Result<String> {
    let written = summarize_written(run, &engine.written_to_branch(run, branch)?);
    run.observed.commit_remarks.iter().for_each(output::notice);
    let pushed = push.map(|options| engine.push(&target.task, run, options)).transpose()?;
    Ok(format!(
        "committed {}: {written} and read back, to the branch {}",
        target.name(),
        pushed.unwrap_or_else(|| branch.to_string())
    ))
}

/// Prints the review flags of the files that were written, and returns a summary of those files.
fn summarize_written(run: &Run, WrittenChange { change: written, size }: &WrittenChange) -> String {
    for flag in run.flags() {
        if flag.path.is_empty() || written.files.iter().any(|file| file.path.to_string() == flag.path) {
            output::notice(format_args!("flagged: {flag}"));
        }
    }
    let checked = match run.findings_before_write() {
        None => ", written",
        Some(_) if run.verdict().is_none() => ", checked",
        Some(_) => ", checked again",
    };
    format!("{} ({size}){checked}", text::count(size.files, "file"))
}

/// Opens one file of a change in the user's editor, and waits for the checks if they run again.
pub fn edit(context: &CommandContext, name: &str, path: &Path) -> Result<ExitCode> {
    let engine = &context.engine;
    let target = context.target(name)?.at_checkpoint(engine)?;
    let path = parse_selection(engine, &target, &[path.into()], &[])?.paths.pop().unwrap_or_default();
    match engine.edit(&target, &path)? {
        EditResult::Unchanged => output::line(format_args!("{path} is unchanged"))?,
        EditResult::Live => {
            output::line(format_args!("wrote {path} in {}; the checks run when it is applied, or ends", target.name()))?
        }
        EditResult::Checking(handle) => {
            let FinishedOperation { run, operation } =
                wait_with_progress(engine, handle, "the change has been edited")?;
            show::print_run(engine, &engine.status(target.task.key)?, &run)?;
            let has_failed = operation.refusal().is_some() || !run.is_accepted();
            return Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn discard(context: &CommandContext, name: &str) -> Result<()> {
    let target = context.target(name)?;
    context.engine.discard(&target)?;
    output::line(format_args!("discarded {0}; `checkrein diff {0}` still shows it", target.name()))
}

pub fn undo(context: &CommandContext, name: &str) -> Result<()> {
    let engine = &context.engine;
    let target = context.target(name)?;
    let FinishedOperation { run, operation } = engine.wait_for(engine.undo(&target)?, |_| {})?;
    if operation.refusal().is_none()
        && let Some(advice) = &run.observed.install_advice
    {
        output::notice(advice);
    }
    let id = target.task.run_id(run.number);
    if let Some(warning) = engine.finished_dependents_warning(&target.task)? {
        output::warning(warning);
    }
    match operation.refusal() {
        Some(refusal) => Err(Error::refused(format!("{id} is not undone: {refusal}"))),
        None if run.is_in_working_tree() => {
            output::line(format_args!("undid the last apply of {id}; `checkrein undo {id}` takes back the one before"))
        }
        None if run.landed_commit().is_some() => {
            output::line(format_args!("undid {id} in the working tree; its commit stays, so commit this to revert it"))
        }
        None => output::line(format_args!("undid {id}; `checkrein apply {id}` brings it back")),
    }
}

/// Turns the paths and the `PATH:N` hunks that the user named into a selection of the run's change.
fn parse_selection(engine: &Engine, target: &Target, paths: &[PathBuf], hunks: &[String]) -> Result<ChangeSelection> {
    let change = match &target.run {
        Some(run) if !paths.is_empty() || !hunks.is_empty() => engine.diff(&target.task, run)?.change,
        _ => Change::default(),
    };
    let resolve = |path: &Path| resolve_path(path, &target.task.project, &change);
    let parse_hunk = |hunk: &String| {
        if let Some((path, number)) = hunk.rsplit_once(':')
            && let Ok(number) = number.parse()
        {
            return Ok((resolve(Path::new(path)), number));
        }
        Err(Error::usage(format!("\"{hunk}\" names no hunk")).hint("write PATH:N, such as src/main.rs:2"))
    };
    Ok(ChangeSelection {
        paths: paths.iter().map(|path| resolve(path)).collect(),
        hunks: hunks.iter().map(parse_hunk).collect::<Result<_>>()?,
    })
}

/// Reads `path` relative to the current directory if the change has a file there. Otherwise it is relative to the
/// project's root, like the paths that `diff` prints.
fn resolve_path(path: &Path, project: &Path, change: &Change) -> RelPath {
    if let Ok(absolute) = std::path::absolute(path)
        && let Ok(in_project) = absolute.strip_prefix(project)
    {
        let relative = normalize(in_project);
        if change.files.iter().any(|file| file.path.is_within(&relative)) {
            return relative;
        }
    }
    if path.starts_with("..") { RelPath::new(path.as_os_str().as_encoded_bytes()) } else { normalize(path) }
}

/// Resolves the `.` and `..` components of a path without reading the disk.
fn normalize(path: &Path) -> RelPath {
    path.components().fold(RelPath::root(), |normalized, component| match component {
        Component::Normal(name) => normalized.join(name),
        Component::ParentDir => normalized.parent(),
        _ => normalized,
    })
}
