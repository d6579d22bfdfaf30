//! Tests long tasks, which build a list of features in rounds.

use rustix::process::Signal;

use crate::support::*;

as_root_and_as_user!(
    the_csv_sample_runs_to_its_end_through_two_kills,
    a_round_that_cheats_or_breaks_is_rejected_and_leaves_nothing,
    the_first_round_must_follow_its_rules_and_needs_approval,
    a_feature_with_no_check_needs_new_evidence_and_approval,
    rounds_stop_at_their_budgets_and_any_checkpoint_can_be_taken,
    a_round_is_briefed_and_keeps_its_base,
    files_that_the_checks_use_are_frozen_or_need_approval,
    an_edited_list_keeps_its_marks,
    the_console_shows_the_features_and_signs_off,
);

/// Shell functions for the agents. `edit` changes the list, `mark N…` marks features as passing by their position,
/// `report` reports done, and `build` builds and marks the round's feature.
const SHELL_FUNCTIONS: &str = r#"set -e
edit() { python3 -c "import json; all = json.load(open('list.json')); $1; json.dump(all, open('list.json', 'w'))"; }
mark() { for place; do edit "all[$place - 1]['passes'] = True"; done; }
report() { checkrein agent report done --summary "Did $CHECKREIN_RUN" --next "After $CHECKREIN_RUN"; }
build() { touch "$CHECKREIN_FEATURE.built"; edit "[it.update(passes=True) for it in all if it.get('id') == '$CHECKREIN_FEATURE']"; }
"#;

/// Returns a list of features as JSON. A feature's check passes once the file `ID.built` exists.
fn feature_list(ids: &[&str]) -> String {
    let feature = |id| json!({ "id": id, "description": format!("Has {id}"), "steps": ["Look"], "check": format!("sh checks/has.sh {id}"), "passes": false });
    ids.iter().map(feature).collect::<Value>().to_string()
}

/// Queues the long task `long`. `cases` holds the branches of a shell `case` on the round's number.
fn add(world: &World, more: &str, cases: &str) {
    world.append_config("[queue]\nbackoff = '1ms'");
    world.write("checks/has.sh", "test -e $1.built\n");
    world.add_file(
        "long",
        &format!("features = 'list.json'\n{more}"),
        &format!("{SHELL_FUNCTIONS}case ${{CHECKREIN_RUN#*.}} in {cases} esac; report"),
    );
}

fn runs(world: &World, id: &str) -> Vec<Value> {
    world.json(&["show", id])["runs"].as_array().unwrap().clone()
}

fn the_csv_sample_runs_to_its_end_through_two_kills(world: &World) {
    world.load_sample("csv-reports");
    let command = format!(
        "[ $CHECKREIN_RUN != reports.4 ] || {{ echo half >> server.py; {HOLD_AT_GATE}; }}; sh stand-in-agent.sh; [ $CHECKREIN_RUN != reports.7 ] || {HOLD_AT_GATE}"
    );
    world.checkrein(&["add", "tasks/reports.toml", "--", "sh", "-c", &command]);
    let (list, gate) = world.wait_for_gate("reports");
    assert_eq!(
        (text(&gate["kind"]), text(&gate["subject"]), &gate["expires_at"]),
        ("feature", "the list of 14 features", &Value::Null)
    );
    world.checkrein(&["approve", &list]);
    for run in ["reports.4", "reports.7"] {
        eventually(|| ensure(world.wait_for_gate("reports").1["run"] == run, run));
        world.signal_runner("reports", Signal::KILL);
    }
    for round in [10, 13, 16] {
        eventually(|| ensure(runs(world, "reports").len() >= round, world.checkrein(&["show", "reports"])));
    }
    let (page, gate) = world.wait_for_gate("reports");
    assert_contains(text(&gate["document"]), "evidence: evidence/page.html");
    world.checkrein(&["approve", &page]);

    let task = world.json(&["show", "reports"]);
    let runs = runs(world, "reports");
    let unverified: Vec<_> = runs
        .iter()
        .filter(|run| run["verdict"] != "verified")
        .map(|run| (text(&run["id"]), text(&run["ending"])))
        .collect();
    assert_eq!((text(&task["state"]), runs.len(), unverified), ("review", 16, vec![("reports.4", "lost")]));
    let mut marked: Vec<_> = runs.iter().flat_map(|run| run["round"]["marked"].as_array().unwrap()).collect();
    marked.dedup();
    assert_eq!(
        (marked.len(), world.events_of("reports.7", "report").len(), world.events_of("reports.7", "verdict").len()),
        (14, 1, 1)
    );
    assert_eq!(runs[15]["checks"].as_array().unwrap().len(), 14);

    assert_eq!(world.json(&["apply", "reports"])["state"], "done");
    let progress = world.read("progress.md");
    for part in [
        "Passing: 14 of 14",
        "checkpoint: reports.16",
        "- totals: `python3 check.py totals` has passed since reports.5",
        "- page: the developer approved it",
        "keeps its files in var/",
    ] {
        assert_eq!(progress.matches(part).count(), 1, "{part} in {progress}");
    }
    assert!(!world.read("server.py").contains("half"));
    world.checkrein(&["gc"]);
    world.checkrein(&["audit"]);
}

