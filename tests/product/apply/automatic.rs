//! Tests automatic applies, and applies while the user is in the middle of a git operation such as a rebase.

use crate::sandbox::sessions::{leave_session, open_session, run_in_session};
use crate::support::*;

as_root_and_as_user!(
    force_covers_one_apply,
    an_automatic_apply_waits_until_a_git_operation_is_over,
    an_automatic_apply_waits_for_a_rebase_that_begins_during_its_recheck,
    a_change_that_has_vanished_can_be_applied_again,
    a_live_step_that_has_vanished_can_be_applied_again,
    the_console_applies_a_vanished_change_again,
);

const AUTOMATIC: [&str; 4] = ["--check", "true", "--apply", "auto"];

fn force_covers_one_apply(world: &World) {
    open_session(world, "apply = 'auto'\n[[check]]\nrun = 'test ! -e mine || test ! -e theirs'");
    run_in_session(world, "touch first");
    world.checkrein(&["apply", "talker", "--force"]);
    run_in_session(world, "touch theirs");
    world.write("mine", "");
    let run = leave_session(world);
    assert_contains(text(&run["apply_refusal"]), "the merged result fails");
    assert_eq!((world.project.join("theirs").exists(), world.state_of("talker")), (false, json!("review")));
}

/// Makes `main` and `side` conflict in notes.txt.
fn diverge(world: &World) {
    world.shell("git checkout -qb side; echo side > notes.txt; git commit -qam Side; git checkout -q main; echo main > notes.txt; git commit -qam Main");
}

fn wait_until_applied(world: &World, file: &str, content: &str) {
    // The test runs no command while it waits, because a command could wake the scheduler.
    world.wait_for_file(&format!("home/code/shop/{file}"), content);
}

fn an_automatic_apply_waits_until_a_git_operation_is_over(world: &World) {
    diverge(world);
    for (id, begin, end, named) in [
        ("rebase", "git rebase side", "git rebase --abort", "a rebase"),
        ("merge", "git merge side", "git merge --abort", "a merge"),
        ("pick", "git cherry-pick side", "git cherry-pick --abort", "a cherry-pick"),
        ("bisect", "git bisect start", "git bisect reset", "a bisect"),
    ] {
        world.add(id, &AUTOMATIC, &format!("{HOLD_AT_GATE}; echo {id} > src/app.txt"));
        world.wait_for_gate(id);
        world.shell(&format!("{begin} || true"));
        world.approve_next_gate(id);
        assert_contains(text(&world.wait(id)["held_back"]), &format!("git is in the middle of {named}"));
        assert_eq!((world.state_of(id), world.read("src/app.txt")), (json!("review"), "good\n".into()));

        world.shell(end);
        wait_until_applied(world, "src/app.txt", id);
        assert_eq!(world.wait(id)["held_back"], Value::Null);
        world.checkrein(&["undo", id]);
    }
}

fn an_automatic_apply_waits_for_a_rebase_that_begins_during_its_recheck(world: &World) {
    diverge(world);
    world.run("earlier", &[], "touch earlier");
    world.checkrein(&["apply", "earlier"]);
    let lock = std::fs::read_dir(world.state.join("applies")).unwrap().next().unwrap().unwrap().path().join("lock");
    let lock = std::fs::File::open(lock).unwrap();
    lock.lock().unwrap();
    world.add("work", &AUTOMATIC, "echo better > src/app.txt");
    world.wait_for_activity("work", "waiting for another apply");
    world.shell("git rebase side || true");
    lock.unlock().unwrap();
    assert_contains(text(&world.wait("work")["held_back"]), "a rebase");
    assert_eq!(world.read("src/app.txt"), "good\n");
    world.shell("git rebase --abort");
    wait_until_applied(world, "src/app.txt", "better");
}

fn a_change_that_has_vanished_can_be_applied_again(world: &World) {
    diverge(world);
    world.run("work", &["--check", "true"], "echo better > src/app.txt; echo new > new.txt");
    world.shell("git rebase side || true");
    assert_contains(world.try_checkrein(&["apply", "work"]).stderr, "Aborting that wipes this change out");
    assert_contains(world.expect_failure(1, &["apply", "work"]), "applied already");

    // The abort leaves the new file, which git does not track.
    world.shell("git rebase --abort");
    world.checkrein(&["apply", "work"]);
    assert_eq!(world.shell("cat src/app.txt new.txt"), "better\nnew\n");

    world.shell("git checkout -q .; rm new.txt");
    assert_contains(world.expect_failure(1, &["undo", "work"]), "`checkrein apply work.1` writes it again");
    world.checkrein(&["apply", "work"]);
    world.checkrein(&["undo", "work"]);
    assert_eq!((world.shell("git status --short"), world.state_of("work")), (String::new(), json!("cancelled")));
    world.checkrein(&["audit"]);
}

fn a_live_step_that_has_vanished_can_be_applied_again(world: &World) {
    open_session(world, "[[check]]\nrun = 'true'");
    for edit in ["echo better > src/app.txt", "echo best > src/app.txt; echo more >> notes.txt"] {
        run_in_session(world, edit);
        world.checkrein(&["apply", "talker"]);
    }
    let applied = world.shell("git diff");
    assert_eq!(world.shell("git checkout -q .; $CHECKREIN apply talker >&2; git diff"), applied);
    leave_session(world);
    assert_eq!(world.shell("git checkout -q .; $CHECKREIN apply talker >&2; git diff"), applied);
    assert_eq!(world.shell("$CHECKREIN undo talker >&2; git diff"), "");
    world.checkrein(&["audit"]);
}

fn the_console_applies_a_vanished_change_again(world: &World) {
    world.run("work", &["--check", "true"], "echo better > src/app.txt");
    world.checkrein(&["apply", "work"]);
    world.shell("git checkout -q .");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("work.1").press("a").see("Apply again?").press("y");
    wait_until_applied(world, "src/app.txt", "better");
}
