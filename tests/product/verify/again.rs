//! Tests `checkrein verify`, which runs the checks again without the agent.

use crate::support::*;

as_root_and_as_user!(
    a_wrong_check_can_be_replaced_without_running_the_agent,
    a_change_that_no_longer_passes_loses_its_verdict,
    refresh_takes_the_projects_setup_and_checks,
    refresh_reaches_a_live_agent,
    a_live_interactive_agent_is_checked_on_a_snapshot,
    a_run_that_was_killed_in_a_hanging_check_can_be_verified,
    a_change_that_is_verified_late_still_gets_its_review,
);

fn set_project_defaults(world: &World, text: &str) {
    world.write(".checkrein/project.toml", text);
    world.checkrein(&["trust", "--yes"]);
}

fn run_count(world: &World, id: &str) -> usize {
    world.json(&["show", id])["runs"].as_array().unwrap().len()
}

fn a_wrong_check_can_be_replaced_without_running_the_agent(world: &World) {
    assert_eq!(world.run("work", &["--apply", "auto", "--check", "test -e typo"], "touch made")["verdict"], "rejected");
    assert_eq!(world.try_checkrein(&["verify", "work"]).code, 1);

    let task = world.json(&["verify", "work", "--check", "test -e made", "--check", "true"]);
    let run = &task["runs"][0];
    assert_eq!(
        json!([task["state"], run["verdict"], run["stage"], run["checks"][1]["name"]]),
        json!(["done", "verified", "confirmed", "true"])
    );
    assert_contains(
        world.checkrein(&["show", "work"]),
        "the developer replaced the checks with `test -e made`, `true`",
    );
    assert_eq!(world.events_of("work", "checks-replaced")[0]["checks"][0]["run"], "test -e made");
    assert_eq!((run_count(world, "work"), &world.json(&["stats"])["all"]["false_done"]), (1, &json!(0)));
    world.checkrein(&["audit"]);

    assert_contains(world.expect_failure(1, &["verify", "work"]), "work.1 has been applied or committed already");
    assert_contains(world.expect_failure(2, &["verify", "work", "--check", " "]), "the check");
    assert_contains(world.expect_failure(1, &["verify", "work", "--refresh"]), "no trusted .checkrein/project.toml");
}

fn a_change_that_no_longer_passes_loses_its_verdict(world: &World) {
    world.run("work", &["--check", "! test -e blocker", "--attempts", "3"], "touch made");
    world.checkrein(&["verify", "work"]);
    world.write("blocker", "");
    assert_eq!(world.try_checkrein(&["verify", "work"]).code, 1);
    let run = world.latest_run("work");
    assert_eq!(
        json!([run["verdict"], run["stage"], world.state_of("work"), run_count(world, "work")]),
        json!(["rejected", "candidate", "failed", 1])
    );
    world.checkrein(&["audit"]);

    // New checks do not excuse what the agent claimed.
    world.run("idle", &["--check", "false"], "checkrein agent report done --summary Done");
    assert_contains(world.try_checkrein(&["verify", "idle", "--check", "true"]).stdout, "changed nothing");
    assert_eq!(world.latest_run("idle")["verdict"], "rejected");
}

fn refresh_takes_the_projects_setup_and_checks(world: &World) {
    set_project_defaults(world, "[[check]]\nrun = 'test -e /tmp/ready'");
    assert_eq!(world.run("work", &[], "touch made")["verdict"], "rejected");
    world.write(".checkrein/project.toml", "setup = 'touch /tmp/ready'\n[[check]]\nrun = 'test -e /tmp/ready'");
    assert_eq!(world.try_checkrein(&["verify", "work", "--refresh"]).code, 1, "the edit is not trusted yet");
    world.checkrein(&["trust", "--yes"]);
    assert_contains(
        world.checkrein(&["verify", "work", "--refresh"]),
        "the developer took the project's current set-up",
    );
    assert_eq!(world.state_of("work"), "review");
}

fn refresh_reaches_a_live_agent(world: &World) {
    set_project_defaults(world, "[[check]]\nrun = 'false'");
    world.add("work", &[], &format!("touch made; {HOLD_AT_GATE}; checkrein agent check"));
    let (gate, _) = world.wait_for_gate("work");
    assert_contains(world.expect_failure(1, &["verify", "work"]), "its checks run when it ends");
    set_project_defaults(world, "[[check]]\nrun = 'test -e made'");
    let mut verify = Terminal::checkrein(world, &["verify", "work", "--refresh"]);
    verify.see("are replaced");
    world.checkrein(&["approve", &gate]);
    assert_eq!(verify.see("work.1: verified").exit_code(), 0);
    assert_contains(world.checkrein(&["log", "work"]), "ok: `test -e made` passed");
}

fn a_live_interactive_agent_is_checked_on_a_snapshot(world: &World) {
    world.add("chat", &["--interactive", "--check", "false"], &format!("touch made; echo ready; {HOLD_AT_GATE}"));
    let (gate, _) = world.wait_for_gate("chat");
    assert_contains(world.try_checkrein(&["verify", "chat"]).stdout, "✗ so far, false: failed");
    assert_eq!(world.try_checkrein(&["verify", "chat"]).code, 1);
    assert_contains(world.checkrein(&["verify", "chat", "--check", "test -e made"]), "✓ so far, test -e made: passed");
    assert!(!world.project.join("made").exists());
    world.checkrein(&["apply", "chat"]);
    world.checkrein(&["approve", &gate]);
    assert_eq!(world.wait("chat")["verdict"], "verified");
}

fn a_run_that_was_killed_in_a_hanging_check_can_be_verified(world: &World) {
    world.add("work", &["--check", &format!("sleep {}", world.marker())], "touch made");
    world.wait_for_activity("work", "checking: sleep");
    assert_contains(world.expect_failure(1, &["verify", "work", "--check", "true"]), "wait for that, or kill it");
    world.checkrein(&["kill", "work"]);
    assert_eq!(world.wait("work")["ending"], "killed");
    world.checkrein(&["verify", "work", "--check", "true"]);
    assert_eq!((world.latest_run("work")["ending"].clone(), world.state_of("work")), (json!("done"), json!("review")));
    world.checkrein(&["audit"]);
}

fn a_change_that_is_verified_late_still_gets_its_review(world: &World) {
    let script =
        "if [ $CHECKREIN_ROLE = reviewer ]; then checkrein agent report blocked --reason No; else touch made; fi";
    world.add_file("work", "apply = 'auto'\n[[check]]\nrun = 'false'\n[[check]]\nreview = 'reviewer'", script);
    world.wait("work");
    let run = &world.json(&["verify", "work", "--check", "true"])["runs"][0];
    assert_eq!(json!([run["stage"], run["reviews"][0]["approves"]]), json!(["verified", false]));
}
