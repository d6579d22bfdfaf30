//! Tests the console in a real terminal.

mod appearance;
mod approvals;
mod commands;
mod terminal;
mod views;

use std::path::PathBuf;

use crate::support::*;

/// The hint that a gate's card shows once it accepts an answer.
const READY_TO_ANSWER: &str = "y once";

/// Returns the temporary directory that the running demo has made.
fn demo_directory(world: &World) -> PathBuf {
    std::fs::read_dir(world.root.join("tmp")).unwrap().next().unwrap().unwrap().path()
}

fn the_demo_goes_from_a_gate_to_an_applied_change(world: &World) {
    let mut console = Terminal::checkrein(world, &["demo"]);
    console.see("stand-in agent: a script, not a model").see("rm -r legacy").see("commands.ask \"rm -r\" (asks-first)");
    let directory = demo_directory(world);
    let pages = directory.join("drop-legacy/pages.py");
    let before = world.read(&pages);

    console.see(READY_TO_ANSWER).press("y").see("± verified +1 -10");
    console.press("\t\t").see("legacy/text.py (deleted)").press("\x1b[F").see("+    stem = name.removesuffix(\".md\")");
    assert_eq!(world.read(&pages), before);
    console.press("a").see("Apply?").press("y").see("✓ drop-legacy").see("applied +1 -10");
    assert_contains(world.read(&pages), "name.removesuffix(\".md\")");
    assert!(!directory.join("drop-legacy/legacy").exists());

    console.press("\t").see("Finished (4)").see("Needs you (2)");
    console.select("free-shipping").see("Fixed the").see("~ unchecked").see("not proved");
    console.select("fix-rounding").see("✓ README.md was written").see("✓ unit tests: passed");
    console
        .select("write-changelog")
        .see("The agent said")
        .see("Wrote")
        .see("checkrein found")
        .see("✗ denied `git log");
    console.select("make-tests-pass").see("All tests pass.").see("✗ rejected").press(" ").see("files.protect");
    console.select("update-rates").see("gave-up").see("nothing to verify");
    console.select("hunt-flaky-test").press("i").see("round 1 passed").press("stop\r").see("You said \"stop\"");
    console.press(LEAVE_TYPING).press("K").see("FROZEN").press("kill").see("STOPPED").see("- killed");

    assert_eq!(console.press("q").exit_code(), 0);
    console.assert_restored();
    assert!(!directory.exists());
    assert_eq!(processes_with(directory.to_str().unwrap()), []);
}

fn the_demos_hints_lead_through_its_story(world: &World) {
    let mut console = Terminal::checkrein(world, &["demo"]);
    let mut visited = Vec::new();
    // Each pair is a part of a hint, and what the screen must show with that hint.
    let stops = [
        ("rm -r is held", "Approve this command?"),
        ("waits as a change", "README.md"),
        ("ran the tests itself", "✓ unit tests"),
        ("only since it edited one", "not proved"),
        ("found otherwise", "✗ rejected"),
        ("shows why", "$ git log"),
        ("never stop", "round 1 passed"),
        ("is counted", "FALSE DONE"),
    ];
    console.follow_tour(|console, hint| {
        if let Some(stop) = stops.into_iter().find(|stop| hint.contains(stop.0) && !visited.contains(stop)) {
            console.see(stop.1);
            visited.push(stop);
        }
    });

    assert_eq!(visited, stops);
    assert_eq!(console.exit_code(), 0);
}

fn closing_the_demos_terminal_ends_its_runs(world: &World) {
    let mut console = Terminal::checkrein(world, &["demo"]);
    console.see(READY_TO_ANSWER);
    let directory = demo_directory(world);
    console.hang_up();
    assert!(!directory.exists());
    assert_eq!(processes_with(directory.to_str().unwrap()), []);
}

