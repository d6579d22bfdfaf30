//! Tests that `kill` takes effect while checkrein itself is busy or waiting on the host.
//!
//! Each test holds the run in its phase for good, so the run ends only if the kill is noticed there.

use std::fs::File;
use std::process::Stdio;

use crate::agents::fake_agent;
use crate::apply::working_tree::LISTING;
use crate::support::stall::StalledWrite;
use crate::support::*;

as_root_and_as_user!(
    while_the_source_is_copied,
    while_a_helper_on_the_host_hangs,
    while_an_apply_waits_for_another,
    while_an_apply_writes,
    the_scheduler_does_not_wait_for_an_apply_that_it_gives_up,
);

/// Kills the task, and asserts that its run has ended. `kill` itself waits a few seconds for the end to be recorded.
#[track_caller]
fn assert_is_killed(world: &World, id: &str) {
    world.checkrein(&["kill", id]);
    assert_eq!((text(&world.latest_run(id)["ending"]), world.state_of(id)), ("killed", json!("cancelled")));
}

/// Takes the lock of the only project below `directory` of the state directory.
fn hold_lock(world: &World, directory: &str) -> File {
    let project = std::fs::read_dir(world.state.join(directory)).unwrap().next().unwrap().unwrap().path();
    let lock = File::open(project.join("lock")).unwrap();
    lock.lock().unwrap();
    lock
}

fn while_the_source_is_copied(world: &World) {
    world.run("first", &[], "true");
    let other_copy = hold_lock(world, "bases");
    world.add("waiting", &[], "true");
    world.wait_for_activity("waiting", "copying the source");
    assert_is_killed(world, "waiting");
    drop(other_copy);

    // The file is sparse but its copy is not, so copying it takes a while.
    world.shell("truncate -s 3G large");
    world.add("copying", &[], "true");
    let copy = format!("find {}/bases -name large -size +1M", world.state.display());
    eventually(|| ensure(!world.shell(&copy).is_empty(), "the copy to begin"));
    assert_is_killed(world, "copying");
    assert_eq!(world.shell(&format!("find {}/bases -name large -size +2900M || true", world.state.display())), "");
    eventually(|| ensure(world.shell(&format!("{copy} || true")).is_empty(), "the partial copy to be removed"));
}

fn while_a_helper_on_the_host_hangs(world: &World) {
    let marker = world.marker();
    let wait_for_sleep = || eventually(|| processes_with(&format!("sleep\0{marker}")).pop().ok_or("the helper".into()));
    let model = fake_agent::install(world, []);
    model.configure(world, &format!("key_command = 'sleep {marker}'"));
    fake_agent::add(world, "key", "");
    wait_for_sleep();
    assert_is_killed(world, "key");

    world.shell(&format!(
        "echo 'notes.txt filter=slow' > .gitattributes; git add -A; git commit -qm Filter
         echo more >> notes.txt; git config filter.slow.smudge 'sleep {marker}'"
    ));
    world.add("checkout", &["--from", "HEAD"], "true");
    wait_for_sleep();
    assert_is_killed(world, "checkout");
    eventually(|| ensure(processes_with(&marker).is_empty(), "the helpers to end"));
}

fn while_an_apply_waits_for_another(world: &World) {
    world.run("work", &[], "touch new");
    world.shell("$CHECKREIN apply work; $CHECKREIN undo work");
    let _other_apply = hold_lock(world, "applies");
    for kill in [&["kill", "work"][..], &["kill", "--all"]] {
        let mut apply = world.command(&world.program);
        let mut apply = apply.args(["apply", "work"]).stderr(Stdio::piped()).spawn().unwrap();
        world.wait_for_activity("work", "waiting for another apply");
        world.checkrein(kill);
        eventually(|| apply.try_wait().unwrap().ok_or("the apply to end".into()));
        let output = CommandOutput::from(apply.wait_with_output().unwrap());
        assert!(
            output.code == 1 && output.stderr.contains("killed it") && !world.project.join("new").exists(),
            "{output:?}"
        );
    }
}

fn while_an_apply_writes(world: &World) {
    world.write("many/110", "old\n");
    world.run("work", &[], "rm notes.txt; for number in $(seq 100 3000); do echo $number > many/$number; done");
    let before = world.shell(LISTING);
    let stalled = StalledWrite::start(world, "110\n", &["apply", "work"]).continue_to(world, "many/110");
    world.checkrein(&["kill", "work"]);
    let output = stalled.finish();
    assert_eq!((output.code, world.shell(LISTING), world.state_of("work")), (1, before, json!("review")), "{output:?}");
}

fn the_scheduler_does_not_wait_for_an_apply_that_it_gives_up(world: &World) {
    world.run("work", &[], "touch new");
    world.shell("$CHECKREIN apply work; $CHECKREIN undo work");
    let other_apply = hold_lock(world, "applies");
    let mut apply = world.command(&world.program).args(["apply", "work"]).stderr(Stdio::null()).spawn().unwrap();
    let mut last = Value::Null;
    for _ in 0..4 {
        last = eventually(|| {
            let pid = world.wait_for_activity("work", "waiting for another apply")["runner_pid"].clone();
            if pid.is_i64() && pid != last { Ok(pid) } else { Err("another runner".into()) }
        });
        world.signal_runner("work", rustix::process::Signal::KILL);
    }
    for id in ["next", "after"] {
        world.add(id, &[], "true");
        world.checkrein(&["wait", id, "--timeout", "30s"]);
    }
    drop(other_apply);
    assert_eq!(apply.wait().unwrap().code(), Some(1));
}
