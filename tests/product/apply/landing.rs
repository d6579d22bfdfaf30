//! Tests the merge queue.

use std::collections::BTreeSet;
use std::process::Stdio;

use crate::support::*;
use crate::verify::python::{UNITTEST, count_sandboxes, test_file};

as_root_and_as_user!(
    five_changelog_lines_land_with_one_command_and_undo_one_by_one,
    twenty_changes_land_with_one_run_of_the_checks,
    one_bad_pair_among_sixteen_costs_at_most_ten_runs,
    each_check_runs_under_its_own_role,
    all_leaves_out_what_is_held_or_unverified,
    a_task_lands_after_its_predecessor_or_not_at_all,
    commit_makes_one_commit_each_and_leaves_the_users_work_out,
    retry_lets_each_agent_see_the_last,
    retry_runs_no_agent_that_has_nothing_to_fix,
    changes_undo_from_a_union_and_across_an_undone_rename,
    automatic_applies_are_checked_together,
    a_killed_change_leaves_the_queue_and_the_rest_land,
    the_kill_switch_empties_the_queue,
    a_kill_at_any_step_lands_all_or_none,
);

/// Adds five verified tasks, each of which appends one line to the same file.
pub fn add_changelog_tasks(world: &World, attributes: &str) {
    world.write("CHANGES.md", "Changes\n=======\n");
    world.write(".gitattributes", attributes);
    for number in 1..=5 {
        let script = format!(
            "sed -i '/^[<>]\\|^=\\{{8\\}}/d' CHANGES.md; grep -q {number} CHANGES.md || echo '- Change {number}' >> CHANGES.md"
        );
        world.add(&format!("line-{number}"), &["--check", "true"], &script);
    }
    world.checkrein(&["wait"]);
}

fn landed(world: &World, arguments: &[&str]) -> Vec<(String, Option<String>)> {
    let output = world.try_checkrein(&[&["land", "--json"], arguments].concat());
    let results: Vec<Value> = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let outcome = |result: &Value| (result["landed"] == false).then(|| text(&result["reason"]).to_owned());
    results.iter().map(|result| (text(&result["id"]).to_owned(), outcome(result))).collect()
}

fn five_changelog_lines_land_with_one_command_and_undo_one_by_one(world: &World) {
    add_changelog_tasks(world, "CHANGES.md merge=union\n");
    assert_contains(world.checkrein(&["land", "--all"]), "5 of 5 landed");
    let numbers = || world.shell("grep -o '[0-9]' CHANGES.md | tr -d '\\n'");
    assert_eq!(numbers(), "12345");
    assert_contains(world.expect_failure(1, &["apply", "line-2"]), "has been applied already");
    for (task, left) in [("line-2", "1345"), ("line-5", "134"), ("line-1", "34")] {
        world.checkrein(&["undo", task]);
        assert_eq!(numbers(), left);
    }
    world.checkrein(&["apply", "line-2"]);
    assert_eq!(numbers(), "342");
    world.checkrein(&["audit"]);
}

fn twenty_changes_land_with_one_run_of_the_checks(world: &World) {
    let sandboxes = count_sandboxes(world);
    for number in 1..=20 {
        let own_check = format!("test -f file-{number}");
        let flags = ["--role", "counted", "--check", "test -f notes.txt", "--check", &own_check];
        world.add(&format!("task-{number}"), &flags, &format!("touch file-{number}"));
    }
    world.checkrein(&["wait"]);
    world.write(&sandboxes, "");
    let checks_before = world.events_of("task-1", "check").len();
    assert_contains(world.checkrein(&["land", "--all"]), "20 of 20 landed");
    assert_eq!(world.read(&sandboxes), "started\nended\n");
    assert_eq!(world.events_of("task-1", "check").len() - checks_before, 21);
    assert_eq!(world.latest_run("task-20")["rechecks"].as_array().unwrap().len(), 21);
    assert_eq!(world.shell("ls file-* | wc -l"), "20\n");
    world.checkrein(&["audit"]);
}

