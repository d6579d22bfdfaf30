use std::path::{Component, Path, PathBuf};

use super::{Here, output};
use crate::domain::path::RelPath;
use crate::domain::review::Part;
use crate::domain::run::Phase;
use crate::domain::text;
use crate::error::{Error, Result};
use crate::ops::target::Target;
use crate::ops::{self, Context};
use crate::workspace::diff;

pub fn apply(here: &Here, name: &str, (paths, hunks): (&[PathBuf], &[String]), force: bool, json: bool) -> Result<()> {
    let (context, target) = (&here.context, here.target(name)?);
    let part = part(context, &target, paths, hunks)?;
    let why = if part.is_whole() { "the project has moved since the run began" } else { "only a part is taken" };
    let key = ops::apply::request(context, &target, force, part)?;
    let mut told = None;
    let run = ops::wait::until(context, None, |_| {
        let run = context.store.run(key)?;
        if let Some(doing) =
            run.activity.as_ref().filter(|doing| doing.starts_with("checking") && told.as_ref() != Some(*doing))
        {
            output::aside(format_args!("checkrein: {why}; {doing}"));
            told = Some(doing.clone());
        }
        Ok((run.phase == Phase::Finished).then_some(run))
    })?;
    let Some(run) = run else { return Ok(()) };
    if json {
        super::show::show(here, name, true)?;
    }
    ops::apply::lost_footing(&context.store, &target.task, &run)?
        .iter()
        .for_each(|remark| output::aside(format_args!("warning: {remark}")));
    if let Some(refusal) = run.apply_refusal {
        return Err(Error::refused(format!("{} is not applied: {refusal}", target.name())));
    }
    let again = if run.recheck.is_some() { ", checked again" } else { "" };
    let written = context.store.applied(key)?.pop().unwrap_or_default();
    let size = diff::size(&written, &context.blobs()).unwrap_or(run.size);
    let (what, files) = (if run.is_partial { "a part of " } else { "" }, text::count(size.files, "file"));
    let done = format!(
        "applied {what}{} to {}: {files} ({size}){again} and read back",
        target.name(),
        target.task.project.display()
    );
    let flags = run.flags.iter().filter(|flag| written.files.iter().any(|file| file.path.to_string() == flag.path));
    flags.for_each(|flag| output::aside(format_args!("flagged: {flag}")));
    if json { Ok(()) } else { output::line(done) }
}

pub fn discard(here: &Here, name: &str) -> Result<()> {
    let target = here.target(name)?;
    ops::discard::discard(&here.context, &target)?;
    output::line(format_args!("discarded {0}; `checkrein diff {0}` still shows it", target.name()))
}

pub fn undo(here: &Here, name: &str) -> Result<()> {
    let (context, target) = (&here.context, here.target(name)?);
    let key = ops::apply::undo(context, &target)?;
    let run = ops::wait::until(context, None, |_| {
        Ok(Some(context.store.run(key)?).filter(|run| run.phase == Phase::Finished))
    })?
    .unwrap_or_default();
    let id = target.task.run_id(run.number);
    ops::apply::built_upon(&context.store, &target.task)?
        .iter()
        .for_each(|remark| output::aside(format_args!("warning: {remark}")));
    match run.apply_refusal {
        Some(refusal) => Err(Error::refused(format!("{id} is not undone: {refusal}"))),
        None if run.is_partial => {
            output::line(format_args!("undid the last apply of {id}; `checkrein undo {id}` takes back the one before"))
        }
        None => output::line(format_args!("undid {id}; `checkrein apply {id}` brings it back")),
    }
}

/// A path is taken from the current folder if the change has it there, and else from the project's root, as `diff` has it.
fn part(context: &Context, target: &Target, paths: &[PathBuf], hunks: &[String]) -> Result<Part> {
    let change = target.run.as_ref().map(|run| context.store.change(run.key)).transpose()?.unwrap_or_default();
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
    Ok(Part {
        paths: paths.iter().map(|path| find(path)).collect(),
        hunks: hunks.iter().map(hunk).collect::<Result<_>>()?,
    })
}
