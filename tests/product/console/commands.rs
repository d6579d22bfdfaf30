//! Tests that the console can do everything to a task or a gate that the command line can.

use super::READY_TO_ANSWER;
use crate::support::*;

as_root_and_as_user!(
    each_command_has_its_action,
    the_form_offers_the_projects_test_and_keeps_what_is_typed,
    marked_hunks_are_applied_and_comments_go_with_the_retry,
    an_earlier_run_is_forced_exported_audited_and_opened,
    a_denial_can_last_and_everything_can_be_paused,
);

fn each_command_has_its_action(world: &World) {
    let actions = [
        ("add run", "new"),
        ("list wait gates alarms", "tasks"),
        ("show events log diff", "next-tab"),
        ("approve answer", "approve"),
        ("deny", "deny-why"),
        ("open", "open-agent"),
        ("apply", "apply"),
        ("apply", "branch"),
        ("land", "land"),
        ("sync", "sync"),
        ("say", "type"),
        ("port", "port"),
        ("edit", "edit"),
        ("undo", "undo"),
        ("verify", "verify"),
        ("attach", "full-screen"),
        ("replay", "play"),
        ("shell", "shell"),
        ("export", "export"),
        ("audit", "audit"),
        ("stats lessons", "stats"),
        ("discard", "discard"),
        ("retry", "retry"),
        ("resolve", "resolve"),
        ("claims", "claims"),
        ("kill", "kill-switch"),
        ("pause", "pause-all"),
        ("resume", "resume-all"),
        ("roles", "roles"),
        ("shutdown", "shutdown"),
    ];
    let for_no_task = "demo init login notes gc trial watch agents explain trust validate doctor generate agent help";
    let help = world.checkrein(&["--help"]);
    let commands = help
        .split("[COMMAND]\n\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| *line != "Options:")
        .filter(|line| line.starts_with("  ") && !line.starts_with("   "));
    let known: Vec<_> =
        actions.iter().flat_map(|(commands, _)| commands.split(' ')).chain(for_no_task.split(' ')).collect();
    let commands: Vec<_> = commands.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"apply"), "the commands were not found in:\n{help}");
    for command in commands {
        assert!(known.contains(&command), "{command} has no action");
    }
    let mut console = Terminal::checkrein(world, &[]);
    console.see("No tasks yet");
    for (_, name) in actions {
        console.press(&format!(":{name}")).see(&format!("▸ {name} ")).press(ESCAPE);
    }
    console.press(":undo").see("no task is selected here").press("\r").see("~ no task is selected here");
}

fn the_form_offers_the_projects_test_and_keeps_what_is_typed(world: &World) {
    world.write("Makefile", "test:\n\ttest -e made\n");
    world.install_script("make", "#!/bin/sh\ntest -e made");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("No tasks yet")
        .press("c")
        .see("make test")
        .see("‹ a shell command ›")
        .press("\r")
        .see("Type a command first")
        .press("touch made\x1b[Zatempts = 2\r")
        .see("did you mean \"attempts\"?")
        .see("touch made");
    console.press("\x15id = 'formed', claims = ['db:a']\r").see("formed.1").see("± verified");
    assert_contains(world.checkrein(&["show", "formed"]), "claims    db:a");
    assert_eq!(world.latest_run("formed")["checks"][0]["name"], "make test");
}

fn marked_hunks_are_applied_and_comments_go_with_the_retry(world: &World) {
    world.shell("seq 30 > numbers");
    world.run("work", &["--check", "true"], "[ $CHECKREIN_RUN = work.1 ] || exec checkrein agent brief; sed -i 's/^2$/two/; s/^29$/XXIX/' numbers; echo new > other");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("verified")
        .press("\t\t\r")
        .see("+two")
        .press(" jmNo numerals, please\r")
        .see("✎ No numerals")
        .press("]f")
        .see("2 marked hunks to apply, 1 comment");
    console
        .press("a")
        .see("the 2 marked hunks of work.1")
        .press("y")
        .see("applied in part")
        .press("[")
        .see("✓ applied  @@ -1,");
    assert_eq!(world.shell("grep -c . other; grep '[a-zA-Z]' numbers"), "1\ntwo\n");
    console.press("r").see("your 1 comment").press("And hurry\r").see("work.2");
    world.wait("work");
    for part in ["And hurry\n\nOn this part of your change to numbers:", "-29\n+XXIX\n 30\n```\nNo numerals, please"] {
        assert_contains(world.checkrein(&["log", "work"]), part);
    }
}

fn an_earlier_run_is_forced_exported_audited_and_opened(world: &World) {
    world.run("work", &["--check", "true"], "echo by $CHECKREIN_RUN > made");
    world.checkrein(&["retry", "work"]);
    world.wait("work");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("work.2 of 2")
        .press("<")
        .see("work.1 of 2")
        .press("V")
        .see("work.1 is intact")
        .press("E")
        .see("~/work.1")
        .press("\r")
        .see("exported to");
    world.checkrein(&["audit", world.home.join("work.1").to_str().unwrap()]);
    console.press("S").see("a throwaway shell").press("cat made\r").see("by work.1").press("exit\r").see("work.1 of 2");
    console.press("!").see("Apply by force?").press("yF").see("applied by force");
    assert_eq!(world.read("made"), "by work.1\n");
}

fn a_denial_can_last_and_everything_can_be_paused(world: &World) {
    world.add("work", &[], "git push one; git push two; echo past both; read -r never");
    let mut console = Terminal::checkrein(world, &[]);
    console.see(READY_TO_ANSWER).press("N\t\t").see("(•) for this run").press("\r").see("past both");
    assert_eq!(world.gates_opened("work").len(), 1);
    console
        .press("P")
        .see("PAUSED")
        .see("‖ work")
        .press("R")
        .see_gone("PAUSED")
        .press(":shutdown\r")
        .see("The scheduler is shut down")
        .press("xy")
        .see("killed");
}