fn one_bad_pair_among_sixteen_costs_at_most_ten_runs(world: &World) {
    let sandboxes = count_sandboxes(world);
    world.write("calc.py", "");
    world.write("tests/__init__.py", "");
    world.write(
        "tests/test_calc.py",
        test_file(&[("pair", "not (os.path.exists('3.txt') and os.path.exists('11.txt'))")]),
    );
    for number in 1..=16 {
        world.add(
            &format!("task-{number}"),
            &["--role", "counted", "--check", UNITTEST],
            &format!("touch {number}.txt"),
        );
    }
    world.checkrein(&["wait"]);
    world.shell(&format!("touch edited; : > {}", sandboxes.display()));
    let output = world.try_checkrein(&["land", "--all"]);
    assert_eq!(output.code, 1);
    assert_contains(&output.stdout, "15 of 16 landed");
    assert_contains(&output.stdout, "left task-11.1: on top of task-1, ");
    assert_contains(&output.stdout, "test_pair");
    let runs = world.read(&sandboxes).matches("started").count();
    println!("The checks ran {runs} times.");
    assert!(runs <= 10, "{runs} runs");
    assert_eq!((world.state_of("task-11"), world.shell("ls [0-9]*.txt | wc -l")), (json!("review"), "15\n".into()));
}

fn each_check_runs_under_its_own_role(world: &World) {
    world.write_config("roles/other.toml", "extends = 'coder'");
    world.write_config("roles/third.toml", "extends = 'coder'");
    let is_role = |role: &str| format!("printenv | grep -q ROLE={role}");
    world.run("one", &["--check", &is_role("coder")], "touch one");
    world.run("two", &["--role", "other", "--check", &is_role("other")], "touch two");
    world.run("three", &["--role", "third", "--check", "test ! -e four"], "touch three");
    world.run("four", &["--check", &is_role("coder")], "touch four");
    let results = landed(world, &["--all"]);
    assert!(results[..3].iter().all(|(_, reason)| reason.is_none()), "{results:?}");
    assert_contains(results[3].1.as_ref().unwrap(), "check `test ! -e four` failed");
    world.checkrein(&["audit"]);
}

fn all_leaves_out_what_is_held_or_unverified(world: &World) {
    world.run("held", &["--check", "true"], "echo 'use flake' > .envrc");
    world.run("unchecked", &[], "touch unchecked");
    world.run("clean", &["--check", "true"], "touch clean");
    let printed = world.checkrein(&["land", "--all"]);
    assert_contains(&printed, "passed over held.1: it is held: .envrc");
    assert_contains(&printed, "passed over unchecked.1: unchecked.1 is not verified");
    assert_eq!(world.shell("git status --porcelain"), "?? clean\n");
    let results = landed(world, &["unchecked", "held", "held", "clean"]);
    assert_eq!(results.iter().map(|(_, reason)| reason.is_none()).collect::<Vec<_>>(), [false, true, false]);
    assert_contains(world.expect_failure(2, &["land"]), "<T>");
}

fn a_task_lands_after_its_predecessor_or_not_at_all(world: &World) {
    world.run("first", &["--check", "true"], "echo first >> notes.txt");
    world.run("second", &["--check", "true", "--after", "first"], "touch second");
    assert_contains(landed(world, &["second"])[0].1.as_ref().unwrap(), "it comes after first");
    world.shell("echo mine >> notes.txt");
    assert_contains(
        landed(world, &["second", "first"])[1].1.as_ref().unwrap(),
        "it comes after first, which did not land with it",
    );
    world.shell("git checkout notes.txt");
    assert_eq!(landed(world, &["second", "first"]), [("first".into(), None), ("second".into(), None)]);
}

