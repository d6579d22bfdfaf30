use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use super::arguments::ApplyArguments;
use super::{Here, output};
use crate::domain::gate::GateKind;
use crate::domain::path::RelPath;
use crate::domain::review::{Branch, ChangeSelection};
use crate::domain::run::Run;
use crate::domain::text;
use crate::engine::{BranchOptions, Edited, Engine, FinishedOperation, OperationHandle, Target, WrittenChange};
use crate::error::{Error, Result};

pub fn apply(here: &Here, arguments: ApplyArguments) -> Result<()> {
    let ApplyArguments { target: name, paths, hunks, branch, message, push, force, json } = arguments;
    let (engine, target) = (&here.engine, here.target(&name)?.at_checkpoint(&here.engine)?);
    let part = part(engine, &target, &paths, &hunks)?;
    let why = match &target.run {
        Some(run) if run.is_live() => "this is a snapshot",
        _ if branch.is_some() => "the branch differs from what was checked",
        _ if part.is_whole() => "the project has moved since the run began",
        _ => "only a part is taken",
    };
    let given = match branch.clone() {
        Some(name) => engine.commit_to_branch(&target, BranchOptions { name, message, part, force })?,
        None => engine.apply(&target, part, force)?,
    };
    let FinishedOperation { run, operation } = follow(engine, given, why)?;
    let unfooted = engine.missing_dependency(&target.task, &run)?.filter(|_| branch.is_none());
    unfooted.iter().for_each(|remark| output::aside(format_args!("warning: {remark}")));
    let done = match (operation.refusal(), run.branch()) {
        (Some(refusal), _) => Err(Error::refused(format!("{} is not applied: {refusal}", target.name()))),
        (None, Some(made)) if branch.is_some() => branched(engine, &target, &run, made, push),
        (None, _) => applied(engine, &target, &run),
    };
    if json { super::tasks::show::show(here, &name, true).and(done.map(drop)) } else { output::line(done?) }
}

/// `why` says what the checks run for, if they do.
fn follow(engine: &Engine, given: OperationHandle, why: &str) -> Result<FinishedOperation> {
    let mut told = HashSet::new();
    engine.wait_for(given, |run| {
        let checking =
            run.activity().filter(|doing| doing.starts_with("checking")).map(|doing| format!("{why}; {doing}"));
        // These lines are only progress. The wait itself reads the store too, and reports a failure.
        let gates = engine
            .gates_of(run.key)
            .unwrap_or_default()
            .into_iter()
            .filter(|gate| gate.answer.is_none() && gate.request.kind == GateKind::File);
        let gates = gates.map(|gate| format!("{}. {}", gate.request.in_words(), super::gates::how_to_answer(&gate)));
        checking
            .into_iter()
            .chain(gates)
            .filter(|news| told.insert(news.clone()))
            .for_each(|news| output::aside(format_args!("checkrein: {news}")));
    })
}

fn applied(engine: &Engine, target: &Target, run: &Run) -> Result<String> {
    let written = summed_up(run, &engine.written_to_tree(run)?);
    if let Some(operation) = engine.unfinished_git_operation(&target.task, run)? {
        let again = format!("`checkrein apply {}` writes it again", target.name());
        output::aside(format_args!("warning: {operation}. Aborting that wipes this change out, and {again}"));
    }
    let what = if run.is_partial() { "a part of " } else { "" };
    Ok(format!("applied {what}{} to {}: {written} and read back", target.name(), target.task.project.display()))
}

fn branched(engine: &Engine, target: &Target, run: &Run, made: &Branch, push: bool) -> Result<String> {
    let written = summed_up(run, &engine.written_to_branch(run, made)?);
    let pushed = push.then(|| engine.push(&target.task, run, output::can_ask())).transpose()?;
    Ok(format!(
        "committed {}: {written} and read back, to the branch {}",
        target.name(),
        pushed.as_ref().unwrap_or(made)
    ))
}

