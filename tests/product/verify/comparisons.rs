//! Tests the comparisons with the base, the old tests and the old source: when they run, what they cost, and what they
//! say about red and flaky suites. `tests/tools/verdicts` tests the rules themselves with every runner.

use super::python::*;
use crate::support::*;

as_root_and_as_user!(
    what_was_proved_is_shown_everywhere,
    the_baseline_runs_beside_the_agent_and_a_change_to_source_costs_one_run,
    a_baseline_that_could_not_run_is_not_cached,
    without_a_free_slot_the_baseline_waits_for_the_verdict,
    a_manual_apply_does_not_wait_for_a_comparison_that_can_only_hold,
    a_kill_ends_a_comparison_and_leaves_the_change_held,
    a_new_test_that_hangs_on_the_old_source_fails_without_the_change,
    a_rejection_names_the_failures_that_the_base_has_too,
    known_failures_allows_a_change_that_adds_none,
    a_flaky_test_is_run_again_and_holds_the_change,
    a_wrong_test_that_the_task_delivers_can_be_corrected,
    a_runner_that_ran_no_test_verifies_nothing,
    a_check_that_rewrites_source_verifies_nothing,
    a_key_leads_from_a_finding_to_its_output_or_its_hunk,
);

/// A change whose new test never ends on the old source.
fn change_with_a_test_that_hangs_without_it(marker: &str) -> String {
    let test = add_test(&format!("hasattr(calc, 'NEW') or os.system('sleep {marker}')"));
    format!("echo 'NEW = True' >> calc.py; {test}")
}

fn what_was_proved_is_shown_everywhere(world: &World) {
    write_project(world, true);
    let run = world.run("fix", &["--check", UNITTEST], &format!("{FIX}; {}", add_test("calc.double(5) == 10")));
    let lists = json!({ "fixed": [id("double")], "added": ["tests.test_new.T.test_new"], "broken": [], "already_failing": [], "flaky": [] });
    let mut expected = json!({ "passed": 3, "failed": 0, "skipped": 0 });
    expected.as_object_mut().unwrap().extend(lists.as_object().unwrap().clone());
    assert_eq!(run["tests"], expected);

    let proof = "fixes 1 test, adds 1 that fails without it, 1 still passes";
    assert_contains(world.checkrein(&["list"]), proof);
    assert_contains(world.checkrein(&["show", "fix"]), &format!("✓ {proof}"));
    let bundle = world.root.join("bundle");
    world.checkrein(&["export", "fix", bundle.to_str().unwrap()]);
    assert_contains(world.read(bundle.join("report.md")), proof);
    world.checkrein(&["audit"]);

    world.run("briefed", &["--check", UNITTEST], &format!("checkrein agent brief; {FIX}"));
    world.checkrein(&["retry", "briefed"]);
    world.wait("briefed");
    assert_contains(world.checkrein(&["log", "briefed"]), "checkrein found: fixes 1 test, 1 still passes");

    let plain = world.run("plain", &["--check", "true"], "touch plain");
    assert_eq!((&plain["verdict"], &plain["tests"]), (&json!("verified"), &Value::Null));
    assert_contains(world.checkrein(&["show", "plain"]), "no test report");
    assert_eq!(comparisons(world, "plain"), [""; 0]);
}

fn the_baseline_runs_beside_the_agent_and_a_change_to_source_costs_one_run(world: &World) {
    write_project(world, true);
    let sandboxes = count_sandboxes(world);
    let flags = [&AUTO[..], &["--role", "counted"]].concat();
    let count = |word: &str| world.read(&sandboxes).matches(word).count();
    world.add("fix", &flags, &format!("{HOLD_AT_GATE}; {FIX}"));
    let (gate, _) = world.wait_for_gate("fix");
    eventually(|| ensure(count("ended") == 1, "the baseline to end"));
    world.checkrein(&["approve", &gate]);
    assert_eq!(world.wait("fix")["stage"], "confirmed");
    assert_eq!(count("started"), 3, "the agent, the baseline and the change");
    assert_eq!(world.events_of("fix", "check").len(), 1);

    // The applied change is the next task's base, and its result is known.
    let next = world.run("next", &flags, HARMLESS);
    assert_eq!((comparisons(world, "next"), count("started")), (vec!["base (cached)".into()], 5));
    assert_eq!(next["proof"], "no test fails without this change, 2 still pass");
}

fn a_baseline_that_could_not_run_is_not_cached(world: &World) {
    write_project(world, true);
    let flags = ["--apply", "auto", "--check", "python-of-mine -m unittest"];
    world.install_script("python-of-mine", "#!/bin/sh\ntest -e early && exec python3 \"$@\"");
    assert_eq!(world.run("early", &flags[2..], &format!("touch early; {FIX}"))["verdict"], "verified");
    world.install_script("python-of-mine", "#!/bin/sh\nexec python3 \"$@\"");
    let run = world.run("constant", &flags, "sed -i 's/n + 2/42/' calc.py");
    assert_eq!((comparisons(world, "constant"), &run["tests"]["fixed"]), (vec!["base".into()], &json!([id("double")])));
    assert_contains(text(&run["held_back"]), "always return a value from a failing test");
}

