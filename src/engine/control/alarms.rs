//! Works out which alarms are raised. Nothing is remembered between calls, so an alarm clears itself and needs no
//! scheduler.

use jiff::Timestamp;

use crate::config::settings::Settings;
use crate::domain::alarm::Alarm;
use crate::domain::run::Run;
use crate::domain::task::{TaskKey, TaskState};
use crate::engine::Engine;
use crate::engine::agents::keys;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::spawn;
use crate::engine::ipc::switches::Switches;
use crate::engine::scheduler::snapshot;
use crate::error::Result;
use crate::policy::queue::guards::AlarmInputs;

/// How many of the latest finished runs are searched for repeated failures.
const RECENT_RUN_COUNT: u32 = 50;

/// Returns the raised alarms, and the time at which another will be raised if nothing changes. `scheduler_error` says
/// why the scheduler could not be started, if it could not.
pub fn read(
    engine: &Engine,
    settings: &Settings,
    missing_keys: Vec<(TaskKey, String)>,
    scheduler_error: Option<String>,
) -> Result<(Vec<Alarm>, Option<Timestamp>)> {
    let Engine { paths, store } = engine;
    let switches = Switches::of(paths);
    let id_of = |task| Result::Ok(store.id_and_state(task)?.map(|(id, _)| id).unwrap_or_default());
    let with_task_ids =
        |runs: Vec<Run>| runs.into_iter().map(|run| Ok((id_of(run.task)?, run))).collect::<Result<Vec<_>>>();
    let waiting_since = |state| {
        let mut tasks: Vec<_> = store.queue_entries(state)?.into_iter().map(|entry| (entry.id, entry.since)).collect();
        tasks.sort_by_key(|(_, since)| *since);
        Result::Ok(tasks)
    };
    let inputs = store.read_transaction(|| {
        let queue = snapshot::read(engine, settings, missing_keys)?;
        let mut working = store.unfinished_runs()?;
        let has_work = !queue.queued.is_empty() || !working.is_empty();
        let shutdown_problem = (switches.shut_down.is_raised() && has_work)
            .then(|| "the scheduler is shut down with work left; run `checkrein resume --all`".into());
        working.retain(|run| run.is_live() && !LiveDirectory::of(paths, run.key).pause_flag().is_raised());
        let gates = store.open_gates()?.into_iter().map(|gate| Ok((id_of(store.run(gate.run)?.task)?, gate)));
        Ok(AlarmInputs {
            queue,
            working: with_task_ids(working)?,
            finished: with_task_ids(store.last_finished_runs(RECENT_RUN_COUNT)?)?,
            gates: gates.collect::<Result<_>>()?,
            reviews: waiting_since(TaskState::Review)?,
            unknown_actions: waiting_since(TaskState::Unknown)?,
            scheduler_since: std::fs::metadata(spawn::scheduler_lock(paths))
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|time| time.try_into().ok()),
            scheduler_problem: scheduler_error.or(shutdown_problem),
        })
    })?;
    Ok(settings.guards.alarms(&inputs))
}

/// Returns the alarms for a command or a console, after restarting the scheduler and resending its API keys if
/// possible.
pub fn revive_and_read(engine: &Engine) -> Result<(Vec<Alarm>, Option<Timestamp>)> {
    let failure = super::scheduler::revive(engine).err().map(|error| error.one_line());
    let settings = Settings::load_or_stop_admission(&engine.paths);
    let missing_keys = keys::offer_missing(engine);
    read(engine, &settings, missing_keys, failure)
}