fn a_task_outlives_its_terminal_and_a_new_console_shows_its_screen(world: &World) {
    let agent = "printf 'drawn before\\n'; read -r word; echo \"$word\" > typed.txt; stty size";
    let mut first = Terminal::checkrein(world, &["run", "--id", "lasting", "--", "sh", "-c", agent]);
    first.see("\ndrawn before");
    first.hang_up();
    drop(first);

    let mut console = Terminal::checkrein(world, &[]);
    console.see("lasting.1").see("drawn before");
    assert_eq!(console.press("q").exit_code(), 0);
    console.see("1 task will keep running");

    let mut console = Terminal::checkrein(world, &[]);
    console.see("drawn before").press("i").see("Ctrl-]").press("hunter2\r").see("19 52").see("unchecked");
    assert_contains(world.checkrein(&["diff", "lasting"]), "+hunter2");
    assert!(world.events("lasting").iter().any(|event| event["kind"] == "typed"));
    assert!(!world.checkrein(&["events", "lasting", "--json"]).contains("hunter2"));
}

fn keys_for_an_agent_and_pastes_never_answer_a_gate(world: &World) {
    world.add("typed-at", &[], &format!("echo ready; read -r go; {HOLD_AT_GATE}; read -r rest; echo \"got $rest\""));
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("ready")
        .press("i")
        .press("y\r")
        .see("Approve this command?")
        .press("y\ry\r")
        .press(LEAVE_TYPING)
        .see(READY_TO_ANSWER);
    console.press("\x1b[200~y\x1b[201~").press("\r").see("Esc back");
    assert_eq!(world.json(&["gates"]).as_array().unwrap().len(), 1);

    console.press("N").see("told why").press("not yet, thank you\r").see("got y");
    assert_eq!(world.wait("typed-at")["denials"][0]["reason"], "the developer said no: not yet, thank you");
}

fn a_held_key_answers_only_the_first_gate(world: &World) {
    world.add("twice", &[], "git push first & git push second & wait");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("1 of 2").see(READY_TO_ANSWER);
    // The key keeps repeating until well after the second card starts to accept answers.
    let mut repeats_on_second_card = 0;
    eventually(|| {
        let screen = console.press("y").screen();
        repeats_on_second_card += usize::from(screen.contains(READY_TO_ANSWER) && !screen.contains("1 of 2"));
        ensure(repeats_on_second_card > 20, screen)
    });
    assert_eq!(world.json(&["gates"]).as_array().unwrap().len(), 1);
}

fn a_card_shows_all_that_will_run(world: &World) {
    let agent = r#"git push "$(printf '\033[2J\n%4096s' '')" --force; git push $(seq 1000 1400) the-end"#;
    world.add("padded", &[], agent);
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("git push '\\e[2J\\n«4096 × ' '»' --force")
        .see(READY_TO_ANSWER)
        .press("n")
        .see("1001 1002")
        .see("read the rest");
    console.press("j").press("y").see("the request continues below");
    eventually(|| ensure(console.press("\x1b[6~").screen().contains(READY_TO_ANSWER), console.screen()));
    console.see("the-end").press("y");
    assert_eq!(world.wait("padded")["denials"].as_array().unwrap().len(), 1);
}

fn the_kill_switch_freezes_first_and_escape_lets_go(world: &World) {
    let marker = world.marker();
    world.add("sleeper", &[], &format!("echo ready; exec sleep {marker}"));
    let states = || processes_with(&marker).iter().map(|(_, state)| *state).collect::<String>();
    let mut console = Terminal::checkrein(world, &[]);
    console.see("ready").press("K").see("FROZEN");
    eventually(|| ensure(states() == "T", states()));
    console.press(ESCAPE);
    eventually(|| ensure(states() == "S", states()));

    console.see("1/4 running").press("K").see("FROZEN").press("kill").see("STOPPED");
    assert_eq!(states(), "");
    world.add("later", &[], "true");
    console.see("Queued (1)").press("R").see("Finished (2)");
}

