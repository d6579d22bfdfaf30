//! Queueing tasks: all that were given, or none.

use std::path::Path;

use super::engine::{Consent, Finder, Found};
use super::keys::{self, Keys};
use super::{Context, doctor, submitter};
use crate::config::library::Library;
use crate::config::settings::Settings;
use crate::config::task::{Draft, Naming};
use crate::config::values::LONGEST_NAME;
use crate::config::{answers, project};
use crate::domain::task::{Submitter, Task};
use crate::error::{Error, Result};
use crate::ipc::flag::Switches;

pub struct Added {
    pub task: Task,
    /// False when the same task was there already.
    pub is_new: bool,
}

pub fn add(context: &Context, library: &Library, drafts: &[Draft], consent: Consent<'_>) -> Result<Vec<Added>> {
    let (places, project) = (&context.places, &library.project);
    project::check_usable(project, std::env::var_os("HOME").as_deref().map(Path::new), places)?;
    // Whatever would stop the task later is reported now, to someone who is looking.
    let settings = Settings::load(places)?;
    drafts.iter().try_for_each(|draft| answers::load(places, project, &draft.role.name).map(drop))?;
    Switches::allocate(places)?;
    doctor::require_sandbox(places, &settings)?;

    let (identity, finder) = (submitter::identity(project), Finder { places, library, consent });
    let mut ready = Vec::new();
    for draft in drafts {
        let (mut draft, submitter) = (draft.clone(), submitter::with_environment(&identity, &draft.role));
        if draft.contract.command.is_none() && draft.contract.agent.is_none() {
            draft.contract.agent = Some(finder.default_agent(&submitter)?);
        }
        // A task that is there already needs no key, so this may yet come to nothing.
        ready.push((finder.find(&draft.contract, &draft.role, &submitter), draft, submitter));
    }
    keys::queue_with(context, |keys| {
        ready
            .into_iter()
            .map(|(found, draft, submitter)| insert(context, project, &draft, submitter, found, keys))
            .collect()
    })
}

fn insert(
    context: &Context,
    project: &Path,
    draft: &Draft,
    mut submitter: Submitter,
    found: Result<Found>,
    keys: &mut Keys,
) -> Result<Added> {
    let (Naming::Given(name) | Naming::AfterFile(name) | Naming::Fresh(name)) = &draft.naming;
    let mut id = name.clone();
    for number in 2.. {
        let Some(task) = context.store.tasks_named(&id)?.into_iter().find(|task| task.project == project) else {
            break;
        };
        match &draft.naming {
            Naming::Given(_) | Naming::AfterFile(_) if task.contract == draft.contract => {
                return Ok(Added { task, is_new: false });
            }
            Naming::Given(_) => {
                return Err(Error::refused(format!(
                    "this project already has a task \"{id}\", and it is a different one"
                ))
                .hint("a task never changes once it is added: give this one another id, in the file or with --id"));
            }
            _ => id = format!("{name:.room$}-{number}", room = LONGEST_NAME - 8),
        }
    }
    let Found { engine, key } = found?;
    submitter::keep_out(&mut submitter, key.as_ref());
    for pattern in engine.definition().iter().flat_map(|agent| &agent.scratch) {
        submitter.git_excludes += &format!("\n{pattern}\n");
    }
    let task = context.store.insert_task(project, &id, &draft.contract, &draft.role, &submitter, &engine)?;
    keys.extend(key.map(|key| (task.key, key)));
    Ok(Added { task, is_new: true })
}
