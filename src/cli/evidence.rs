//! `export`, `audit`, `gc`, `replay` and `shell`.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use super::{Here, output};
use crate::console::{self, Opening};
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::{Audit, MANIFEST, Target, audit_bundle};
use crate::error::{Error, ErrorContext, Result};
use crate::terminal::plain::PlainText;

fn run_of(here: &Here, name: &str) -> Result<(Task, Run)> {
    let target = here.kept_target(name)?;
    let run = target.run.ok_or_else(|| Error::refused(format!("{} has not run", target.task.id)))?;
    Ok((target.task, run))
}

pub fn export(here: &Here, name: &str, directory: &Path) -> Result<()> {
    let (task, run) = run_of(here, name)?;
    let head = here.engine.export(&task, &run, directory)?;
    output::line(format_args!(
        "exported {} to {}; its chain ends in {head}",
        task.run_id(run.number),
        directory.display()
    ))
}

/// A bundle needs no store, so `here` is opened only for a task.
pub fn audit(here: impl Fn() -> Result<Here>, name: Option<&str>, json: bool) -> Result<ExitCode> {
    let is_bundle = |name: &&str| name.contains('/') || *name == "." || Path::new(name).join(MANIFEST).exists();
    let mut integrity = Ok(());
    let audits = match name.filter(is_bundle) {
        Some(directory) => vec![audit_bundle(Path::new(directory))?],
        None => {
            let here = here()?;
            // The runs of a damaged store are audited too, as far as they can be read, to show which are still whole.
            integrity = here.engine.check_store();
            in_store(&here, name).map_err(|error| integrity.clone().err().unwrap_or(error))?
        }
    };
    let broken = audits.iter().filter(|audit| !audit.problems.is_empty()).count();
    if json {
        output::json(&audits)?;
    } else {
        for Audit { run, events, head, problems, removed } in &audits {
            problems.iter().try_for_each(|problem| output::line(format_args!("✗ {run}: {problem}")))?;
            match (name, &problems[..]) {
                (Some(_), []) if *removed => {
                    output::line(format_args!("~ {run}: removed by retention; its chain ended in {head}"))?
                }
                (Some(_), []) => output::line(format_args!("✓ {run}: {events} events, ending in {head}"))?,
                _ => {}
            }
        }
        if name.is_none() {
            let removed = audits.iter().filter(|audit| audit.removed).count();
            output::line(format_args!(
                "{} whole, {broken} not, {removed} removed by retention",
                text::count(audits.len() - broken - removed, "run")
            ))?;
        }
    }
    integrity.map(|()| ExitCode::from(u8::from(broken > 0)))
}

fn in_store(here: &Here, name: Option<&str>) -> Result<Vec<Audit>> {
    let target = name.map(|name| here.target(name)).transpose()?;
    here.engine.audit_all(target.as_ref(), here.chosen.as_deref())
}

pub fn gc(here: &Here, is_dry: bool, json: bool) -> Result<()> {
    let done = here.engine.collect_garbage(is_dry)?;
    if json {
        return output::json(&done);
    }
    let (verb, kept) = (if is_dry { "would remove" } else { "removed" }, text::size(done.bytes_kept));
    match &done.removed[..] {
        [] => output::line(format_args!("no run's evidence is due to go; {kept} is kept")),
        runs => output::line(format_args!(
            "{verb} the evidence of {} ({}); {kept} is kept",
            text::some_of(runs),
            text::size(done.bytes_freed)
        )),
    }
}

pub fn replay(here: &Here, name: &str) -> Result<()> {
    let (task, run) = run_of(here, name)?;
    console::require_terminal()
        .map_err(|_| Error::usage("a replay needs a terminal").hint("`checkrein log` prints it as text"))?;
    console::open(
        here.engine.paths().clone(),
        Opening::Replay(Box::new(Target { task, run: Some(run), is_exact: true })),
    )
}

pub fn shell(here: &Here, name: &str, command: &[String]) -> Result<ExitCode> {
    let (task, run) = run_of(here, name)?;
    if console::require_terminal().is_ok() && command.is_empty() {
        return console::shell::open(&here.engine, &task, &run)
            .map(|status| status.map_or(ExitCode::FAILURE, ExitCode::from));
    }
    let shell = here.engine.open_shell(&task, &run)?;
    shell.remark.iter().for_each(output::aside);
    let script = command.is_empty().then(|| io::read_to_string(io::stdin())).transpose().cannot("read the script")?;
    let mut plain = io::stdout().is_terminal().then(PlainText::default);
    let status = shell.run(command, script.map(Into::into), |bytes| match &mut plain {
        Some(plain) => output::bytes(plain.feed(bytes).as_bytes()),
        None => output::bytes(bytes),
    })?;
    output::bytes(plain.map(|mut plain| plain.finish()).unwrap_or_default().as_bytes()).map(|()| status.into())
}