fn a_round_that_cheats_or_breaks_is_rejected_and_leaves_nothing(world: &World) {
    let cheats = [
        ("edit 'del all[2]'", "it deleted the feature c, in list.json"),
        ("edit 'all[2][\"steps\"] = []'", "it edited the steps of the feature c"),
        ("edit 'all[2][\"check\"] = \"true\"'", "it edited the check of the feature c"),
        ("echo true > checks/has.sh; mark 3", "it changed checks/has.sh, which a check of the list runs"),
        ("mark 3", "check `feature c` failed"),
        ("rm a.built", "check `feature a` failed"),
        ("rm a.built; edit 'all[0][\"passes\"] = False'", "it unmarked the feature a"),
        ("echo '[' > list.json", "list.json is not JSON"),
        ("rm init.sh", "there is no init.sh"),
        ("echo false > init.sh", "check `smoke test (init.sh)` failed"),
    ];
    world.write("list.json", feature_list(&["a", "b", "c"]));
    world.write("init.sh", "true\n");
    let cases: String = cheats
        .iter()
        .zip(2..)
        .map(|((cheat, _), round)| {
            format!("{round}) test ! -e left; touch left; echo All passes > progress.md; build; {cheat};;")
        })
        .collect();
    add(world, "budget.idle_rounds = 11", &format!("{cases} *) test ! -e left; build;;"));
    let last = world.wait("long");
    let runs = runs(world, "long");

    assert!(runs.len() > cheats.len(), "{runs:#?}");
    for ((_, why), run) in cheats.iter().zip(&runs[1..]) {
        assert_eq!((text(&run["verdict"]), text(&run["round"]["feature"])), ("rejected", "b"), "{run:#}");
        assert_contains(text(&run["reason"]), why);
    }
    assert_contains(world.checkrein(&["diff", "long.6"]), "+- Passing: 1 of 3");
    assert_eq!((text(&last["id"]), world.state_of("long")), ("long.13", json!("review")));
    assert_eq!(changed_paths(&last), ["a.built", "b.built", "c.built", "list.json", "progress.md"]);
}

fn the_first_round_must_follow_its_rules_and_needs_approval(world: &World) {
    let list = format!("echo '{}' > list.json", feature_list(&["a"]));
    let cases = format!("1) {list};; 2) echo false > init.sh;; 3) echo true > init.sh; touch a.built;; 4) rm a.built; mark 1;; 5) {list};;
        6) checkrein agent brief; echo '{}' > list.json;; *) build;;", feature_list(&["a", "b"]));
    add(world, "budget.idle_rounds = 9", &cases);
    let (gate, _) = world.wait_for_gate("long");
    assert!(runs(world, "long").len() >= 4);
    for (run, why) in runs(world, "long").iter().zip([
        "there is no init.sh",
        "smoke test",
        "feature a passes before it is built",
        "the first round builds none",
    ]) {
        assert_contains(text(&run["reason"]), why);
    }
    assert_eq!(world.wait_until_waiting_for("long", &format!("your answer at gate {gate}"))["needs_you"], true);
    assert_contains(world.expect_failure(2, &["approve", &gate, "--always"]), "answered only once");
    world.checkrein(&["deny", &gate, "--reason", "It lacks b"]);

    let (gate, about) = world.wait_for_gate("long");
    assert_contains(text(&about["document"]), "b: Has b\n  1. Look\n  check: sh checks/has.sh b");
    for part in ["build no feature", "the developer said no: It lacks b"] {
        assert_contains(world.checkrein(&["log", "long"]), part);
    }
    world.checkrein(&["shutdown"]);
    world.checkrein(&["approve", &gate]);
    world.checkrein(&["resume", "--all"]);
    assert_eq!((&world.wait("long")["id"], world.state_of("long")), (&json!("long.8"), json!("review")));
    world.checkrein(&["audit"]);
}

