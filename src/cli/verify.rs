//! `checkrein verify`: runs a task's checks again without its agent, and can replace them first.

use std::process::ExitCode;

use super::arguments::VerifyArguments;
use super::setup::roles;
use super::tasks::run::{self, Verbosity};
use super::tasks::{show, wait};
use super::{CommandContext, json, output};
use crate::config::task::ChecksReplacement;
use crate::domain::run::verdict;
use crate::domain::task::Task;
use crate::engine::{Engine, FinishedOperation};
use crate::error::{Error, Result};

pub fn verify(context: &CommandContext, arguments: &VerifyArguments) -> Result<ExitCode> {
    let engine = &context.engine;
    let target = context.target(&arguments.target)?.at_checkpoint(engine)?;
    let task = &target.task;
    let replacement = read_replacement(engine, task, arguments)?;
    let mut progress = output::ProgressPrinter::default();
    let finished = match engine.verify(&target, replacement.as_ref(), arguments.on.as_deref())? {
        Some(handle) => Some(engine.wait_for(handle, |run| run::print_activity(run, &mut progress))?),
        None => {
            output::notice(format_args!("the checks of {} are replaced, and count from its next verdict", task.id));
            None
        }
    };
    if let Some(FinishedOperation { operation, .. }) = &finished
        && let Some(reason) = operation.refusal()
    {
        return Err(Error::refused(format!("{} is not verified again: {reason}", target.name())));
    }

    // An interactive agent goes on until the user leaves it, so that is not waited for.
    let status = engine.status(task.key)?;
    let is_waited_for = !(task.spec.interactive && status.task.state.is_active());
    let status = if is_waited_for { run::follow(engine, task, Verbosity::Progress)? } else { status };
    let verified_run =
        finished.as_ref().and_then(|finished| status.runs.iter().find(|run| run.key == finished.run.key));
    if arguments.json {
        output::json(&json::task_details(engine, &status)?)?;
    } else if let Some(run) = verified_run.or(status.runs.last()) {
        show::print_run(engine, &status, run)?;
    }
    let has_failed = match &finished {
        Some(FinishedOperation { operation, .. }) if operation.is_on_live_run => {
            operation.recheck.as_ref().is_some_and(|findings| !verdict::failures(findings).is_empty())
        }
        Some(FinishedOperation { run, .. }) => !run.is_accepted(),
        None => return Ok(wait::exit_code(&[status])),
    };
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn read_replacement(engine: &Engine, task: &Task, arguments: &VerifyArguments) -> Result<Option<ChecksReplacement>> {
    if arguments.refresh {
        let library = roles::load_library_for_tasks(engine, &task.project)?;
        roles::warn_of_untrusted(&library);
        ChecksReplacement::from_project(&library, &task.role, &arguments.checks).map(Some)
    } else if arguments.checks.is_empty() {
        Ok(None)
    } else {
        ChecksReplacement::from_lines(&arguments.checks).map(Some)
    }
}
