//! Tests actions, which are commands that run on the host for an agent and take effect only once.

use rustix::process::Signal;

use crate::support::*;

as_root_and_as_user!(
    an_action_is_previewed_approved_run_and_confirmed_once,
    arguments_stay_text,
    what_is_not_confirmed_is_not_delivered,
    a_crash_after_the_effect_is_confirmed_and_not_repeated,
    a_crash_before_the_effect_ends_the_action_and_it_is_run_anew,
    without_confirm_a_crash_is_unknown_until_the_user_settles_it,
    a_timeout_and_the_kill_switch_end_an_action,
    an_action_can_wait_for_the_verdict_and_gets_the_verified_files,
    two_runs_with_one_request_id_share_one_effect,
    the_outcome_of_an_action_after_the_verdict_is_shown,
);

/// A shell line that records one effect of an action. `$OUT` is a directory on the host that no sandbox sees.
const EFFECT: &str = r#"echo "$CHECKREIN_REQUEST_ID" >> "$OUT/effects""#;
/// The action's `confirm` key, which looks for the effect that `EFFECT` records.
const CONFIRM: &str = r#"confirm = 'cat "$OUT/effects" | grep -qx "$CHECKREIN_REQUEST_ID"'"#;
/// The settings of a task that must perform the action.
const DELIVER: &str = "role = 'doer'\n[[deliver]]\naction = 'publish'";
const ACT: &str = "checkrein agent act publish";

/// Writes the role `doer`, whose action `publish` runs `run`.
fn write_role(world: &World, run: &str, rest: &str) {
    world.export("OUT", world.root.to_str().unwrap());
    world.write_config("roles/doer.toml", &format!("[actions.publish]\nenv = ['OUT']\nrun = '''{run} '''\n{rest}"));
}

/// Returns how often the action has taken effect.
fn effect_count(world: &World) -> usize {
    std::fs::read_to_string(world.root.join("effects")).unwrap_or_default().lines().count()
}

/// Returns the stage of each action in a run.
fn stages(run: &Value) -> Vec<&str> {
    run["actions"].as_array().unwrap().iter().map(|action| text(&action["stage"])).collect()
}

fn an_action_is_previewed_approved_run_and_confirmed_once(world: &World) {
    let rest = format!(
        "description = 'Publish the report'\nargs.name = '[a-z]+'\ndry_run = 'echo would send $ARG_NAME; [ $ARG_NAME != bad ]'\n{CONFIRM}"
    );
    write_role(world, &format!("{EFFECT}; echo sent $ARG_NAME from $PWD with $TOKEN at $$"), &rest);
    world.write_config(
        "roles/doer.toml",
        &world.read(world.root.join("checkrein/config/roles/doer.toml")).replace("['OUT']", "['OUT', 'TOKEN']"),
    );
    assert_contains(
        world.expect_failure(3, &["add", "--role", "doer", "--", "true"]),
        "the action publish of the role doer needs TOKEN; export it",
    );
    world.export("TOKEN", "made-up-token");
    let script = format!(
        "checkrein agent brief; env; for name in Upper bad unwanted report report; do {ACT} name=$name; echo status $?; done; checkrein agent report done"
    );
    world.add_file("work", DELIVER, &script);
    let (id, gate) = world.wait_for_gate("work");
    assert_eq!(
        json!([gate["kind"], gate["subject"], gate["document"]]),
        json!(["action", "publish name=unwanted", "would send unwanted\n"])
    );
    world.checkrein(&["deny", &id, "--reason", "Not that one"]);
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("publish name=report")
        .see("Run this action?")
        .see("$ echo \"$CHECKREIN_REQUEST_ID\"")
        .see("would send report")
        .see("y once");
    assert_eq!(effect_count(world), 0);
    console.press("y");

    let run = world.wait("work");
    let log = world.checkrein(&["log", "work"]);
    assert_eq!(
        (text(&run["verdict"]), stages(&run), effect_count(world)),
        ("verified", vec!["failed", "discarded", "confirmed"], 1)
    );
    let sent = text(&run["actions"][2]["output"]);
    assert_contains(sent, "/code/shop with [TOKEN] at");
    for part in [
        "publish name=<[a-z]+>: Publish the report",
        "matches [a-z]+\nstatus 1",
        "its dry run failed",
        "Not that one",
        "was not run again",
    ] {
        assert_contains(&log, part);
    }
    assert_eq!(log.matches(&format!("{sent}status 0")).count(), 2, "{log}");
    world.assert_secret_absent("made-up-token");

    world.checkrein(&["retry", "work", "--fresh"]);
    world.checkrein(&["deny", &world.wait_for_gate("work").0]);
    assert_eq!((world.wait("work")["verdict"].clone(), effect_count(world)), (json!("verified"), 1));
    assert_contains(world.checkrein(&["log", "work"]), &format!("was not run again.\n{sent}"));
    world.run("coder", &[], ACT);
    assert_contains(world.checkrein(&["log", "coder"]), "the role coder has no action \"publish\"");
}