/// Also points out its flags.
fn summed_up(run: &Run, WrittenChange { change: written, size }: &WrittenChange) -> String {
    let flags = run.flags().iter().filter(|flag| written.files.iter().any(|file| file.path.to_string() == flag.path));
    flags.for_each(|flag| output::aside(format_args!("flagged: {flag}")));
    let checked = match run.recheck() {
        None => ", written",
        Some(_) if run.verdict().is_none() => ", checked",
        Some(_) => ", checked again",
    };
    format!("{} ({size}){checked}", text::count(size.files, "file"))
}

pub fn edit(here: &Here, name: &str, path: &Path) -> Result<ExitCode> {
    let (engine, target) = (&here.engine, here.target(name)?.at_checkpoint(&here.engine)?);
    let path = part(engine, &target, &[path.into()], &[])?.paths.pop().unwrap_or_default();
    match engine.edit(&target, &path)? {
        Edited::Not => output::line(format_args!("{path} is as it was"))?,
        Edited::Live => {
            output::line(format_args!("wrote {path} in {}; the checks run when it is applied, or ends", target.name()))?
        }
        Edited::Checking(given) => {
            let FinishedOperation { run, operation } = follow(engine, given, "it is edited")?;
            super::tasks::show::print_run(engine, &engine.status(target.task.key)?, &run)?;
            return Ok(ExitCode::from(u8::from(operation.refusal().is_some() || !run.is_accepted())));
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn discard(here: &Here, name: &str) -> Result<()> {
    let target = here.target(name)?;
    here.engine.discard(&target)?;
    output::line(format_args!("discarded {0}; `checkrein diff {0}` still shows it", target.name()))
}

pub fn undo(here: &Here, name: &str) -> Result<()> {
    let (engine, target) = (&here.engine, here.target(name)?);
    let FinishedOperation { run, operation } = engine.wait_for(engine.undo(&target)?, |_| {})?;
    let id = target.task.run_id(run.number);
    engine
        .finished_dependents(&target.task)?
        .iter()
        .for_each(|remark| output::aside(format_args!("warning: {remark}")));
    match operation.refusal() {
        Some(refusal) => Err(Error::refused(format!("{id} is not undone: {refusal}"))),
        None if run.is_in_tree() => {
            output::line(format_args!("undid the last apply of {id}; `checkrein undo {id}` takes back the one before"))
        }
        None => output::line(format_args!("undid {id}; `checkrein apply {id}` brings it back")),
    }
}

/// A path is taken from the current directory if the change has it there, and else from the project's root, as `diff` has it.
fn part(engine: &Engine, target: &Target, paths: &[PathBuf], hunks: &[String]) -> Result<ChangeSelection> {
    let run = target.run.as_ref().filter(|_| !paths.is_empty() || !hunks.is_empty());
    let change = run.map(|run| engine.diff(&target.task, run)).transpose()?.map(|diff| diff.change).unwrap_or_default();
    let plain = |path: &Path| {
        path.components().fold(RelPath::root(), |it, part| match part {
            Component::Normal(name) => it.join(name),
            Component::ParentDir => it.parent(),
            _ => it,
        })
    };
    let find = |path: &Path| {
        let near = std::path::absolute(path)
            .ok()
            .and_then(|whole| Some(plain(whole.strip_prefix(&target.task.project).ok()?)));
        near.filter(|near| change.files.iter().any(|file| file.path.is_within(near))).unwrap_or_else(|| {
            if path.starts_with("..") { RelPath::new(path.as_os_str().as_encoded_bytes()) } else { plain(path) }
        })
    };
    let hunk = |text: &String| {
        let split =
            text.rsplit_once(':').and_then(|(path, number)| Some((find(Path::new(path)), number.parse().ok()?)));
        split.ok_or_else(|| {
            Error::usage(format!("\"{text}\" names no hunk")).hint("write PATH:N, such as src/main.rs:2")
        })
    };
    Ok(ChangeSelection {
        paths: paths.iter().map(|path| find(path)).collect(),
        hunks: hunks.iter().map(hunk).collect::<Result<_>>()?,
    })
}
