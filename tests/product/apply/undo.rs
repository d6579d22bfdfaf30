//! Tests applying a part of a change, and undoing an apply.

use crate::apply::working_tree::LISTING;
use crate::support::*;

as_root_and_as_user!(
    files_and_hunks_are_taken_one_by_one_and_undone_in_turn,
    a_part_that_fails_by_itself_is_not_applied,
    undo_keeps_later_edits_or_refuses,
    neither_apply_nor_undo_follows_a_link_out_or_into_git,
    the_console_undoes,
    what_would_write_nothing_is_refused_and_a_retry_has_the_rest,
);

fn files_and_hunks_are_taken_one_by_one_and_undone_in_turn(world: &World) {
    world.shell("seq 30 > numbers; git add -A");
    let before = world.shell(LISTING);
    let flags = ["--check", "true", "--deliver", "new.txt"];
    world.run(
        "work",
        &flags,
        "sed -i 's/^2$/two/; 15d; s/^29$/29\\nmore/' numbers; echo new > new.txt; echo better > src/app.txt",
    );
    assert_contains(world.expect_failure(2, &["apply", "work", "new.text"]), "did you mean \"new.txt\"?");
    assert_contains(world.expect_failure(2, &["apply", "work", "--hunk", "numbers:4"]), "it has 3 hunks");
    assert_contains(world.expect_failure(2, &["apply", "work", "--hunk", "numbers"]), "write PATH:N");
    assert_contains(
        world.checkrein(&["apply", "work", "--hunk", "numbers:3", "--hunk", "numbers:1"]),
        "a part of work.1",
    );
    assert_eq!(world.read("numbers"), world.shell("seq 30 | sed 's/^2$/two/; s/^29$/29\\nmore/'"));
    let first = world.shell(LISTING);
    assert_contains(world.shell("cd src; $CHECKREIN apply work app.txt"), "1 file (+1 -1), checked again");
    assert_eq!((world.read("src/app.txt"), world.project.join("new.txt").exists()), ("better\n".into(), false));
    assert_eq!((world.state_of("work"), world.latest_run("work")["partial"].clone()), (json!("done"), json!(true)));
    world.checkrein(&["apply", "work"]);
    assert_eq!((world.read("new.txt"), world.read("numbers").contains("15")), ("new\n".into(), false));
    for _ in 0..2 {
        world.checkrein(&["undo", "work"]);
    }
    assert_eq!(world.shell(LISTING), first);
    world.checkrein(&["undo", "work"]);
    assert_eq!((world.shell(LISTING), world.state_of("work")), (before, json!("cancelled")));
    assert_contains(world.expect_failure(1, &["undo", "work"]), "nothing to undo");
    world.checkrein(&["audit"]);
}

fn a_part_that_fails_by_itself_is_not_applied(world: &World) {
    world.run("work", &["--check", "test ! -e caller || test -e callee"], "touch caller callee");
    assert_contains(world.expect_failure(1, &["apply", "work", "caller"]), "that part of the change fails");
    assert_eq!((world.state_of("work"), world.project.join("caller").exists()), (json!("review"), false));
    world.checkrein(&["apply", "work", "caller", "--force"]);
    assert_eq!(world.shell("ls call*"), "caller\n");
    assert_eq!(world.events_of("work", "apply-requested")[1]["forced"], true);
}

fn undo_keeps_later_edits_or_refuses(world: &World) {
    world.run("work", &[], "sed -i s/two/TWO/ notes.txt; echo new > new.txt; rm src/app.txt");
    world.shell("$CHECKREIN apply work; sed -i s/nine/NINE/ notes.txt; cp -a . ../kept");
    for (edit, why) in [
        ("sed -i s/TWO/mine/ notes.txt", "notes.txt (the same lines changed"),
        ("echo mine >> new.txt", "new.txt (edited"),
        ("mkdir src; echo mine > src/app.txt", "src/app.txt (added on both sides)"),
    ] {
        let edited = world.shell(&format!("{edit}; {LISTING}"));
        assert_contains(world.expect_failure(1, &["undo", "work"]), why);
        assert_eq!((world.shell(LISTING), world.state_of("work")), (edited, json!("done")));
        world.shell("rm -rf src; cp ../kept/*.txt .");
    }
    world.checkrein(&["undo", "work"]);
    assert_eq!(world.shell("git status --short; git diff | grep '^[-+][a-zA-Z]'"), " M notes.txt\n-nine\n+NINE\n");
}

