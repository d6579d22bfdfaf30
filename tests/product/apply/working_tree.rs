//! Tests how `apply` merges a change into the user's working tree, and when it refuses.

use crate::support::*;

/// A script that lists the name, kind, mode, and content or target of everything outside `.git`.
pub const LISTING: &str = "find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %l\\n' | LC_ALL=C sort | cat -v
                           find . -name .git -prune -o -type f -exec cksum {} + | LC_ALL=C sort | cat -v";

fn the_user_edits_and_commits_during_a_run_and_apply_keeps_both(world: &World) {
    world.shell("mkdir build; echo kept > build/output; echo old > doomed.txt; echo uncommitted > draft.txt");
    let agent = format!(
        "sed -i s/two/TWO/ notes.txt; {HOLD_AT_GATE}
         cat src/app.txt doomed.txt draft.txt; grep -c NINE notes.txt; git log --format=%s | cat
         echo new > by-agent.txt; git add by-agent.txt; git commit -qm 'By the agent'"
    );
    world.add("both", &["--check", "grep -q TWO notes.txt"], &agent);
    world.wait_for_gate("both");
    assert_contains(world.checkrein(&["diff", "both"]), "-two\n+TWO\n");
    world.shell("sed -i s/nine/NINE/ notes.txt; echo better > src/app.txt; rm doomed.txt; echo mine > mine.txt; git add -A; git commit -qm Second");
    world.approve_next_gate("both");

    let run = world.wait("both");
    assert_eq!(world.checkrein(&["log", "both"]), "good\nold\nuncommitted\n0\nFirst\n");
    assert_eq!(
        run["files"],
        json!([{ "path": "by-agent.txt", "status": "added" }, { "path": "notes.txt", "status": "modified" }])
    );
    assert!(!world.checkrein(&["diff", "both"]).contains("NINE"));
    assert!(world.events("both").iter().any(|event| event["message"] == "By the agent"));

    let index = std::fs::read(world.project.join(".git/index")).unwrap();
    assert_contains(world.checkrein(&["apply", "both"]), "checked again");
    assert_eq!(std::fs::read(world.project.join(".git/index")).unwrap(), index);
    assert_eq!(world.read("notes.txt"), "one\nTWO\nthree\nfour\nfive\nsix\nseven\neight\nNINE\nten\n");
    assert_eq!(
        world.shell("cat src/app.txt mine.txt by-agent.txt; git log --format=%s"),
        "better\nmine\nnew\nSecond\nFirst\n"
    );
    let stages: Vec<_> = world
        .events("both")
        .into_iter()
        .filter(|event| event["kind"] == "stage")
        .map(|event| event["stage"].clone())
        .collect();
    assert_eq!((json!(stages), world.state_of("both")), (json!(["verified", "applied", "confirmed"]), json!("done")));
    assert_contains(world.expect_failure(1, &["apply", "both"]), "applied already");
}

fn apply_the_patch_and_the_checks_all_get_exactly_the_sandboxs_tree(world: &World) {
    world.shell(
        "umask 022; mkdir -p was-directory/inner gone/deep; echo a > was-directory/inner/a; echo b > gone/deep/b; echo c > was-file
         printf 'a\\r\\nb\\r\\n' > crlf.txt; printf 'a\\0b' > image.bin; echo run > script; ln -s notes.txt link; echo d > to-link
         printf 'no end' > open.txt; : > empty; chmod -R u=rwX,go=rX .; git add -A; git commit -qm More; cp -a . ../copy",
    );
    let agent = format!(
        "rm -r was-directory gone was-file to-link empty; echo now-a-file > was-directory; mkdir was-file; echo e > was-file/e
         printf 'a\\r\\nB\\r\\n' > crlf.txt; seq 300 | gzip -n > image.bin; chmod +x script; ln -sf src link; ln -s script to-link
         printf 'still no end' > open.txt; mv notes.txt 'new name.txt'; : > now-empty; printf 'a\\rb\\n' > lone-return
         echo f > \"$(printf 'caf\\351 \"q\"\\tx')\"; echo g > ./-ü; echo h > closed; chmod 0 src; chmod 755 src
         {LISTING}"
    );
    let run = world.run("odd", &["--check", LISTING], &agent);
    let in_sandbox = world.checkrein(&["log", "odd"]);
    assert_eq!(text(&run["checks"][0]["output"]), in_sandbox);
    assert_eq!(
        world.shell(&format!("umask 022; $CHECKREIN diff odd > ../patch; cd ../copy; git apply ../patch; {LISTING}")),
        in_sandbox
    );
    assert!(!world.shell("umask 022; $CHECKREIN apply odd").contains("checked again"));
    assert_eq!(world.latest_run("odd")["rechecks"], Value::Null);
    assert_eq!(world.shell(LISTING), in_sandbox);
}

