//! Tests that SIGKILL at any step of an apply or an undo leaves all of the change or none of it.

use crate::apply::working_tree::LISTING;
use crate::support::*;

as_root_and_as_user!(
    a_kill_at_any_step_leaves_all_or_none,
    a_kill_leaves_all_or_none_where_two_files_cannot_be_exchanged,
    an_apply_whose_runners_keep_dying_leaves_none
);

const EDITS: &str = "rm notes.txt; mkdir -p notes.txt; echo a > notes.txt/a; echo b >> src/app.txt; ln -s src link";

/// Runs the task, and returns the project's listing without the change and with it.
fn prepare(world: &World) -> (String, String) {
    world.install_script("kill_at", &format!("#!/usr/bin/env python3\n{}", include_str!("../../support/kill_at.py")));
    world.run("work", &["--check", "true"], EDITS);
    let after = world.shell(&format!("$CHECKREIN apply work >&2; {LISTING}"));
    (world.shell(&format!("$CHECKREIN undo work >&2; {LISTING}")), after)
}

fn a_kill_at_any_step_leaves_all_or_none(world: &World) {
    kill_at_each_step(world, "");
}

fn a_kill_leaves_all_or_none_where_two_files_cannot_be_exchanged(world: &World) {
    world.install_script(
        "without_exchange",
        &format!("#!/usr/bin/env python3\n{}", include_str!("../../support/without_exchange.py")),
    );
    kill_at_each_step(world, "without_exchange");
}

/// `wrapper` is a program that runs checkrein, and so its scheduler and runners.
fn kill_at_each_step(world: &World, wrapper: &str) {
    let (before, after) = prepare(world);
    assert_ne!(before, after);
    for step in 1.. {
        let mut is_killed = false;
        for (verb, expected, stage) in [("apply", &after, "confirmed"), ("undo", &before, "undone")] {
            let script = format!(
                "$CHECKREIN shutdown >&2; kill_at {step} {} {wrapper} $CHECKREIN {verb} work",
                world.state.display()
            );
            is_killed |= world.shell(&script) == "killed\n";
            assert_eq!(
                (&world.shell(LISTING), text(&world.latest_run("work")["stage"])),
                (expected, stage),
                "{verb}, step {step}"
            );
        }
        if !is_killed {
            assert!(step > 15, "only {step} steps were seen");
            assert_eq!(world.events_of("work", "wrote").len(), 2 + 2 * step, "one was done twice");
            break;
        }
    }
    world.checkrein(&["audit"]);
}

fn an_apply_whose_runners_keep_dying_leaves_none(world: &World) {
    let (before, _) = prepare(world);
    let applies = std::fs::read_dir(world.state.join("applies")).unwrap().next().unwrap().unwrap().path();
    // Replacing a blob with a FIFO stalls each runner in the middle of its writes, after it has made the deletion.
    let digest = blake3::hash(b"good\nb\n").to_hex();
    world.shell(&format!("cd {0}/blobs/{1}; rm {2}; mkfifo {2}", world.state.display(), &digest[..2], &digest[2..]));
    let mut apply = world
        .command(&world.program)
        .args(["apply", "work", "--force"])
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let mut last = Value::Null;
    for _ in 0..4 {
        last = eventually(|| {
            let run = world.latest_run("work");
            let is_stuck = run["runner_pid"] != last
                && run["runner_pid"].is_i64()
                && applies.join("journal").exists()
                && world.project.join("notes.txt").is_dir();
            if is_stuck { Ok(run["runner_pid"].clone()) } else { Err(run.to_string()) }
        });
        world.signal_runner("work", rustix::process::Signal::KILL);
    }
    assert_eq!(apply.wait().unwrap().code(), Some(1));
    assert_eq!((world.shell(LISTING), world.latest_run("work")["stage"].clone()), (before, json!("undone")));
}
