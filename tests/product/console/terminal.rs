//! Tests the input and output that pass between a task's program and the user through the console.

use crate::support::*;

as_root_and_as_user!(
    keys_pastes_and_the_mouse_arrive_as_the_program_asked,
    the_real_cursor_stands_after_wide_characters,
    synchronized_frames_are_whole_and_the_scroll_position_holds,
    an_endless_sequence_costs_no_memory,
    the_scrollback_is_searched,
    attach_gives_a_task_the_whole_terminal,
    the_grid_shows_each_live_terminal_and_types_into_one,
);

/// Queues a Python program on a raw terminal. In `body`, `say` prints text, and `until` reads up to and including some
/// bytes.
fn add(world: &World, id: &str, body: &str) {
    let start = "import os, sys, tty\ntty.setraw(0)\ndef say(text): sys.stdout.write(text); sys.stdout.flush()\ndef until(end):\n    got = b''\n    while not got.endswith(end): got += os.read(0, 1)\n    return got\n";
    world.checkrein(&["add", "--id", id, "--", "python3", "-c", &format!("{start}{body}")]);
}

fn keys_pastes_and_the_mouse_arrive_as_the_program_asked(world: &World) {
    add(
        world,
        "asker",
        "say('\\033[>1u\\033[?2004h\\033[?1000h\\033[?1006hready')\nopen('got', 'wb').write(until(b'!'))",
    );
    let mut console = Terminal::checkrein(world, &[]);
    let pasted = "y\rpasted é ".repeat(1000);
    console
        .see("ready")
        .press("i")
        .see("Ctrl-]")
        .press("\x1b[13;2u\r\x03")
        .press(&format!("\x1b[200~{pasted}\x1b[201~"))
        .click("eady")
        .press("!");
    world.wait("asker");
    world.checkrein(&["apply", "asker"]);
    assert_eq!(world.read("got"), format!("\x1b[13;2u\r\x1b[99;5u\x1b[200~{pasted}\x1b[201~\x1b[<0;2;1M\x1b[<0;2;1m!"));
}

fn the_real_cursor_stands_after_wide_characters(world: &World) {
    add(world, "wide", "say('12345678|\\r\\n日本🙂e\\u0301x|\\r\\n日本')\nuntil(b'!')");
    let mut console = Terminal::checkrein(world, &[]);
    let (column, row) = console.position_of("12345678");
    console.press("i").see("Ctrl-]");
    eventually(|| {
        console.read(|screen| {
            ensure(
                !screen.hide_cursor() && screen.cursor_position() == (row as u16 + 1, column as u16 + 3),
                screen.contents(),
            )
        })
    });
    let bars = console.read(|screen| {
        [0, 1].map(|down| screen.cell(row as u16 - 1 + down, column as u16 + 7).unwrap().contents().to_owned())
    });
    assert_eq!(bars, ["|", "|"]);
}

fn synchronized_frames_are_whole_and_the_scroll_position_holds(world: &World) {
    // Each frame fills the screen many times, adds lines to a full scrollback, and arrives in pieces.
    let body = "say(''.join(f'old {n}\\r\\n' for n in range(2500)) + 'ready')
for round in 'ABCDEFGH':
    os.system('git push --no-such-flag 2>/dev/null') if round == 'E' else until(b'n') if round == 'A' else None
    frame = '\\033[?2026h\\033[99H' + '\\r\\n' * 5 + ('\\033[H' + '\\r\\n'.join([round * 50] * 19)) * 96 + '\\033[?2026l'
    for at in range(0, len(frame), 7000): say(frame[at:at + 7000])
os.system('git push --again 2>/dev/null')";
    add(world, "frames", body);
    let mut console = Terminal::checkrein(world, &[]);
    console.see("ready").press("in");
    eventually(|| {
        let screen = console.screen();
        assert!("ABCD".chars().filter(|round| screen.contains(&round.to_string().repeat(50))).count() < 2, "{screen}");
        // The gate can show before the last frame has been drawn.
        ensure(screen.contains("Approve this command?") && screen.contains(&"D".repeat(50)), screen)
    });
    console.press(LEAVE_TYPING).press(&"\x1b[<64;50;8M".repeat(40)).see("↑120");
    let top = |console: &Terminal| {
        console.screen().lines().nth(3).unwrap().split("old ").nth(1).map(|rest| rest[..4].to_owned())
    };
    let before = eventually(|| top(&console).filter(|number| number.starts_with("23")).ok_or(console.screen()));
    world.approve_next_gate("frames");
    console.see("--again").see("↑140");
    eventually(|| ensure(top(&console).as_ref() == Some(&before), console.screen()));
}

fn an_endless_sequence_costs_no_memory(world: &World) {
    add(
        world,
        "endless",
        "say('ready')\nuntil(b'!')\nsay('\\033]52;c;')\nfor _ in range(500): say('QUFB' * 25000)\nsay('\\007\\033]0;stolen\\007over')\nuntil(b'!')",
    );
    let mut console = Terminal::checkrein(world, &[]);
    let peak = || {
        world
            .read(format!("/proc/{}/status", world.latest_run("endless")["runner_pid"]))
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    console.see("ready");
    let before = peak();
    console.press("i!").see("readyover");
    assert!(peak() < before + 4096 && !["]52", "stolen", "QUFB"].iter().any(|part| console.received().contains(part)));
}

fn the_scrollback_is_searched(world: &World) {
    world.add("long", &[], "echo the first Needle; seq 300; echo the second needle; seq 300; read -r never");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("300")
        .press("\r/needle")
        .see("the second needle")
        .see("1 of 2")
        .press("\x1b[A")
        .see("the first Needle")
        .press("\r")
        .see("/needle");
    console.press(ESCAPE).see_gone("/needle").press("/absent").see("not found");
}

fn attach_gives_a_task_the_whole_terminal(world: &World) {
    world.add(
        "talk",
        &[],
        &format!("echo ready; read -r first; stty size; read -r second; {HOLD_AT_GATE}; read -r third; echo $first $second $third > said"),
    );
    let mut attached = Terminal::checkrein(world, &["attach", "talk"]);
    attached
        .see("Ctrl-] leave")
        .see("ready")
        .press("q\r")
        .see("23 80")
        .press(LEAVE_TYPING)
        .see("talk is still running");
    assert_eq!(attached.exit_code(), 0);
    let mut attached = Terminal::checkrein(world, &["attach", "talk"]);
    attached
        .see("23 80")
        .press("K\r")
        .see("first, to answer")
        .press(LEAVE_TYPING)
        .see(super::READY_TO_ANSWER)
        .press("y")
        .see_gone("Approve this command?")
        .press("ilast\r")
        .see("talk: unchecked +1 -0");
    assert_eq!(attached.exit_code(), 0);
    attached.assert_restored();
    assert_contains(world.checkrein(&["diff", "talk"]), "+q K last");
    assert_contains(world.expect_failure(1, &["attach", "talk"]), "checkrein replay talk");
}

fn the_grid_shows_each_live_terminal_and_types_into_one(world: &World) {
    for id in ["left", "right"] {
        world.add(
            id,
            &[],
            "echo I am $CHECKREIN_TASK; read -r word; echo $CHECKREIN_TASK got $word at $(stty size); read -r never",
        );
    }
    let mut console = Terminal::checkrein(world, &[]);
    console
        .press("2")
        .see("I am left")
        .see("I am right")
        .click("I am right")
        .press("iyes\r")
        .see("right got yes at 20 38");
    console.press(LEAVE_TYPING).press("\r").see("Activity").press(ESCAPE).see("I am left");
    assert!(!console.screen().contains("left got"));
}