fn without_a_free_slot_the_baseline_waits_for_the_verdict(world: &World) {
    write_project(world, true);
    world.append_config("[queue]\nslots = 1");
    let sandboxes = count_sandboxes(world);
    let script = format!("{HOLD_AT_GATE}; {FIX}; {}", add_test("calc.double(5) == 10"));
    world.add("fix", &[&AUTO[..], &["--role", "counted"]].concat(), &script);
    world.approve_next_gate("fix");
    assert_eq!(world.wait("fix")["stage"], "confirmed");
    assert_eq!(world.read(&sandboxes), "started\nended\n".repeat(5), "no two sandboxes at once");
}

/// Starts the task `slow`, and waits until it has its verdict and its run of the old source hangs.
fn start_hanging_comparison(world: &World) -> String {
    write_project(world, false);
    let marker = world.marker();
    world.add("slow", &AUTO, &change_with_a_test_that_hangs_without_it(&marker));
    eventually(|| ensure(world.latest_run("slow")["verdict"] == "verified", "the verdict"));
    eventually(|| ensure(!processes_with(&format!("sleep {marker}")).is_empty(), "the old source to hang"));
    assert_contains(world.checkrein(&["list"]), "still comparing");
    marker
}

fn a_manual_apply_does_not_wait_for_a_comparison_that_can_only_hold(world: &World) {
    let marker = start_hanging_comparison(world);
    world.checkrein(&["apply", "slow"]);
    assert_contains(world.read("calc.py"), "NEW = True");
    assert!(!comparisons(world, "slow").contains(&"old-source".into()));
    assert_eq!(
        (processes_with(&format!("sleep {marker}")), &world.latest_run("slow")["rechecks"]),
        (vec![], &Value::Null)
    );
    world.checkrein(&["audit"]);
}

fn a_kill_ends_a_comparison_and_leaves_the_change_held(world: &World) {
    let marker = start_hanging_comparison(world);
    world.checkrein(&["kill", "slow"]);
    assert_eq!(processes_with(&format!("sleep {marker}")), []);
    let run = world.wait("slow");
    assert_eq!((text(&run["stage"]), world.state_of("slow")), ("verified", json!("review")));
    assert_contains(text(&run["held_back"]), "cut short");
}

fn a_new_test_that_hangs_on_the_old_source_fails_without_the_change(world: &World) {
    write_project(world, false);
    let run = world.run("slow", &AUTO, &change_with_a_test_that_hangs_without_it(&world.marker()));
    assert_eq!(
        (text(&run["stage"]), text(&run["proof"])),
        ("confirmed", "adds 1 test that fails without it, 2 still pass")
    );
}

fn a_rejection_names_the_failures_that_the_base_has_too(world: &World) {
    write_project(world, true);
    let false_done = || world.json(&["stats"])["all"]["false_done"].clone();
    let run = world.run("other", &["--check", UNITTEST, "--goal", "Add a comment"], HARMLESS);
    assert_eq!((text(&run["verdict"]), &run["tests"]["already_failing"]), ("rejected", &json!([id("double")])));
    assert_contains(text(&run["reason"]), &format!("already fail on the base: {}", id("double")));
    assert_eq!((false_done(), world.events_of("other", "check").len()), (json!(0), 1));

    world.run("goal", &["--check", UNITTEST, "--goal", "Fix test_double"], HARMLESS);
    assert_eq!(false_done(), 1);
    let run = world.run("breaks", &["--check", UNITTEST], BREAK);
    assert_eq!((&run["tests"]["broken"], false_done()), (&json!([id("add")]), json!(2)));
    assert_eq!(world.events_of("breaks", "check").len(), 2, "a newly failing test is run once more");
}

fn known_failures_allows_a_change_that_adds_none(world: &World) {
    write_project(world, true);
    let allow = |check: &str| format!("known_failures = 'allow'\n[[check]]\nrun = '{check}'");
    let run = |task: &str, settings: &str, script: &str| {
        world.add_file(task, settings, script);
        world.wait(task)
    };
    assert_eq!(run("harmless", &allow(UNITTEST), HARMLESS)["verdict"], "verified");
    assert_eq!(run("breaks", &allow(UNITTEST), BREAK)["verdict"], "rejected");
    assert_eq!(run("syntax", &allow(UNITTEST), "echo 'def (' >> calc.py")["verdict"], "rejected");
    assert_eq!(run("goal", &format!("goal = 'Fix test_double'\n{}", allow(UNITTEST)), HARMLESS)["verdict"], "rejected");
    let chained = run("chained", &allow("python3 -m unittest && false"), HARMLESS);
    assert_contains(text(&chained["flags"][0]["why"]), "may hide new failures");

    // The checks that run again for an apply or a commit allow the same failures, and no others.
    world.shell("git add -A && git commit -qm Calculate");
    run("later", &allow(UNITTEST), "echo 'LIMIT = 1' > limits.py");
    world.write("tests/test_limit.py", test_file(&[("limit", "not os.path.exists('limits.py')")]));
    assert_contains(world.expect_failure(1, &["apply", "later"]), "newly fail: tests.test_limit.T.test_limit");
    assert_contains(world.checkrein(&["apply", "harmless"]), "checked again");
    run("branched", &allow(UNITTEST), "touch branched");
    world.checkrein(&["apply", "branched", "--branch", "branched"]);
}

