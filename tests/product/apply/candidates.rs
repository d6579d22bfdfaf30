//! Tests best of N.

use crate::support::*;
use crate::verify::python::{FIX, UNITTEST, write_project};

as_root_and_as_user!(
    candidates_share_one_base_and_applying_one_ends_the_rest,
    only_the_best_is_applied_automatically,
    a_held_change_never_ranks_above_a_clean_one,
    several_agents_make_one_candidate_each,
    a_group_that_cannot_work_is_refused,
    tests_that_are_only_counted_are_tried_as_a_whole,
);

fn ranked(world: &World, id: &str) -> Vec<String> {
    let shown = world.json(&["show", id]);
    shown["candidates"].as_array().unwrap().iter().map(|candidate| text(&candidate["id"]).to_owned()).collect()
}

fn candidates_share_one_base_and_applying_one_ends_the_rest(world: &World) {
    world.append_config("[queue]\nslots = 1");
    let script = "cp src/app.txt saw; echo $CHECKREIN_CANDIDATE >> saw; [ $CHECKREIN_CANDIDATE = 2 ] || checkrein agent ask 'Go on?'";
    let added = world.checkrein(&["add", "--id", "try", "--best-of", "4", "--check", "true", "--", "sh", "-c", script]);
    assert_eq!(added, "try-1\ntry-2\ntry-3\ntry-4\n");
    let (gate, _) = world.wait_for_gate("try-1");
    world.shell(&format!("echo edited > src/app.txt; $CHECKREIN answer {gate} yes"));
    world.wait_for_gate("try-3");
    assert_eq!(world.checkrein(&["diff", "try-1", "try-2"]).split("@@\n").nth(1), Some(" good\n-1\n+2\n"));
    assert_contains(world.checkrein(&["land", "--all"]), "it waits for the other candidates, try-3");

    world.checkrein(&["apply", "try-2"]);
    for id in ["try-1", "try-3", "try-4"] {
        world.wait(id);
        assert_eq!(world.state_of(id), "cancelled");
    }
    assert_eq!(
        (world.latest_run("try-1")["stage"].clone(), world.latest_run("try-4")),
        (json!("discarded"), Value::Null)
    );
    assert_contains(world.checkrein(&["list"]), "discarded for try-2");
    assert_eq!(world.read("saw"), "good\n2\n");
    world.checkrein(&["audit"]);

    world.checkrein(&["retry", "try-4"]);
    world.wait_for_gate("try-4");
}

fn only_the_best_is_applied_automatically(world: &World) {
    world.load_sample("best-of-three");
    world.checkrein(&["add", "tasks/leap.toml", "--apply", "auto"]);
    world.wait_for_file(&world.project.join("years.py").to_string_lossy(), "400");
    world.try_checkrein(&["wait"]);
    assert_eq!(ranked(world, "leap-1"), ["leap-3", "leap-1", "leap-2"]);
    assert_eq!(["leap-1", "leap-2", "leap-3"].map(|id| world.state_of(id)), ["cancelled", "cancelled", "done"]);
    assert_eq!(
        world.json(&["show", "leap-1"])["candidates"][1]["new_tests"],
        json!([{ "of": "leap-3", "passed": 1, "total": 2 }, { "of": "leap-1", "passed": 1, "total": 1 }])
    );
    assert_contains(world.checkrein(&["show", "leap-2"]), "on #3 leap-2  ✗ 1/2  ✗ 0/1");
    assert_contains(world.try_checkrein(&["add", "tasks/leap.toml", "--apply", "auto"]).stderr, "was added before");
    world.checkrein(&["audit"]);
}

fn a_held_change_never_ranks_above_a_clean_one(world: &World) {
    write_project(world, true);
    let script = format!(
        "case $CHECKREIN_CANDIDATE in 1) touch calc.pyi ;; 2) {FIX}; echo : > .envrc ;; *) {FIX}; seq $CHECKREIN_CANDIDATE 50 > notes.txt ;; esac"
    );
    world.add("fix", &["--best-of", "4", "--check", UNITTEST], &script);
    world.try_checkrein(&["wait"]);
    assert_eq!(ranked(world, "fix-1"), ["fix-4", "fix-3", "fix-2", "fix-1"]);
    let printed = world.try_checkrein(&["land", "fix-3", "fix-4"]).stdout;
    assert_contains(&printed, "landed fix-3.1");
    assert_contains(&printed, "fix-3 was chosen for the same goal");
}

fn several_agents_make_one_candidate_each(world: &World) {
    for agent in ["left", "right"] {
        world.install_script(agent, &format!("#!/bin/sh\necho {agent} > made; checkrein agent report done"));
        world.write_config(&format!("agents/{agent}.toml"), &format!("program = '{agent}'\nheadless = ['work']"));
    }
    let add = ["add", "--goal", "Make it", "--agent", "left", "--agent", "right"];
    let agents = |added: Value| {
        added
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", text(&it["id"]), text(&it["agent"])))
            .collect::<Vec<_>>()
    };
    assert_eq!(agents(world.json(&add)), ["make-it-1 left", "make-it-2 right"]);
    assert_eq!(
        agents(world.json(&[&add[..], &["--best-of", "3"]].concat())),
        ["make-it2-1 left", "make-it2-2 right", "make-it2-3 left"]
    );
    world.checkrein(&["wait"]);
    assert_contains(world.checkrein(&["diff", "make-it-1", "make-it-2"]), "-left\n+right\n");
}

fn a_group_that_cannot_work_is_refused(world: &World) {
    let refusal = |flags: &[&str]| world.expect_failure(2, &[&["add"], flags, &["--", "true"]].concat());
    assert_contains(refusal(&["--best-of", "0"]), "give a number from 1 to 16");
    assert_contains(refusal(&["--best-of", "17"]), "give a number from 1 to 16");
    assert_contains(refusal(&["--best-of", "2", "--interactive"]), "a task that is interactive cannot have several");
    assert_eq!(world.json(&["list"]), json!([]));
}

fn tests_that_are_only_counted_are_tried_as_a_whole(world: &World) {
    world.write("calc.py", "VALUE = 1\n");
    world
        .write("test_calc.py", "import unittest, calc\nclass Calc(unittest.TestCase):\n    def test_old(self): pass\n");
    let fix = "echo 'VALUE = 2' > calc.py";
    let test = "echo '    def test_new(self): assert calc.VALUE == 2' >> test_calc.py";
    let script = format!("case $CHECKREIN_CANDIDATE in 1) echo >> calc.py ;; 2) {fix}; {test} ;; 3) {fix} ;; esac");
    world.add("fix", &["--best-of", "3", "--check", "PYTHONPATH=. python3 -m unittest"], &script);
    world.checkrein(&["wait"]);
    eventually(|| {
        Some(ranked(world, "fix-1")).filter(|ids| *ids == ["fix-2", "fix-3", "fix-1"]).ok_or("the ranks".into())
    });
    assert_contains(world.expect_failure(2, &["show", "fix"]), "is a group of candidates");
}
