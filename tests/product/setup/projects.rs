//! Tests a project that is moved, and a project whose `.checkrein/` files are edited after they were trusted.

use crate::support::*;

as_root_and_as_user!(
    a_renamed_project_keeps_its_tasks_its_trust_and_its_answers,
    a_project_that_moved_to_another_disk_needs_to_be_named,
    another_project_at_the_old_path_keeps_its_own_tasks,
    an_unrelated_project_at_the_old_path_is_not_written_to,
    without_a_terminal_the_files_count_as_last_trusted,
    in_a_terminal_the_edits_are_shown_and_asked_about,
    the_console_shows_the_edits_and_asks,
    with_no_copy_of_the_trusted_files_no_task_starts,
);

fn trust_a_check(world: &World) {
    world.write(".checkrein/project.toml", "role = 'ours'\n[[check]]\nrun = 'echo old check'\n");
    world.write(".checkrein/roles/ours.toml", "extends = 'coder'\n");
    world.checkrein(&["trust", "--yes"]);
}

fn edit_the_check(world: &World) {
    world.shell("sed -i 's/old check/new check/' .checkrein/project.toml");
}

/// Waits for the task, and returns what its check printed.
#[track_caller]
fn check_output(world: &World, id: &str) -> String {
    let run = world.wait(id);
    assert_eq!(world.json(&["show", id])["role"], "ours");
    text(&run["checks"][0]["output"]).trim().to_owned()
}

fn a_renamed_project_keeps_its_tasks_its_trust_and_its_answers(world: &World) {
    trust_a_check(world);
    world.add("one", &[], &format!("{HOLD_AT_GATE}; echo one > one"));
    world.checkrein(&["approve", &world.wait_for_gate("one").0, "--always"]);
    world.wait("one");
    world.run("two", &[], "echo two > two");
    let printed = world.shell(&format!(
        "cd ..; mv shop store; trap 'cd ~/code; mv store shop' EXIT
         $CHECKREIN apply one 2>&1 || true
         $CHECKREIN -C store apply one; cd store; $CHECKREIN apply two; $CHECKREIN undo one; ls
         $CHECKREIN add --id three -- sh -c '{HOLD_AT_GATE}; touch three'; $CHECKREIN wait three --timeout 60s; $CHECKREIN audit"
    ));
    assert_contains(&printed, "with -C and its new path");
    assert_contains(&printed, "notes.txt\nsrc\ntwo\n");
    assert_eq!(check_output(world, "three"), "old check");
}

fn a_project_that_moved_to_another_disk_needs_to_be_named(world: &World) {
    world.run("work", &["--check", "true"], "echo more >> notes.txt");
    let printed = world.shell(
        "cd ..; cp -a shop copy; git init -q stranger; trap 'mkdir -p ~/code/shop' EXIT
         if $CHECKREIN -C copy apply work; then exit 1; fi; rm -rf shop
         if $CHECKREIN -C stranger apply work 2>&1; then exit 1; fi
         $CHECKREIN -C copy apply work; tail -1 copy/notes.txt",
    );
    assert_contains(&printed, "its project is no longer at");
    assert!(printed.ends_with("more\n"), "{printed}");
}

fn another_project_at_the_old_path_keeps_its_own_tasks(world: &World) {
    world.run("old", &[], "touch old");
    world.shell("cd ..; mv shop archive; git clone -q archive shop");
    world.run("new", &[], "touch new");
    world.shell("$CHECKREIN -C ../archive apply old; $CHECKREIN apply new");
    assert_eq!(world.shell("cd ..; ls -d */old */new"), "archive/old\nshop/new\n");
}

fn without_a_terminal_the_files_count_as_last_trusted(world: &World) {
    trust_a_check(world);
    for (id, edit) in [
        ("edited", "sed -i s/old/new/ .checkrein/project.toml"),
        ("broken", "echo '[' > .checkrein/roles/ours.toml"),
        ("removed", "rm -r .checkrein"),
    ] {
        world.shell(edit);
        assert_contains(
            world.try_checkrein(&["add", "--id", id, "--", "touch", id]).stderr,
            "are used as you last trusted them",
        );
        assert_eq!(check_output(world, id), "old check");
    }
    assert_contains(world.checkrein(&["trust"]), "no longer trusted");
    assert_eq!(world.run("plain", &[], "touch plain")["verdict"], "unchecked");
}

fn in_a_terminal_the_edits_are_shown_and_asked_about(world: &World) {
    trust_a_check(world);
    edit_the_check(world);
    for (id, answer, check) in [("declined", "\r", "old check"), ("accepted", "y\r", "new check")] {
        let mut terminal = Terminal::checkrein(world, &["add", "--id", id, "--", "touch", id]);
        terminal.see("-run = 'echo old check'").see("+run = 'echo new check'").see("[y/N]").press(answer);
        assert_eq!((terminal.exit_code(), check_output(world, id)), (0, check.into()));
    }
    assert_eq!(world.try_checkrein(&["add", "--", "true"]).stderr, "");
}

fn the_console_shows_the_edits_and_asks(world: &World) {
    world.install_script("idle", "#!/bin/sh\ntouch made\n");
    world.write_config("agents/idle.toml", "program = 'idle'\ninteractive = []");
    world.write_config("config.toml", "default_agent = 'idle'");
    trust_a_check(world);
    edit_the_check(world);
    for (id, key, check) in [("idle", "L", "old check"), ("idle-2", "T", "new check")] {
        let mut console = Terminal::checkrein(world, &[]);
        console
            .see("1 Tasks")
            .press("o")
            .see("Trust the changes?")
            .see("+run = 'echo new check'")
            .press(key)
            .see(&format!("{id}.1"));
        assert_eq!(check_output(world, id), check);
    }
}

fn with_no_copy_of_the_trusted_files_no_task_starts(world: &World) {
    trust_a_check(world);
    // The first release stored no copy of the trusted files. Any command adds that copy while the files are unchanged.
    let without_texts = "sed -i '/^\\[texts\\]/,$d' $CHECKREIN_HOME/config/trusted/*";
    world.shell(&format!("{without_texts}; $CHECKREIN roles"));
    edit_the_check(world);
    world.add("completed", &[], "touch made");
    assert_eq!(check_output(world, "completed"), "old check");

    for damage in [without_texts, "echo '[' > $(echo $CHECKREIN_HOME/config/trusted/*)"] {
        world.shell(damage);
        assert_contains(world.expect_failure(1, &["add", "--", "true"]), "checkrein trust");
    }
    world.checkrein(&["trust", "--yes"]);
    world.add("trusted", &[], "touch made");
    assert_eq!(check_output(world, "trusted"), "new check");
}

fn an_unrelated_project_at_the_old_path_is_not_written_to(world: &World) {
    world.run("work", &[], "touch new");
    world.shell("cd ..; mv shop archive; git init -q shop; git -C shop commit -q --allow-empty -m Unrelated");
    assert_contains(world.expect_failure(1, &["apply", "work"]), "no longer the project that the task ran in");
    assert_eq!(world.json(&["-C", "../archive", "list"])[0]["id"], "work");
    world.checkrein(&["-C", "../archive", "apply", "work"]);
    assert_eq!(world.shell("cd ..; ls */new"), "archive/new\n");
}