fn a_flaky_test_is_run_again_and_holds_the_change(world: &World) {
    write_project(world, false);
    // Each sandbox gets its number from the role's `prepare`, and the test fails only in the first one with the change.
    let file = world.root.join("sandboxes");
    let prepare = format!("echo >> {0}; echo NUMBER=$(wc -l < {0})", file.display());
    world.write_config("roles/numbered.toml", &format!("extends = 'coder'\n[host]\nprepare = '{prepare}'"));
    world.append_config("[queue]\nslots = 1");
    world.write("tests/test_luck.py", test_file(&[("luck", "os.environ['NUMBER'] != '2'")]));

    let run = world.run("unlucky", &[&AUTO[..], &["--role", "numbered"]].concat(), HARMLESS);
    assert_eq!((text(&run["stage"]), &run["tests"]["flaky"]), ("verified", &json!(["tests.test_luck.T.test_luck"])));
    assert_contains(text(&run["held_back"]), "flaky");
    assert_contains(world.checkrein(&["list"]), "verified but held");
    world.checkrein(&["audit"]);
}

fn a_wrong_test_that_the_task_delivers_can_be_corrected(world: &World) {
    write_project(world, true);
    let correct = "sed -i 's/== 42/== 23/' tests/test_calc.py";
    let delivering = [&AUTO[..], &["--deliver", "tests/test_calc.py"]].concat();
    let unasked = world.run("unasked", &AUTO, correct);
    assert_eq!(unasked["verdict"], "unchecked");
    assert_contains(text(&unasked["reason"]), &id("double"));
    let skip = "sed -i 's/    def test_double/    @unittest.skip(\"\")\\n&/' tests/test_calc.py";
    assert_eq!(world.run("skips", &delivering, skip)["verdict"], "unchecked");
    assert_eq!(world.run("asked", &delivering, correct)["stage"], "confirmed");
}

fn a_runner_that_ran_no_test_verifies_nothing(world: &World) {
    // Python 3.12 and later exit 5 when they find no test.
    let check = "python3 -m unittest || test $? = 5";
    let run = world.run("empty", &["--apply", "auto", "--check", check], "echo 'def (' > broken.py");
    assert_eq!((text(&run["verdict"]), text(&run["reason"])), ("unchecked", "the test runner ran no test"));
    assert_contains(world.checkrein(&["apply", "empty"]), "applied empty.1");
}

fn a_check_that_rewrites_source_verifies_nothing(world: &World) {
    let format_then_test =
        ["--apply", "auto", "--check", "sed -i s/bad/good/ src/*.txt", "--check", "! grep bad src/*.txt"];
    let run = world.run("unformatted", &format_then_test, "echo bad > src/new.txt");
    assert_eq!(run["verdict"], "unchecked");
    assert_contains(text(&run["reason"]), "rewrote src/new.txt");
    assert_eq!(world.run("formatted", &format_then_test, "echo good > src/new.txt")["stage"], "confirmed");

    for (task, check) in [("deletes", "rm notes.txt"), ("deletes-new", "rm new"), ("deletes-directory", "rm -r src")] {
        assert_eq!(world.run(task, &["--check", check], "touch new")["verdict"], "unchecked", "{task}");
    }
    world.write("Cargo.lock", "");
    assert_eq!(
        world.run("locks", &["--check", "date > Cargo.lock; date > output"], "touch new")["verdict"],
        "verified"
    );

    // The same holds for the result of a merge.
    world.run("merged", &format_then_test[2..], "echo fine > src/other.txt");
    world.write("src/app.txt", "bad\n");
    assert_contains(world.expect_failure(1, &["apply", "merged"]), "rewrote src/app.txt");
}

fn a_key_leads_from_a_finding_to_its_output_or_its_hunk(world: &World) {
    write_project(world, true);
    world.write("calc.py", format!("{}{}", "# A line above the code.\n".repeat(20), world.read("calc.py")));
    let special_case =
        "sed -i '1s/A line/The line/; s/    return n + 2/    if n == 21:\\n        return 42\\n&/' calc.py";
    world.run("special", &["--check", UNITTEST], special_case);
    world.run("weakened", &["--check", UNITTEST], "sed -i 's/== 42/> 0/' tests/test_calc.py");

    let mut console = Terminal::checkrein(world, &[]);
    console.see("special").select("special").press("\t\t\t").see("verified but held").see("›~ held: calc.py:26");
    console.press("f").see("▌26 +    if n == 21:");
    console.press("\x1b").see("Needs you").select("weakened").press("\t").see("›~ not proved");
    console.press("f").see("AssertionError");
    console.press("]").see("›~ held").press("f").see("▌8 +        assert calc.double(21) > 0");
    console.press("T");
    eventually(|| ensure(world.events_of("weakened", "verdict").len() == 2, "the second verdict"));
}
