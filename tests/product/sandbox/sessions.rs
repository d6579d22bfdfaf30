//! Tests interactive sessions, in which the user opens an agent and applies its work while it is live.

use rustix::process::Signal;

use crate::support::*;

as_root_and_as_user!(
    leaving_is_done_and_the_projects_checks_give_the_verdict,
    a_session_takes_no_slot_and_has_no_time_budget,
    each_apply_takes_what_is_new_and_can_be_undone,
    a_snapshot_is_judged_before_it_is_applied,
    a_session_whose_steps_are_all_applied_is_done,
    a_kill_or_a_crash_during_a_live_apply_writes_nothing,
    a_shell_works_beside_the_agent_under_its_role,
    the_console_opens_applies_edits_and_branches,
);

/// Installs the interactive agent `talker`, which runs each typed line. `defaults` is added to the project's settings.
pub fn install(world: &World, defaults: &str) {
    world.install_script("talker", "#!/bin/sh\necho \"given [$*]\"; while read -r line; do eval \"$line\"; done\n");
    world.write_config("agents/talker.toml", "program = 'talker'\ninteractive = ['--tui', ['--', '{prompt}']]");
    world.write(".checkrein/project.toml", format!("agent = 'talker'\n{defaults}"));
    world.checkrein(&["trust", "--yes"]);
}

/// Installs the agent, opens a session, and waits until the agent has started.
pub fn open_session(world: &World, defaults: &str) {
    install(world, defaults);
    assert_eq!(world.checkrein(&["open"]), "talker\n");
    world.wait_for_log("talker", "given");
}

/// Runs a shell line in the session's sandbox, and returns its output.
#[track_caller]
pub fn run_in_session(world: &World, line: &str) -> String {
    world.checkrein(&["shell", "talker", "--", "sh", "-ec", line])
}

/// Ends the session by typing `exit 0`, and returns its run.
pub fn leave_session(world: &World) -> Value {
    assert_eq!(Terminal::checkrein(world, &["attach", "talker"]).see("given").press("exit 0\r").exit_code(), 0);
    world.wait("talker")
}

const CHECK: &str = "[[check]]\nrun = '! grep bad src/app.txt'";

fn leaving_is_done_and_the_projects_checks_give_the_verdict(world: &World) {
    install(
        world,
        "goal = 'Not for a session'\nsetup = 'mkdir -p build'\n[[check]]\nrun = '! grep bad src/app.txt && test -d build'",
    );
    let mut terminal = Terminal::checkrein(world, &["open", "--", "--fast", "two words"]);
    terminal
        .see("given [--tui --fast two words]")
        .press("ls build || echo better > src/app.txt; echo edi$((0))ted\r")
        .see("edi0ted");
    assert_eq!(terminal.press("\x03").exit_code(), 0);
    terminal.see("talker.1: verified +1 -1").see("checkrein diff talker.1").assert_restored();

    let mut terminal = Terminal::checkrein(world, &["open", "talker"]);
    assert_eq!(
        terminal
            .see("given")
            .press("echo bad > src/app.txt; checkrein agent report gave-up --reason No; exit 1\r")
            .exit_code(),
        1
    );
    terminal.see("talker-2.1: rejected");
    assert_eq!(Terminal::checkrein(world, &["open"]).see("given").press("\x04").see("no check ran").exit_code(), 0);
    assert_eq!(
        Terminal::checkrein(world, &["open"]).see("given").press("exit 7\r").see("exit status 7").exit_code(),
        1
    );
    assert_contains(world.expect_failure(2, &["open", "talkr"]), "did you mean \"talker\"?");

    // A retry without a message gives the agent no prompt.
    world.checkrein(&["retry", "talker-2"]);
    world.wait_for_log("talker-2", "given [--tui]");
}

fn a_session_takes_no_slot_and_has_no_time_budget(world: &World) {
    world.write_config("config.toml", "[queue]\nslots = 1");
    world.add("holder", &[], HOLD_AT_GATE);
    world.wait_for_gate("holder");
    open_session(world, "budget.time = '1s'");
    world.approve_next_gate("holder");

    assert_eq!(world.run("timed", &[], "sleep 60")["ending"], "over-budget");
    assert_eq!(world.state_of("talker"), "running");
    assert!(!run_in_session(world, "checkrein agent brief").contains("How to report"));
}

