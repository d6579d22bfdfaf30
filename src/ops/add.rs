//! Queueing tasks: all that were given, or none.

use std::path::Path;

use super::{Context, doctor, submitter};
use crate::config::settings::Settings;
use crate::config::task::{Draft, Naming};
use crate::config::values::LONGEST_NAME;
use crate::config::{answers, project};
use crate::domain::task::{Submitter, Task};
use crate::error::{Error, Result};
use crate::ipc::flag::Switches;
use crate::ipc::spawn;

pub struct Added {
    pub task: Task,
    /// False when the same task was there already.
    pub is_new: bool,
}

pub fn add(context: &Context, project: &Path, drafts: &[Draft]) -> Result<Vec<Added>> {
    let places = &context.places;
    project::check_usable(project, std::env::var_os("HOME").as_deref().map(Path::new), places)?;
    // Whatever would stop the task later is reported now, to someone who is looking.
    let settings = Settings::load(places)?;
    drafts.iter().try_for_each(|draft| answers::load(places, project, &draft.role.name).map(drop))?;
    Switches::allocate(places)?;
    doctor::require_sandbox(places, &settings)?;

    let identity = submitter::identity(project);
    let insert_one =
        |draft: &Draft| insert(context, project, draft, &submitter::with_environment(&identity, &draft.role));
    let added = context.store.atomically(|| drafts.iter().map(insert_one).collect())?;
    spawn::ensure_scheduler(places)?;
    Ok(added)
}

fn insert(context: &Context, project: &Path, draft: &Draft, submitter: &Submitter) -> Result<Added> {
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
    let task = context.store.insert_task(project, &id, &draft.contract, &draft.role, submitter)?;
    Ok(Added { task, is_new: true })
}
