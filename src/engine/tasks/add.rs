//! Adds tasks to the queue. Either all of the given tasks are added, or none.

use std::io::Read;
use std::path::Path;

use jiff::Timestamp;

use super::submitter;
use crate::config::file::values::{self, MAX_NAME_LEN};
use crate::config::library::DefinitionLibrary;
use crate::config::settings::Settings;
use crate::config::task::{TaskDraft, TaskNaming};
use crate::config::{answers, project, toolchains};
use crate::domain::queue::{QueueEntry, SchedulingInfo};
use crate::domain::round::features::{self, FeatureList};
use crate::domain::task::{Submitter, Task, TaskKey, TaskSpec, TaskState};
use crate::engine::agents::keys::{self, TaskSecrets};
use crate::engine::agents::{AgentLookup, AgentResolver, Consent};
use crate::engine::forge::client;
use crate::engine::ipc::keys::Secrets;
use crate::engine::ipc::spawn;
use crate::engine::ipc::switches::Switches;
use crate::engine::setup::doctor;
use crate::engine::store::Store;
use crate::engine::{Engine, candidates};
use crate::error::{Error, Result};
use crate::workspace::git::history::GitHistory;

/// A task that `add` has queued, or has found to exist already.
pub struct AddedTask {
    pub task: Task,
    /// False if an identical task existed already.
    pub is_new: bool,
}

/// Validates the drafts, resolves their agents, and queues them.
pub fn add(
    engine: &Engine,
    library: &DefinitionLibrary,
    drafts: &[TaskDraft],
    consent: Consent<'_>,
) -> Result<Vec<AddedTask>> {
    add_along_with(engine, library, drafts, consent, || Ok(()))
}

/// Does the same as [`add`], and also runs `also` in the transaction that stores the tasks.
pub fn add_along_with(
    engine: &Engine,
    library: &DefinitionLibrary,
    drafts: &[TaskDraft],
    consent: Consent<'_>,
    also: impl FnOnce() -> Result<()>,
) -> Result<Vec<AddedTask>> {
    let Engine { paths, store } = engine;
    let project = &library.project;
    project::check_usable(project, std::env::var_os("HOME").as_deref().map(Path::new), paths)?;
    library.project_files.require_trusted_version()?;
    // Anything that would stop the task later is reported now, while the user is watching.
    let settings = Settings::load(paths)?;
    let toolchains = toolchains::load_all(library)?;
    for draft in drafts {
        answers::load(paths, project, &draft.role.name)?;
        draft.spec.on.as_ref().map(|name| settings.worker(name)).transpose()?;
        // Another commit, or a predecessor's change, may have a directory that the working tree lacks.
        let TaskSpec { dir, from, after, .. } = &draft.spec;
        if from.is_none() && after.is_empty() && !project.join(dir).is_dir() {
            return Err(Error::usage(format!("the project has no directory {dir}"))
                .hint(format!("`dir` is a path from the project's root, {}", project.display())));
        }
    }
    let mut expanded = Vec::new();
    for draft in drafts {
        expanded.extend(candidates::expand(store, project, draft, &expanded)?);
    }
    Switches::allocate(paths)?;
    if drafts.iter().any(|draft| draft.spec.on.is_none()) {
        doctor::require_sandbox(paths, &settings)?;
    }

    // The scheduler starts while git's settings are read. If that fails, queueing the tasks starts it.
    let (identity, scheduler_hold) = std::thread::scope(|scope| {
        let starting = std::thread::Builder::new()
            .name("start-scheduler".into())
            .spawn_scoped(scope, || spawn::expect_work(paths));
        (submitter::for_project(project), starting.ok().and_then(|thread| thread.join().ok()))
    });
    let mut identity = identity?;
    let forge_secrets = client::capture_environment(library, &mut identity)?;
    let resolver = AgentResolver { paths, library, consent };
    let mut ready = Vec::new();
    for mut draft in expanded {
        let submitter = submitter::with_environment(&identity, &draft.role, &toolchains);
        if draft.spec.command.is_none() && draft.spec.agent.is_none() {
            // A worker may have an agent although this machine lacks it.
            let is_remote = draft.spec.on.is_some();
            draft.spec.agent = Some(match settings.load_default_agent(library)? {
                Some((name, _)) if is_remote => name,
                _ => resolver.default_agent(&submitter).map_err(|error| {
                    if is_remote {
                        error.hint("to use one that only the worker has, name it, or set default_agent")
                    } else {
                        error
                    }
                })?,
            });
        }
        if let Some(name) = &draft.spec.from {
            GitHistory::open(project, &submitter)?.require_commit(name)?;
        }
        if let Some(name) = &draft.spec.features
            && let Some(bytes) = read_feature_list(&project.join(name))
        {
            FeatureList::parse(&bytes).map_err(|why| {
                Error::usage(format!("{name} {why}")).hint("fix it, or remove it to have one written")
            })?;
        }
        if draft.spec.open
            && let TaskNaming::Generated(name) = &mut draft.naming
        {
            *name = values::slug(&draft.spec.subject());
        }
        // A task that exists already needs no key, so an error from this lookup is reported only if the task is new.
        ready.push((resolver.find(&draft.spec, &draft.role, &submitter), draft, submitter));
    }
    let added = keys::queue_with_keys(engine, |keys| {
        also()?;
        let mut added = Vec::new();
        for (lookup, draft, submitter) in ready {
            added.push(insert(store, project, draft, submitter, lookup, &forge_secrets, keys)?);
        }
        link_predecessors(store, &mut added)?;
        candidates::link(store, &mut added.iter_mut().map(|added| &mut added.task).collect::<Vec<_>>())?;
        Ok(added)
    })?;
    drop(scheduler_hold);
    Ok(added)
}

