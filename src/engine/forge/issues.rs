//! Makes tasks of issues. An issue's text becomes only the goal, and everything else is the developer's choice.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use super::client::ForgeClient;
use crate::config::library::DefinitionLibrary;
use crate::config::task::{self, TaskDraft, TaskFlags, TaskNaming};
use crate::describe;
use crate::domain::forge::{ForgeCommand, Issue, IssueLink, number_in_url};
use crate::domain::task::ApplyMode;
use crate::domain::text;
use crate::engine::Engine;
use crate::engine::tasks::add::{self, AddedTask};
use crate::error::{Error, Result};

/// The longest goal. The middle of a longer discussion is left out.
const MAX_GOAL_BYTES: usize = 1 << 20;

/// Reads an issue with all of its comments.
pub fn read(forge: &ForgeClient, number: u64) -> Result<Issue> {
    let variables = [("CHECKREIN_NUMBER", number.to_string())];
    let read = || {
        let issue: Issue = forge.read_one(ForgeCommand::Issue, &variables)?;
        Ok(Issue { comments: forge.read_all(ForgeCommand::IssueComments, &variables)?, ..issue })
    };
    read().map_err(|error: Error| Error { message: format!("cannot read issue #{number}: {}", error.message), ..error })
}

/// Reads the issue that the user has named by its number or its URL.
pub fn find(engine: &Engine, project: &Path, name: &str) -> Result<Issue> {
    let name = name.trim();
    let number = name.trim_start_matches('#').parse().ok().or_else(|| number_in_url(name)).ok_or_else(|| {
        Error::usage(format!("\"{}\" names no issue", text::shorten(name, 200))).hint("give its number or its URL")
    })?;
    let forge = ForgeClient::for_user(&engine.paths, project)?;
    let home = format!("{}/{}/", forge.host, forge.repository).to_lowercase();
    if name
        .split_once("://")
        .is_some_and(|(_, rest)| !rest.to_lowercase().trim_start_matches("www.").starts_with(&home))
    {
        return Err(Error::usage(format!(
            "that issue is not in {}, this project's repository",
            home.trim_end_matches('/')
        ))
        .hint("add it in a clone of its own repository"));
    }
    let issue = read(&forge, number)?;
    if issue.is_pull_request {
        return Err(Error::usage(format!("#{number} is a pull request, and not an issue"))
            .hint("to add to it, start a task with --from and its branch"));
    }
    Ok(issue)
}

/// Builds the task for `issue`, from `flags`, an optional task file and the project's defaults.
pub fn draft(issue: &Issue, file: Option<&Path>, flags: &TaskFlags, library: &DefinitionLibrary) -> Result<TaskDraft> {
    if matches!(flags.apply, Some(ApplyMode::Auto | ApplyMode::Earned)) {
        return Err(Error::usage("a task from an issue is never applied automatically").hint("leave out --apply"));
    }
    let flags = &TaskFlags { has_issue: true, ..flags.clone() };
    let mut draft =
        file.map_or_else(|| task::from_flags(flags, library), |file| task::from_file(file, flags, library))?;
    let spec = &mut draft.spec;
    spec.goal = Some(text::abridge(&describe::forge::goal(issue, spec.goal.as_deref()), MAX_GOAL_BYTES));
    spec.issue = Some(issue.link.clone());
    if spec.apply != ApplyMode::Never {
        spec.apply = ApplyMode::Ask;
    }
    if !matches!(draft.naming, TaskNaming::Explicit(_)) {
        draft.naming = TaskNaming::FromFileName(format!("issue-{}", issue.link.number));
    }
    Ok(draft)
}

/// Queues each open issue that has `label` and no task yet, and looks again after every `interval`. `report` is called
/// with each new task, and once with each error. Only an error at the first look ends this.
pub fn watch(
    engine: &Engine,
    project: &Path,
    label: &str,
    interval: Duration,
    mut report: impl FnMut(Option<&IssueLink>, Result<&AddedTask>) -> Result<()>,
) -> Result<()> {
    let forge = ForgeClient::for_user(&engine.paths, project)?;
    let list = || forge.read_all::<IssueLink>(ForgeCommand::LabelledIssues, &[("CHECKREIN_LABEL", label.into())]);
    let mut listed = Ok(list()?);
    // The last error of each issue by its number, and that of the list itself.
    let mut reported = HashMap::<Option<u64>, String>::new();
    loop {
        let results = match &listed {
            Ok(links) => {
                reported.remove(&None);
                links.iter().map(|link| (Some(link), queue_once(engine, &forge, project, link))).collect()
            }
            Err(error) => vec![(None, Err(Error::clone(error)))],
        };
        for (link, result) in results {
            match result {
                Ok(added) => added.iter().try_for_each(|added| report(link, Ok(added)))?,
                Err(error) => {
                    if reported.insert(link.map(|link| link.number), error.message.clone()).as_ref()
                        != Some(&error.message)
                    {
                        report(link, Err(error))?;
                    }
                }
            }
        }
        std::thread::sleep(interval);
        listed = list();
    }
}

/// Queues the issue, unless the project has ever had a task for it.
fn queue_once(engine: &Engine, forge: &ForgeClient, project: &Path, link: &IssueLink) -> Result<Vec<AddedTask>> {
    let has_task = || Result::Ok(engine.store.task_for_issue(project, &link.url)?.is_some());
    if has_task()? {
        return Ok(Vec::new());
    }
    let library = DefinitionLibrary::open(&engine.paths, project);
    let draft = draft(&read(forge, link.number)?, None, &TaskFlags::default(), &library)?;
    // Another watch may have queued it in the meantime.
    let require_none = || if has_task()? { Err(Error::refused("it has a task already")) } else { Ok(()) };
    match add::add_along_with(engine, &library, &[draft], &|_| false, require_none) {
        Err(_) if has_task()? => Ok(Vec::new()),
        added => added,
    }
}
