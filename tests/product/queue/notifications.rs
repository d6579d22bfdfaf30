//! Tests the notifications of a gate, a finished task and an agent that waits for input.

use crate::support::*;

as_root_and_as_user!(
    the_command_runs_at_once_for_the_chosen_events,
    the_console_rings_and_asks_for_a_desktop_notification
);

fn the_command_runs_at_once_for_the_chosen_events(world: &World) {
    let command = r#"echo "$CHECKREIN_EVENT: $CHECKREIN_BODY" >> ~/notified"#;
    world.append_config(&format!("[notify]\ncommand = '{command}'\nevents = ['gate', 'finished', 'waiting']"));
    world.add("work", &["--check", "true"], &format!("{HOLD_AT_GATE}; touch made"));
    world.wait_for_file("home/notified", "gate: work needs your answer");
    world.approve_next_gate("work");
    world.wait_for_file("home/notified", "finished: work has finished: verified");
    world.add_file("talker", "interactive = true", "printf '\\007'; read line");
    world.wait_for_file("home/notified", "waiting: talker waits for your input");

    // Neither a kill nor a new scheduler is news.
    world.checkrein(&["kill", "talker"]);
    world.wait("talker");
    world.checkrein(&["shutdown"]);
    world.run("last", &[], "true");
    let notified = world.wait_for_file("home/notified", "finished: last");
    assert_eq!(notified.lines().count(), 4, "{notified}");
}

fn the_console_rings_and_asks_for_a_desktop_notification(world: &World) {
    world.append_config("[notify]\nbell = ['finished']\ndesktop = ['gate']");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("checkrein");
    // A title ends with the bell's character too.
    let bells = |console: &Terminal| {
        let received = console.received();
        received.matches('\x07').count() - received.matches("\x1b]0;").count()
    };
    world.add("work", &["--check", "true"], &format!("{HOLD_AT_GATE}; touch made"));
    eventually(|| ensure(console.received().contains("\x1b]9;checkrein: work needs your answer"), "a notification"));
    assert_eq!(bells(&console), 0);
    world.approve_next_gate("work");
    eventually(|| ensure(bells(&console) == 1, "the bell"));
    assert_eq!(console.received().matches("\x1b]9;").count(), 1);
}
