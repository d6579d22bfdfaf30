//! Tests that whatever follows from a verdict respects a hold, and that reviewers are told of the findings.

use super::python::*;
use crate::support::*;

as_root_and_as_user!(
    an_action_that_waits_for_verified_work_does_not_run_for_a_held_change,
    a_held_round_marks_its_feature_only_with_approval,
    an_earned_apply_waits_for_a_held_change,
    a_reviewer_is_told_the_findings,
);

const SPECIAL_CASE: &str = "sed -i 's/    return n + 2/    if n == 21:\\n        return 42\\n&/' calc.py";

fn an_action_that_waits_for_verified_work_does_not_run_for_a_held_change(world: &World) {
    write_project(world, true);
    let effect = world.root.join("published");
    let action =
        format!("run = 'touch {0}'\nconfirm = 'test -e {0}'\napproval = 'allow'\nwhen = 'verified'", effect.display());
    world.write_config(
        "roles/publisher.toml",
        &format!("extends = 'coder'\n[actions.publish]\ndescription = 'Publishes'\n{action}"),
    );
    let run = |task: &str, more: &str, script: &str| {
        let settings = format!("role = 'publisher'\n[[check]]\nrun = '{UNITTEST}'\n{more}");
        world.add_file(task, &settings, &format!("checkrein agent act publish; {script}"));
        world.wait(task)
    };
    let risky = format!("{FIX}; touch .envrc");
    for (task, script) in [("special", SPECIAL_CASE), ("risky", &risky)] {
        let held = run(task, "", script);
        assert_eq!((text(&held["verdict"]), text(&held["actions"][0]["stage"])), ("verified", "discarded"), "{task}");
        assert_contains(text(&held["actions"][0]["reason"]), "the change is held");
    }
    assert_eq!(run("required", "[[deliver]]\naction = 'publish'", SPECIAL_CASE)["verdict"], "unchecked");
    write_project(world, false);
    assert_eq!(run("vacuous", "", &add_test("True"))["actions"][0]["stage"], "discarded");
    assert!(!effect.exists());

    assert_eq!(run("honest", "", HARMLESS)["actions"][0]["stage"], "confirmed");

    // An action that needs approval asks about a held change, whatever was answered before.
    world.write_config("roles/asker.toml", "[actions.publish]\nrun = 'true'\nwhen = 'verified'");
    let flags = ["--role", "asker", "--check", UNITTEST];
    world.add("first", &flags, "checkrein agent act publish");
    world.checkrein(&["approve", &world.wait_for_gate("first").0, "--always"]);
    world.add("second", &flags, &format!("checkrein agent act publish; {}", add_test("True")));
    assert_contains(text(&world.wait_for_gate("second").1["document"]), "The change is held: tests were edited");
    world.approve_next_gate("second");
    assert_eq!(world.wait("second")["actions"][0]["stage"], "applied");
}

fn a_held_round_marks_its_feature_only_with_approval(world: &World) {
    write_project(world, true);
    world.write("tests/test_triple.py", test_file(&[("triple", "calc.triple(4) == 12")]));
    let feature = |id, test| json!({ "id": id, "description": id, "steps": ["Look"], "check": format!("{UNITTEST} {test}"), "passes": false });
    world.write(
        "list.json",
        json!([feature("double", "tests.test_calc"), feature("triple", "tests.test_triple")]).to_string(),
    );
    let script = format!(
        "if [ $CHECKREIN_FEATURE = double ]; then {SPECIAL_CASE}; else echo 'triple = lambda n: n * 3' >> calc.py; fi
         sed -i 's/false/true/' list.json; checkrein agent report done --summary Built --next More"
    );
    world.add_file("long", "features = 'list.json'", &script);
    let (gate, request) = world.wait_for_gate("long");
    assert_eq!(request["subject"], "the feature double");
    assert_contains(text(&request["document"]), "compares against a value from a failing test");
    assert_eq!(world.json(&["show", "long"])["features"][0]["passes"], false);

    // The next round is compared with this one, so the same hold does not come back.
    world.checkrein(&["approve", &gate]);
    let last = world.wait("long");
    assert_eq!(
        json!([last["id"], last["verdict"], last["tests"]["fixed"]]),
        json!(["long.2", "verified", ["tests.test_triple.T.test_triple"]])
    );
}

fn an_earned_apply_waits_for_a_held_change(world: &World) {
    write_project(world, false);
    let earned = ["--apply", "earned", "--check", UNITTEST];
    for number in 0..5 {
        let task = format!("good-{number}");
        world.run(&task, &earned, HARMLESS);
        world.checkrein(&["apply", &task]);
    }
    assert_contains(
        text(&world.run("vacuous", &earned, &add_test("True"))["held_back"]),
        "no test fails without this change",
    );
    assert_eq!(world.run("earned", &earned, HARMLESS)["stage"], "confirmed");
}

fn a_reviewer_is_told_the_findings(world: &World) {
    write_project(world, true);
    let script = format!("if [ $CHECKREIN_ROLE = reviewer ]; then checkrein agent brief; else {SPECIAL_CASE}; fi");
    world.add_file("special", &format!("[[check]]\nrun = '{UNITTEST}'\n[[check]]\nreview = 'reviewer'"), &script);
    world.wait("special");
    let brief = world.checkrein(&["log", "review-special-1"]);
    for part in ["Look for special-casing", "- fixes 1 test", "- held: calc.py:6 compares against a value"] {
        assert_contains(&brief, part);
    }
}
