use crate::cli::arguments::TaskArguments;
use crate::cli::{Here, json, output};
use crate::config::library::DefinitionLibrary;
use crate::config::task::{self, TaskDraft, TaskFlags};
use crate::domain::task::TaskState;
use crate::engine::Added;
use crate::error::{Error, Result};
use crate::policy::queue::admission::AdmissionState;

pub fn add(here: &Here, arguments: &TaskArguments) -> Result<()> {
    let added = queue(here, arguments)?;
    if arguments.json {
        let tasks: Vec<_> = added.iter().map(|added| added.task.key).collect();
        return output::json(&here.engine.statuses(&tasks)?.iter().map(json::listed).collect::<Vec<_>>());
    }
    added.iter().try_for_each(|added| output::line(&added.task.id))
}

/// Reads every task before it queues any.
pub fn queue(here: &Here, arguments: &TaskArguments) -> Result<Vec<Added>> {
    let (engine, project) = (&here.engine, here.project()?);
    let TaskArguments { files, goal, id, agent, role, report, setup, checks, deliver, apply, command, .. } = arguments;
    if id.is_some() && files.len() > 1 {
        return Err(
            Error::usage("--id cannot name several tasks").hint("add the files one at a time, or give each its own id")
        );
    }
    if let Some(word) = files
        .first()
        .filter(|first| command.is_empty() && !first.exists() && first.extension().is_none_or(|it| it != "toml"))
    {
        return Err(Error::usage(format!("there is no task file {}", word.display()))
            .hint("a command goes after --, as in: checkrein add -- make test"));
    }
    let flags = TaskFlags {
        id: id.clone(),
        goal: goal.clone(),
        agent: agent.clone(),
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
        features: arguments.features.clone(),
        open: None,
    };
    let library = crate::cli::setup::roles::open_for_tasks(engine, &project)?;
    let drafts = match &files[..] {
        [] => vec![task::from_flags(&flags, &library)?],
        files => files.iter().map(|file| task::from_file(file, &flags, &library)).collect::<Result<_>>()?,
    };
    queue_drafts(here, &library, &drafts)
}

pub fn queue_drafts(here: &Here, library: &DefinitionLibrary, drafts: &[TaskDraft]) -> Result<Vec<Added>> {
    let engine = &here.engine;
    crate::cli::setup::roles::warn_of_untrusted(library);
    crate::cli::setup::roles::warn_of_idle_limits(engine.paths(), library);
    let added = crate::cli::setup::doctor::offering_fix(|| engine.add(library, drafts, &output::consent))?;
    for (Added { task, .. }, draft) in
        added.iter().zip(drafts).filter(|(added, _)| added.is_new && !added.task.spec.open)
    {
        if let Some(agent) = task.spec.agent.as_ref().filter(|_| draft.spec.agent.is_none()) {
            output::aside(format_args!(
                "the agent is {agent}; --agent, or default_agent in config.toml, chooses another"
            ));
        }
        draft.warnings().iter().for_each(|warning| output::aside(format_args!("warning: {warning}")));
        if task.spec.interactive {
            output::aside("it is interactive: open the console with `checkrein`, and press i to type into it");
        }
    }
    for Added { task, .. } in added.iter().filter(|added| !added.is_new) {
        output::aside(format_args!(
            "{0} was added before, and its state is {1}. To run it again: checkrein retry {0}, or give it another --id",
            task.id, task.state
        ));
    }
    if engine.controls().admission() != AdmissionState::Open
        && added.iter().any(|it| it.task.state == TaskState::Queued)
    {
        output::aside("admission is stopped, so nothing starts until `checkrein resume --all`");
    }
    Ok(added)
}
