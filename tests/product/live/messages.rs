//! Tests giving a headless agent a message, and taking its task over.

use crate::support::*;

as_root_and_as_user!(a_message_arrives_with_the_next_call_and_stays_in_place, a_task_is_taken_over_and_handed_back);

fn a_message_arrives_with_the_next_call_and_stays_in_place(world: &World) {
    world.export("ANTHROPIC_API_KEY", KEY);
    let write = |path: &str| Step::Call("write".into(), json!({ "path": path, "content": "made\n" }));
    let stalled = |step| Step::Stalled(Box::new(step));
    let model = Model::start(world, [stalled(write("one")), stalled(write("two")), stalled(Step::Report)]);
    world.checkrein(&["add", "--id", "work", "--agent", "builtin", "--goal", "Write two files"]);
    model.turn(1);
    assert_contains(world.checkrein(&["say", "work", "Use $(tabs),", "--always"]), "with its next model call");
    world.shell("touch mine; $CHECKREIN sync work");
    model.release();
    for part in ["from the developer:\\nUse $(tabs), --always", "- mine (added)"] {
        assert_contains(model.turn(2), part);
    }

    let mut terminal = Terminal::checkrein(world, &["attach", "work"]);
    terminal.see("Type to leave the agent a message").press("Be brief\r").see("gets it with its next model call");
    model.release();
    assert_contains(model.turn(3), "Be brief");
    assert_eq!(model.turn(3).matches("Use $(tabs)").count(), 1);
    Terminal::checkrein(world, &[]).see("i message").press("i").see("is headless").press("Too late\r").see("gets it");
    model.release();
    assert_contains(world.wait("work")["notes"].to_string(), "before its agent got your last message");
    assert_eq!((world.events_of("work", "said").len(), model.state().violations.len()), (3, 0));
    assert_contains(world.expect_failure(1, &["say", "work", "More"]), "has no live sandbox");
}

/// The agent keeps each of its command lines in its conversation. Its interface runs each typed line.
const AGENT: &str = r#"#!/bin/sh
echo "$1" >> ~/.history; echo "given [$1${2:+ $2}]"
test "$1" = --tui || { touch made; sleep 600; }
while read -r line; do eval "$line"; done
"#;

fn a_task_is_taken_over_and_handed_back(world: &World) {
    world.install_script("talker", AGENT);
    let definition = "program = 'talker'\nheadless = ['--print', '{resume}']\nresume = ['--continue']\n\
        interactive = ['--tui', '{resume}', ['--', '{prompt}']]\nconversation = ['~/.history']";
    world.write_config("agents/talker.toml", definition);
    let flags = ["--agent", "talker", "--goal", "Make it", "--check", "test -e more", "--apply", "auto"];
    world.checkrein(&[&["add", "--id", "work"], &flags[..]].concat());
    eventually(|| ensure(world.try_checkrein(&["diff", "work"]).stdout.contains("made"), "the first edit"));

    world.checkrein(&["say", "work", "Mind the walrus"]);
    let mut terminal = Terminal::checkrein(world, &["open", "--continue", "work"]);
    terminal.see("given [--tui --continue").press("checkrein agent messages\r").see("Mind the walrus");
    terminal.press("head -1 ~/.history; touch more; ls -m m*\r");
    assert_eq!(terminal.see("--print").see("made, more").press("exit\r").see("work.2: verified").exit_code(), 0);
    assert_eq!(world.state_of("work"), "review");

    world.checkrein(&["retry", "work"]);
    world.wait_for_log("work", "given [--print --continue]");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("work.3").press("I").see("given [--tui").press("echo ty$((0))ped\r").see("ty0ped");
    assert_eq!(world.latest_run("work")["id"], "work.4");

    world.run("script", &[], "true");
    assert_contains(world.expect_failure(1, &["open", "--continue", "script"]), "it runs a command");
}
