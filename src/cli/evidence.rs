//! `export`, `audit`, `gc`, `replay` and `shell`: the commands that work with a run's evidence and files.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use super::{CommandContext, output};
use crate::console::{self, StartScreen};
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::{Audit, BUNDLE_MANIFEST_FILE, Target, audit_bundle};
use crate::error::{Error, ErrorContext, Result};
use crate::terminal::plain::PlainText;

/// Finds a run whose evidence is still kept. It is an error if the task has not run.
fn find_run(context: &CommandContext, name: &str) -> Result<(Task, Run)> {
    let target = context.target_with_evidence(name)?;
    let run = target.run.ok_or_else(|| Error::refused(format!("{} has not run", target.task.id)))?;
    Ok((target.task, run))
}

pub fn export(context: &CommandContext, name: &str, directory: &Path) -> Result<()> {
    let (task, run) = find_run(context, name)?;
    let head = context.engine.export(&task, &run, directory)?;
    output::line(format_args!(
        "exported {} to {}; its chain ends in {head}",
        task.run_id(run.number),
        directory.display()
    ))
}

/// Audits an exported directory, one task or run, or every run. An exported directory needs no store, so `open_context`
/// is called only for the others.
pub fn audit(open_context: impl Fn() -> Result<CommandContext>, name: Option<&str>, json: bool) -> Result<ExitCode> {
    let is_bundle =
        |name: &&str| name.contains('/') || *name == "." || Path::new(name).join(BUNDLE_MANIFEST_FILE).exists();
    let mut store_integrity = Ok(());
    let audits = match name.filter(is_bundle) {
        Some(directory) => vec![audit_bundle(Path::new(directory))?],
        None => {
            let context = open_context()?;
            // The runs of a damaged store are audited too, as far as they can be read, to show which are still intact.
            store_integrity = context.engine.check_store();
            audit_stored_runs(&context, name).map_err(|error| store_integrity.clone().err().unwrap_or(error))?
        }
    };
    let broken = audits.iter().filter(|audit| !audit.problems.is_empty()).count();
    if json {
        output::json(&audits)?;
    } else {
        for Audit { run, events, head, problems, removed } in &audits {
            for problem in problems {
                output::line(format_args!("✗ {run}: {problem}"))?;
            }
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
                "{} intact, {broken} not intact, {removed} removed by retention",
                text::count(audits.len() - broken - removed, "run")
            ))?;
        }
    }
    store_integrity?;
    Ok(if broken > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn audit_stored_runs(context: &CommandContext, name: Option<&str>) -> Result<Vec<Audit>> {
    let target = name.map(|name| context.target(name)).transpose()?;
    context.engine.audit_all(target.as_ref(), context.selected_project.as_deref())
}

/// Removes the evidence that retention no longer keeps. A dry run only prints what would be removed.
pub fn gc(context: &CommandContext, is_dry_run: bool, json: bool) -> Result<()> {
    let report = context.engine.collect_garbage(is_dry_run)?;
    if json {
        return output::json(&report);
    }
    let verb = if is_dry_run { "would remove" } else { "removed" };
    let kept = text::size(report.bytes_kept);
    match &report.removed[..] {
        [] => output::line(format_args!("no run's evidence is due to be removed; {kept} is kept")),
        runs => output::line(format_args!(
            "{verb} the evidence of {} ({}); {kept} is kept",
            text::short_list(runs),
            text::size(report.bytes_freed)
        )),
    }
}

pub fn replay(context: &CommandContext, name: &str) -> Result<()> {
    let (task, run) = find_run(context, name)?;
    console::require_terminal()
        .map_err(|_| Error::usage("a replay needs a terminal").hint("`checkrein log` prints it as text"))?;
    console::open(
        context.engine.paths().clone(),
        StartScreen::Replay(Box::new(Target { task, run: Some(run), is_exact: true })),
    )
}

/// Opens an interactive shell on a run's files. With a command, or without a terminal, runs the command or the script
/// on standard input instead.
pub fn shell(context: &CommandContext, name: &str, command: &[String]) -> Result<ExitCode> {
    let (task, run) = find_run(context, name)?;
    if console::require_terminal().is_ok() && command.is_empty() {
        return console::shell::open(&context.engine, &task, &run)
            .map(|status| status.map_or(ExitCode::FAILURE, ExitCode::from));
    }
    let shell = context.engine.open_shell(&task, &run)?;
    if let Some(remark) = &shell.remark {
        output::notice(remark);
    }
    let script =
        if command.is_empty() { Some(io::read_to_string(io::stdin()).cannot("read the script")?) } else { None };
    let mut plain = io::stdout().is_terminal().then(PlainText::default);
    let status = shell.run(command, script.map(Into::into), |bytes| match &mut plain {
        Some(plain) => output::bytes(plain.feed(bytes).as_bytes()),
        None => output::bytes(bytes),
    })?;
    if let Some(plain) = &mut plain {
        output::bytes(plain.finish().as_bytes())?;
    }
    Ok(status.into())
}
