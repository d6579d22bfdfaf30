//! Asking for another run of a task that has had its runs.

use super::submitter;
use super::target::Target;
use crate::config::file::values;
use crate::config::library::DefinitionLibrary;
use crate::config::role;
use crate::domain::agent::{ModelEndpoint, ResolvedAgent};
use crate::domain::run::{Phase, RetryRequest, Run};
use crate::domain::task::{Task, TaskState, attempts};
use crate::engine::Engine;
use crate::engine::agents::{AgentResolver, Consent, keys, route};
use crate::engine::rounds;
use crate::error::{Error, Result};
use crate::logging;

pub struct RetryOptions {
    pub message: Option<String>,
    pub is_fresh: bool,
}

/// The contract stays. The role, the agent and the key are found anew, since mending one is the usual reason to retry.
/// Gives what the developer should know of that.
pub fn retry(engine: &Engine, target: &Target, wish: RetryOptions, consent: Consent<'_>) -> Result<Option<String>> {
    let Engine { paths, store } = engine;
    let mut task = target.task.clone();
    block_reason(&task, &store.runs(task.key)?).map_or(Ok(()), Err)?;
    let message = wish.message.as_deref().map(|text| values::non_blank("the message", text)).transpose()?;
    let library = DefinitionLibrary::open(paths, &task.project);
    // Without its project's files, a role's name could mean a looser one.
    let remark = match library.project_files.warning() {
        Some(warning)
            if !library.project_files.has_trusted_version()
                && task.role.sources.values().any(|source| source.contains(".checkrein/")) =>
        {
            Some(format!("the role stays as it was, since {warning}"))
        }
        warning => {
            let earlier = std::mem::replace(&mut task.role, role::load(&library, &task.spec.role)?);
            let changed = (earlier != task.role)
                .then(|| format!("the role {} has changed, and holds as it is now", earlier.name));
            changed.or(warning)
        }
    };
    let mut env = submitter::with_environment(&task.submitter, &task.role).env;
    env.extend(
        std::mem::take(&mut task.submitter.env)
            .into_iter()
            .filter(|(name, _)| crate::policy::environment::is_allowed(name, &task.role.env)),
    );
    task.submitter.env = env;
    task.submitter.log_level = logging::requested_level();
    let found = AgentResolver { paths, library: &library, consent }.find(&task.spec, &task.role, &task.submitter)?;
    check_same_route(&task, &found.resolved_agent)?;
    let secrets = found.fit(&mut task);

    keys::queue_with(engine, |keys| {
        let runs = store.runs(task.key)?;
        block_reason(&store.task(task.key)?, &runs).map_or(Ok(()), Err)?;
        let from =
            runs.iter().rfind(|run| target.run.as_ref().is_none_or(|named| !target.is_exact || named.key == run.key));
        let from = from.map(|run| run.key).filter(|_| !wish.is_fresh);
        rounds::withdraw_sign_offs(store, &task)?;
        task.retry = Some(RetryRequest { from, message, applied: attempts::applied(&runs) });
        keys.extend(secrets.map(|secrets| (task.key, secrets)));
        store.requeue(&task).map(|()| remark)
    })
}

/// A retry from a shell that lacks the proxy's variable must not take the conversation to the public address.
fn check_same_route(task: &Task, resolved_agent: &ResolvedAgent) -> Result<()> {
    match (&task.resolved_agent.supply, &resolved_agent.supply) {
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

pub fn block_reason(task: &Task, runs: &[Run]) -> Option<Error> {
    // Where there is a `confirm`, the next run has it look again.
    let has_confirm = |name: &String| task.role.actions.get(name).is_some_and(|action| action.confirm.is_some());
    if let Some(act) =
        attempts::unknown_acts(runs).find(|act| task.state == TaskState::Unknown && !has_confirm(&act.name))
    {
        let how = format!("look, and say which with `checkrein resolve {} --happened`, or --not", act.id);
        return Some(
            Error::refused(format!("the action {} of {} may or may not have happened", act.name, task.id)).hint(how),
        );
    }
    if task.state.is_active() && runs.last().is_some_and(Run::awaits_yes) {
        return Some(
            Error::refused(format!("{} waits for your yes", task.id)).hint("see `checkrein gates`; a no sends it back"),
        );
    }
    let doing = match task.state.is_active() {
        true => task.state.name(),
        false => runs.iter().any(|run| run.phase() != Phase::Finished).then_some("being applied")?,
    };
    Some(Error::refused(format!("{} is still {doing}", task.id)).hint("wait for it, or kill it"))
}
