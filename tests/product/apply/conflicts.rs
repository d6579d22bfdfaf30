//! Tests resolving conflicts, with an editor, with git's merge tool and in the console.

use super::landing::add_changelog_tasks;
use crate::support::*;

as_root_and_as_user!(
    the_editor_resolves_and_the_result_is_checked,
    markers_that_are_left_write_nothing,
    gits_merge_tool_gets_the_three_versions,
    a_whole_file_is_chosen_by_a_question,
    five_changelog_lines_take_two_keys_each,
    the_console_offers_each_side_and_the_editor,
    one_key_hands_a_conflict_to_the_agent,
    the_keys_add_no_line_break_or_byte_order_mark,
    a_live_agents_conflict_can_be_resolved,
    marks_and_comments_survive_the_console,
);

fn make_conflict(world: &World, check: &str) {
    world.run("work", &["--check", check], "sed -i 's/one/theirs/; s/ten/TEN/' notes.txt");
    world.shell("sed -i s/one/mine/ notes.txt");
}

fn resolve_with(world: &World, editor: &str) -> CommandOutput {
    World::output_of(world.command(&world.program).args(["apply", "work", "--resolve"]).env("EDITOR", editor))
}

fn the_editor_resolves_and_the_result_is_checked(world: &World) {
    make_conflict(world, "grep theirs notes.txt");
    assert_contains(world.expect_failure(1, &["apply", "work"]), "`checkrein apply work.1 --resolve`");
    let refused = resolve_with(world, "sed -i '/^[<=>]/d; /theirs/d'");
    assert_contains(&refused.stderr, "check `grep theirs notes.txt` failed");
    assert_eq!((refused.code, text(&world.state_of("work"))), (1, "review"));
    assert_eq!(world.shell("head -2 notes.txt; tail -1 notes.txt"), "mine\ntwo\nten\n");

    let again = resolve_with(world, "sed -i '/^[<=>]/d'");
    let earlier = again.stderr.lines().find_map(|line| line.strip_prefix("your earlier resolution is in ")).unwrap();
    assert_contains(world.read(earlier), "mine\ntwo\n");
    assert_eq!(world.shell("head -3 notes.txt; tail -1 notes.txt"), "mine\ntheirs\ntwo\nTEN\n");
    let run = world.latest_run("work");
    assert_eq!((&run["edited"], &run["rechecks"][0]["passed"]), (&json!(["notes.txt"]), &json!(true)));
    assert_eq!(world.events_of("work", "edited").len(), 2);
    world.checkrein(&["audit"]);
    world.checkrein(&["undo", "work"]);
    assert_eq!(world.shell("head -2 notes.txt; tail -1 notes.txt"), "mine\ntwo\nten\n");
}

fn markers_that_are_left_write_nothing(world: &World) {
    make_conflict(world, "true");
    let refused = resolve_with(world, "sed -i '/^</d; s/two/deux/'");
    assert_contains(&refused.stderr, "notes.txt still has a conflict's markers");
    let kept = refused.stderr.split("your edit is in ").nth(1).unwrap().trim();
    assert_contains(world.read(kept), "deux");
    for editor in ["sed -i '/^[<>]/d'", "sed -i '/^[=>]/d; 1s/^/\u{feff}/'"] {
        assert_contains(resolve_with(world, editor).stderr, "still has a conflict's markers");
    }
    assert_contains(resolve_with(world, "false").stderr, "`false` ended with exit status: 1");
    assert_eq!(world.latest_run("work")["edited"], json!([]));
}

fn gits_merge_tool_gets_the_three_versions(world: &World) {
    make_conflict(world, "true");
    world.shell(
        r#"git config merge.tool own; git config mergetool.own.trustExitCode true
        git config mergetool.own.cmd 'head -qn1 "$BASE" "$LOCAL" "$REMOTE" > "$MERGED"'
        $CHECKREIN apply work --resolve"#,
    );
    assert_eq!(world.read("notes.txt"), "one\nmine\ntheirs\n");
    assert_eq!(world.shell("git status --porcelain"), " M notes.txt\n");
}

fn a_whole_file_is_chosen_by_a_question(world: &World) {
    world.run("work", &[], "printf 'a\\0' > notes.txt; rm src/app.txt");
    world.shell("printf 'b\\0' > notes.txt; echo better > src/app.txt");
    assert_contains(world.expect_failure(1, &["apply", "work", "--resolve"]), "answer m or t");
    world.shell("printf 't\\nm\\n' | $CHECKREIN apply work --resolve");
    assert_eq!((world.read("notes.txt"), world.read("src/app.txt")), ("a\0".into(), "better\n".into()));
}

