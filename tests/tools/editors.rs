//! Tests full-screen and line-editing programs through the console.

use crate::support::*;

as_root_and_as_user!(
    vim_edits_a_file,
    less_pages_searches_and_follows_the_wheel,
    a_python_repl_edits_lines_and_takes_ctrl_c
);

/// Runs `line` as a task, waits for the text `first` in the console, and starts typing into the task.
fn open(world: &World, line: &str, first: &str) -> Terminal {
    world.add("work", &[], line);
    let mut console = Terminal::checkrein(world, &[]);
    console.see("work.1").press("\r").see(first).press("i").see("Ctrl-]");
    console
}

fn vim_edits_a_file(world: &World) {
    let mut console = open(world, "vim -N notes.txt", "seven");
    console
        .press("\x1b[B\x1b[BcwTHREE 三")
        .see("-- INSERT --")
        .press(ESCAPE)
        .see_gone("INSERT")
        .press("Go\x1b[200~  pasted\rlines\x1b[201~")
        .press(ESCAPE)
        .see("lines")
        .see_gone("INSERT");
    console.resize(120, 40);
    eventually(|| ensure(console.screen().matches("│~").count() > 20, console.screen()));
    console.press(":echo &columns 'by' &lines\r").see("118 by 35").press(":wq\r").see("unchecked +3 -1");
    assert_contains(world.checkrein(&["diff", "work"]), "+THREE 三\n");
    assert_contains(world.checkrein(&["diff", "work"]), "+  pasted\n+lines\n");
}

fn less_pages_searches_and_follows_the_wheel(world: &World) {
    let mut console = open(world, "seq -f 'line %g.' 500 | less", "line 18.");
    console
        .press("\x1b[6~")
        .see("line 36.")
        .see_gone("line 3.")
        .press("/line 400\r")
        .see("line 410.")
        .press("\x1b[<64;20;9M")
        .see("line 397.")
        .press("q")
        .see("no change");
}

fn a_python_repl_edits_lines_and_takes_ctrl_c(world: &World) {
    let mut console = open(world, "exec python3", ">>>");
    console
        .press("6 * 7\r")
        .see("42")
        .press("\x1b[A\x1b[D1\r")
        .see("102")
        .press("import time; print(5 * 111); time.sleep(300)\r")
        .see("555");
    console
        .press("\x03")
        .see("KeyboardInterrupt")
        .press("time.monot\t")
        .see("time.monotonic")
        .press("\x15\x04")
        .see("no change");
}