fn each_apply_takes_what_is_new_and_can_be_undone(world: &World) {
    open_session(world, CHECK);
    assert_contains(world.expect_failure(1, &["apply", "talker"]), "has changed nothing so far");
    run_in_session(world, "sed -i s/one/ONE/ notes.txt; echo 1 > first; echo 1 > brief");
    assert_contains(world.checkrein(&["apply", "talker"]), "3 files (+3 -1), checked and read back");
    assert_eq!(world.checkrein(&["diff", "talker"]), "");
    assert_contains(world.expect_failure(1, &["apply", "talker"]), "has changed nothing since it was last applied");

    // The user's edit of an applied file is kept, and so is an applied file that the agent later adds to .gitignore.
    world.shell("sed -i s/ten/mine/ notes.txt");
    run_in_session(world, "sed -i s/ONE/uno/ notes.txt; rm brief; echo first >> .gitignore; echo 2 > second");
    let diff = world.checkrein(&["diff", "talker"]);
    assert!(diff.contains("-ONE\n+uno") && diff.contains("deleted file") && !diff.contains("a/first"), "{diff}");
    assert_contains(world.checkrein(&["apply", "talker", "notes.txt", "brief"]), "2 files");
    assert_eq!(world.shell("head -1 notes.txt; tail -1 notes.txt; ls"), "uno\nmine\nfirst\nnotes.txt\nsrc\n");

    assert_contains(world.checkrein(&["undo", "talker"]), "takes back the one before");
    assert_eq!(world.shell("head -1 notes.txt; cat brief"), "ONE\n1\n");
    let run = leave_session(world);
    assert_eq!(
        (&run["verdict"], &run["steps"], run["files"].as_array().unwrap().len()),
        (&json!("verified"), &json!(1), 4)
    );
    world.checkrein(&["apply", "talker"]);
    assert_eq!(world.shell("head -1 notes.txt; ls"), "uno\nfirst\nnotes.txt\nsecond\nsrc\n");

    for _ in 0..2 {
        world.checkrein(&["undo", "talker"]);
    }
    assert_eq!(world.shell("git status --short"), " M notes.txt\n?? .checkrein/\n");
    world.checkrein(&["apply", "talker"]);
    assert_eq!(world.shell("head -1 notes.txt; tail -1 notes.txt; ls"), "uno\nmine\nfirst\nnotes.txt\nsecond\nsrc\n");
    world.checkrein(&["gc"]);
    world.checkrein(&["audit"]);
    assert_eq!(world.events_of("talker", "step").iter().filter(|step| step["name"] == "agent").count(), 1);
}

fn a_snapshot_is_judged_before_it_is_applied(world: &World) {
    world.write_config("roles/coder.toml", "files.protect = ['*.lock']");
    open_session(world, CHECK);
    run_in_session(world, "echo bad > src/app.txt");
    assert_contains(
        world.expect_failure(1, &["apply", "talker"]),
        "its change so far fails: check `! grep bad src/app.txt` failed",
    );
    run_in_session(
        world,
        "echo fine > src/app.txt; echo '/made' >> .gitignore; mkdir made; touch made/a.lock; sed -i '$d' .gitignore",
    );
    assert_contains(world.expect_failure(1, &["apply", "talker"]), "it changed made/a.lock, against files.protect");
    assert_eq!(world.read("src/app.txt"), "good\n");

    world.checkrein(&["pause", "talker"]);
    assert_contains(world.expect_failure(1, &["apply", "talker"]), "resume it first");
    world.checkrein(&["resume", "talker"]);
    world.checkrein(&["apply", "talker", "--force"]);
    assert_eq!(world.events_of("talker", "apply-requested")[2]["unverified"], true);

    world.add("headless", &[], &format!("touch made.txt; {HOLD_AT_GATE}"));
    world.wait_for_gate("headless");
    assert_contains(world.expect_failure(1, &["apply", "headless"]), "is still running");
}

fn a_session_whose_steps_are_all_applied_is_done(world: &World) {
    open_session(world, CHECK);
    run_in_session(world, "echo 1 > first");
    world.checkrein(&["apply", "talker"]);
    let run = leave_session(world);

    assert_eq!(
        (world.state_of("talker"), &run["verdict"], &run["stage"]),
        (json!("done"), &json!("verified"), &json!("confirmed"))
    );
    assert_contains(world.checkrein(&["diff", "talker"]), "+++ b/first");
    world.checkrein(&["apply", "talker", "--branch", "later"]);
    assert_eq!(world.shell("git diff --name-only main later"), "first\n");
    world.checkrein(&["undo", "talker"]);
    assert!(!world.project.join("first").exists());
    world.checkrein(&["audit"]);
}

