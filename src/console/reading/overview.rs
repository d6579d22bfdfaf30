//! What the views beside the tasks show, and what the form offers.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::config::library::DefinitionLibrary;
use crate::config::task::{self, TaskFlags};
use crate::config::{agent, answers, role, toolchains};
use crate::domain::change::Change;
use crate::domain::gate::GateStatus;
use crate::domain::role::Role;
use crate::domain::run::{Run, RunKey};
use crate::domain::task::Task;
use crate::engine::{AgentResolver, Claim, Engine, plain_submitter};
use crate::error::Result;
use crate::policy::queue::admission::QueueSnapshot;

pub struct Holdings {
    pub claims: Vec<Claim>,
    pub scene: QueueSnapshot,
}

pub struct Roles {
    pub project: PathBuf,
    pub all: Vec<(String, Result<Answered>)>,
    pub firings: HashMap<String, u32>,
}

/// A role, with the answers that are saved for it.
pub type Answered = (Role, Vec<GateStatus>);

/// One of two runs that are compared.
pub struct Side {
    pub task: Task,
    pub run: Run,
    pub change: Change,
}

/// The first of each list is the usual choice.
#[derive(Default)]
pub struct Offer {
    pub agents: Vec<String>,
    pub roles: Vec<String>,
    pub check: String,
    /// What the project's own defaults check.
    pub inherited: Vec<String>,
}

pub fn holdings(engine: &Engine) -> Result<Holdings> {
    Ok(Holdings { claims: engine.claims()?, scene: engine.queue_snapshot()? })
}

pub fn roles(engine: &Engine, project: PathBuf) -> Result<Roles> {
    let paths = engine.paths();
    let library = DefinitionLibrary::open(paths, &project);
    let load = |name: &str| Ok((role::load(&library, name)?, answers::load(paths, &project, name)?));
    let all = library.names(&role::ROLES).into_iter().map(|name| (name.clone(), load(&name))).collect();
    Ok(Roles { all, firings: engine.rule_counts(&project)?, project })
}

pub fn side(engine: &Engine, key: RunKey) -> Result<Side> {
    let run = engine.run(key)?;
    Ok(Side { task: engine.task(run.task)?, change: engine.stored_change(key)?, run })
}

pub fn offer(engine: &Engine, project: PathBuf) -> Offer {
    let paths = engine.paths();
    let (library, shell) = (DefinitionLibrary::open(paths, &project), plain_submitter());
    let finder = AgentResolver { paths, library: &library, consent: &|_| false };
    // This only fills the form in. Adding the task reports what is wrong with the defaults.
    let usual = task::from_flags(&TaskFlags { goal: Some("any".into()), ..TaskFlags::default() }, &library)
        .map(|draft| draft.spec)
        .ok();
    let (mut agents, mut roles) = (library.names(&agent::AGENTS), library.names(&role::ROLES));
    let agent = usual.as_ref().and_then(|spec| spec.agent.clone()).or_else(|| finder.default_agent(&shell).ok());
    agents.retain(|name| {
        finder
            .installed(name, &shell)
            .is_ok_and(|it| name != agent::BUILTIN_AGENT || finder.supply_unasked(&it, &shell).is_ok())
    });
    agents.sort_by_key(|name| (Some(name) != agent.as_ref(), name == agent::BUILTIN_AGENT));
    roles.sort_by_key(|name| name != usual.as_ref().map_or(role::DEFAULT, |spec| &spec.role));
    let inherited: Vec<_> = usual.into_iter().flat_map(|spec| spec.checks).map(|check| check.run).collect();
    let tests: Vec<_> = toolchains::detect(&project)
        .into_iter()
        .filter(|habit| habit.tool != "pip" || project.join(".venv").exists())
        .filter_map(|habit| habit.test)
        .collect();
    Offer { agents, roles, check: if inherited.is_empty() { tests.join(" && ") } else { String::new() }, inherited }
}
