//! The alarms that are on now. They are worked out from the facts each time, so they clear themselves, and need no scheduler.

use jiff::Timestamp;

use crate::config::settings::Settings;
use crate::domain::alarm::Alarm;
use crate::domain::run::Run;
use crate::domain::task::{TaskKey, TaskState};
use crate::engine::Engine;
use crate::engine::ipc::live::LiveRun;
use crate::engine::ipc::spawn;
use crate::engine::ipc::switches::Switches;
use crate::engine::scheduler::snapshot;
use crate::error::Result;
use crate::policy::queue::guards::AlarmInputs;

/// How far back failures are compared.
const LAST_RUNS: u32 = 50;

/// With the moment at which time alone would set off another. `scheduler` is why it could not be started, if so.
pub fn read(
    engine: &Engine,
    settings: &Settings,
    keyless: Vec<(TaskKey, String)>,
    scheduler: Option<String>,
) -> Result<(Vec<Alarm>, Option<Timestamp>)> {
    let (Engine { paths, store }, switches) = (engine, Switches::of(&engine.paths));
    let id_of = |task| Result::Ok(store.id_and_state(task)?.map(|(id, _)| id).unwrap_or_default());
    let named = |runs: Vec<Run>| runs.into_iter().map(|run| Ok((id_of(run.task)?, run))).collect::<Result<Vec<_>>>();
    let since = |state| {
        let mut tasks: Vec<_> = store.entries(state)?.into_iter().map(|entry| (entry.id, entry.since)).collect();
        tasks.sort_by_key(|(_, since)| *since);
        Result::Ok(tasks)
    };
    let facts = store.snapshot(|| {
        let (scene, mut working) = (snapshot::read(engine, settings, keyless)?, store.unfinished_runs()?);
        let is_missed = switches.shut_down.is_raised() && !(scene.queued.is_empty() && working.is_empty());
        working.retain(|run| run.is_live() && !LiveRun::of(paths, run.key).pause().is_raised());
        let gates = store.open_gates()?.into_iter().map(|gate| Ok((id_of(store.run(gate.run)?.task)?, gate)));
        Ok(AlarmInputs {
            queue: scene,
            working: named(working)?,
            finished: named(store.last_finished_runs(LAST_RUNS)?)?,
            gates: gates.collect::<Result<_>>()?,
            reviews: since(TaskState::Review)?,
            unknown: since(TaskState::Unknown)?,
            scheduler_since: std::fs::metadata(spawn::scheduler_lock(paths))
                .and_then(|about| about.modified())
                .ok()
                .and_then(|time| time.try_into().ok()),
            scheduler_problem: scheduler.or(is_missed
                .then(|| "the scheduler is shut down, with work in hand, until `checkrein resume --all`".into())),
        })
    })?;
    Ok(settings.guards.alarms(&facts))
}

/// For a command or a console, which also bring back the scheduler and its keys if they can.
pub fn now(engine: &Engine) -> Result<(Vec<Alarm>, Option<Timestamp>)> {
    let failure = super::scheduler::revive(engine).err().map(|error| error.one_line());
    read(engine, &Settings::load_or_stop_admission(&engine.paths), crate::engine::agents::keys::offer(engine), failure)
}
