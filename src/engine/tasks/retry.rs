//! Queues another run of a task that has finished.

use super::submitter;
use super::target::Target;
use crate::config::file::values;
use crate::config::library::DefinitionLibrary;
use crate::config::{role, toolchains};
use crate::domain::agent::{ModelEndpoint, ResolvedAgent};
use crate::domain::forge::Feedback;
use crate::domain::run::{LandOptions, Phase, RetryRequest, Run};
use crate::domain::task::{Task, TaskKey, TaskState, attempts};
use crate::engine::agents::{AgentResolver, Consent, keys, route};
use crate::engine::branches::remote::UserSession;
use crate::engine::branches::tip::BranchTips;
use crate::engine::forge::{client, pull_requests};
use crate::engine::{Engine, rounds};
use crate::error::{Error, Result};
use crate::logging;
use crate::policy::environment;
use crate::workspace::git::history::GitHistory;

/// The options of a retry. `message` is passed on to the agent, with the user's comments on the change.
#[derive(Default)]
pub struct RetryOptions {
    pub message: Option<String>,
    /// Whether to start without the change and the conversation of the earlier run.
    pub is_fresh: bool,
    /// For `land --retry`: how the change is to land, and the tasks that go first.
    pub landing: Option<(LandOptions, Vec<TaskKey>)>,
    /// Whether the agent gets the unresolved comments and the failed jobs of the task's pull request.
    pub with_feedback: bool,
    /// Whether git and ssh may ask for a password on the terminal, when the task's branch is fetched.
    pub may_prompt: bool,
}

/// Queues the task again. A retry keeps the task's goal and checks. The role, the agent and the key are loaded again,
/// because fixing one of them is the usual reason to retry. Returns any remarks for the user.
pub fn retry(engine: &Engine, target: &Target, options: RetryOptions, consent: Consent<'_>) -> Result<Option<String>> {
    let Engine { paths, store } = engine;
    let mut task = target.task.clone();
    if let Some(error) = retry_refusal(&task, &store.runs(task.key)?) {
        return Err(error);
    }
    let message = options.message.as_deref().map(|text| values::non_blank("the message", text)).transpose()?;
    let library = DefinitionLibrary::open(paths, &task.project);
    let earlier_variables = task.role.env.clone();
    // Without the project's own files, the role's name could refer to a more permissive role.
    let remark = match library.project_files.warning() {
        Some(warning)
            if !library.project_files.has_trusted_version()
                && task.role.sources.values().any(|source| source.contains(".checkrein/")) =>
        {
            Some(format!("the role stays as it was, since {warning}"))
        }
        warning => {
            let earlier = std::mem::replace(&mut task.role, role::load(&library, &task.spec.role)?);
            let changed = (earlier != task.role).then(|| {
                format!("the role \"{}\" changed since the last run; this run uses the new version", earlier.name)
            });
            changed.or(warning)
        }
    };
    let mut env = submitter::with_environment(&task.submitter, &task.role, &toolchains::load_all(&library)?).env;
    env.extend(
        std::mem::take(&mut task.submitter.env)
            .into_iter()
            .filter(|(name, _)| environment::survives_role_change(name, &earlier_variables, &task.role.env)),
    );
    task.submitter.env = env;
    task.submitter.log_level = logging::requested_level();
    let lookup = AgentResolver { paths, library: &library, consent }.find(&task.spec, &task.role, &task.submitter)?;
    check_same_route(&task, &lookup.resolved_agent)?;
    let mut secrets = lookup.assign_to(&mut task);
    secrets.extend(client::capture_environment(&library, &mut task.submitter)?);
    let mut remarks = Vec::from_iter(remark);
    let feedback = update_branch(engine, target, &options, &mut remarks)?;

    keys::queue_with_keys(engine, |keys| {
        let runs = store.runs(task.key)?;
        if let Some(error) = retry_refusal(&store.task(task.key)?, &runs) {
            return Err(error);
        }
        let from = match &target.run {
            _ if options.is_fresh => None,
            Some(named) if target.is_exact => runs.iter().rfind(|run| run.key == named.key),
            _ => runs.last(),
        };
        rounds::close_approval_gates(store, &task)?;
        let reviewed = if target.is_exact {
            runs.iter().find(|run| Some(run.key) == target.run.as_ref().map(|named| named.key))
        } else {
            runs.last()
        };
        let message = reviewed.map(Run::draft_review).cloned().unwrap_or_default().retry_message(message);
        let (landing, behind) = options.landing.unzip();
        task.scheduling.behind = behind.unwrap_or_default();
        let applied = attempts::count_confirmed(&runs);
        task.retry = Some(RetryRequest { from: from.map(|run| run.key), message, applied, landing, feedback });
        if !secrets.is_empty() {
            keys.push((task.key, secrets));
        }
        store.requeue(&task)?;
        Ok((!remarks.is_empty()).then(|| remarks.join("; ")))
    })
}

