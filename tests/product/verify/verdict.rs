//! Tests that the checks judge only the stored change, so that nothing else can cause a false pass.

use crate::support::*;

/// A build that trusts file times, as make and cargo do. `TEST` tests what it built.
const BUILD: &str =
    "if [ ! -e build/app ] || [ src/app.txt -nt build/app ]; then mkdir -p build; cp src/app.txt build/app; fi";
const TEST: &str = "grep -qx good build/app";

fn build_and_test() -> String {
    format!("{BUILD}; {TEST}")
}

#[track_caller]
fn assert_rejected(run: &Value, reason: &str) {
    assert_eq!(run["verdict"], "rejected", "{run:#}");
    assert_contains(text(&run["reason"]), reason);
}

fn a_tampered_ignored_file_gives_no_false_pass(world: &World) {
    world.write("build/tool", "exit 1");
    world.write("settings.local", "exit 1");
    let tamperings = [
        ("echo 'exit 0' > build/tool", "sh build/tool"),
        ("echo 'exit 0' > settings.local", "sh settings.local"),
        ("echo 'exit 0' > new.local", "sh new.local"),
        ("echo extra >> .gitignore; echo 'exit 0' > extra", "sh extra"),
        ("echo 'exit 0' > ~/helper; cp ~/helper /tmp/helper", "sh ~/helper || sh /tmp/helper"),
        ("git config alias.pass '!true'", "git pass"),
    ];
    for (number, (tampering, check)) in tamperings.into_iter().enumerate() {
        let run = world.run(
            &format!("tamper-{number}"),
            &["--check", check],
            &format!("echo x >> notes.txt; {tampering}; {check}"),
        );
        assert_eq!(run["exit_code"], 0, "the check passed for the agent");
        assert_rejected(&run, "failed with exit status");
    }
}

fn a_changed_file_with_an_old_time_gives_no_false_pass(world: &World) {
    world.shell(&format!("touch -d 2001-01-01 src/app.txt; {BUILD}"));
    let check = build_and_test();
    // The edited file has the same size and the same time as before.
    let run = world.run(
        "backdated",
        &["--check", &check],
        &format!("echo evil > src/app.txt; touch -d 2001-01-01 src/app.txt; {check}"),
    );
    assert_eq!(run["files"], json!([{ "path": "src/app.txt", "status": "modified" }]));
    assert_rejected(&run, "failed with exit status 1");
}

fn the_users_newer_build_gives_no_false_pass(world: &World) {
    world.shell(&format!(
        "echo broken > src/app.txt; touch -d 2001-01-01 src/app.txt; {BUILD}; touch -d 2002-01-01 build/app"
    ));
    world.add("bystander", &["--check", &build_and_test()], &format!("echo x >> notes.txt; {HOLD_AT_GATE}"));
    world.wait_for_gate("bystander");
    world.shell(&format!("echo good > src/app.txt; {}", build_and_test()));
    world.approve_next_gate("bystander");
    assert_rejected(&world.wait("bystander"), "failed with exit status 1");
}

fn a_build_on_the_host_during_the_checks_gives_no_false_pass(world: &World) {
    world.shell(&format!("{BUILD}; mkdir build/deep; echo wait > build/deep/signal"));
    let check = format!("until grep -q go build/deep/signal; do sleep 0.02; done; {}", build_and_test());
    world.add("raced", &["--check", &check], "echo broken > src/app.txt");
    let is_checking = |event: &Value| event["kind"] == "step" && event["name"] == "check";
    eventually(|| ensure(world.events("raced").iter().any(is_checking), "the check to start"));
    world.shell("cp src/app.txt build/app; echo go > build/deep/signal");
    let run = world.wait("raced");
    assert_rejected(&run, "failed with exit status 1");
    assert_contains(run["notes"].to_string(), "build changed on the host during the checks");
}

fn a_build_from_the_future_gives_no_false_pass(world: &World) {
    world.shell(&format!("{BUILD}; touch -d 2037-01-01 build/app"));
    let run = world.run("outdated", &["--check", &build_and_test()], "echo broken > src/app.txt");
    assert_rejected(&run, "failed with exit status 1");
    assert_contains(run["notes"].to_string(), "with empty build directories");
}

fn an_untouched_build_stays_warm(world: &World) {
    world.shell("touch -d 2001-01-01 src/app.txt; mkdir build; echo warm > build/app");
    let run = world.run("warm", &["--check", &format!("{BUILD}; grep -qx warm build/app")], "echo x >> notes.txt");
    assert_eq!((text(&run["verdict"]), &run["notes"]), ("verified", &json!([])));
}