fn a_kill_or_a_crash_during_a_live_apply_writes_nothing(world: &World) {
    let marker = world.marker();
    open_session(world, &format!("[[check]]\nrun = 'test ! -e slow || sleep {marker}'"));
    run_in_session(world, "echo 1 > first");
    world.checkrein(&["apply", "talker"]);
    run_in_session(world, "echo 2 > slow");
    for crashes in [true, false] {
        std::thread::scope(|scope| {
            let applying = scope.spawn(|| world.expect_failure(1, &["apply", "talker"]));
            eventually(|| processes_with(&format!("sleep\0{marker}")).pop().ok_or("the check".into()));
            assert_contains(world.expect_failure(1, &["apply", "talker"]), "is being applied");
            if crashes {
                world.signal_runner("talker", Signal::KILL)
            } else {
                drop(world.checkrein(&["kill", "--all"]))
            }
            assert_contains(applying.join().unwrap(), "is not applied");
        });
        assert_eq!((processes_with(&marker), world.shell("ls")), (vec![], "first\nnotes.txt\nsrc\n".into()));
        if crashes {
            eventually(|| ensure(world.latest_run("talker")["id"] == "talker.2", "a second run"));
            assert_eq!(run_in_session(world, "cat first slow"), "1\n2\n");
        }
    }
    assert_eq!(world.wait("talker")["files"], json!([{ "path": "slow", "status": "added" }]));
    world.checkrein(&["audit"]);
}

fn a_shell_works_beside_the_agent_under_its_role(world: &World) {
    world.write_config("roles/coder.toml", "files.protect = ['notes.txt']");
    open_session(world, "");
    let marker = world.marker();
    let mut shell = Terminal::checkrein(world, &["shell", "talker"]);
    shell
        .see("beside the agent")
        .press("grep -l talke[r] /proc/*/comm | wc -l; echo mine > made; stty size\r")
        .see("1\n23 80");
    shell.press("echo no > notes.txt\r").see("files.protect");
    shell.press(&format!("sleep {marker}\r"));
    eventually(|| processes_with(&marker).pop().ok_or("the sleep".into()));
    shell.press("\x03exit 3\r");
    assert_eq!(shell.exit_code(), 3);

    let mut shell = Terminal::checkrein(world, &["shell", "talker", "--", "sleep", &marker]);
    eventually(|| ensure(processes_with(&marker).len() == 2, "the sleep"));
    shell.hang_up();
    eventually(|| ensure(processes_with(&marker).is_empty(), "the sleep to end with its shell"));
    assert_contains(
        world.expect_failure(2, &["shell", "talker", "--", "no-such-program"]),
        "cannot start no-such-program",
    );

    let mut shell = Terminal::checkrein(world, &["shell", "talker"]);
    shell.see("beside the agent").press("echo he$((1))re\r").see("he1re");
    assert_eq!(leave_session(world)["files"], json!([{ "path": "made", "status": "added" }]));
    shell.see("the run has ended, and the shell with it");
    assert_eq!(world.events_of("talker", "shell").len(), 4);
}

fn the_console_opens_applies_edits_and_branches(world: &World) {
    install(world, CHECK);
    world.shell("git init -q --bare ../remote; git remote add origin ../remote");
    world.export("EDITOR", "sed -i s/fine/finer/");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("o open agent")
        .press("o")
        .see("given [--tui]")
        .press("echo fine > src/app.txt; echo did$((1))\r")
        .see("did1");
    console.press(LEAVE_TYPING).press("a").see("runs the checks on a snapshot").press("y").see("1 step applied");
    assert_eq!(world.read("src/app.txt"), "fine\n");

    console.press("iecho fine too > more; exit 0\r").see("The run has ended").press(LEAVE_TYPING).see("verified +1 -0");
    console.press("\t\t").see("+fine too").press("e").see("+finer too").see("b branch");
    assert_eq!(world.wait("talker")["verdict"], "verified");
    console
        .see("verified +1 -0")
        .press("b")
        .see("> talker")
        .press("-work\t")
        .see("(•) push it too")
        .press("\r")
        .see("pushed to origin");
    assert_eq!(world.shell("git -C ../remote show talker-work:more talker-work:src/app.txt"), "finer too\nfine\n");

    console.press("O").see("▸ talker").press("\r").see("talker-2.1").see("given");
    world.shell("rm ~/bin/talker");
    console.press(LEAVE_TYPING).press("o").see("is not installed").press("?").see("Moving");

    world.install_script("talker", "#!/bin/sh\necho given; cat");
    let mut terminal = Terminal::checkrein(world, &["open"]);
    terminal.see("given").press(LEAVE_TYPING).see("1 Tasks").press("q").see("checkrein attach talker-3");
}
