//! Tests choosing a worker, its slots, and what the user is told when it cannot be used.

use super::ON;
use crate::support::worker::FakeWorker;
use crate::support::*;

as_root_and_as_user!(
    a_worker_has_slots_of_its_own,
    a_worker_that_cannot_be_used_says_why,
    mistakes_in_the_config_are_named
);

fn a_worker_has_slots_of_its_own(world: &World) {
    let _worker = FakeWorker::start(world, "slots = 2\n[workers.spare]\nssh = 'spare'\n[queue]\nslots = 1");
    world.write(".checkrein/project.toml", "on = 'box'");
    world.checkrein(&["trust", "--yes"]);
    for number in 0..12 {
        world.add(&format!("near-{number}"), &["--on", "local"], HOLD_AT_GATE);
    }
    for id in ["one", "two", "three"] {
        world.add(id, &[], HOLD_AT_GATE);
    }
    for id in ["near-0", "one", "two"] {
        world.wait_for_gate(id);
    }
    world.wait_until_waiting_for("three", "a free slot for the worker box (2 of 2 in use)");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("one").press("3").see("1 of 1").see("2 of 2").see("connected, with 2 runs").see("no runs");
    world.approve_next_gate("one");
    world.wait_for_gate("three");
    assert_contains(world.checkrein(&["kill", "--all"]), "killed 3 runs");
    world.wait("three");
    world.wait("two");
}

fn a_worker_that_cannot_be_used_says_why(world: &World) {
    let worker = FakeWorker::start(world, "");
    let report = world.checkrein(&["doctor", "--on", "box"]);
    for part in ["✓ connection", "✓ filter", "✓ overlay", "Tasks can run on box."] {
        assert_contains(&report, part);
    }
    worker.wait_until_idle();

    worker.set_offline(true);
    world.add("offline", &["--on", "box", "--check", "test -e made"], "touch made");
    world.wait_until_waiting_for("offline", "contact with its worker box: ssh: connect to host box port 22: No route");
    let doctor = world.try_checkrein(&["doctor", "--on", "box", "--json"]);
    assert!(doctor.code == 3 && doctor.stdout.contains("No route to host"), "{doctor:?}");
    worker.set_offline(false);
    assert_eq!(world.wait("offline")["verdict"], "verified");

    // An apply does not wait, and a task can leave its worker.
    worker.set_offline(true);
    world.write("notes.txt", "mine\n");
    assert_contains(world.expect_failure(1, &["apply", "offline"]), "--on local");
    world.checkrein(&["verify", "offline", "--on", "local"]);
    assert_eq!(world.latest_run("offline")["worker"], Value::Null);
    worker.set_offline(false);
    world.checkrein(&["retry", "offline", "--on", "box"]);
    assert_eq!(world.wait("offline")["worker"], "box");

    world.shell("cd ~/../worker/bin; rm checkrein; printf '#!/bin/sh\necho Linux riscv64' > uname; chmod +x uname");
    let reason = world.run("foreign", &ON, "true")["reason"].clone();
    assert_contains(text(&reason), "it is Linux riscv64");
    assert_contains(text(&reason), "install checkrein");
    world.shell("rm -r ~/../worker/.cache; touch ~/../worker/.cache");
    assert_contains(text(&world.run("unwritable", &ON, "true")["reason"]), "on the worker box: mkdir");
}

fn mistakes_in_the_config_are_named(world: &World) {
    assert_contains(world.expect_failure(2, &["add", "--on", "box", "--", "true"]), "add [workers.box] to config.toml");
    for (table, message) in [
        ("[workers.box]", "either `ssh` or `kubernetes`"),
        ("[workers.local]\nssh = 'a'", "stands for this machine"),
        ("[workers.box]\nssh = '-p 22 a'", "not a destination"),
        ("[workers.box]\nssh = []", "not a destination"),
        ("[workers.box]\nssh = 'a'\ndir = '~/'", "a directory of its own"),
        ("[workers.box]\nssh = 'a'\nslots = 0", "from 1 to 1000"),
        ("[workers.box]\nkubernetes = {}", "need an image"),
    ] {
        world.write_config("config.toml", table);
        assert_contains(world.expect_failure(2, &["doctor", "--on", "box"]), message);
    }
    world.write_config("config.toml", "[workers.box]\nkubernetes.image = 'a'");
    world.export("PATH", &world.home.display().to_string());
    assert_contains(world.try_checkrein(&["doctor", "--on", "box"]).stdout, "cannot start kubectl");
}
