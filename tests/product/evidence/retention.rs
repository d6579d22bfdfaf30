//! Tests what `gc` removes, and what it always keeps.

use crate::support::*;

as_root_and_as_user!(age_takes_nothing_that_is_still_needed, size_takes_the_oldest_first, gc_runs_automatically);

fn age_takes_nothing_that_is_still_needed(world: &World) {
    let same = "echo shared > $CHECKREIN_TASK.txt";
    for id in ["waiting", "applied", "discarded"] {
        world.run(id, &[], same);
    }
    world.run("failed", &["--check", "false"], "echo only-here > failed.txt");
    world.run("footing", &["--apply", "never"], same);
    world.run("built", &["--after", "footing"], same);
    world.add("live", &[], &format!("{same}; {HOLD_AT_GATE}"));
    world.wait_for_gate("live");
    world.shell("$CHECKREIN apply applied; $CHECKREIN discard discarded; $CHECKREIN shutdown");
    assert_eq!(world.json(&["gc"])["removed"], json!([]));

    world.write_config("config.toml", "retention.keep = '0s'");
    assert_contains(world.checkrein(&["gc", "--dry-run"]), "would remove the evidence of failed.1, discarded.1");
    assert_contains(world.checkrein(&["diff", "failed"]), "+only-here");
    assert_eq!(world.json(&["gc"])["removed"], json!(["failed.1", "discarded.1"]));
    for verb in ["diff", "log", "events", "apply"] {
        assert_contains(world.expect_failure(1, &[verb, "failed"]), "[retention]");
    }
    assert_eq!(
        (world.latest_run("failed")["verdict"].clone(), world.json(&["stats"])["all"]["runs"].clone()),
        (json!("rejected"), json!(6))
    );
    world.assert_secret_absent("only-here\n");
    world.approve_next_gate("live");
    world.wait("live");
    world.shell("$CHECKREIN undo applied; $CHECKREIN apply waiting; $CHECKREIN apply live; $CHECKREIN audit; $CHECKREIN shutdown");
    assert_eq!(world.shell("cat waiting.txt live.txt"), "shared\nshared\n");

    world.write_config("config.toml", "[retention]\nkeep = '0s'\nundo = '0s'");
    world.checkrein(&["gc"]);
    assert_contains(world.expect_failure(1, &["undo", "waiting"]), "have been removed");
    assert_eq!(world.checkrein(&["audit"]), "2 runs intact, 0 not intact, 5 removed by retention\n");
    world.checkrein(&["retry", "failed"]);
    assert_eq!(world.wait("failed")["id"], "failed.2");
}

fn size_takes_the_oldest_first(world: &World) {
    for id in ["one", "two", "three"] {
        world.run(id, &["--apply", "never"], "head -c 1000000 /dev/urandom > noise");
    }
    world.write_config("config.toml", "retention.size = '1500kB'");
    let done = world.json(&["gc"]);
    assert_eq!(done["removed"], json!(["one.1", "two.1"]));
    let blobs: u64 = world.shell(&format!("cat {}/blobs/*/* | wc -c", world.state.display())).trim().parse().unwrap();
    assert!(
        (1_000_000..=done["bytes_kept"].as_u64().unwrap()).contains(&blobs)
            && done["bytes_kept"].as_u64() < Some(1_500_000),
        "{blobs} {done}"
    );
}

fn gc_runs_automatically(world: &World) {
    world.run("old", &[], "echo gone");
    world.write_config("config.toml", "retention.keep = '1s'");
    eventually(|| {
        world.checkrein(&["run", "--", "true"]);
        ensure(world.latest_run("old")["pruned"] == true, "retention")
    });
}