/// Fetches the branch that the retry starts from, if it has been pushed. Returns its feedback if that is wanted.
fn update_branch(
    engine: &Engine,
    Target { task, run, is_exact }: &Target,
    options: &RetryOptions,
    remarks: &mut Vec<String>,
) -> Result<Option<Feedback>> {
    let runs = engine.store.runs(task.key)?;
    let from = run.as_ref().filter(|_| *is_exact).or(runs.last()).filter(|_| !options.is_fresh);
    let Some(branch) = from.and_then(|from| attempts::branch_of_lineage(from, &runs)) else {
        let hint = format!("`checkrein apply {} --branch NAME --pull-request` makes both", task.id);
        let error = Error::refused(format!("{} has no branch, and so no pull request", task.id)).hint(hint);
        return if options.with_feedback { Err(error) } else { Ok(None) };
    };
    let fetch = || {
        let history = GitHistory::open(&task.project, &task.submitter)?;
        if options.with_feedback || BranchTips::read(&history, &engine.store, task, &branch.name)?.remote.is_some() {
            UserSession { task, may_prompt: options.may_prompt }.fetch(&history, &engine.store, &branch.name)?;
        }
        Result::Ok(())
    };
    if let Err(error) = fetch() {
        remarks
            .push(format!("the branch {} was not fetched, and may have newer commits: {}", branch.name, error.message));
    }
    if !options.with_feedback {
        return Ok(None);
    }
    let (feedback, headline) = pull_requests::feedback(&engine.paths, task, &runs, branch)?;
    remarks.push(format!("the agent gets the feedback: {headline}"));
    Ok(Some(feedback))
}

/// Refuses a retry if the task has used another model address, such as a company's proxy, and this shell no longer
/// names it. The conversation would otherwise go to the provider's public address.
fn check_same_route(task: &Task, resolved_agent: &ResolvedAgent) -> Result<()> {
    match (&task.resolved_agent.endpoint, &resolved_agent.endpoint) {
        (Some(ModelEndpoint { url: Some(url), .. }), Some(ModelEndpoint { url: None, provider, api, .. }))
            if *url != route::public_url(*api) =>
        {
            Err(Error::usage(format!("{} has used {url}, and nothing names that address any more", task.id))
                .hint(format!("export {}, or set url under [providers.{provider}] in config.toml", api.url_variable()))
                .hint(format!(
                    "to use the public address after all, write url = \"{}\" there",
                    route::public_url(*api)
                )))
        }
        _ => Ok(()),
    }
}

/// Returns why the task cannot be retried now, or `None` if it can.
pub fn retry_refusal(task: &Task, runs: &[Run]) -> Option<Error> {
    // An action that has a `confirm` command is no obstacle, because the next run checks it again.
    let has_confirm = |name: &String| task.role.actions.get(name).is_some_and(|action| action.confirm.is_some());
    if let Some(action) =
        attempts::unknown_actions(runs).find(|action| task.state == TaskState::Unknown && !has_confirm(&action.name))
    {
        let hint = format!("find out, and then run `checkrein resolve {} --happened`, or --not", action.id);
        return Some(
            Error::refused(format!("the action {} of {} may or may not have happened", action.name, task.id))
                .hint(hint),
        );
    }
    if task.state.is_active() && runs.last().is_some_and(Run::awaits_approval) {
        return Some(
            Error::refused(format!("{} waits for your approval", task.id))
                .hint("see `checkrein gates`; denying it sends the round back"),
        );
    }
    let activity = if task.state.is_active() {
        task.state.name()
    } else if runs.iter().any(|run| run.phase() != Phase::Finished && !run.is_cross_testing()) {
        "being applied"
    } else {
        return None;
    };
    Some(Error::refused(format!("{} is still {activity}", task.id)).hint("wait for it, or kill it"))
}
