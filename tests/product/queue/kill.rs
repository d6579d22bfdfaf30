//! Tests `kill`, `pause` and `resume`, for one task and for all of them.

use rustix::process::Signal;

use crate::support::*;

/// Returns a script that makes a partial change, and starts 61 processes that ignore TERM and HUP in separate sessions.
fn stubborn(marker: &str) -> String {
    format!(
        "trap '' TERM HUP INT; echo partial >> notes.txt
         for n in $(seq 20); do setsid sh -c 'sleep {marker} & (setsid sleep {marker} &); exec sleep {marker}' & done
         echo dug in; exec sleep {marker}"
    )
}

/// Waits until exactly `count` processes run `sleep` with the marker.
fn wait_for_sleepers(marker: &str, count: usize) {
    let sleeping = || processes_with(&format!("sleep\0{marker}")).len();
    eventually(|| ensure(sleeping() == count, format!("{count} processes, not {}", sleeping())));
}

fn kill_all_leaves_no_process_and_keeps_the_evidence_and_the_partial_change(world: &World) {
    let marker = world.marker();
    world.add("one", &[], &stubborn(&marker));
    world.add("two", &[], &stubborn(&marker));
    wait_for_sleepers(&marker, 122);

    assert_contains(world.checkrein(&["kill", "--all"]), "killed 2 runs");

    assert_eq!(processes_with(&marker), []);
    for id in ["one", "two"] {
        let run = world.wait(id);
        assert_eq!(
            (text(&run["ending"]), text(&run["stage"]), world.state_of(id)),
            ("killed", "candidate", json!("cancelled"))
        );
        assert_contains(world.checkrein(&["diff", id]), "+partial");
        assert_contains(world.checkrein(&["log", id]), "dug in");
        assert_eq!(world.events(id).iter().filter(|event| event["argv"][0] == "setsid").count(), 40);
    }
    world.add("later", &[], "true");
    assert_contains(text(&world.json(&["show", "later"])["waiting_for"]), "kill switch");
    world.checkrein(&["apply", "one", "--force"]);
    assert_eq!(world.state_of("later"), "queued");
    world.checkrein(&["resume", "--all"]);
    assert_eq!(world.wait("later")["ending"], "done");
}

fn kill_all_needs_neither_the_store_nor_the_runner(world: &World) {
    let marker = world.marker();
    world.add("stuck", &[], &stubborn(&marker));
    wait_for_sleepers(&marker, 61);
    let runner = world.latest_run("stuck")["runner_pid"].as_i64().unwrap() as i32;
    let store = rusqlite::Connection::open(world.state.join("checkrein.db")).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    signal(runner, Signal::STOP);

    let killed = world.try_checkrein(&["kill", "--all"]);
    let left = processes_with(&marker);

    signal(runner, Signal::CONT);
    drop(store);
    assert_eq!((killed.code, left), (0, vec![]));
    assert_eq!(world.wait("stuck")["ending"], "killed");
}

fn kill_ends_one_task_wherever_it_is(world: &World) {
    let marker = world.marker();
    world.write_config("config.toml", "[queue]\nslots = 3");
    world.add("at-gate", &[], HOLD_AT_GATE);
    world.add("checking", &["--check", &format!("exec sleep {marker}")], "touch x");
    world.add("bystander", &[], HOLD_AT_GATE);
    world.add("queued", &[], "true");
    world.wait_for_gate("at-gate");
    wait_for_sleepers(&marker, 1);
    for id in ["queued", "at-gate", "checking"] {
        world.checkrein(&["kill", id]);
        assert_eq!((world.wait(id)["verdict"].clone(), world.state_of(id)), (Value::Null, json!("cancelled")));
    }
    assert_eq!((processes_with(&marker), world.latest_run("queued")), (vec![], Value::Null));
    assert_contains(world.expect_failure(1, &["kill", "at-gate"]), "not running");
    world.approve_next_gate("bystander");
    assert_eq!((text(&world.wait("bystander")["ending"]), world.json(&["gates"])), ("done", json!([])));
}

fn pause_stops_every_process_and_a_held_command_survives_it(world: &World) {
    let marker = world.marker();
    world.add("pausing", &[], &format!("setsid sleep {marker} & git push 2>&1 | grep -c 'not now'"));
    let (gate, _) = world.wait_for_gate("pausing");
    wait_for_sleepers(&marker, 1);
    let all_are = |state: char| {
        eventually(|| {
            let processes = processes_with(&marker);
            let is_reached = !processes.is_empty() && processes.iter().all(|(_, actual)| *actual == state);
            if is_reached { Ok(()) } else { Err(format!("the state {state} in {processes:?}")) }
        });
    };
    for (pause, resume) in [(["pause", "pausing"], ["resume", "pausing"]), (["pause", "--all"], ["resume", "--all"])] {
        world.checkrein(&pause);
        all_are('T');
        assert_contains(text(&world.json(&["show", "pausing"])["waiting_for"]), "paused");
        world.checkrein(&resume);
        all_are('S');
    }
    world.checkrein(&["pause", "pausing"]);
    all_are('T');
    world.checkrein(&["deny", &gate, "--reason", "not now"]);
    world.checkrein(&["resume", "pausing"]);
    assert_eq!((text(&world.wait("pausing")["ending"]), world.checkrein(&["log", "pausing"])), ("done", "1\n".into()));
    assert_eq!(processes_with(&marker), [], "what the agent leaves running ends with it");
}

as_root_and_as_user!(
    kill_all_leaves_no_process_and_keeps_the_evidence_and_the_partial_change,
    kill_all_needs_neither_the_store_nor_the_runner,
    kill_ends_one_task_wherever_it_is,
    pause_stops_every_process_and_a_held_command_survives_it,
);
