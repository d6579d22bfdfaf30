//! Tests `checkrein edit`, with which the user edits a change before applying it.

use crate::sandbox::sessions::{leave_session, open_session, run_in_session};
use crate::support::*;

as_root_and_as_user!(
    an_edit_is_the_users_and_is_checked,
    an_edit_that_cannot_be_taken_is_kept,
    a_live_change_is_edited_in_place
);

fn an_edit_is_the_users_and_is_checked(world: &World) {
    world.run("work", &["--check", "grep right src/app.txt"], "echo wrong > src/app.txt; touch other");
    world.export("EDITOR", "true");
    assert_eq!(world.checkrein(&["edit", "work", "src/app.txt"]), "src/app.txt is unchanged\n");

    world.export("VISUAL", "sed -i s/wrong/right/");
    assert_contains(world.shell("cd src; $CHECKREIN edit work app.txt"), "the developer edited src/app.txt");
    let run = world.latest_run("work");
    assert_eq!(
        (world.state_of("work"), &run["verdict"], &run["reason"]),
        (json!("review"), &json!("verified"), &Value::Null)
    );
    assert_eq!((&run["edited"], &world.json(&["stats"])["all"]["false_done"]), (&json!(["src/app.txt"]), &json!(1)));
    assert_eq!(world.read("src/app.txt"), "good\n");

    world.run("twice", &["--check", "grep right made", "--attempts", "2"], "echo right > made");
    world.export("VISUAL", "sed -i s/right/broken/");
    assert_eq!(world.try_checkrein(&["edit", "twice", "made"]).code, 1);
    assert_eq!((world.state_of("twice"), &world.latest_run("twice")["id"]), (json!("failed"), &json!("twice.1")));
    assert_contains(world.expect_failure(1, &["apply", "twice"]), "it was rejected");

    assert_eq!(world.json(&["apply", "work"])["runs"][0]["rechecks"], Value::Null);
    assert_eq!(world.read("src/app.txt"), "right\n");
    world.checkrein(&["gc"]);
    world.checkrein(&["audit"]);
}

fn an_edit_that_cannot_be_taken_is_kept(world: &World) {
    world.run(
        "work",
        &["--check", "! grep bad src/app.txt"],
        "echo better > src/app.txt; ln -s /etc/hostname link; printf '\\0' > data; rm notes.txt",
    );
    world.export("EDITOR", "no-such-editor");
    for (path, code, why) in [
        ("link", 1, "it is a link"),
        ("data", 1, "not text"),
        ("notes.txt", 1, "deletes it"),
        ("src/ap.txt", 2, "did you mean"),
        ("src/app.txt", 1, "EDITOR names"),
    ] {
        assert_contains(world.expect_failure(code, &["edit", "work", path]), why);
    }

    // The project now conflicts with the change, so the edit cannot be checked until the apply.
    world.write("src/app.txt", "mine\n");
    world.export("EDITOR", "sed -i s/better/bad/");
    assert_contains(world.try_checkrein(&["edit", "work", "src/app.txt"]).stdout, "no check has run since the edit");
    world.write("src/app.txt", "good\n");
    assert_contains(world.expect_failure(1, &["apply", "work"]), "the change fails");

    world.install_script(
        "slow",
        &format!("#!/bin/sh\necho precious > \"$1\"; cd /; {} discard work", world.program.display()),
    );
    world.export("EDITOR", "slow");
    let error = world.expect_failure(1, &["edit", "work", "src/app.txt"]);
    assert_eq!(world.read(error.trim().rsplit_once("your edit is in ").unwrap().1), "precious\n");
}

fn a_live_change_is_edited_in_place(world: &World) {
    open_session(world, "[[check]]\nrun = 'grep right made'");
    run_in_session(world, r"printf ' wrong \\n é\r\nlast' > made");
    world.export("EDITOR", "sed -i s/wrong/right/");
    assert_contains(world.checkrein(&["edit", "talker", "made"]), "wrote made in talker.1");
    assert_eq!(run_in_session(world, "cat made"), " right \\n é\r\nlast");

    world.install_script(
        "slow",
        &format!(
            "#!/bin/sh\necho lost > \"$1\"; cd /; {} shell talker -- sh -c 'echo >> made'",
            world.program.display()
        ),
    );
    world.export("EDITOR", "slow");
    assert_contains(world.expect_failure(1, &["edit", "talker", "made"]), "made has changed while you edited it");
    let run = leave_session(world);
    assert_eq!((&run["verdict"], &run["edited"]), (&json!("verified"), &json!(["made"])));
    world.checkrein(&["audit"]);
}
