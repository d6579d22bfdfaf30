//! Reads the data for the Claims and Roles views, for a comparison of runs, and for the new-task form.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::config::library::DefinitionLibrary;
use crate::config::task::{self, TaskFlags};
use crate::config::{agent, answers, role};
use crate::domain::change::Change;
use crate::domain::gate::RememberedAnswer;
use crate::domain::role::Role;
use crate::domain::run::{Run, RunKey};
use crate::domain::task::Task;
use crate::engine::{AgentResolver, Engine, HeldClaim, init, plain_submitter};
use crate::error::Result;
use crate::policy::queue::admission::QueueSnapshot;
use crate::workspace::toolchains::detect;

/// The data of the Claims view.
pub struct ClaimsData {
    pub claims: Vec<HeldClaim>,
    pub queue: QueueSnapshot,
}

/// The data of the Roles view.
pub struct RolesData {
    pub project: PathBuf,
    /// Each role by name, or the error from reading it.
    pub all: Vec<(String, Result<RoleWithAnswers>)>,
    /// How often each rule has decided a request in the project's recent runs.
    pub rule_counts: HashMap<String, u32>,
}

/// A role, with the answers that are saved for it.
pub type RoleWithAnswers = (Role, Vec<RememberedAnswer>);

/// One of the two runs in a comparison.
pub struct ComparedRun {
    pub task: Task,
    pub run: Run,
    pub change: Change,
}

/// The choices that the new-task form offers. The first of each list is the default.
#[derive(Default)]
pub struct FormOptions {
    pub agents: Vec<String>,
    pub roles: Vec<String>,
    /// The suggested check, which is empty if the project's defaults have checks.
    pub suggested_check: String,
    /// The checks in the project's defaults.
    pub inherited_checks: Vec<String>,
}

pub fn claims_data(engine: &Engine) -> Result<ClaimsData> {
    Ok(ClaimsData { claims: engine.claims()?, queue: engine.queue_snapshot()? })
}

pub fn roles_data(engine: &Engine, project: PathBuf) -> Result<RolesData> {
    let paths = engine.paths();
    let library = DefinitionLibrary::open(paths, &project);
    let load = |name: &str| Ok((role::load(&library, name)?, answers::load(paths, &project, name)?));
    let all = library.names(&role::ROLES).into_iter().map(|name| (name.clone(), load(&name))).collect();
    Ok(RolesData { all, rule_counts: engine.rule_counts(&project)?, project })
}

pub fn compared_run(engine: &Engine, key: RunKey) -> Result<ComparedRun> {
    let run = engine.run(key)?;
    Ok(ComparedRun { task: engine.task(run.task)?, change: engine.stored_change(key)?, run })
}

pub fn form_options(engine: &Engine, project: PathBuf) -> FormOptions {
    let paths = engine.paths();
    let library = DefinitionLibrary::open(paths, &project);
    let submitter = plain_submitter();
    let resolver = AgentResolver { paths, library: &library, consent: &|_| false };
    // A dummy task shows the project's defaults. An error is ignored here, because adding the real task reports it.
    let defaults = task::from_flags(&TaskFlags { goal: Some("any".into()), ..TaskFlags::default() }, &library)
        .map(|draft| draft.spec)
        .ok();
    let mut agents = library.names(&agent::AGENTS);
    let mut roles = library.names(&role::ROLES);
    let default_agent =
        defaults.as_ref().and_then(|spec| spec.agent.clone()).or_else(|| resolver.default_agent(&submitter).ok());
    agents.retain(|name| {
        resolver.installed(name, &submitter).is_ok_and(|installed| {
            name != agent::BUILTIN_AGENT || resolver.default_endpoint(&installed, &submitter).is_ok()
        })
    });
    // The default agent comes first and the built-in agent last, because `false` sorts before `true`.
    agents.sort_by_key(|name| (Some(name) != default_agent.as_ref(), name == agent::BUILTIN_AGENT));
    roles.sort_by_key(|name| name != defaults.as_ref().map_or(role::DEFAULT, |spec| &spec.role));
    let inherited: Vec<_> = match defaults {
        Some(spec) => spec.checks.into_iter().map(|check| check.run).collect(),
        None => Vec::new(),
    };
    // The form has no setup, so a command that needs a new virtual environment would fail.
    let mut toolchains = init::detect_toolchains(&library);
    toolchains.retain(|toolchain| toolchain.name != "pip");
    let tests = detect::joined_tests(&toolchains).unwrap_or_default();
    FormOptions {
        agents,
        roles,
        suggested_check: if inherited.is_empty() { tests } else { String::new() },
        inherited_checks: inherited,
    }
}
