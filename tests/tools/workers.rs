//! Tests a worker behind a real sshd, as another user who cannot read the project.

use crate::support::worker::{SshWorker, assert_whole_task_works};
use crate::support::*;

as_root_and_as_user!(a_task_runs_on_a_worker_that_has_no_checkrein_yet);

fn a_task_runs_on_a_worker_that_has_no_checkrein_yet(world: &World) {
    let worker = SshWorker::start(world, "/usr/bin");
    assert_contains(world.checkrein(&["doctor", "--on", "box"]), "Tasks can run on box.");
    assert_whole_task_works(world, worker.home.to_str().unwrap());
    assert_eq!(worker.shell(world, "ls .cache/checkrein/bin | wc -l"), "1\n");

    // That is more connections at once than sshd lets begin.
    let ids: Vec<_> = (0..15).map(|number| format!("many-{number}")).collect();
    world.checkrein(&["pause", "--all"]);
    ids.iter().for_each(|id| world.add(id, &["--on", "box"], "true"));
    world.checkrein(&["resume", "--all"]);
    for id in &ids {
        let run = world.wait(id);
        assert_eq!((text(&run["id"]), text(&run["ending"])), (&*format!("{id}.1"), "done"), "{run:#}");
    }
    worker.wait_until_idle();
}