fn a_feature_with_no_check_needs_new_evidence_and_approval(world: &World) {
    world.write("list.json", "\u{feff}[{\"category\": \"ui\", \"description\": \"Looks right\",\r\n\"steps\": [\"Look\"], \"passes\": false}]");
    let marked = |evidence| {
        format!(
            "echo '[{{\"category\": \"ui\", \"description\": \"Looks right\", \"steps\": [\"Look\"], \"passes\": true, \"evidence\": [\"{evidence}\"]}}]' > list.json"
        )
    };
    add(
        world,
        "apply = 'auto'\nbudget.idle_rounds = 4",
        &format!(
            "1) {};; 2) touch shot.local; {};; *) touch shot.png; {};;",
            marked("notes.txt"),
            marked("shot.local"),
            marked("shot.png")
        ),
    );
    let (gate, _) = world.wait_for_gate("long");
    for run in &runs(world, "long")[..2] {
        assert_contains(text(&run["reason"]), "its evidence names no file that this round made");
    }
    assert_eq!(
        (&world.latest_run("long")["verdict"], &world.json(&["show", "long"])["features"][0]["passes"]),
        (&json!("unchecked"), &json!(false))
    );
    world.checkrein(&["deny", &gate]);

    world.approve_next_gate("long");
    assert_eq!((&world.wait("long")["id"], world.state_of("long")), (&json!("long.4"), json!("done")));
    assert_contains(world.read("progress.md"), "- 1: the developer approved it in long.4; the agent gave shot.png");
}

fn rounds_stop_at_their_budgets_and_any_checkpoint_can_be_taken(world: &World) {
    world.write("list.json", feature_list(&["a", "b", "c", "d", "e", "f"]));
    add(
        world,
        "attempts = 1\n[budget]\nrounds = 6\nidle_rounds = 2",
        &format!(
            "3) {HOLD_AT_GATE}; exit 1;; 5) touch begun;; 6) exit 1;; 7) test ! -e begun; build;; 8|9) exit 1;; *) build;;"
        ),
    );
    world.wait_for_gate("long");
    world.checkrein(&["apply", "long.1"]);
    assert_eq!((world.shell("ls *.built"), world.state_of("long")), ("a.built\n".into(), json!("running")));
    world.approve_next_gate("long");
    assert_eq!(world.wait("long")["round"]["stop"], "it has had its 6 rounds, by budget.rounds");
    assert_eq!(world.state_of("long"), "failed");
    assert_contains(world.checkrein(&["diff", "long"]), "b/begun");
    assert!(!world.checkrein(&["diff", "long.2"]).contains("c.built"));

    world.checkrein(&["retry", "long.2"]);
    assert_eq!(world.wait("long")["round"]["stop"], "2 rounds in a row advanced nothing, which is budget.idle_rounds");
    assert_eq!(runs(world, "long")[6]["round"]["feature"], "c");
    assert_contains(world.checkrein(&["apply", "long"]), "applied long.7");
    assert_eq!(
        (world.shell("echo *.built"), world.state_of("long")),
        ("a.built b.built c.built\n".into(), json!("done"))
    );

    world.checkrein(&["retry", "long"]);
    world.wait("long");
    for checkpoint in ["long.10", "long.12"] {
        world.checkrein(&["apply", checkpoint]);
    }
    assert_contains(world.read("progress.md"), "Passing: 6 of 6");
    assert_eq!((world.state_of("long"), &world.json(&["stats"])["all"]["retries"]["runs"]), (json!("done"), &json!(2)));
    assert_eq!(world.shell(&format!("find {} -path '*/holds/*'", world.state.display())), "");
}