fn neither_apply_nor_undo_follows_a_link_out_or_into_git(world: &World) {
    world.write("../outside/app.txt", "canary");
    world.shell("ln -s ../outside out; ln -s .git/hooks hooks; ln -s ../outside/app.txt file; ln ../outside/app.txt hard; git add -A");
    let guarded = || world.shell(&format!("cd ../outside; {LISTING}; cd ../shop/.git; {LISTING}"));
    let untouched = guarded();
    // The run makes links of its own, writes through the project's links, and then replaces those links.
    let edits = "ln -s ../outside mine; ln -s .git repository; mkdir -p ../outside .git/hooks
                 for path in mine/a repository/a out/a hooks/pre-commit .git/config; do echo x >> $path; done
                 rm out hooks file; mkdir out hooks; echo x | tee out/app.txt hooks/pre-commit file hard";
    let run = world.run("work", &["--check", "true", "--apply", "auto"], edits);
    assert_contains(text(&run["held_back"]), "mine is a link that may lead out");
    world.checkrein(&["apply", "work"]);
    assert_eq!((world.read("hooks/pre-commit"), guarded()), ("x\n".into(), untouched.clone()));
    world.checkrein(&["undo", "work"]);
    assert_eq!((world.read("file"), guarded()), ("canary".into(), untouched.clone()));

    // Here the user makes a link after the run, first before an apply and then before an undo.
    world.run("later", &[], "rm src/app.txt; mkdir docs; echo x > docs/config");
    world.shell("ln -s .git docs");
    world.expect_failure(1, &["apply", "later", "--force"]);
    world.shell("rm docs; $CHECKREIN apply later; ln -s ../outside src");
    world.expect_failure(1, &["undo", "later"]);
    // On a case-insensitive file system, `.GIT` is the same directory as `.git`.
    world.run("disguised", &[], "mkdir .GIT; echo x > .GIT/config; touch plain");
    world.checkrein(&["apply", "disguised", "--force"]);
    assert!(world.project.join("plain").exists());
    assert_eq!((world.project.join(".GIT").exists(), guarded()), (false, untouched));
}

fn the_console_undoes(world: &World) {
    world.run("work", &[], "echo 'export A=1' > .envrc");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("Flagged: .envrc")
        .press("a")
        .see("Apply?")
        .press("y")
        .see("u undo")
        .press("u")
        .see("Undo?")
        .press("y")
        .see("undone");
    assert!(!world.project.join(".envrc").exists());
}

fn what_would_write_nothing_is_refused_and_a_retry_has_the_rest(world: &World) {
    world.shell("mkdir -m 700 private; echo s > private/file");
    world.run("work", &[], "[ ! -e rest ] || exec echo it has the rest; rm -r private notes.txt; mkdir notes.txt; touch notes.txt/inner rest");
    world.checkrein(&["apply", "work", "notes.txt/inner", "private"]);
    assert_contains(world.expect_failure(1, &["apply", "work", "private"]), "in the project already");
    assert_contains(world.checkrein(&["show", "work"]), "notes.txt/inner (applied)\n");
    world.checkrein(&["retry", "work"]);
    assert_eq!(world.wait("work")["files"], json!([{ "path": "rest", "status": "added" }]));
    assert_eq!(world.checkrein(&["log", "work"]), "it has the rest\n");
    assert_eq!(world.shell("$CHECKREIN undo work >&2; stat -c %a private"), "700\n");

    world.run("edit", &[], "sed -i s/two/TWO/ notes.txt");
    world.shell("$CHECKREIN apply edit; git stash -q");
    assert_contains(world.expect_failure(1, &["undo", "edit"]), "nothing that it wrote is in the project");
    assert_eq!(world.shell("git stash pop -q; $CHECKREIN undo edit >&2; git diff"), "");
}
