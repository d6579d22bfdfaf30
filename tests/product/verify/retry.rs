//! Tests `retry`, which starts another run on the project as it is now.

use crate::support::*;

as_root_and_as_user!(
    a_retry_goes_on_from_the_last_change,
    conflicts_are_marked_and_must_be_settled,
    a_retry_has_the_role_as_it_is_now,
    the_conversation_is_resumed_where_it_can_be,
    the_console_retries_with_a_message,
);

/// An agent that appends its run's id to runs.txt, deletes a file, and prints its brief.
const RECORD_RUN: &str = "echo $CHECKREIN_RUN >> runs.txt; rm -f src/app.txt; checkrein agent brief";

fn a_retry_goes_on_from_the_last_change(world: &World) {
    let retry = |arguments: &[&str]| {
        world.checkrein(&[&["retry"], arguments].concat());
        world.wait("work");
        world.checkrein(&["diff", "work"]).lines().filter_map(|line| line.strip_prefix("+work.")).collect::<String>()
    };
    world.add(
        "work",
        &["--check", "grep work.2 runs.txt"],
        &format!("{RECORD_RUN}; [ $CHECKREIN_RUN != work.1 ] || {HOLD_AT_GATE}"),
    );
    world.wait_for_gate("work");
    assert_contains(world.expect_failure(1, &["retry", "work"]), "work is still running");
    world.checkrein(&["kill", "work"]);
    assert_eq!(retry(&["work", "--message", "Once more, with 'feeling'"]), "12");
    assert_contains(world.checkrein(&["log", "work"]), "message for this run\n\nOnce more, with 'feeling'");
    assert_eq!(world.state_of("work"), "review");
    assert_eq!(retry(&["work", "--fresh"]), "3");
    assert_eq!(world.state_of("work"), "failed");
    assert_eq!(retry(&["work.2"]), "124");
    world.checkrein(&["apply", "work"]);
    assert!(!world.project.join("src/app.txt").exists());
    assert_eq!((retry(&["work"]), world.state_of("work")), ("5".into(), json!("review")));
    world.checkrein(&["apply", "work"]);
    assert_eq!(
        (world.read("runs.txt"), world.state_of("work")),
        ("work.1\nwork.2\nwork.4\nwork.5\n".into(), json!("done"))
    );
    assert_contains(world.expect_failure(2, &["retry", "work", "--message", " "]), "the message is empty");
}

fn conflicts_are_marked_and_must_be_settled(world: &World) {
    let script = "case $CHECKREIN_RUN in
        *.1) sed -i 's/one/ONE/; s/ten/TEN/' notes.txt; echo mine > src/app.txt; echo made > .env;;
        *.2) checkrein agent brief; cat notes.txt .env; checkrein agent stop-hook;;
        *.3) sed -i '/^[<=>]/d; /uno/d' notes.txt;;
        *.4) checkrein agent report no-change --reason 'It is right as it is';;
    esac";
    world.write(".env", "made-up-secret\n");
    world.run("work", &["--check", "true"], script);
    world.shell("sed -i 's/one/uno/; s/five/5/' notes.txt; rm src/app.txt");
    assert_contains(world.expect_failure(1, &["apply", "work"]), "`checkrein retry`");
    world.checkrein(&["retry", "work"]);
    assert_contains(text(&world.wait("work")["reason"]), "it left a conflict's markers in notes.txt");
    let log = world.checkrein(&["log", "work"]);
    assert_contains(
        &log,
        "<<<<<<< the project as it is now\nuno\n=======\nONE\n>>>>>>> the earlier run\ntwo\nthree\nfour\n5\n",
    );
    assert_contains(
        &log,
        "resolve these conflicts first: notes.txt (see its markers), src/app.txt (the project has deleted it",
    );
    assert!(!log.contains("made-up-secret"));
    assert_contains(&log, "rejected, since a conflict's markers are still in notes.txt");
    for ending in ["done", "no-change"] {
        world.checkrein(&["retry", "work"]);
        let run = world.wait("work");
        assert_eq!((text(&run["ending"]), text(&run["verdict"])), (ending, "verified"));
    }
}

fn a_retry_has_the_role_as_it_is_now(world: &World) {
    world.write_config("roles/own.toml", "files.write = ['notes.txt', 'src/**']");
    world.run(
        "work",
        &["--role", "own"],
        "echo more >> notes.txt; [ $CHECKREIN_RUN = work.2 ] || touch src/new.txt; touch top.txt",
    );
    world.write_config("roles/own.toml", "files.protect = ['src/**']");
    assert_contains(world.try_checkrein(&["retry", "work"]).stderr, "the role \"own\" changed since the last run");
    let run = world.wait("work");
    assert_eq!(
        run["files"],
        json!([{ "path": "notes.txt", "status": "modified" }, { "path": "top.txt", "status": "added" }])
    );
    assert_eq!(run["notes"], json!(["of the change of work.1, it began without src/new.txt"]));
}

fn the_conversation_is_resumed_where_it_can_be(world: &World) {
    world.export("OPENAI_API_KEY", KEY);
    world.write_config("agents/own.toml", "program = 'own'\nproviders = ['openai']\nheadless = ['{resume}']\nresume = ['--again']\nconversation = ['~/.own']");
    let keep = "mkdir -p ~/.own; echo $CHECKREIN_RUN >> ~/.own/chat; ln -s /etc/hostname ~/.own/link; touch ~/other";
    world.install_script("own", &format!("#!/bin/sh\n[ \"$CHECKREIN_RUN$1\" != work.4--again ] || exit 1\necho \"[$*]\" $(ls ~ ~/.own | grep 'link\\|other') $(cat ~/.own/chat) 2>&1; {keep}"));
    world.checkrein(&["add", "--id", "work", "--agent", "own", "--goal", "Work"]);
    world.wait("work");
    for (flags, printed) in [(&[][..], "[--again] work.1\n"), (&["--fresh"], "[]\n"), (&[], "[] work.3\n")] {
        world.checkrein(&[&["retry", "work"], flags].concat());
        world.wait("work");
        assert_contains(world.checkrein(&["log", "work"]), printed);
    }
    assert_contains(world.latest_run("work")["notes"].to_string(), "could not resume its conversation");
}

fn the_console_retries_with_a_message(world: &World) {
    world.run("work", &["--check", "grep work.2 runs.txt"], RECORD_RUN);
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("r retry")
        .press("r")
        .see("Another run follows work.1")
        .press("Try q and K too\t")
        .see("(•) start afresh")
        .press("\r")
        .see("verified +1");
    assert_eq!(world.latest_run("work")["message"], "Try q and K too");
}
