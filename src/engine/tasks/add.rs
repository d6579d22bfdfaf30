//! Queueing tasks: all that were given, or none.

use std::io::Read;
use std::path::Path;

use jiff::Timestamp;

use super::submitter;
use crate::config::file::values::{self, MAX_NAME_LEN};
use crate::config::library::DefinitionLibrary;
use crate::config::settings::Settings;
use crate::config::task::{TaskDraft, TaskNaming};
use crate::config::{answers, project};
use crate::domain::queue::{QueueEntry, SchedulingInfo};
use crate::domain::round::features::{self, FeatureList};
use crate::domain::task::{Submitter, Task, TaskKey, TaskState};
use crate::engine::Engine;
use crate::engine::agents::keys::{self, Keys};
use crate::engine::agents::{AgentLookup, AgentResolver, Consent};
use crate::engine::ipc::spawn;
use crate::engine::ipc::switches::Switches;
use crate::engine::setup::doctor;
use crate::engine::store::Store;
use crate::error::{Error, Result};
use crate::workspace::git::history::GitHistory;

pub struct Added {
    pub task: Task,
    /// False when the same task was there already.
    pub is_new: bool,
}

pub fn add(
    engine: &Engine,
    library: &DefinitionLibrary,
    drafts: &[TaskDraft],
    consent: Consent<'_>,
) -> Result<Vec<Added>> {
    add_along_with(engine, library, drafts, consent, || Ok(()))
}

/// `also` is written to the store in the same step.
pub fn add_along_with(
    engine: &Engine,
    library: &DefinitionLibrary,
    drafts: &[TaskDraft],
    consent: Consent<'_>,
    also: impl FnOnce() -> Result<()>,
) -> Result<Vec<Added>> {
    let (Engine { paths, store }, project) = (engine, &library.project);
    project::check_usable(project, std::env::var_os("HOME").as_deref().map(Path::new), paths)?;
    library.project_files.require_trusted_version()?;
    // Whatever would stop the task later is reported now, to someone who is looking.
    let settings = Settings::load(paths)?;
    drafts.iter().try_for_each(|draft| answers::load(paths, project, &draft.role.name).map(drop))?;
    Switches::allocate(paths)?;
    doctor::require_sandbox(paths, &settings)?;

    let (identity, expecting) = std::thread::scope(|scope| {
        let starting = std::thread::Builder::new()
            .name("start-scheduler".into())
            .spawn_scoped(scope, || spawn::expect_work(paths));
        (submitter::identity(project), starting.ok().and_then(|thread| thread.join().ok()))
    });
    let identity = identity?;
    let finder = AgentResolver { paths, library, consent };
    let mut ready = Vec::new();
    for draft in drafts {
        let (mut draft, submitter) = (draft.clone(), submitter::with_environment(&identity, &draft.role));
        if draft.spec.command.is_none() && draft.spec.agent.is_none() {
            draft.spec.agent = Some(finder.default_agent(&submitter)?);
        }
        if let Some(name) = &draft.spec.from {
            GitHistory::open(project, &submitter)?.require_commit(name)?;
        }
        if let Some((name, bytes)) =
            draft.spec.features.iter().find_map(|name| Some((name, read_plain(&project.join(name))?)))
        {
            FeatureList::parse(&bytes).map_err(|why| {
                Error::usage(format!("{name} {why}")).hint("mend it, or remove it to have one written")
            })?;
        }
        if let (TaskNaming::Generated(name), true) = (&mut draft.naming, draft.spec.open) {
            *name = values::slug(&draft.spec.subject());
        }
        // A task that is there already needs no key, so this may yet come to nothing.
        ready.push((finder.find(&draft.spec, &draft.role, &submitter), draft, submitter));
    }
    keys::queue_with(engine, |keys| {
        also()?;
        let mut added = Vec::new();
        for (found, draft, submitter) in ready {
            added.push(insert(store, project, draft, submitter, found, keys)?);
        }
        link(store, &mut added).map(|()| added)
    })
    .inspect(|_| drop(expecting))
}

fn read_plain(path: &Path) -> Option<Vec<u8>> {
    // This is only an early check. The run reads the list from its base, and reports a file that it cannot read.
    let (file, mut bytes) = (std::fs::File::open(Some(path).filter(|path| path.is_file())?).ok()?, Vec::new());
    file.take(features::LARGEST as u64 + 1).read_to_end(&mut bytes).ok().map(|_| bytes)
}

