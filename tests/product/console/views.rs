//! Tests the console's views and tabs on a real store.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    the_activity_is_a_tree_that_leads_into_the_replay,
    history_searches_commands_and_paths_and_compares,
    claims_and_roles_show_what_holds_and_what_has_fired,
    the_mouse_selects_scrolls_and_copies,
    a_diff_is_live_and_coloured,
    a_new_run_ends_the_replay_of_the_last,
);

fn the_activity_is_a_tree_that_leads_into_the_replay(world: &World) {
    world.run("work", &[], "echo early; sleep 0.3; /bin/sh -c '/bin/false; sleep 0.3; exit 3'; clear 2>/dev/null || printf '\\033[2J'; echo late");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("late").press("\t\r");
    assert_eq!(console.position_of("$ /bin/false").0, console.position_of("$ /bin/sh -c").0 + 2);
    console
        .click("$ /bin/false")
        .press("\r")
        .see("‖ paused")
        .see("early")
        .see_gone("late")
        .press(" ")
        .see("■ ended")
        .see("late")
        .press("\x1b[H.,")
        .see_gone("late");
    console.press(ESCAPE).see("$ /bin/false").press("/sleep\r").see_gone("$ /bin/false").see("$ sleep 0.3");

    let _model = fake_agent::install(world, [Step::shell("touch made"), Step::Report]);
    world.write(
        world.home.join("bin/fake"),
        world.read(world.home.join("bin/fake")).replace("messages = [", "os.system('uname')\nmessages = ["),
    );
    fake_agent::add(world, "agent", "");
    world.wait("agent");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("agent.1")
        .press("\t\r")
        .see("◆ bash touch made")
        .see("✎ write made")
        .see_gone("$ uname")
        .click("of the agent's start-up")
        .press("\r")
        .see("$ uname");
}

fn history_searches_commands_and_paths_and_compares(world: &World) {
    world.run("first", &["--goal", "Fix the invoices", "--check", "true"], "echo 1 > same; echo 1 > ledger$((1+1))");
    world.run("second", &["--check", "false"], "echo 1 > same; /bin/echo rare$((2+2))");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("first").press("5").see("2 runs");
    for (search, id) in
        [("INVOICES fix", "first.1"), ("ledger2", "first.1"), ("rare4", "second.1"), ("rejected", "second.1")]
    {
        console.press(&format!("/{search}")).see(&format!("1 run · /{search}")).see(id).press(ESCAPE).see("2 runs");
    }
    console
        .press("/'%\"\r")
        .see("No run has that")
        .press(ESCAPE)
        .see("2 runs")
        .press(" j ")
        .see("Files: 1 of 2 differ")
        .see("≠ ledger2")
        .press(ESCAPE);
    console
        .see("History · 2 runs")
        .click("second.1")
        .press("\r")
        .see("checkrein found")
        .see("✗ rejected")
        .press(ESCAPE)
        .see("History · 2 runs")
        .press("6")
        .see("1/2 50%");
}

fn claims_and_roles_show_what_holds_and_what_has_fired(world: &World) {
    world.add("holder", &["--claim", "db:staging"], "git push one; git push two");
    world.add("waiter", &["--claim", "db:staging"], "true");
    world.checkrein(&["deny", &world.wait_for_gate("holder").0]);
    let mut console = Terminal::checkrein(world, &[]);
    console.see("git push two").press("3").see("1 of 4").see("held by holder");
    assert_eq!(console.position_of("db:staging").1, console.position_of("waiter").1);
    console.press("4").see("reviewer").press("j").see("The rules of coder");
    let row = console.position_of("git push").1;
    assert_contains(
        console.screen().lines().nth(row - 1).unwrap().split_whitespace().collect::<Vec<_>>().join(" "),
        "commands.ask git push 2 built-in coder",
    );
}

fn the_mouse_selects_scrolls_and_copies(world: &World) {
    world.run("short", &[], "echo copy this word");
    world.run("long", &[], "seq 1000 1100");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("1100").press(&"\x1b[<64;50;8M".repeat(10)).see("1060").see_gone("1100").click("short");
    let (column, row) = console.position_of("this word");
    console
        .press(&format!("\x1b[<0;{column};{row}M\x1b[<32;{0};{row}M", column + 3))
        .press(&format!("\x1b[<0;{};{row}m", column + 3))
        .see("clipboard");
    console.press("C").click("Task ").see("Permissions: coder").click("5 History").see("History · 2 runs");
    for copied in ["this", "copy this word"] {
        assert_contains(console.received(), &format!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(copied)));
    }
    assert_eq!(console.press("q").exit_code(), 0);
    console.assert_restored();
    assert_eq!(console.read(|screen| screen.mouse_protocol_mode()), vt100::MouseProtocolMode::None);
}

fn a_diff_is_live_and_coloured(world: &World) {
    world.write("total.py", "def total(items):\n    return sum(items) + 'old'\n");
    world.add("work", &[], "echo ready; read -r go; echo heard; sed -i s/old/new/ total.py; read -r never");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("work.1").see("│ready").press("i\r").see("│heard").press(LEAVE_TYPING).press("\t\t");
    let [keyword, word, plain] = ["def total", "new'", "total(items)"].map(|text| console.position_of(text));
    let cell = |console: &Terminal, (column, row): (usize, usize)| {
        console.read(|screen| screen.cell(row as u16 - 1, column as u16 - 1).unwrap().clone())
    };
    eventually(|| ensure(cell(&console, keyword).fgcolor() == vt100::Color::Idx(5), console.screen()));
    assert!(cell(&console, word).underline() && !cell(&console, plain).underline());
}

fn a_new_run_ends_the_replay_of_the_last(world: &World) {
    world.run("work", &["--check", "false"], "sleep 0.2; echo by $CHECKREIN_RUN");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("by work.1").press(",").see("‖ paused").press("r\r").see("by work.2");
}
