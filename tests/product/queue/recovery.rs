//! Tests that tasks survive the loss of a runner or of the scheduler.

use rustix::process::Signal;

use crate::support::*;

/// Returns the pid of each scheduler of this test.
fn scheduler_pids(world: &World) -> Vec<i32> {
    processes_with(&format!("__scheduler\0{}", world.root.display())).into_iter().map(|(pid, _)| pid).collect()
}

fn a_sandbox_dies_with_its_runner_and_the_task_is_tried_again(world: &World) {
    let marker = world.marker();
    world.add(
        "lost",
        &[],
        &format!(
            "echo $CHECKREIN_RUN > partial.txt; [ $CHECKREIN_RUN = lost.2 ] || {{ setsid sleep {marker} & {HOLD_AT_GATE}; }}"
        ),
    );
    world.wait_for_gate("lost");
    world.signal_runner("lost", Signal::KILL);
    assert_eq!(world.wait("lost")["id"], "lost.2");
    assert_eq!((text(&world.latest_run("lost.1")["ending"]), processes_with(&marker)), ("lost", vec![]));
    assert_contains(world.checkrein(&["diff", "lost.1"]), "+lost.1");
    assert_eq!((world.state_of("lost"), world.json(&["gates"])), (json!("review"), json!([])));
}

fn a_runner_lost_during_the_checks_repeats_only_them(world: &World) {
    world.write("build/signal", "wait");
    world.add("resumed", &["--check", "until grep -q go build/signal; do sleep 0.02; done"], "touch x");
    let steps = |name: &str| {
        world.events("resumed").iter().filter(|event| event["kind"] == "step" && event["name"] == name).count()
    };
    eventually(|| ensure(steps("check") == 1, "the check to start"));
    world.signal_runner("resumed", Signal::KILL);
    eventually(|| ensure(steps("check") == 2, "the check to start again"));
    world.write("build/signal", "go");
    let run = world.wait("resumed");
    assert_eq!((text(&run["id"]), text(&run["verdict"]), steps("agent")), ("resumed.1", "verified", 1));
}

fn runs_outlive_the_scheduler_which_comes_back_and_leaves_when_idle(world: &World) {
    world.write_config("config.toml", "[queue]\nslots = 1");
    world.add("first", &[], HOLD_AT_GATE);
    world.add("second", &[], "true");
    world.wait_for_gate("first");
    let old = scheduler_pids(world)[0];
    signal(old, Signal::KILL);
    // The test runs no command here, so only the runner can restart the scheduler.
    eventually(|| ensure(scheduler_pids(world).iter().any(|pid| *pid != old), "a new scheduler"));
    world.approve_next_gate("first");
    assert_eq!([world.wait("first"), world.wait("second")].map(|run| run["id"].clone()), ["first.1", "second.1"]);
    eventually(|| ensure(scheduler_pids(world).is_empty(), "the scheduler to leave"));
}

fn shutdown_stops_the_scheduler_and_not_the_runs(world: &World) {
    world.write_config("config.toml", "[queue]\nslots = 1");
    world.add("live", &["--check", "true"], HOLD_AT_GATE);
    world.add("waiting", &[], "true");
    world.wait_for_gate("live");
    world.checkrein(&["shutdown"]);
    world.approve_next_gate("live");
    assert_eq!(world.wait("live")["verdict"], "verified");
    assert_eq!(scheduler_pids(world), [0; 0]);
    assert_contains(text(&world.json(&["show", "waiting"])["waiting_for"]), "shut down");
    world.checkrein(&["resume", "--all"]);
    assert_eq!(world.wait("waiting")["ending"], "done");
}

as_root_and_as_user!(
    a_sandbox_dies_with_its_runner_and_the_task_is_tried_again,
    a_runner_lost_during_the_checks_repeats_only_them,
    runs_outlive_the_scheduler_which_comes_back_and_leaves_when_idle,
    shutdown_stops_the_scheduler_and_not_the_runs,
);