fn arguments_stay_text(world: &World) {
    write_role(
        world,
        r#"printf '%s|' "$ARG_THE_TEXT" >> "$OUT/effects""#,
        "approval = 'allow'\nargs.the-text = '(?s).*'",
    );
    let values = [
        "'; touch canary; '",
        "\" $(touch canary) `touch canary` \"",
        "one\ntouch canary\n",
        "--version",
        "-n",
        "a=b $HOME *",
        "",
    ];
    let script = format!(
        "for value; do {ACT} \"the-text=$value\" || exit; done; ! {ACT} PATH=/tmp && ! {ACT} --request-id=-x && ! {ACT} --request-id '$(id)'"
    );
    world.checkrein(
        &[&["add", "--id", "work", "--role", "doer", "--", "sh", "-c", &script, "sh"][..], &values].concat(),
    );
    assert_eq!(world.wait("work")["ending"], "done", "{}", world.checkrein(&["log", "work"]));
    assert_eq!(world.read(world.root.join("effects")), values.join("|") + "|");
    assert!(!world.project.join("canary").exists());
    write_role(world, "true", "args.name = 'a)|(b'");
    assert_contains(world.expect_failure(2, &["add", "--role", "doer", "--", "true"]), "not a regular expression");
}

fn what_is_not_confirmed_is_not_delivered(world: &World) {
    for (id, confirm, stage, state, why) in [
        ("lying", "confirm = 'exit 1'", "failed", "failed", "it exited 0, and `confirm` says that it did not happen"),
        ("unproven", "", "applied", "failed", "it exited 0, and it has no `confirm`"),
        ("unclear", "confirm = 'exit 2'", "unknown", "unknown", "`confirm` could not tell"),
    ] {
        write_role(world, "true", &format!("approval = 'allow'\n{confirm}"));
        world.add_file(id, DELIVER, &format!("{ACT}; touch made; checkrein agent report done"));
        let run = world.wait(id);
        assert_eq!((text(&run["verdict"]), stages(&run), world.state_of(id)), ("rejected", vec![stage], json!(state)));
        assert_contains(text(&run["reason"]), why);
        assert_eq!(run["deliverables"], json!([{ "path": null, "action": "publish", "met": false }]));
    }
    assert_contains(
        world.checkrein(&["resolve", "unclear", "--happened"]),
        "confirmed (the developer says that it happened)",
    );
    assert_eq!(
        (world.latest_run("unclear")["stage"].clone(), world.state_of("unclear")),
        (json!("verified"), json!("review"))
    );
    world.checkrein(&["resolve", "unproven", "--happened"]);
    assert_eq!(world.state_of("unproven"), "review");
    write_role(world, "true", "when = 'verified'");
    world.write("task.toml", format!("command = 'true'\n{DELIVER}"));
    for verb in ["validate", "add"] {
        assert_contains(world.try_checkrein(&[verb, "task.toml"]).stderr, "so it will never run");
    }
    world.write("task.toml", "command = 'true'\n[[deliver]]\naction = 'publish'");
    assert_contains(world.expect_failure(2, &["add", "task.toml"]), "the role coder has no action \"publish\"");
}

