//! Tests adding, running and listing tasks, and the JSON fields that scripts rely on.

use crate::support::*;

#[track_caller]
fn assert_fields(object: &Value, fields: &str) {
    for field in fields.split(' ') {
        assert!(object.get(field).is_some(), "no {field} in {object:#}");
    }
}

fn the_json_has_every_promised_field(world: &World) {
    world.add("shaped", &["--check", "true"], "git push; touch new; checkrein agent report done --summary 'All of it'");
    let (id, gate) = world.wait_for_gate("shaped");
    assert_fields(&gate, "id task run kind subject rule opened_at");
    assert_fields(&world.json(&["list"])[0], "id project state role waiting_for");
    let live = world.latest_run("shaped");
    assert!(live["runner_pid"].is_u64() && live["ending"].is_null() && live["ended_at"].is_null(), "{live:#}");
    assert_contains(world.expect_failure(4, &["wait", "--timeout", "50ms"]), "timed out while waiting for shaped");
    world.checkrein(&["deny", &id]);

    let run = world.wait("shaped");
    assert_fields(&world.json(&["show", "shaped"]), "id project state role waiting_for runs");
    assert_fields(
        &run,
        "id ending reason summary verdict stage runner_pid started_at ended_at files checks denials usage",
    );
    assert_fields(&run["files"][0], "path status");
    assert_fields(&run["checks"][0], "name passed exit_code");
    assert_fields(&run["denials"][0], "kind subject rule");
    assert_fields(&run["usage"], "model_calls input_tokens output_tokens cost");
    assert_eq!(run["summary"], "All of it");
    assert!(text(&run["started_at"]).parse::<jiff::Timestamp>().unwrap() < text(&run["ended_at"]).parse().unwrap());
    let events = world.events("shaped");
    assert!(!events.is_empty());
    for event in &events {
        assert_fields(event, "seq at kind");
    }
    assert_fields(&world.json(&["diff", "shaped"])[0], "path status patch");
}

fn run_follows_to_the_verdict_and_log_follows_to_the_end(world: &World) {
    let passed =
        world.checkrein(&["run", "--goal", "Say it!", "--check", "true", "--", "sh", "-c", "echo \"$CHECKREIN_GOAL\""]);
    assert!(passed.starts_with("Say it!\n\nsay-it.1: verified"), "{passed}");
    let failed = world.try_checkrein(&["run", "--check", "echo the cause; false", "--", "true"]);
    assert_eq!(failed.code, 1);
    assert_contains(failed.stdout, "| the cause");

    world.add("followed", &[], &format!("printf 'before: '; {HOLD_AT_GATE}; printf after"));
    let mut log = Terminal::checkrein(world, &["log", "-f", "followed"]);
    log.see("before");
    world.approve_next_gate("followed");
    assert_eq!(log.see("before: after").exit_code(), 0);
}

fn the_same_task_is_added_once_and_an_id_is_not_reused(world: &World) {
    world.write("../job.toml", "\u{feff}id = \"job\"\r\ncommand = \"\"\"\r\necho one\r\necho two\r\n\"\"\"\r\n");
    assert_eq!([0; 2].map(|_| world.checkrein(&["add", "../job.toml"])), ["job\n"; 2]);
    assert_eq!((text(&world.wait("job")["id"]), world.checkrein(&["log", "job"])), ("job.1", "one\ntwo\n".into()));
    assert_contains(world.expect_failure(1, &["add", "--id", "job", "--", "false"]), "it is a different one");
    world.add("true-8", &[], "true");
    let ids = [0; 10].map(|_| world.checkrein(&["add", "--", "true"])).concat();
    assert_eq!(ids.replace("\ntrue", " "), "true -2 -3 -4 -5 -6 -7 -9 -10 -11\n");
    assert_contains(world.expect_failure(2, &["show", "jbo"]), "job");
}

fn tasks_start_by_priority_within_the_slots(world: &World) {
    world.write_config("config.toml", "[queue]\nslots = 1");
    world.add("blocker", &[], HOLD_AT_GATE);
    world.wait_for_gate("blocker");
    for (id, priority) in [("low", -1), ("usual", 0), ("urgent", 5)] {
        world.add_file(id, &format!("priority = {priority}"), "true");
    }
    assert_eq!(world.json(&["show", "urgent"])["waiting_for"], "a free slot (1 of 1 in use)");
    world.approve_next_gate("blocker");
    let time = |run: &Value, name: &str| text(&run[name]).parse::<jiff::Timestamp>().unwrap();
    let runs = ["blocker", "urgent", "usual", "low"].map(|id| world.wait(id));
    assert!(runs.windows(2).all(|pair| time(&pair[0], "ended_at") <= time(&pair[1], "started_at")), "{runs:#?}");
}

as_root_and_as_user!(
    the_json_has_every_promised_field,
    run_follows_to_the_verdict_and_log_follows_to_the_end,
    the_same_task_is_added_once_and_an_id_is_not_reused,
    tasks_start_by_priority_within_the_slots,
);