fn commit_makes_one_commit_each_and_leaves_the_users_work_out(world: &World) {
    world.shell("echo draft > draft.txt; echo 1 > staged.txt; git add staged.txt");
    world.run("top", &["--check", "true", "--goal", "Shout the first line"], "sed -i s/one/ONE/ notes.txt");
    world.run("moved", &["--check", "true"], "git mv src lib; git commit -qm 'Move the source' -- src lib");
    world.run("on-draft", &["--check", "true"], "echo more >> draft.txt");
    world.run("on-staged", &["--check", "true"], "echo 2 >> staged.txt");
    world.shell("sed -i s/two/mine/ notes.txt; sed -i s/mine/two/ notes.txt; sed -i s/ten/mine/ notes.txt");
    let results = landed(world, &["--all", "--commit"]);
    assert_contains(results[2].1.as_ref().unwrap(), "it needs your uncommitted work in draft.txt");
    assert_contains(results[3].1.as_ref().unwrap(), "you have staged changes to staged.txt");
    assert_eq!(world.shell("git log --format=%s main"), "Move the source\nShout the first line\nFirst\n");
    assert_eq!(world.shell("git status --porcelain"), " M notes.txt\nA  staged.txt\n?? draft.txt\n");
    assert_eq!(world.shell("git diff | grep '^[+-][a-zA-Z]'"), "-ten\n+mine\n");
    assert_eq!(text(&world.latest_run("moved")["landed_commit"]), world.shell("git rev-parse HEAD").trim());

    world.shell("git bisect start");
    assert_contains(world.expect_failure(1, &["land", "on-draft", "--commit"]), "git is in the middle of a bisect");
}

fn retry_lets_each_agent_see_the_last(world: &World) {
    add_changelog_tasks(world, "");
    assert_contains(world.checkrein(&["land", "--all", "--retry"]), "5 of 5 landed");
    assert_eq!(world.shell("grep -o '[0-9]' CHANGES.md | tr -d '\\n'"), "12345");
    assert_eq!(world.latest_run("line-5")["id"], "line-5.2");
}

fn retry_runs_no_agent_that_has_nothing_to_fix(world: &World) {
    add_changelog_tasks(world, "");
    world.run("later", &["--after", "line-2", "--check", "true"], "echo x >> x");
    assert_contains(world.checkrein(&["land", "line-1", "line-2", "later", "--retry"]), "3 of 3 landed");
    assert_eq!((world.read("x"), &world.latest_run("later")["id"]), ("x\n".into(), &json!("later.1")));

    world.run("staged", &["--check", "true"], "echo more >> notes.txt");
    world.shell("sed -i s/one/1/ notes.txt; git add notes.txt");
    assert_contains(world.try_checkrein(&["land", "staged", "--commit", "--retry"]).stdout, "left staged.1: you have");
}

fn changes_undo_from_a_union_and_across_an_undone_rename(world: &World) {
    world.write("CHANGES", "Changes\n\nv1\n");
    world.write(".gitattributes", "CHANGES merge=union\n");
    for number in 1..=3 {
        world.run(&format!("entry-{number}"), &["--check", "true"], &format!("sed -i '2a - {number}\\n' CHANGES"));
    }
    world.run("rename", &["--check", "true"], "mv notes.txt renamed.txt");
    world.run("edit", &["--check", "true"], "sed -i s/ten/TEN/ notes.txt");
    world.shell("$CHECKREIN land --all; for id in entry-1 rename edit; do $CHECKREIN undo $id; done");
    assert_eq!(world.read("CHANGES"), "Changes\n\n- 2\n- 3\n\nv1\n");
    assert_eq!(world.shell("git status --porcelain -uno"), "");
}

/// Takes the project's apply lock until the returned file is dropped, so that the merge queue fills up.
fn hold_the_queue(world: &World) -> std::fs::File {
    world.run("opener", &[], "touch opener");
    world.checkrein(&["apply", "opener"]);
    let applies = std::fs::read_dir(world.state.join("applies")).unwrap().next().unwrap().unwrap().path();
    let lock = std::fs::File::open(applies.join("lock")).unwrap();
    lock.lock().unwrap();
    lock
}