fn a_round_is_briefed_and_keeps_its_base(world: &World) {
    world.write("list.json", feature_list(&["a", "b", "c"]).replace("\"id\":\"c\"", "\"id\":\"c\",\"priority\":1"));
    world.write(
        "init.sh",
        "#!/bin/bash\ntouch /tmp/started; [[ -e fixed ]] || { echo No module named shop; exit 1; }\n",
    );
    let cases = format!("1) checkrein agent brief; test -e /tmp/started; touch fixed; build; checkrein agent report done || echo My note >> progress.md; {HOLD_AT_GATE};;
        2) build; mark 2; edit 'all[0][\"steps\"] = []'; checkrein agent check || edit 'all[0][\"steps\"] = [\"Look\"]';; *) checkrein agent brief; cat progress.md src/app.txt; build;;");
    add(world, "goal = 'Build the shop'\n[[deliver]]\npath = 'b.built'", &cases);
    world.wait_for_gate("long");
    world.write("src/app.txt", "half an edit\n");
    world.approve_next_gate("long");
    assert_eq!(world.wait("long")["verdict"], "verified");

    for (run, parts) in [
        (
            "long.1",
            &[
                "Build the shop",
                "c: Has c\n  1. Look",
                "## Fix this first",
                "No module named shop",
                "report again, with --next",
            ][..],
        ),
        ("long.2", &["FAILED: the round would be rejected: it edited the steps", "ok: `feature c` passed"]),
        (
            "long.3",
            &[
                "Passing: 1 of 3",
                "Active feature: a",
                "checkpoint: long.1",
                "Next step: After long.1",
                "- long.1: Did long.1",
                "long.2: rejected",
                "feature b: failed",
                "My note\ngood\n",
            ],
        ),
    ] {
        for part in parts {
            assert_contains(world.checkrein(&["log", run]), part);
        }
    }
    assert!(!world.checkrein(&["log", "long.4"]).contains("rejected"));
    assert_eq!(world.json(&["apply", "long"])["runs"][3]["rechecks"].as_array().unwrap().len(), 4);

    world.write("bad.json", "[{\"description\": \"A\", \"passes\": \"yes\"}]");
    assert_contains(
        world.expect_failure(2, &["add", "--features", "bad.json", "--", "true"]),
        "number 1, whose passes is neither true nor false",
    );
    assert_contains(
        world.expect_failure(2, &["add", "--features", "../list.json", "--", "true"]),
        "cannot be the list",
    );
}

fn the_console_shows_the_features_and_signs_off(world: &World) {
    add(
        world,
        "",
        &format!(
            "1) echo true > init.sh; echo '{}' > list.json;; 3) read -r never;; *) build;;",
            feature_list(&["a", "b", "c"])
        ),
    );
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("Approve this round?")
        .see("the list of 3 features")
        .see("y accept")
        .press("t")
        .see("accepted only once")
        .press("\t\t\t")
        .see("y accept")
        .press("y");
    console
        .see("long.3 of 3")
        .see("Features: 1 of 3 pass")
        .see("✓ a: Has a")
        .see("has passed since long.2")
        .see("● b: Has b")
        .see("○ c");
}

fn files_that_the_checks_use_are_frozen_or_need_approval(world: &World) {
    world.write("list.json", json!([{ "id": "a", "description": "A", "check": "sh verify.sh && ls spec" }, { "id": "b", "description": "B", "check": "sh later.sh" }]).to_string());
    for name in ["verify.sh", "spec/one", "init.sh"] {
        world.write(name, if name == "verify.sh" { "test -e a.built" } else { "true" });
    }
    let cases = "1) build; echo true > verify.sh;; 2) build; rm spec/one;; 3) mark 1; echo touch a.built > init.sh;; 4) build; touch spec/own;;
        *) build; echo more > spec/own; echo true > later.sh;;";
    add(world, "budget.idle_rounds = 4", cases);
    for (subject, answer) in [("its change to init.sh", "deny"), ("its change to later.sh", "approve")] {
        let (id, gate) = world.wait_for_gate("long");
        assert_eq!(gate["subject"], subject);
        assert_contains(world.expect_failure(1, &["apply", "long"]), "waits for your approval");
        world.checkrein(&[answer, &id]);
    }
    assert_eq!(world.wait("long")["id"], "long.5");
    for (run, file) in runs(world, "long").iter().zip(["verify.sh", "spec/one"]) {
        assert_contains(text(&run["reason"]), &format!("it changed {file}, which a check"));
    }
}

fn an_edited_list_keeps_its_marks(world: &World) {
    world.write("list.json", feature_list(&["a", "b"]).replace("has.sh b", "has.sh typo"));
    add(world, "budget.idle_rounds = 1", "4) ;; *) build;;");
    assert_eq!(world.wait("long")["verdict"], "rejected");
    world.write("list.json", feature_list(&["a", "b"]));
    for (id, feature) in [("long.3", json!("b")), ("long.4", Value::Null)] {
        world.checkrein(&["retry", "long"]);
        let run = world.wait("long");
        assert_eq!(
            (text(&run["id"]), &run["round"]["feature"], world.state_of("long")),
            (id, &feature, json!("review")),
            "{run:#}"
        );
    }
    world.write("list.local", feature_list(&["a"]));
    assert_contains(
        text(&world.run("ignored", &["--features", "list.local"], "true")["reason"]),
        "git ignores list.local",
    );
}
