//! Tasks that an agent proposes. A proposal waits at a gate, and is queued by whoever approves it, with their PATH and
//! keys.

use jiff::Timestamp;

use super::add;
use crate::config::file::source::TomlSource;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::task::{self, TaskDraft, TaskFlags, TaskNaming};
use crate::domain::gate::{Gate, GateAnswer, GateId, GateKind, GateRequest};
use crate::domain::run::RunKey;
use crate::domain::task::{ApplyMode, Task};
use crate::domain::text;
use crate::engine::approvals::answer::require_open;
use crate::engine::store::Store;
use crate::engine::{Engine, runs};
use crate::error::{Error, Result};

/// The most tasks that one run may propose.
const MAX_PROPOSALS_PER_RUN: usize = 100;

/// Opens a gate for a proposed task, and returns the task's id and the gate. Proposing the same text again returns the
/// same gate.
pub fn open(
    paths: &Paths,
    store: &Store,
    proposer: &Task,
    run: RunKey,
    name: &str,
    text: &str,
) -> Result<(String, GateId)> {
    let (draft, id) = parse_proposal(&DefinitionLibrary::open(paths, &proposer.project), proposer, name, text)?;
    store.transaction(|| {
        let runs = store.runs(proposer.key)?;
        let mut earlier = runs.iter().map(|run| store.gates_of(run.key)).collect::<Result<Vec<_>>>()?.concat();
        earlier.retain(|gate| {
            gate.request.kind == GateKind::Proposal && gate.answer.as_ref().is_none_or(|answer| answer.approved)
        });
        let proposed = |id: &str| earlier.iter().find(|gate| gate.request.covers == id);
        if let Some(gate) = proposed(&id).filter(|gate| gate.request.document.as_deref() == Some(text)) {
            runs::update(store, run, |run| run.observed.proposals = run.observed.proposals.max(1))?;
            return Ok((id, gate.id));
        }
        let is_known = |id: &str| Result::Ok(proposed(id).is_some() || store.task_in(&proposer.project, id)?.is_some());
        if is_known(&id)? {
            return Err(Error::refused(format!("the id \"{id}\" is taken")).hint("give this task another id"));
        }
        for predecessor in &draft.spec.after {
            if !is_known(predecessor)? {
                return Err(Error::refused(format!("it comes after \"{predecessor}\", and there is no such task"))
                    .hint("propose that first"));
            }
        }
        if runs::update(store, run, |run| run.observed.proposals += 1)?.observed.proposals > MAX_PROPOSALS_PER_RUN {
            return Err(Error::refused(format!("a run may propose {MAX_PROPOSALS_PER_RUN} tasks at most")));
        }
        let subject = format!("{id} ({}): {}", draft.role.name, text::shorten(&draft.spec.subject(), 200));
        let rule = format!("propose \"{}\" ({})", draft.role.name, proposer.role.name);
        let request = GateRequest {
            document: Some(text.into()),
            ..GateRequest::new(GateKind::Proposal, subject, rule, id.clone())
        };
        let gate = Gate::non_blocking(run, request, Timestamp::now());
        Ok((id, store.open_gate(&gate)?))
    })
}

/// Queues the tasks of `gates`, which all belong to one run, and answers the gates in the same transaction.
pub fn approve(engine: &Engine, gates: &[Gate], answer: &GateAnswer) -> Result<()> {
    let Engine { paths, store } = engine;
    let Some(first) = gates.first() else { return Ok(()) };
    let proposer = store.task(store.run(first.run)?.task)?;
    let library = DefinitionLibrary::open(paths, &proposer.project);
    let draft = |Gate { request, .. }: &Gate| {
        parse_proposal(&library, &proposer, &request.covers, request.document.as_deref().unwrap_or_default())
    };
    let drafts = gates.iter().map(|gate| draft(gate).map(|(draft, _)| draft)).collect::<Result<Vec<_>>>()?;
    let others =
        store.runs(proposer.key)?.iter().map(|run| store.gates_of(run.key)).collect::<Result<Vec<_>>>()?.concat();
    for predecessor in drafts.iter().flat_map(|draft| &draft.spec.after) {
        let proposes = |gate: &&Gate| gate.request.kind == GateKind::Proposal && gate.request.covers == *predecessor;
        let is_available =
            gates.iter().any(|gate| proposes(&gate)) || store.task_in(&proposer.project, predecessor)?.is_some();
        if is_available {
            continue;
        }
        match others.iter().rfind(proposes) {
            Some(Gate { id, answer: None, .. }) => {
                return Err(Error::refused(format!("it comes after {predecessor}, which is only proposed"))
                    .hint(format!("approve gate {id} first")));
            }
            Some(_) => {
                return Err(Error::refused(format!("it comes after {predecessor}, which was denied"))
                    .hint(format!("deny this too, or add a task {predecessor} of your own")));
            }
            None => {}
        }
    }
    let answer_gates = || {
        for gate in gates {
            require_open(store, gate.id)?;
            store.answer_gate(gate.id, answer.clone())?;
        }
        Ok(())
    };
    add::add_along_with(engine, &library, &drafts, &|_| false, answer_gates)?;
    Ok(())
}

/// Parses a proposed task file, and checks that the proposer's role may propose it. Returns the draft and its id.
fn parse_proposal(library: &DefinitionLibrary, proposer: &Task, name: &str, text: &str) -> Result<(TaskDraft, String)> {
    let role = &proposer.role;
    if role.propose.is_empty() {
        return Err(Error::refused(format!("the role {} may not propose tasks", role.name))
            .hint("say what should happen in your report's --next"));
    }
    if names_host_files(text) {
        return Err(Error::refused(
            "a proposed check cannot have `files`, which would come from the developer's machine",
        )
        .hint("remove it"));
    }
    let mut draft = task::from_source(&TomlSource::new(name, text), &TaskFlags::default(), library)?;
    let spec = &mut draft.spec;
    if !role.propose.contains(&spec.role) {
        return Err(Error::refused(format!("the role {} may not propose for the role {}", role.name, spec.role))
            .hint(format!("choose from: {}", role.propose.join(", "))));
    }
    if spec.every.is_some() || !draft.candidates.is_empty() || !matches!(spec.apply, ApplyMode::Ask | ApplyMode::Never)
    {
        return Err(Error::refused("a proposed task runs once, and is never applied automatically")
            .hint("remove `every`, `best_of` and `apply`"));
    }
    if spec.command.is_none() && spec.agent.is_none() {
        spec.agent = proposer.spec.agent.clone();
        if spec.provider.is_none() && spec.agent.is_some() {
            spec.provider = proposer.spec.provider.clone();
        }
    }
    let (TaskNaming::Explicit(id) | TaskNaming::FromFileName(id) | TaskNaming::Generated(id)) = draft.naming.clone();
    Ok((TaskDraft { naming: TaskNaming::Explicit(id.clone()), ..draft }, id))
}

/// Returns whether a task file has a check with `files`. This is tested before the file is loaded, because even the
/// error about a missing directory would tell the agent something about the host.
fn names_host_files(text: &str) -> bool {
    // A file that is not TOML is refused when it is loaded.
    let Ok(file) = TomlSource::new("", text).parse::<toml::Table>() else { return false };
    let checks = file.get("check").and_then(toml::Value::as_array);
    checks.into_iter().flatten().any(|check| check.get("files").is_some())
}
