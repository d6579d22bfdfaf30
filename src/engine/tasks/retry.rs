//! Queues another run of a task that has finished.

use super::submitter;
use super::target::Target;
use crate::config::file::values;
use crate::config::library::DefinitionLibrary;
use crate::config::settings::Settings;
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
use crate::error::{Error, ErrorKind, Result};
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
    /// Whether the user takes the work over in the agent's own interface. A task that is running is stopped for that.
    pub is_takeover: bool,
    /// The worker to which the task moves, or `local`.
    pub on: Option<String>,
}

/// Queues the task again. A retry keeps the task's goal and checks. The role, the agent and the key are loaded again,
/// because fixing one of them is the usual reason to retry. Returns any remarks for the user.
pub fn retry(engine: &Engine, target: &Target, options: RetryOptions, consent: Consent<'_>) -> Result<Option<String>> {
    let Engine { paths, store } = engine;
    let mut task = target.task.clone();
    let refusal = if options.is_takeover { takeover_refusal } else { retry_refusal };
    if let Some(error) = refusal(&task, &store.runs(task.key)?) {
        return Err(error);
    }
    task.spec.set_taken_over(options.is_takeover);
    if let Some(name) = &options.on {
        task.spec.on = Settings::load(paths)?.chosen_worker(name)?;
        task.scheduling.worker = task.spec.on.clone();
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
    // The task is stopped only now that the new run is known to have an agent and a key.
    if options.is_takeover {
        stop(engine, task.key)?;
    }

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
        // The stored spec is read again, because `verify --check` may have changed it meanwhile.
        let mut spec = store.task(task.key)?.spec;
        spec.set_taken_over(options.is_takeover);
        spec.on = task.spec.on.clone();
        store.set_spec(task.key, &spec)?;
        task.scheduling.is_open = spec.open;
        store.requeue(&task)?;
        Ok((!remarks.is_empty()).then(|| remarks.join("; ")))
    })
}

/// Ends the task's run, or takes it out of the queue, and waits until its change and its conversation are stored.
fn stop(engine: &Engine, task: TaskKey) -> Result<()> {
    let mut killed = None;
    engine.wait_until(|_| {
        let target = engine.latest(task)?;
        if !target.task.state.is_active() {
            return Ok(Some(()));
        }
        let current = Some((target.task.state, target.run.as_ref().map(|run| run.key)));
        // A kill is refused if the run has just ended by itself.
        if std::mem::replace(&mut killed, current) != current
            && let Err(error) = engine.kill(&target)
            && error.kind != ErrorKind::Refused
        {
            return Err(error);
        }
        Ok(None)
    })
}

/// Returns why the user cannot take the task over in its agent's own interface, or `None` if they can.
pub fn takeover_refusal(task: &Task, runs: &[Run]) -> Option<Error> {
    let why = match task.resolved_agent.definition() {
        None => "it runs a command, and not an agent",
        Some(agent) if agent.arguments(true).is_none() => "its agent has no interactive mode",
        _ if task.spec.is_long() => "a long task works in rounds",
        _ if task.scheduling.reviews.is_some() => "it reviews another task",
        _ if task.state.is_active() && task.spec.interactive => {
            let hint = format!("`checkrein attach {}` gives it your terminal", task.id);
            return Some(Error::refused(format!("{} is interactive already", task.id)).hint(hint));
        }
        _ if task.state.is_active() => return None,
        _ => return retry_refusal(task, runs),
    };
    Some(Error::refused(format!("{} cannot be taken over: {why}", task.id)))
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
