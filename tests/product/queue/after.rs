//! Tests tasks that build on one another with `--after`.

use crate::support::*;

as_root_and_as_user!(
    a_task_builds_on_changes_that_wait_for_review_and_is_applied_after_them,
    a_predecessor_that_fails_or_conflicts_fails_its_successor,
    a_discarded_predecessor_has_its_successor_checked_again,
    cycles_and_unknown_tasks_are_refused,
);

fn a_task_builds_on_changes_that_wait_for_review_and_is_applied_after_them(world: &World) {
    world.write("build/cache", "shared");
    world.add(
        "root",
        &["--check", "true"],
        &format!("{HOLD_AT_GATE}; sed -i s/one/1/ notes.txt; rm -r src; mkdir lib; echo a > lib/a; ln -s lib link"),
    );
    world.add("left", &["--after", "root"], "sed -i s/five/5/ notes.txt; rm lib/a; rmdir lib; echo file > lib");
    world.add("right", &["--after", "root"], "sed -i s/ten/10/ notes.txt; mkdir src; touch src/new");
    let sees = "test \"$(echo $(cat notes.txt lib build/cache) $(ls src))\" = '1 two 3 four 5 six seven eight nine 10 file shared new'";
    world.add(
        "last",
        &["--after", "left", "--after", "right", "--check", sees],
        &format!("{sees} && echo more > src/new"),
    );
    world.wait_until_waiting_for("left", "root, which it comes after and which is running");
    world.wait_for_gate("root");
    world.shell("sed -i s/three/3/ notes.txt");
    world.approve_next_gate("root");

    let run = world.wait("last");
    assert_eq!(run["verdict"], "verified", "{run:#}");
    assert_eq!(run["files"], json!([{ "path": "src/new", "status": "modified" }]));
    assert_eq!(run["built_on"], json!(["root.1", "left.1", "right.1"]));
    assert_contains(world.expect_failure(1, &["apply", "last"]), "it comes after root, left, right");
    world.checkrein(&["apply", "root"]);
    assert_eq!(
        world.run("look", &["--after", "last", "--role", "reviewer"], sees)["built_on"],
        json!(["left.1", "right.1", "last.1"])
    );
    for id in ["left", "right", "last"] {
        world.checkrein(&["apply", id]);
    }
    world.shell(sees);
    assert_eq!((world.read("src/new"), &world.latest_run("last")["rechecks"]), ("more\n".into(), &Value::Null));
}

fn a_predecessor_that_fails_or_conflicts_fails_its_successor(world: &World) {
    world.add("shaky", &[], "[ $CHECKREIN_RUN = shaky.2 ] && echo shaky > notes.txt");
    world.add("next", &["--after", "shaky"], "grep shaky notes.txt");
    world.add("then", &["--after", "next"], "true");
    assert_contains(text(&world.wait("then")["reason"]), "it comes after next, which has failed");
    assert_contains(text(&world.wait("next")["reason"]), "it comes after shaky, which has failed");
    for id in ["shaky", "next"] {
        world.checkrein(&["retry", id]);
    }
    assert_eq!(world.wait("next")["ending"], "done");

    world.add("rival", &[], "echo rival > notes.txt");
    let run = world.run("both", &["--after", "shaky", "--after", "rival"], "true");
    assert_contains(
        text(&run["reason"]),
        "it comes after rival.1, whose change conflicts with shaky.2 or the project in notes.txt",
    );
    assert_eq!(world.state_of("both"), "failed");
    world.checkrein(&["discard", "rival"]);
    assert_contains(text(&world.run("orphan", &["--after", "rival"], "true")["reason"]), "rival, which was cancelled");
}

fn a_discarded_predecessor_has_its_successor_checked_again(world: &World) {
    world.add("first", &[], "touch needed");
    assert_eq!(
        world.run("second", &["--after", "first", "--check", "test -e needed"], "touch made")["verdict"],
        "verified"
    );
    world.checkrein(&["discard", "first"]);
    let refusal = world.expect_failure(1, &["apply", "second"]);
    for part in ["check `test -e needed` failed", "built on the change of first.1, which is not in the project"] {
        assert_contains(&refusal, part);
    }
    assert!(!world.project.join("made").exists());
}

fn cycles_and_unknown_tasks_are_refused(world: &World) {
    for (id, after) in [("a", "b"), ("b", "c"), ("c", "a"), ("own", "own")] {
        world.write(format!("{id}.toml"), format!("command = 'true'\nafter = ['{after}']"));
    }
    assert_contains(
        world.expect_failure(2, &["add", "a.toml", "b.toml", "c.toml"]),
        "c comes after a, which comes after c: a cycle",
    );
    assert_contains(world.expect_failure(2, &["add", "own.toml"]), "own comes after itself");
    assert_contains(world.expect_failure(2, &["add", "a.toml"]), "no such task");
    assert_eq!(world.json(&["list"]), json!([]));
    world.write("c.toml", "command = 'true'");
    world.checkrein(&["add", "a.toml", "b.toml", "c.toml"]);
    assert_eq!(world.wait("a")["ending"], "done");
}