fn a_sandbox_cannot_send_escape_codes_to_the_real_terminal(world: &World) {
    let agent = r#"codes=$(printf '\033]52;c;c3RvbGVu\007\033]0;stolen\007'); echo "${codes}shown"; echo "$codes" > "name$codes"
                   checkrein agent report done --summary "$codes""#;
    world.run("noisy", &["--check", "cat name*; false"], agent);
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("shown")
        .press("\t")
        .see("✎ write name")
        .press("\t")
        .see("name\\e]52")
        .press("\t")
        .see("checkrein found")
        .see("\\e]52");
    let commands =
        "for verb in show log diff events; do $0 $verb noisy; $0 $verb noisy --json; done; $0 list; echo finished";
    let mut shell = Terminal::start(world, &["sh", "-c", commands, world.program.to_str().unwrap()]);
    shell.see("finished");
    for received in [console.received(), shell.received()] {
        assert!(!received.contains("\x1b]52") && !received.contains("\x1b]0;stolen"), "{received:?}");
    }
}

fn a_program_gets_answers_and_the_size_of_its_pane(world: &World) {
    let agent = r#"stty -icanon -echo; printf 'ab\033[6n'; head -c 6 | tr -d '\033'; echo
                   trap 'stty size' WINCH; while :; do sleep 0.05; done"#;
    world.add("sized", &[], agent);
    world.wait_for_log("sized", "ab[1;3R");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("19 52").resize(160, 48).see("43 110").press("\r").see("43 158").press("z").see("47 160");
    assert_eq!(console.press("q").exit_code(), 0);
    Terminal::checkrein(world, &["attach", "sized"]).see("23 80");
    assert!(!world.checkrein(&["log", "sized"]).contains("0 0"));
}

fn an_empty_console_says_how_to_start(world: &World) {
    let mut console = Terminal::checkrein(world, &[]);
    console.see("No tasks yet.").see("checkrein demo");
    world.add("first", &[], "echo hello; echo x > new.txt");
    console.see("hello").see("unchecked +1 -0").press("d").see("Discard?").press("y").see("- discarded");
    console.hang_up();
    console.assert_restored();
    assert_contains(world.expect_failure(2, &[]), "needs a terminal");
}

fn ctrl_z_gives_the_shell_its_terminal_and_does_nothing_without_one(world: &World) {
    let mut shell = Terminal::start(world, &["sh", "-i"]);
    shell.press(&format!("{}\r", world.program.display())).see("No tasks yet.").press("\x1a").see("Stopped");
    shell.assert_restored();
    shell.press("fg; echo left-$?\r").see("No tasks yet.").press("q").see("left-0");
    Terminal::checkrein(world, &[]).see("No tasks yet.").press("\x1a").see("no shell to go back to");
}

fn typing_at_a_run_that_has_just_ended_does_not_apply_it(world: &World) {
    world.run("quick", &[], "touch new.txt");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("It printed nothing.")
        .press("iokay")
        .see("The run has ended")
        .press(LEAVE_TYPING)
        .press("?")
        .see("Keys");
    assert!(world.events("quick").iter().all(|event| event["kind"] != "apply-requested"));
}

as_root_and_as_user!(
    typing_at_a_run_that_has_just_ended_does_not_apply_it,
    ctrl_z_gives_the_shell_its_terminal_and_does_nothing_without_one,
    the_demo_goes_from_a_gate_to_an_applied_change,
    the_demos_hints_lead_through_its_story,
    closing_the_demos_terminal_ends_its_runs,
    a_task_outlives_its_terminal_and_a_new_console_shows_its_screen,
    keys_for_an_agent_and_pastes_never_answer_a_gate,
    a_held_key_answers_only_the_first_gate,
    a_card_shows_all_that_will_run,
    the_kill_switch_freezes_first_and_escape_lets_go,
    a_sandbox_cannot_send_escape_codes_to_the_real_terminal,
    a_program_gets_answers_and_the_size_of_its_pane,
    an_empty_console_says_how_to_start,
);
