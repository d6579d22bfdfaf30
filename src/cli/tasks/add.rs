//! `checkrein add`, and the queueing that `run` and `open` share with it.

use crate::cli::arguments::TaskArguments;
use crate::cli::setup::{doctor, login, roles};
use crate::cli::{CommandContext, json, output};
use crate::config::library::DefinitionLibrary;
use crate::config::task::{self, TaskDraft, TaskFlags};
use crate::domain::task::TaskState;
use crate::engine::AddedTask;
use crate::error::{Error, Result};
use crate::policy::queue::admission::AdmissionState;

pub fn add(context: &CommandContext, arguments: &TaskArguments) -> Result<()> {
    let added = queue(context, arguments)?;
    if arguments.json {
        let tasks: Vec<_> = added.iter().map(|added| added.task.key).collect();
        return output::json(&context.engine.statuses(&tasks)?.iter().map(json::task_summary).collect::<Vec<_>>());
    }
    added.iter().try_for_each(|added| output::line(&added.task.id))
}

/// Queues the tasks that the arguments describe. It reads them all first, so that one invalid file queues nothing.
pub fn queue(context: &CommandContext, arguments: &TaskArguments) -> Result<Vec<AddedTask>> {
    let engine = &context.engine;
    let project = context.project()?;
    let TaskArguments { files, goal, id, agents, role, report, setup, checks, deliver, apply, command, .. } = arguments;
    if let Some(first) = files.first()
        && command.is_empty()
        && !first.exists()
        && first.extension().is_none_or(|extension| extension != "toml")
    {
        return Err(Error::usage(format!("there is no task file {}", first.display()))
            .hint("a command goes after --, as in: checkrein add -- make test"));
    }
    if id.is_some() && files.len() > 1 {
        return Err(
            Error::usage("--id cannot name several tasks").hint("add the files one at a time, or give each its own id")
        );
    }
    let flags = TaskFlags {
        id: id.clone(),
        goal: goal.clone(),
        agent: agents.first().cloned(),
        other_agents: agents.iter().skip(1).cloned().collect(),
        best_of: arguments.best_of,
        interactive: arguments.interactive,
        provider: arguments.provider.clone(),
        model: arguments.model.clone(),
        role: role.clone(),
        report: *report,
        setup: setup.clone(),
        apply: *apply,
        checks: checks.clone(),
        after: arguments.after.clone(),
        claims: arguments.claims.clone(),
        priority: arguments.priority,
        attempts: arguments.attempts,
        deliver: deliver.clone(),
        command: command.clone(),
        from: arguments.from.clone(),
        on: arguments.on.clone(),
        features: arguments.features.clone(),
        dir: arguments.dir.clone(),
        agent_dir: None,
        auto_sync: false,
        has_issue: false,
        open: None,
    };
    let library = roles::load_library_for_tasks(engine, &project)?;
    let drafts = match (&files[..], &arguments.issue) {
        ([] | [_], Some(issue)) => {
            vec![engine.draft_from_issue(issue, files.first().map(AsRef::as_ref), &flags, &library)?]
        }
        (_, Some(_)) => return Err(Error::usage("--issue makes one task").hint("give at most one task file")),
        ([], None) => vec![task::from_flags(&flags, &library)?],
        (files, None) => files.iter().map(|file| task::from_file(file, &flags, &library)).collect::<Result<_>>()?,
    };
    queue_drafts(context, &library, &drafts)
}

/// Queues tasks that have been read, and prints the warnings and hints about them.
pub fn queue_drafts(
    context: &CommandContext,
    library: &DefinitionLibrary,
    drafts: &[TaskDraft],
) -> Result<Vec<AddedTask>> {
    let engine = &context.engine;
    roles::warn_of_untrusted(library);
    roles::warn_of_empty_roles(library);
    roles::warn_of_unknown_limits(engine.paths(), library);
    let add = || doctor::with_apparmor_fix(|| engine.add(library, drafts, &output::confirm_if_terminal));
    let added = login::with_sign_in(engine.paths(), library, add)?;
    for notice in added.iter().filter_map(|added| engine.take_terms_notice(&added.task)) {
        output::warning(notice);
    }
    // The first candidate of a group stands for them all.
    let one_for_each_draft =
        added.iter().filter(|added| added.task.spec.group.as_ref().is_none_or(|it| it.number == 1));
    for (AddedTask { task, .. }, draft) in
        one_for_each_draft.zip(drafts).filter(|(added, _)| added.is_new && !added.task.spec.open)
    {
        if draft.spec.agent.is_none()
            && let Some(agent) = &task.spec.agent
        {
            output::notice(format_args!(
                "the agent is {agent}; --agent, or default_agent in config.toml, chooses another"
            ));
        }
        for warning in draft.warnings() {
            output::warning(warning);
        }
        if task.spec.interactive {
            output::notice("it is interactive: open the console with `checkrein`, and press i to type into it");
        }
    }
    for AddedTask { task, .. } in added.iter().filter(|added| !added.is_new) {
        output::notice(format_args!(
            "{0} was added before, and its state is {1}. To run it again: checkrein retry {0}, or give it another --id",
            task.id, task.state
        ));
    }
    if engine.controls().admission() != AdmissionState::Open
        && added.iter().any(|added| added.task.state == TaskState::Queued)
    {
        output::notice("admission is stopped, so nothing starts until `checkrein resume --all`");
    }
    Ok(added)
}