fn automatic_applies_are_checked_together(world: &World) {
    let sandboxes = count_sandboxes(world);
    let lock = hold_the_queue(world);
    for number in 1..=6 {
        let flags = ["--role", "counted", "--apply", "auto", "--check", "true"];
        world.add(&format!("task-{number}"), &flags, &format!("touch file-{number}"));
    }
    eventually(|| {
        let listed = world.checkrein(&["list"]);
        ensure(listed.matches("waits for the merge queue").count() == 5, listed)
    });
    world.write(&sandboxes, "");
    drop(lock);
    world.checkrein(&["wait"]);
    assert_eq!((world.shell("ls file-* | wc -l"), world.read(&sandboxes)), ("6\n".into(), "started\nended\n".into()));
}

fn start_landing_three(world: &World) -> (std::fs::File, std::process::Child) {
    for id in ["one", "two", "three"] {
        world.run(id, &["--check", "true"], &format!("touch {id}.new"));
    }
    let lock = hold_the_queue(world);
    let land =
        world.command(&world.program).args(["land", "--all"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    world.wait_until_waiting_for("three", "the merge queue");
    (lock, land.unwrap())
}

fn a_killed_change_leaves_the_queue_and_the_rest_land(world: &World) {
    let (lock, mut land) = start_landing_three(world);
    for id in ["two", "one"] {
        world.checkrein(&["kill", id]);
        assert_contains(text(&world.wait(id)["apply_refusal"]), "the developer killed it");
    }
    drop(lock);
    assert_eq!((land.wait().unwrap().code(), world.shell("ls *.new")), (Some(1), "three.new\n".into()));
}

fn the_kill_switch_empties_the_queue(world: &World) {
    let (lock, mut land) = start_landing_three(world);
    world.checkrein(&["kill", "--all"]);
    drop(lock);
    assert_eq!((land.wait().unwrap().code(), world.shell("git status --porcelain")), (Some(1), "?? opener\n".into()));
}

fn a_kill_at_any_step_lands_all_or_none(world: &World) {
    world.install_script("kill_at", &format!("#!/usr/bin/env python3\n{}", include_str!("../../support/kill_at.py")));
    let state = world.state.display();
    drop(hold_the_queue(world));
    world.shell("rm opener");
    let mut outcomes = BTreeSet::new();
    for step in 1.. {
        let ids = ["a", "b", "c"].map(|letter| format!("{letter}{step}"));
        world.add(&ids[0], &["--check", "true"], &format!("echo {step} >> notes.txt; echo {step} > new-{step}"));
        world.add(&ids[1], &["--check", "true"], &format!("sed -i '1i {step}' notes.txt; echo {step} > src/app.txt"));
        world.add(&ids[2], &["--check", "true"], "echo clash >> notes.txt");
        world.checkrein(&["wait"]);
        let land = format!(
            "$CHECKREIN shutdown >&2; kill_at {step} {state} $CHECKREIN land --commit {} || true",
            ids.join(" ")
        );
        let is_killed = world.shell(&land).contains("killed");
        world.checkrein(&["wait"]);

        let states = ids.each_ref().map(|id| text(&world.state_of(id)).to_owned());
        assert_eq!(states, ["done", "done", "review"], "step {step}");
        let files = world.shell(&format!("head -1 notes.txt; tail -1 notes.txt; cat new-{step} src/app.txt"));
        assert_eq!(files, format!("{step}\n").repeat(4), "step {step}");
        assert_eq!(world.shell("git status --porcelain; git rev-list --count HEAD"), format!("{}\n", 1 + 2 * step));
        assert_eq!(world.events_of(&ids[1], "wrote").len(), 1, "step {step}");
        assert_eq!(text(&world.latest_run(&ids[1])["landed_commit"]), world.shell("git rev-parse HEAD").trim());
        world.checkrein(&["discard", &ids[2]]);
        outcomes.insert(is_killed);
        if !is_killed {
            println!("The runner was killed at each of {} steps.", step - 1);
            assert!(step > 15, "only {step} steps were seen");
            break;
        }
    }
    assert_eq!(outcomes.len(), 2);
    world.checkrein(&["audit"]);
}