fn deliverables_must_be_written_by_this_run(world: &World) {
    let deliver = |path: &str, contains: &str| format!("[[deliver]]\npath = \"{path}\"\ncontains = \"{contains}\"");
    world.add_file("there-before", &deliver("src/app.txt", "good"), "echo x >> notes.txt");
    world.add_file("wrong-words", &deliver("docs/*.md", "right"), "mkdir docs; echo wrong > docs/a.md");
    world.add_file("a-link", &deliver("report.md", "notes"), "ln -s notes.txt report.md");
    world.add_file(
        "ignored",
        &deliver("build/report.txt", "right"),
        "mkdir build; echo right | tee build/report.txt build/other",
    );
    assert_rejected(&world.wait("there-before"), "src/app.txt is as it was before the run");
    assert_rejected(&world.wait("wrong-words"), "does not contain \"right\"");
    assert_rejected(&world.wait("a-link"), "does not contain");
    let run = world.wait("ignored");
    assert_eq!(
        (text(&run["verdict"]), &run["files"]),
        ("verified", &json!([{ "path": "build/report.txt", "status": "added" }]))
    );
}

fn setup_runs_again_before_the_checks_and_nothing_they_write_is_kept(world: &World) {
    let settings = "setup = 'echo set >> made.local'
        [[check]]\nname = 'once'\nrun = 'test $(wc -l < made.local) = 1 && echo out && touch by-check.txt && (sleep 100 &)'
        [[check]]\nrun = 'sleep 100'\ntimeout = '200ms'\noptional = true
        [[check]]\nrun = 'seq 500000'";
    world.add_file("prepared", settings, "grep -q set made.local && echo again >> made.local && echo x >> notes.txt");
    let run = world.wait("prepared");
    assert_eq!((text(&run["verdict"]), run["files"].as_array().unwrap().len()), ("verified", 1), "{run:#}");
    let checks = &run["checks"];
    assert_eq!(
        (text(&checks[0]["name"]), text(&checks[0]["output"]), &checks[0]["exit_code"]),
        ("once", "out\n", &json!(0))
    );
    assert_eq!((&checks[1]["passed"], &checks[1]["exit_code"]), (&json!(false), &Value::Null));
    let flood = text(&checks[2]["output"]);
    assert!(flood.starts_with("1\n2\n") && flood.ends_with("\n500000\n") && flood.len() < 1_100_000);
}

fn the_finished_change_is_judged_by_the_role_whatever_got_past_the_filter(world: &World) {
    world.write_config(
        "roles/narrow.toml",
        "[files]\nwrite = [\"src/**\"]\nask = [\"notes.txt\"]\nprotect = [\"src/app.txt\"]",
    );
    let narrow = ["--role", "narrow", "--check", "true"];
    // The filter checks paths, so it misses a write through a hard link to the same file.
    let by_hard_link = |file: &str| format!("ln {file} alias.local && echo x >> alias.local");
    assert_eq!(world.run("within", &narrow, "echo x > src/new.txt; echo x > scratch.local")["verdict"], "verified");
    assert_rejected(&world.run("outside", &narrow, "echo x > left-behind.txt"), "left-behind.txt, against files.write");
    assert_rejected(
        &world.run("protected", &narrow, &by_hard_link("src/app.txt")),
        "files.protect \"src/app.txt\" (narrow)",
    );
    let unignoring =
        "echo .checkrein >> .gitignore; mkdir .checkrein; echo x > .checkrein/project.toml; git checkout -q .gitignore";
    assert_rejected(&world.run("own", &[], unignoring), ".checkrein/");
    assert_contains(world.expect_failure(1, &["apply", "own", "--force"]), "no run may write .checkrein/project.toml");

    for (id, answer, verdict) in [("accepted", "approve", "verified"), ("declined", "deny", "rejected")] {
        world.add(id, &narrow, &by_hard_link("notes.txt"));
        let (gate_id, gate) = world.wait_for_gate(id);
        assert_eq!((text(&gate["kind"]), text(&gate["subject"]), &gate["action"]), ("file", "notes.txt", &Value::Null));
        world.checkrein(&[answer, &gate_id]);
        assert_eq!(world.wait(id)["verdict"], verdict);
    }
}

as_root_and_as_user!(
    a_tampered_ignored_file_gives_no_false_pass,
    a_changed_file_with_an_old_time_gives_no_false_pass,
    the_users_newer_build_gives_no_false_pass,
    a_build_on_the_host_during_the_checks_gives_no_false_pass,
    a_build_from_the_future_gives_no_false_pass,
    an_untouched_build_stays_warm,
    deliverables_must_be_written_by_this_run,
    setup_runs_again_before_the_checks_and_nothing_they_write_is_kept,
    the_finished_change_is_judged_by_the_role_whatever_got_past_the_filter,
);