fn five_changelog_lines_take_two_keys_each(world: &World) {
    add_changelog_tasks(world, "");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("collides with").press("L").see("5 verified changes").press("y");
    for number in 2..=5 {
        console.see(&format!("▸! line-{number}")).see("conflicts in CHANGES").press("a");
        console.see("Conflict 1 of 1").see(&format!("│ - Change {number}")).press("b").see_gone("Conflict 1 of 1");
    }
    console.see("Finished (5)");
    assert_eq!(
        world.read("CHANGES.md"),
        "Changes\n=======\n- Change 1\n- Change 2\n- Change 3\n- Change 4\n- Change 5\n"
    );
    assert_eq!(world.latest_run("line-5")["id"], "line-5.1");
}

fn the_console_offers_each_side_and_the_editor(world: &World) {
    world.run("work", &["--check", "true"], "sed -i 's/one/1/; s/ten/10/' notes.txt; echo theirs > src/app.txt");
    world.shell("sed -i 's/one/uno/; s/ten/diez/' notes.txt; echo mine > src/app.txt");
    world.export("EDITOR", "sed -i '/^[<=>]/d; s/$/!/'");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("conflicts in notes.txt").press("s").see("Conflict 1 of 3").see("│ uno").see("│ one");
    console.press("t").see("Conflict 2 of 3").press("u").see("Conflict 1 of 3").press("m").see("│ diez").press("t");
    console.see("Conflict 3 of 3").press("e").see("Finished (1)");
    assert_eq!(world.shell("head -1 notes.txt; tail -1 notes.txt; cat src/app.txt"), "uno\n10\nmine!\ntheirs!\n");
}

fn one_key_hands_a_conflict_to_the_agent(world: &World) {
    world.run("work", &["--check", "true"], "sed -i '/^[<=>]/d; s/one/theirs/' notes.txt");
    world.shell("sed -i s/one/mine/ notes.txt");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("conflicts in notes.txt")
        .press("a")
        .see("r hand to the agent")
        .press("r")
        .see("work.2")
        .see("± verified");
    assert_contains(world.checkrein(&["diff", "work"]), " mine\n+theirs\n");
}

fn a_live_agents_conflict_can_be_resolved(world: &World) {
    world.add("work", &["--interactive", "--check", "true"], "sed -i s/one/theirs/ notes.txt; echo ready; read line");
    world.wait_for_log("work", "ready");
    world.shell("sed -i s/one/mine/ notes.txt");
    assert_eq!(resolve_with(world, "sed -i '/^[<=>]/d'").code, 0);
    assert_eq!((world.shell("head -2 notes.txt"), world.state_of("work")), ("mine\ntheirs\n".into(), json!("running")));
}

fn marks_and_comments_survive_the_console(world: &World) {
    world.run("first", &["--check", "true"], "sed -i 's/one/1/; s/ten/10/' notes.txt");
    world.run("second", &["--check", "true"], "touch second");
    world.run("third", &["--check", "true"], "touch third");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("Needs you (3)")
        .select("third")
        .press("M")
        .see("[x] third")
        .select("first")
        .press("\t\t\r")
        .see("@@ -1")
        .press(" m");
    console.see("On hunk 1").press("Spell it out\r").see("1 marked hunk to apply, 1 comment for a retry").press("q");
    assert_eq!(console.exit_code(), 0);

    let mut console = Terminal::checkrein(world, &[]);
    console.see("1 marked hunk to apply, 1 comment for a retry").see("[x] third").press("L").see("1 marked change");
    console.press("y").see("Finished (1)");
    assert_eq!(world.shell("ls"), "notes.txt\nsrc\nthird\n");
    console.select("second").press("d").see("Discard?").press("y").see("second: discarded").see("▸± first");
    world.checkrein(&["retry", "first"]);
    assert_contains(text(&world.wait("first")["message"]), "Spell it out");
}

fn the_keys_add_no_line_break_or_byte_order_mark(world: &World) {
    let write = |text: &str| format!("printf 'a\\n{text}' > last; printf '\u{feff}{text}\\n' > marked");
    world.shell(&write("base"));
    world.run("work", &["--check", "true"], &write("theirs"));
    world.shell(&write("mine"));
    let mut console = Terminal::checkrein(world, &[]);
    console.see("conflicts in last").press("s").see("Conflict 1 of 2").press("m").see("Conflict 2 of 2").press("b");
    console.see("Finished (1)");
    assert_eq!([world.read("last"), world.read("marked")], ["a\nmine", "\u{feff}mine\ntheirs\n"]);
}