fn read_feature_list(path: &Path) -> Option<Vec<u8>> {
    // This is only an early check. The run reads the list from its base, and reports a file that it cannot read.
    if !path.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(features::MAX_LIST_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn numbered(name: &str, number: u32) -> String {
    format!("{name:.room$}-{number}", room = MAX_NAME_LEN - 8)
}

/// Returns an unused id of the form `name-N`, with N at least `first`. Thousands of tasks may have had this name, so
/// the search takes growing strides and then bisects. An id that the user chose can therefore make it skip a free one.
pub fn unused_id(store: &Store, project: &Path, name: &str, first: u32) -> Result<String> {
    let is_taken = |number| store.has_task(project, &numbered(name, number));
    let mut low = first;
    let mut free = first;
    let mut stride = 1;
    while is_taken(free)? {
        low = free + 1;
        free += stride;
        stride = (stride * 2).min(1024);
    }
    while low < free {
        let middle = low.midpoint(free);
        if is_taken(middle)? { low = middle + 1 } else { free = middle }
    }
    Ok(numbered(name, free))
}

/// Stores one task under a free id and adds its secrets to `keys`, or returns the identical task that exists already.
fn insert(
    store: &Store,
    project: &Path,
    draft: TaskDraft,
    mut submitter: Submitter,
    lookup: Result<AgentLookup>,
    forge_secrets: &Secrets,
    keys: &mut TaskSecrets,
) -> Result<AddedTask> {
    let TaskDraft { naming, spec, role, .. } = draft;
    let (TaskNaming::Explicit(name) | TaskNaming::FromFileName(name) | TaskNaming::Generated(name)) = &naming;
    let mut id = name.clone();
    for number in 2.. {
        let Some(task) = store.task_in(project, &id)? else { break };
        match &naming {
            TaskNaming::Explicit(_) | TaskNaming::FromFileName(_) if task.spec == spec => {
                return Ok(AddedTask { task, is_new: false });
            }
            TaskNaming::Explicit(_) => {
                return Err(Error::refused(format!(
                    "this project already has a task \"{id}\", and it is a different one"
                ))
                .hint("a task never changes once it is added: give this one another id, in the file or with --id"));
            }
            TaskNaming::FromFileName(_) => id = numbered(name, number),
            TaskNaming::Generated(_) => id = unused_id(store, project, name, number)?,
        }
    }
    let lookup = lookup?;
    if let Some(agent) = lookup.resolved_agent.definition() {
        for pattern in &agent.scratch {
            submitter.git_excludes += &format!("\n{pattern}\n");
        }
    }
    let scheduling = SchedulingInfo {
        project: project.into(),
        role: role.name.clone(),
        agent: spec.agent.clone(),
        worker: spec.on.clone(),
        claims: spec.claims.clone(),
        every: spec.every,
        is_open: spec.open,
        ..SchedulingInfo::default()
    };
    let mut task = Task {
        key: TaskKey::default(),
        id,
        project: project.into(),
        state: TaskState::Queued,
        added_at: Timestamp::now(),
        spec,
        role,
        submitter,
        resolved_agent: Default::default(),
        scheduling,
        retry: None,
    };
    let mut secrets = lookup.assign_to(&mut task);
    secrets.extend(forge_secrets.clone());
    task.key = store.insert_task(&task)?;
    if !secrets.is_empty() {
        keys.push((task.key, secrets));
    }
    Ok(AddedTask { task, is_new: true })
}

/// Resolves the `after` ids of each new task, and refuses cycles. A predecessor may be one of the new tasks, in any
/// order.
fn link_predecessors(store: &Store, added: &mut [AddedTask]) -> Result<()> {
    for AddedTask { task, .. } in added.iter_mut().filter(|added| added.is_new && !added.task.spec.after.is_empty()) {
        for id in &task.spec.after {
            let unknown =
                || Error::usage(format!("{} comes after \"{id}\", and this project has no such task", task.id));
            let Some(predecessor) = store.task_in(&task.project, id)? else {
                return Err(unknown().suggest(id, &store.task_ids()?).hint("add that first, or both in one command"));
            };
            if predecessor.scheduling.every.is_some() {
                return Err(Error::usage(format!("{} cannot come after {id}, which repeats", task.id))
                    .hint("name one of the tasks that it has queued"));
            }
            if predecessor.key == task.key
                || store.ancestors(&predecessor)?.iter().any(|earlier| earlier.key == task.key)
            {
                let cycle = if predecessor.key == task.key {
                    "itself".into()
                } else {
                    format!("{id}, which comes after {}", task.id)
                };
                return Err(Error::usage(format!("{} comes after {cycle}: a cycle", task.id))
                    .hint("take one of them out of `after`"));
            }
            task.scheduling.after.push(predecessor.key);
        }
        store.set_scheduling(task.key, &task.scheduling)?;
    }
    Ok(())
}

/// Queues the next copy of a repeating task, and returns its key.
pub fn queue_from_template(store: &Store, template: &QueueEntry, now: Timestamp) -> Result<TaskKey> {
    let mut task = store.task(template.key)?;
    task.id = unused_id(store, &task.project, &template.id, template.tries + 1)?;
    task.spec.every = None;
    task.scheduling.every = None;
    task.scheduling.template = Some(template.key);
    task.added_at = now;
    store.count_repetition(template.key, now)?;
    store.insert_task(&task)
}