fn numbered(name: &str, number: u32) -> String {
    format!("{name:.room$}-{number}", room = MAX_NAME_LEN - 8)
}

/// `name` with a number from `first` on. It strides and then halves, since thousands of tasks may have had this name.
/// So an id that was given by hand can make it pass over a free one.
pub fn unused_id(store: &Store, project: &Path, name: &str, first: u32) -> Result<String> {
    let is_taken = |number| store.has_task(project, &numbered(name, number));
    let (mut low, mut free, mut stride) = (first, first, 1);
    while is_taken(free)? {
        (low, free, stride) = (free + 1, free + stride, (stride * 2).min(1024));
    }
    while low < free {
        let middle = low.midpoint(free);
        if is_taken(middle)? { low = middle + 1 } else { free = middle }
    }
    Ok(numbered(name, free))
}

fn insert(
    store: &Store,
    project: &Path,
    draft: TaskDraft,
    mut submitter: Submitter,
    found: Result<AgentLookup>,
    keys: &mut Keys,
) -> Result<Added> {
    let TaskDraft { naming, spec, role } = draft;
    let (TaskNaming::Explicit(name) | TaskNaming::FromFileName(name) | TaskNaming::Generated(name)) = &naming;
    let mut id = name.clone();
    for number in 2.. {
        let Some(task) = store.task_in(project, &id)? else { break };
        match &naming {
            TaskNaming::Explicit(_) | TaskNaming::FromFileName(_) if task.spec == spec => {
                return Ok(Added { task, is_new: false });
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
    let found = found?;
    for pattern in found.resolved_agent.definition().iter().flat_map(|agent| &agent.scratch) {
        submitter.git_excludes += &format!("\n{pattern}\n");
    }
    let scheduling = SchedulingInfo {
        project: project.into(),
        role: role.name.clone(),
        agent: spec.agent.clone(),
        claims: spec.claims.clone(),
        every: spec.every,
        is_open: spec.open,
        ..SchedulingInfo::default()
    };
    let (project, state, added_at, resolved_agent) =
        (project.into(), TaskState::Queued, Timestamp::now(), Default::default());
    let mut task = Task {
        key: TaskKey::default(),
        id,
        project,
        state,
        added_at,
        spec,
        role,
        submitter,
        resolved_agent,
        scheduling,
        retry: None,
    };
    let secrets = found.fit(&mut task);
    task.key = store.insert_task(&task)?;
    keys.extend(secrets.map(|secrets| (task.key, secrets)));
    Ok(Added { task, is_new: true })
}

/// Finds the tasks that each new one comes after. They may be among the new ones, in any order.
fn link(store: &Store, added: &mut [Added]) -> Result<()> {
    for Added { task, .. } in added.iter_mut().filter(|added| added.is_new && !added.task.spec.after.is_empty()) {
        for id in &task.spec.after {
            let unknown =
                || Error::usage(format!("{} comes after \"{id}\", and this project has no such task", task.id));
            let Some(before) = store.task_in(&task.project, id)? else {
                return Err(unknown().suggest(id, &store.task_ids()?).hint("add that first, or both in one command"));
            };
            if before.scheduling.every.is_some() {
                return Err(Error::usage(format!("{} cannot come after {id}, which repeats", task.id))
                    .hint("name one of its turns"));
            }
            if before.key == task.key || store.ancestors(&before)?.iter().any(|earlier| earlier.key == task.key) {
                let circle = if before.key == task.key {
                    "itself".into()
                } else {
                    format!("{id}, which comes after {}", task.id)
                };
                return Err(Error::usage(format!("{} comes after {circle}: a cycle", task.id))
                    .hint("take one of them out of `after`"));
            }
            task.scheduling.after.push(before.key);
        }
        store.set_ticket(task.key, &task.scheduling)?;
    }
    Ok(())
}

/// Queues the next ordinary task of a template.
pub fn take_turn(store: &Store, template: &QueueEntry, now: Timestamp) -> Result<TaskKey> {
    let mut task = store.task(template.key)?;
    task.id = unused_id(store, &task.project, &template.id, template.tries + 1)?;
    (task.spec.every, task.scheduling.every, task.scheduling.template, task.added_at) =
        (None, None, Some(template.key), now);
    store.count_turn(template.key, now).and_then(|()| store.insert_task(&task))
}
