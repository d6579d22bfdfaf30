//! Tests what happens when the connection to a worker is cut, or a process at either end dies.

use rustix::process::Signal;

use super::{ON, on_box};
use crate::support::worker::FakeWorker;
use crate::support::*;

as_root_and_as_user!(
    random_cuts_lose_nothing_and_repeat_nothing,
    a_run_is_frozen_without_contact_and_goes_on_afterwards,
    a_kill_during_a_cut_takes_effect_on_reconnection_or_at_the_lease,
    a_lost_run_continues_from_its_saved_change_and_never_runs_twice,
);

const SHORT_LEASE: &str = "[queue]\nlease = '3s'\nbackoff = '1ms'";

/// Returns the states of the test's `sleep` processes.
fn sleepers(world: &World) -> Vec<char> {
    processes_with(&format!("sleep\0{}", world.marker())).into_iter().map(|(_, state)| state).collect()
}

fn start_sleeper(world: &World, id: &str) {
    world.add(id, &ON, &format!("sleep {}", world.marker()));
    eventually(|| ensure(sleepers(world).contains(&'S'), "the sleep"));
}

/// `CHECKREIN_TEST_SEED` chooses other moments.
fn random_cuts_lose_nothing_and_repeat_nothing(world: &World) {
    let seed: u64 = std::env::var("CHECKREIN_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let worker = FakeWorker::start(world, "");
    let first_cut = seed * 100_000;
    world.write(worker.home.join("seed"), first_cut.to_string());
    let action = "[actions.count]\nrun = 'echo $ARG_N >> ~/counted'\nargs.n = '[0-9]+'\napproval = 'allow'";
    world.write_config("roles/coder.toml", action);
    let script = format!(
        "for n in $(seq 30); do /bin/echo line $n; echo $n > file-$n; checkrein agent act count n=$n >/dev/null || exit; done
         {HOLD_AT_GATE}; head -c 50000 /dev/urandom > noise; cksum < noise > sum"
    );
    world.add("cut", &on_box(&["--check", "cksum < noise | cmp - sum"]), &script);
    world.approve_next_gate("cut");
    let run = world.wait("cut");
    assert_eq!(
        (text(&run["id"]), text(&run["verdict"]), changed_paths(&run).len()),
        ("cut.1", "verified", 32),
        "{run:#}"
    );

    let numbered = |prefix: &str| (1..=30).map(|number| format!("{prefix}{number}\n")).collect::<String>();
    assert_eq!(world.checkrein(&["log", "cut"]), numbered("line "));
    assert_eq!(world.read(world.home.join("counted")), numbered(""));
    let commands = world.events_of("cut", "command");
    let echoes = commands.iter().filter(|command| command["argv"][0] == "/bin/echo");
    assert_eq!(echoes.map(|command| format!("{}\n", text(&command["argv"][2]))).collect::<String>(), numbered(""));
    assert_eq!(world.gates_opened("cut").len(), 1);
    world.checkrein(&["audit"]);
    let cuts = world.read(worker.home.join("seed")).parse::<u64>().unwrap() - first_cut;
    assert!(cuts >= 5, "there were only {cuts} cuts");
}

fn a_run_is_frozen_without_contact_and_goes_on_afterwards(world: &World) {
    let worker = FakeWorker::start(world, SHORT_LEASE);
    let script = format!("sleep {} & {HOLD_AT_GATE}; echo after > made", world.marker());
    world.add("held", &ON, &script);
    let gate = world.wait_for_gate("held").0;
    worker.set_offline(true);
    Terminal::checkrein(world, &[]).see("held").press("3").see("1 of 1 run waiting for contact");
    eventually(|| ensure(sleepers(world) == ['T'], "the frozen sleep"));
    assert_eq!(world.wait_for_gate("held").0, gate);
    Terminal::checkrein(world, &[]).see("held").press("K").see("except on box").press(ESCAPE).see_gone("FROZEN");
    assert_contains(world.try_checkrein(&["pause", "held"]).stderr, "the worker box (1 run) is out of contact");
    world.checkrein(&["resume", "held"]);
    assert_contains(world.expect_failure(1, &["sync", "held"]), "the worker box is out of reach");

    world.checkrein(&["approve", &gate]);
    worker.set_offline(false);
    let run = world.wait("held");
    assert_eq!((text(&run["id"]), changed_paths(&run), world.gates_opened("held").len()), ("held.1", vec!["made"], 1));
}

fn a_kill_during_a_cut_takes_effect_on_reconnection_or_at_the_lease(world: &World) {
    let worker = FakeWorker::start(world, "");
    start_sleeper(world, "reached");
    assert_contains(world.checkrein(&["kill", "--all"]), "killed 1 run");
    assert_eq!((sleepers(world), &world.wait("reached")["ending"]), (vec![], &json!("killed")));

    world.checkrein(&["resume", "--all"]);
    start_sleeper(world, "later");
    worker.set_offline(true);
    assert_contains(world.expect_failure(3, &["kill", "--all"]), "the kill has not reached the worker box (1 run)");
    assert_eq!((sleepers(world), world.state_of("later")), (vec!['S'], json!("running")));
    worker.set_offline(false);
    assert_eq!((&world.wait("later")["ending"], sleepers(world)), (&json!("killed"), vec![]));

    world.append_config(&format!("abandon_after = '8s'\n{SHORT_LEASE}"));
    world.checkrein(&["resume", "--all"]);
    start_sleeper(world, "never");
    worker.set_offline(true);
    eventually(|| ensure(sleepers(world) == ['T'], "the frozen sleep"));
    assert_contains(world.expect_failure(3, &["kill", "--all"]), "has not reached the worker box");
    assert_eq!(world.wait("never")["ending"], "killed");
    assert!(!sleepers(world).contains(&'S'), "the run has ended here, and still runs there");
    worker.wait_until_idle();
    assert_eq!(sleepers(world), [' '; 0]);
}

fn a_lost_run_continues_from_its_saved_change_and_never_runs_twice(world: &World) {
    let worker = FakeWorker::start(world, SHORT_LEASE);
    let script = format!("cat runs; echo $CHECKREIN_RUN >> runs; exec sleep {}", world.marker());
    world.add("lost", &on_box(&["--attempts", "5"]), &script);
    let wait_for_run = |number: usize| {
        eventually(|| {
            assert!(sleepers(world).iter().filter(|state| **state == 'S').count() <= 1, "it runs twice");
            ensure(
                world.checkrein(&["diff", "lost"]).contains(&format!("+lost.{number}")),
                world.checkrein(&["show", "lost"]),
            )
        });
    };
    wait_for_run(1);
    signal(worker.daemons()[0].0, Signal::KILL);
    wait_for_run(2);
    assert_eq!(world.checkrein(&["log", "lost"]), "lost.1\n");
    assert_contains(
        text(&world.json(&["show", "lost"])["runs"][0]["reason"]),
        "has ended its sandbox, or was restarted",
    );

    world.signal_runner("lost", Signal::KILL);
    wait_for_run(3);
    assert_eq!(sleepers(world).len(), 1);

    // The new runner cannot tell the worker, and so waits until that has frozen the old sandbox.
    worker.set_offline(true);
    world.signal_runner("lost", Signal::KILL);
    eventually(|| ensure(world.json(&["show", "lost"])["runs"][2]["ending"] == "lost", "the end of the run"));
    assert_eq!(sleepers(world), ['T']);
    world.try_checkrein(&["kill", "lost"]);
}
