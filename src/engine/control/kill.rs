//! Kills runs. The kill switch uses only flag files and pid files, because the store may be locked or the disk full.

use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, kill_process_group, pidfd_send_signal};

use super::scheduler;
use crate::config::paths::Paths;
use crate::domain::run::Phase;
use crate::domain::task::TaskState;
use crate::domain::text;
use crate::engine::apply::automatic;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::wake;
use crate::engine::tasks::target::Target;
use crate::engine::workers::kill::wait_for_workers;
use crate::engine::{Engine, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::poll_fd;

/// How long to wait for killed processes to exit. A process that is stuck in the kernel dies only when it comes out.
const TIMEOUT: Duration = Duration::from_secs(10);

/// How many runs' sandboxes have exited after a kill, and how many had not when the timeout passed.
pub struct KillCounts {
    pub ended: usize,
    pub stuck: usize,
}

/// Ends every sandbox, and stops admission until `resume --all`. Returns how many runs were ended.
pub fn kill_all(paths: &Paths) -> Result<usize> {
    let switches = Switches::of(paths);
    // The kill goes ahead even if the flag file cannot be written. That error is returned at the end.
    let stopped = Switches::allocate(paths).and_then(|_| switches.stopped.set(true));
    let runs = LiveDirectory::all(paths);
    let remote: Vec<_> = runs.iter().filter(|run| run.worker_file().exists()).collect();
    // A run whose own flag cannot be raised still sees the global one, and its sandbox is ended below.
    for run in &runs {
        let _ = run.kill_flag().set(true);
    }
    remote.iter().for_each(|run| run.wake());
    let counts = end_sandboxes(&runs);
    // If this stays raised, it only keeps later runs paused until `resume --all`.
    let _ = switches.frozen.set(false);
    runs.iter().for_each(LiveDirectory::wake);
    wake::announce_change(paths);
    stopped?;
    let ended = counts.check()?;
    let all_others =
        |error: Error| error.hint("every other run is killed, and nothing starts until `checkrein resume --all`");
    wait_for_workers(&remote).map_err(all_others)?;
    Ok(ended + remote.len())
}

/// Ends a task's run, or cancels the task while it is queued.
pub fn kill(engine: &Engine, target: &Target) -> Result<()> {
    let Engine { paths, store } = engine;
    let mut target = target.clone();
    if target.task.state == TaskState::Queued && !target.is_exact {
        let is_cancelled = store.transaction(|| {
            target = target.reread(engine)?;
            if target.task.state != TaskState::Queued {
                return Ok(false);
            }
            runs::set_task_state(store, target.task.key, TaskState::Cancelled)?;
            automatic::start_due_applies(paths, store, &target.task)?;
            Ok(true)
        })?;
        if is_cancelled {
            scheduler::revive(engine)?;
            wake::announce_change(paths);
            return Ok(());
        }
    }
    let live = require_live_directory(paths, &target)?;
    live.kill_flag().set(true)?;
    let counts = end_sandboxes(std::slice::from_ref(&live));
    live.wake();
    // An operation that waits for its turn has no runner, so the scheduler must start one to record the kill.
    wake::announce_change(paths);
    counts.check()?;
    wait_for_workers(&[&live])
}

/// Returns the live directory of an unfinished run, and creates it if the runner has not started yet.
pub fn require_live_directory(paths: &Paths, target: &Target) -> Result<LiveDirectory> {
    let Some(run) = target.run.as_ref().filter(|run| run.phase() != Phase::Finished) else {
        return Err(Error::refused(format!(
            "{} is not running: its task is in the state {}",
            target.name(),
            target.task.state
        )));
    };
    let live = LiveDirectory::of(paths, run.key);
    live.create().cannot("reach the run")?;
    Ok(live)
}

/// Kills the runs' sandboxes and host commands, and waits until the processes are gone. Init is the last process of a
/// sandbox to exit.
pub fn end_sandboxes(runs: &[LiveDirectory]) -> KillCounts {
    let inits: Vec<_> = runs.iter().map(LiveDirectory::sandboxes).filter(|inits| !inits.is_empty()).collect();
    // Sending a signal fails only if the process has exited already.
    for init in inits.iter().flatten() {
        let _ = pidfd_send_signal(init, Signal::KILL);
    }
    let deadline = Instant::now() + TIMEOUT;
    for (leader, pidfd, _) in runs.iter().flat_map(LiveDirectory::host_commands).filter_map(|command| command.read()) {
        if let Some(group) = Pid::from_raw(leader.pid) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        poll_fd(pidfd, PollFlags::IN, Some(deadline.saturating_duration_since(Instant::now())));
    }
    let has_ended =
        |init| !poll_fd(init, PollFlags::IN, Some(deadline.saturating_duration_since(Instant::now()))).is_empty();
    let ended = inits.iter().filter(|inits| inits.iter().all(has_ended)).count();
    KillCounts { ended, stuck: inits.len() - ended }
}

impl KillCounts {
    /// Returns how many runs were ended, or fails if any is stuck.
    fn check(self) -> Result<usize> {
        match self.stuck {
            0 => Ok(self.ended),
            stuck => Err(Error::host(format!(
                "the processes of {} are stuck in the kernel and have not exited yet",
                text::count(stuck, "run")
            ))
            .hint("they are killed and run no more code; look for a disk or network mount that hangs")),
        }
    }
}