fn a_conflict_writes_nothing_and_names_the_files(world: &World) {
    world.run("clash", &["--check", "true"], "sed -i s/five/agent/ notes.txt; echo a > a.txt; echo z > z.txt");
    world.shell("sed -i s/five/developer/ notes.txt; echo mine > z.txt");
    let before = world.shell(LISTING);
    for arguments in [&["apply", "clash"][..], &["apply", "clash", "--force"]] {
        assert_contains(
            world.expect_failure(1, arguments),
            "notes.txt (the same lines changed on both sides), z.txt (added on both sides)",
        );
    }
    assert_eq!((world.shell(LISTING), world.state_of("clash")), (before, json!("review")));
    world.shell("git checkout -q notes.txt; rm z.txt");
    world.checkrein(&["apply", "clash"]);
    assert_contains(world.read("notes.txt"), "agent");
}

fn a_hidden_file_is_never_overwritten(world: &World) {
    world.write(".env", "mine");
    world.run("blind", &[], "echo theirs > .env");
    assert_contains(world.expect_failure(1, &["apply", "blind"]), "the role hid your own file");
    assert_eq!(world.read(".env"), "mine");
}

fn two_changes_that_pass_alone_and_fail_together_are_not_both_applied(world: &World) {
    let check = ["--check", "test ! -e a.txt || test ! -e b.txt"];
    assert_eq!(
        [world.run("a", &check, "touch a.txt"), world.run("b", &check, "touch b.txt")]
            .map(|run| run["verdict"] == "verified"),
        [true; 2]
    );
    world.checkrein(&["apply", "a"]);
    assert_contains(world.expect_failure(1, &["apply", "b"]), "the merged result fails");
    assert!(!world.project.join("b.txt").exists());
    assert_eq!(
        (world.state_of("b"), &world.latest_run("b")["rechecks"][0]["passed"]),
        (json!("review"), &json!(false))
    );
}

fn the_checks_of_what_was_applied_meanwhile_hold_too(world: &World) {
    world.run("picky", &["--check", "test ! -e clash", "--check", "test ! -e mine"], "touch picky");
    for id in ["clash", "harmless"] {
        world.run(id, &["--check", "true"], "touch $CHECKREIN_TASK");
    }
    world.shell("$CHECKREIN apply picky; touch mine");
    assert!(
        world
            .expect_failure(1, &["apply", "clash"])
            .contains("fails: check `test ! -e clash (of picky)` failed with exit status 1; nothing")
    );
    world.checkrein(&["apply", "harmless"]);
}

fn a_rejected_change_needs_force_and_a_discarded_one_stays_readable(world: &World) {
    world.run("rejected", &["--check", "false"], "echo x > forced.txt");
    assert_contains(world.expect_failure(1, &["apply", "rejected"]), "--force");
    world.checkrein(&["apply", "rejected", "--force"]);
    assert_eq!(world.read("forced.txt"), "x\n");
    assert!(world.events("rejected").iter().any(|event| event["forced"] == true));
    assert_eq!(world.latest_run("rejected")["verdict"], "rejected");

    world.run("unwanted", &[], "echo x > unwanted.txt");
    world.checkrein(&["discard", "unwanted"]);
    assert_eq!(world.state_of("unwanted"), "cancelled");
    assert_contains(world.expect_failure(1, &["apply", "unwanted", "--force"]), "was discarded");
    assert_contains(world.checkrein(&["diff", "unwanted"]), "+++ b/unwanted.txt");
}

fn apply_follows_no_link_out_of_the_project(world: &World) {
    world.write("../outside/app.txt", "canary");
    world.run("redirected", &[], "echo x > src/new.txt; echo y > src/app.txt");
    world.shell("rm -r src; ln -s ../outside src");
    assert_contains(
        world.expect_failure(1, &["apply", "redirected"]),
        "src/new.txt (src is not a directory in the project)",
    );
    assert_eq!(world.shell("cd ../outside; ls; cat app.txt"), "app.txt\ncanary");
}

fn an_apply_that_fails_part_way_is_taken_back(world: &World) {
    world.run(
        "partial",
        &[],
        "rm notes.txt; mkdir -p a/b; echo a > a/b/a.txt; echo b >> src/app.txt; echo lost > z.txt",
    );
    let lost = blake3::hash(b"lost\n").to_hex();
    std::fs::write(world.state.join("blobs").join(&lost[..2]).join(&lost[2..]), "damaged").unwrap();
    let before = world.shell(LISTING);
    assert_contains(world.expect_failure(1, &["apply", "partial"]), "the project was left as it was");
    assert_eq!(world.shell(LISTING), before);
}

as_root_and_as_user!(
    a_hidden_file_is_never_overwritten,
    the_user_edits_and_commits_during_a_run_and_apply_keeps_both,
    apply_the_patch_and_the_checks_all_get_exactly_the_sandboxs_tree,
    a_conflict_writes_nothing_and_names_the_files,
    the_checks_of_what_was_applied_meanwhile_hold_too,
    two_changes_that_pass_alone_and_fail_together_are_not_both_applied,
    a_rejected_change_needs_force_and_a_discarded_one_stays_readable,
    apply_follows_no_link_out_of_the_project,
    an_apply_that_fails_part_way_is_taken_back,
);
