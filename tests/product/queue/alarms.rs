//! Tests the alarms, their thresholds under `[guards]`, and the notify command.

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    a_stall_names_its_cause_notifies_once_and_clears,
    a_spent_daily_cost_is_a_stall,
    a_restarted_scheduler_does_not_report_a_stall_at_once,
    a_silent_run_and_an_overdue_gate_or_review_are_alarms,
    the_same_failure_in_several_tasks_is_an_alarm,
    a_missing_scheduler_and_a_low_disk_are_alarms,
);

/// Sets the thresholds, and a notify command that appends each alarm to the file `notifications`.
fn configure_guards(world: &World, guards: &str) {
    let notifications = world.root.join("notifications");
    let command =
        format!(r#"{{ echo "$CHECKREIN_TITLE|$CHECKREIN_BODY|$DISPLAY"; cat; }} >> {}"#, notifications.display());
    world.append_config(&format!("[notify]\ncommand = '{command}'\n[guards]\n{guards}"));
}

/// Returns the kind of each alarm. A disk alarm is left out, because it depends on the machine.
fn alarm_kinds(world: &World) -> Vec<Value> {
    world
        .json(&["alarms"])
        .as_array()
        .unwrap()
        .iter()
        .map(|alarm| alarm["kind"].clone())
        .filter(|kind| kind != "disk")
        .collect()
}

fn a_stall_names_its_cause_notifies_once_and_clears(world: &World) {
    configure_guards(world, "stalled = '1s'\ndisk = '1kB'");
    world.export("DISPLAY", ":made-up");
    world.checkrein(&["kill", "--all"]);
    world.add("work", &["--goal", "$(touch canary)"], "true");
    let cause = "1 task waits and nothing runs: work waits for admission, stopped by the kill switch until `checkrein resume --all`";
    let notifications = world.wait_for_file("notifications", "}\n");
    assert_contains(&notifications, &format!("checkrein: stalled|{cause}|:made-up\n"));
    let event = serde_json::from_str::<Value>(notifications.lines().nth(1).unwrap()).unwrap();
    let alarms = world.json(&["alarms"]);
    assert_eq!((&alarms, text(&event["message"]), event["since"].is_string()), (&json!([event]), cause, true));

    // Neither more tasks nor a new scheduler turns the same stall into a new alarm.
    world.add("more", &[], "true");
    world.checkrein(&["shutdown"]);
    world.add("still-more", &[], "true");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("Alarms (1)").see("! 3 tasks wait and").press("R").see("Finished (3)");
    assert_eq!(alarm_kinds(world), [] as [Value; 0]);
    assert!(!console.screen().contains("Alarms"));
    assert_eq!(world.read(world.root.join("notifications")), notifications);

    world.checkrein(&["pause", "--all"]);
    world.add("again", &[], "true");
    assert_eq!(world.wait_for_file("notifications", "admission, paused").matches("checkrein: stalled").count(), 2);
}

fn a_spent_daily_cost_is_a_stall(world: &World) {
    let _model = fake_agent::install(world, []);
    configure_guards(world, "stalled = '1s'\ndisk = '1kB'\n[queue]\nslots = 1\ndaily_cost = 0.001");
    fake_agent::add(world, "first", "");
    fake_agent::add(world, "second", "");
    let notifications = world.wait_for_file("notifications", "}\n");
    assert_contains(&notifications, "second waits for the daily cost: $0.0018 was spent in the last 24 hours");
    assert_eq!((notifications.lines().count(), alarm_kinds(world)), (2, vec![json!("stalled")]));
}

fn a_silent_run_and_an_overdue_gate_or_review_are_alarms(world: &World) {
    configure_guards(world, "silent = '1s'\ngate = '1s'\nreview = '1s'\nstalled = '1s'");
    world.add_file("weekly", "every = '7d'", "true");
    world.add("work", &[], &format!("read line; {HOLD_AT_GATE}; touch made"));
    world.wait_for_file("notifications", "work has printed, started and written nothing for over 1s");
    assert_eq!(alarm_kinds(world), ["silent"]);
    Terminal::checkrein(world, &[])
        .see("Alarms (")
        .see("work.1")
        .press("i")
        .see("Ctrl-]")
        .press("\r")
        .see("Approve this command?");
    world.wait_for_file("notifications", "of work has waited for over 1s: git push");
    assert_eq!(alarm_kinds(world), ["gate"]);
    world.approve_next_gate("work");
    world.wait_for_file("notifications", "work has waited for review for over 1s");
    assert_eq!(alarm_kinds(world), ["review"]);
    world.checkrein(&["discard", "work"]);
    assert_eq!(alarm_kinds(world), [] as [Value; 0]);
}

fn the_same_failure_in_several_tasks_is_an_alarm(world: &World) {
    configure_guards(world, "");
    let fail = |id: &str, flags: &[&str]| {
        world.run(id, flags, &format!("checkrein agent report blocked --reason '{id} finds no database after '$$s"))
    };
    fail("one", &[]);
    world.run("other", &[], "exit 3");
    fail("two", &[]);
    world.checkrein(&["retry", "two"]);
    world.wait("two");
    assert_eq!(alarm_kinds(world), [] as [Value; 0]);
    fail("three", &[]);
    world.wait_for_file("notifications", "one, two, three failed in the same way: three finds no database");
    world.run("fine", &[], "true");
    assert_eq!(alarm_kinds(world), [] as [Value; 0]);
}

fn a_missing_scheduler_and_a_low_disk_are_alarms(world: &World) {
    configure_guards(world, "disk = '900PB'");
    world.add("work", &[], HOLD_AT_GATE);
    world.wait_for_file("notifications", "is free for checkrein's state");
    world.checkrein(&["shutdown"]);
    assert_contains(world.checkrein(&["alarms"]), "the scheduler is shut down with work left");
    world.write_config("config.toml", "guards.disk = '1kB'");
    world.checkrein(&["resume", "--all"]);
    assert_eq!(world.json(&["alarms"]), json!([]));
}

fn a_restarted_scheduler_does_not_report_a_stall_at_once(world: &World) {
    world.add("first", &[], HOLD_AT_GATE);
    world.add("second", &["--after", "first"], "true");
    world.wait_for_gate("first");
    world.checkrein(&["shutdown"]);
    world.approve_next_gate("first");
    configure_guards(world, "stalled = '3s'\ndisk = '1kB'");
    eventually(|| ensure(alarm_kinds(world).contains(&json!("stalled")), "a stall"));
    world.checkrein(&["resume", "--all"]);
    world.wait("second");
    world.checkrein(&["shutdown"]);
    assert!(!world.root.join("notifications").exists());
}