/// Runs a task whose action hangs at the word `HANG` on its first attempt, and kills the runner at that point.
fn crash(world: &World, id: &str, run: &str, rest: &str, task: &str) {
    let marker = world.marker();
    let hung = format!("hung-{id}");
    let hang = format!(r#"{{ test -e "$OUT/{hung}" || {{ echo now > "$OUT/{hung}"; sleep {marker}; }}; }}"#);
    write_role(world, &run.replace("HANG", &hang), &format!("approval = 'allow'\n{rest}"));
    world.add_file(id, task, ACT);
    world.wait_for_file(&hung, "now");
    world.signal_runner(id, Signal::KILL);
    world.wait(id);
    assert_eq!(processes_with(&marker), []);
}

fn a_crash_after_the_effect_is_confirmed_and_not_repeated(world: &World) {
    crash(world, "work", &format!("{EFFECT}; HANG"), CONFIRM, DELIVER);
    let runs = &world.json(&["show", "work"])["runs"];
    assert_eq!(
        json!([runs[0]["ending"], stages(&runs[0]), runs[1]["verdict"], effect_count(world)]),
        json!(["lost", ["confirmed"], "verified", 1])
    );
    assert_contains(world.checkrein(&["events", "work.1"]), "action 1: confirm exited 0");

    crash(
        world,
        "late",
        &format!("{EFFECT}; HANG"),
        &format!("{CONFIRM}\nwhen = 'verified'"),
        &format!("{DELIVER}\n[[check]]\nrun = 'true'"),
    );
    let run = world.latest_run("late");
    assert_eq!(json!([run["id"], run["verdict"], effect_count(world)]), json!(["late.1", "verified", 2]));
}

fn a_crash_before_the_effect_ends_the_action_and_it_is_run_anew(world: &World) {
    crash(world, "work", &format!("HANG; {EFFECT}"), CONFIRM, DELIVER);
    assert_eq!((world.latest_run("work")["verdict"].clone(), effect_count(world)), (json!("verified"), 1));
    crash(
        world,
        "late",
        &format!("HANG; {EFFECT}"),
        &format!("{CONFIRM}\nwhen = 'verified'"),
        &format!("{DELIVER}\n[[check]]\nrun = 'true'"),
    );
    assert_eq!((world.latest_run("late")["verdict"].clone(), effect_count(world)), (json!("verified"), 2));
}

fn without_confirm_a_crash_is_unknown_until_the_user_settles_it(world: &World) {
    for id in ["did", "did-not"] {
        crash(world, id, &format!("{EFFECT}; HANG"), "", "role = 'doer'");
        let task = world.wait_until_waiting_for(id, "it has no `confirm` to tell whether it happened");
        assert_eq!(
            json!([task["state"], task["needs_you"], task["runs"].as_array().unwrap().len()]),
            json!(["unknown", true, 1])
        );
    }
    assert_eq!(world.try_checkrein(&["wait", "did"]).code, 1);
    assert_contains(world.expect_failure(1, &["retry", "did"]), "`checkrein resolve 1 --happened`");
    assert_contains(world.checkrein(&["alarms"]), "`checkrein resolve did`");
    assert_contains(world.expect_failure(1, &["resolve", "9", "--not"]), "did-not: action 2");
    Terminal::checkrein(world, &[]).see("s resolve").press("s").see("did it happen?").press("\ryH").see("confirmed");
    assert_eq!((world.wait("did")["id"].clone(), effect_count(world)), (json!("did.2"), 2));
    world.checkrein(&["resolve", "2", "--not"]);
    assert_eq!((stages(&world.wait("did-not")), effect_count(world)), (vec!["applied"], 3));
    world.expect_failure(1, &["resolve", "2", "--happened"]);
}

fn a_timeout_and_the_kill_switch_end_an_action(world: &World) {
    let marker = world.marker();
    let rest = format!("approval = 'allow'\n{CONFIRM}");
    write_role(world, &format!("{EFFECT}; sleep {marker} & wait"), &format!("{rest}\ntimeout = '1s'"));
    world.add_file("slow", DELIVER, ACT);
    assert_contains(
        text(&world.wait("slow")["actions"][0]["reason"]),
        "its time-out of 1s passed, so it was cut short, and `confirm` says that it happened",
    );

    write_role(world, &format!("echo now > \"$OUT/begun\"; sleep {marker}; {EFFECT}"), &rest);
    world.add_file("work", DELIVER, ACT);
    world.wait_for_file("begun", "now");
    world.checkrein(&["kill", "--all"]);
    assert_eq!((stages(&world.wait("work")), world.state_of("work")), (vec!["unknown"], json!("unknown")));
    assert_eq!((processes_with(&marker), effect_count(world)), (vec![], 1));
    world.checkrein(&["resolve", "work", "--not"]);
    assert_eq!(world.state_of("work"), "cancelled");
}

fn an_action_can_wait_for_the_verdict_and_gets_the_verified_files(world: &World) {
    let copy = r#"cp -RL "$CHECKREIN_FILES" "$OUT/site"; cp "$CHECKREIN_PATCH" "$OUT/patch""#;
    write_role(world, &format!("{copy}; {EFFECT}"), &format!("when = 'verified'\n{CONFIRM}"));
    world.write(world.home.join("canary"), "private");
    let script = format!(
        "{ACT} && checkrein agent check; echo new > made.txt; rm notes.txt; touch scratch.local; ln -s ~/canary leak; ln -s made.txt near"
    );
    for (id, checks, why) in [
        ("failing", "[[check]]\nrun = 'false'", "its run was not verified"),
        ("unchecked", "", "the task has no check"),
    ] {
        world.add_file(id, &format!("{DELIVER}\n{checks}"), &script);
        assert_contains(text(&world.wait(id)["reason"]), why);
        assert_eq!((stages(&world.latest_run(id)), world.gates_opened(id)), (vec!["discarded"], vec![]));
    }
    world.add_file("work", &format!("{DELIVER}\n[[check]]\nrun = 'test -e made.txt'"), &script);
    world.wait_for_gate("work");
    assert_eq!((world.latest_run("work")["ending"].clone(), effect_count(world)), (json!("done"), 0));
    world.approve_next_gate("work");
    assert_eq!(world.wait("work")["verdict"], "verified");
    assert_eq!(world.shell("cd $OUT/site; find . -type f | sort"), "./.gitignore\n./made.txt\n./near\n./src/app.txt\n");
    assert_eq!(world.read(world.root.join("patch")), world.checkrein(&["diff", "work"]));
}

fn two_runs_with_one_request_id_share_one_effect(world: &World) {
    write_role(world, &format!("sleep 1; {EFFECT}"), &format!("approval = 'allow'\nargs.version = '.*'\n{CONFIRM}"));
    for id in ["one", "two"] {
        world.add_file(id, DELIVER, &format!("{ACT} --request-id v1.2 version=1.2"));
    }
    for id in ["one", "two"] {
        assert_eq!(world.wait(id)["verdict"], "verified");
    }
    world.run("other", &["--role", "doer"], &format!("{ACT} --request-id v1.2 version=1.3"));
    assert_contains(world.checkrein(&["log", "other"]), "the request id v1.2 was used for `publish version=1.2`");
    assert_eq!(world.read(world.root.join("effects")), "v1.2\n");
}

fn the_outcome_of_an_action_after_the_verdict_is_shown(world: &World) {
    write_role(world, "exit 1", "approval = 'allow'\nwhen = 'verified'");
    world.run("failing", &["--role", "doer", "--check", "true"], ACT);
    assert_contains(world.checkrein(&["list"]), "verified, no change, but the action publish failed: it exited 1");

    write_role(world, EFFECT, &format!("approval = 'allow'\nwhen = 'verified'\n{CONFIRM}"));
    world.run("twice", &["--role", "doer", "--check", "true"], &format!("echo $CHECKREIN_RUN > made; {ACT}"));
    world.checkrein(&["retry", "twice"]);
    assert_contains(
        world.wait("twice")["notes"].to_string(),
        "the action publish had the files of twice.1, and these differ",
    );
    assert_eq!(effect_count(world), 1);
}
