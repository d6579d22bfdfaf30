//! The guards, their alarms, and the notify command.

use crate::agents::toy;
use crate::support::*;

as_root_and_as_user!(
    a_stall_names_its_cause_notifies_once_and_clears,
    a_spent_daily_cost_is_a_stall,
    a_scheduler_that_comes_back_is_given_its_time,
    silence_and_neglect_are_alarms,
    the_same_failure_in_several_tasks_is_an_alarm,
    a_missing_scheduler_and_a_low_disk_are_alarms,
);

fn guard(world: &World, guards: &str) {
    let told = world.root.join("told");
    let command = format!(r#"{{ echo "$CHECKREIN_TITLE|$CHECKREIN_BODY|$DISPLAY"; cat; }} >> {}"#, told.display());
    world.configure_more(&format!("[notify]\ncommand = '{command}'\n[guards]\n{guards}"));
}

fn kinds(world: &World) -> Vec<Value> {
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
    guard(world, "stalled = '1s'\ndisk = '1kB'");
    world.export("DISPLAY", ":made-up");
    world.checkrein(&["kill", "--all"]);
    world.add("work", &["--goal", "$(touch canary)"], "true");
    let cause = "1 task waits and nothing runs: work waits for admission, stopped by the kill switch until `checkrein resume --all`";
    let told = world.wait_for_file("told", "}\n");
    assert_has(&told, &format!("checkrein: stalled|{cause}|:made-up\n"));
    let (event, alarms) =
        (serde_json::from_str::<Value>(told.lines().nth(1).unwrap()).unwrap(), world.json(&["alarms"]));
    assert_eq!((&alarms, text(&event["message"]), event["since"].is_string()), (&json!([event]), cause, true));

    // Neither more tasks nor a new scheduler makes it a new alarm.
    world.add("more", &[], "true");
    world.checkrein(&["shutdown"]);
    world.add("still-more", &[], "true");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("Alarms (1)").see("! 3 tasks wait and").press("R").see("Finished (3)");
    assert_eq!(kinds(world), [] as [Value; 0]);
    assert!(!console.screen().contains("Alarms"));
    assert_eq!(world.read(world.root.join("told")), told);

    world.checkrein(&["pause", "--all"]);
    world.add("again", &[], "true");
    assert_eq!(world.wait_for_file("told", "admission, paused").matches("checkrein: stalled").count(), 2);
}

fn a_spent_daily_cost_is_a_stall(world: &World) {
    let _model = toy::install(world, []);
    guard(world, "stalled = '1s'\ndisk = '1kB'\n[queue]\nslots = 1\ndaily_cost = 0.001");
    toy::add(world, "first", "");
    toy::add(world, "second", "");
    let told = world.wait_for_file("told", "}\n");
    assert_has(&told, "second waits for the daily cost: $0.0018 was spent in the last 24 hours");
    assert_eq!((told.lines().count(), kinds(world)), (2, vec![json!("stalled")]));
}

fn silence_and_neglect_are_alarms(world: &World) {
    guard(world, "silent = '1s'\ngate = '1s'\nreview = '1s'\nstalled = '1s'");
    world.add_file("weekly", "every = '7d'", "true");
    world.add("work", &[], &format!("read line; {HOLD}; touch made"));
    world.wait_for_file("told", "work has printed, started and written nothing for over 1s");
    assert_eq!(kinds(world), ["silent"]);
    Terminal::checkrein(world, &[])
        .see("Alarms (")
        .see("work.1")
        .press("i")
        .see("Ctrl-]")
        .press("\r")
        .see("Approve this command?");
    world.wait_for_file("told", "of work has waited for over 1s: git push");
    assert_eq!(kinds(world), ["gate"]);
    world.release("work");
    world.wait_for_file("told", "work has waited for review for over 1s");
    assert_eq!(kinds(world), ["review"]);
    world.checkrein(&["discard", "work"]);
    assert_eq!(kinds(world), [] as [Value; 0]);
}

fn the_same_failure_in_several_tasks_is_an_alarm(world: &World) {
    guard(world, "");
    let fail = |id: &str, flags: &[&str]| {
        world.run(id, flags, &format!("checkrein agent report blocked --reason '{id} finds no database after '$$s"))
    };
    fail("one", &[]);
    world.run("other", &[], "exit 3");
    fail("two", &[]);
    world.checkrein(&["retry", "two"]);
    world.wait("two");
    assert_eq!(kinds(world), [] as [Value; 0]);
    fail("three", &[]);
    world.wait_for_file("told", "one, two, three failed in the same way: three finds no database");
    world.run("fine", &[], "true");
    assert_eq!(kinds(world), [] as [Value; 0]);
}

fn a_missing_scheduler_and_a_low_disk_are_alarms(world: &World) {
    guard(world, "disk = '900PB'");
    world.add("work", &[], HOLD);
    world.wait_for_file("told", "is free for checkrein's state");
    world.checkrein(&["shutdown"]);
    assert_has(world.checkrein(&["alarms"]), "the scheduler is shut down with work left");
    world.configure("config.toml", "guards.disk = '1kB'");
    world.checkrein(&["resume", "--all"]);
    assert_eq!(world.json(&["alarms"]), json!([]));
}

fn a_scheduler_that_comes_back_is_given_its_time(world: &World) {
    world.add("first", &[], HOLD);
    world.add("second", &["--after", "first"], "true");
    world.gate("first");
    world.checkrein(&["shutdown"]);
    world.release("first");
    guard(world, "stalled = '3s'\ndisk = '1kB'");
    eventually(|| kinds(world).contains(&json!("stalled")).then_some(()).ok_or("a stall".into()));
    world.checkrein(&["resume", "--all"]);
    world.wait("second");
    world.checkrein(&["shutdown"]);
    assert!(!world.root.join("told").exists());
}
