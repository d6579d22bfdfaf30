//! Tests that a merge follows renames, and takes its attributes and drivers from the user alone.

use crate::support::*;

as_root_and_as_user!(
    an_edit_follows_the_projects_rename,
    a_rename_takes_the_users_edit_along,
    an_old_copy_is_not_taken_for_a_rename,
    an_automatic_apply_follows_no_rename_to_a_risky_file,
    the_users_driver_merges_and_the_changes_attributes_do_not,
    a_driver_that_fails_writes_nothing,
    the_list_predicts_conflicts_and_runs_no_driver,
    line_endings_and_encodings_are_converted_first,
    the_start_branch_is_named,
);

const EDIT_TOP: &str = "sed -i s/one/ONE/ notes.txt";

fn an_edit_follows_the_projects_rename(world: &World) {
    world.run("work", &["--check", "cat notes.txt docs/* 2>/dev/null | grep ONE"], EDIT_TOP);
    world.shell("mkdir docs; mv notes.txt docs/numbers.txt; sed -i s/ten/TEN/ docs/numbers.txt");
    world.checkrein(&["apply", "work"]);
    assert_eq!(
        world.shell("ls . docs; grep '[A-Z]' docs/numbers.txt"),
        ".:\ndocs\nsrc\n\ndocs:\nnumbers.txt\nONE\nTEN\n"
    );
    world.shell("mv docs/numbers.txt docs/again.txt; $CHECKREIN undo work");
    assert_eq!(world.shell("grep '[A-Z]' docs/again.txt"), "TEN\n");
}

fn a_rename_takes_the_users_edit_along(world: &World) {
    world.run("work", &[], &format!("{EDIT_TOP}; mv notes.txt numbers.txt"));
    world.shell("sed -i s/ten/TEN/ notes.txt; $CHECKREIN apply work");
    assert_eq!(world.shell("ls; grep '[A-Z]' numbers.txt"), "numbers.txt\nsrc\nONE\nTEN\n");
    world.checkrein(&["undo", "work"]);
    assert_eq!(world.shell("ls; grep '[A-Z]' notes.txt"), "notes.txt\nsrc\nTEN\n");
}

fn an_old_copy_is_not_taken_for_a_rename(world: &World) {
    world.shell("cp notes.txt notes.bak");
    world.run("work", &[], EDIT_TOP);
    world.shell("rm notes.txt");
    assert_contains(world.expect_failure(1, &["apply", "work"]), "notes.txt (deleted in the project)");
}

fn an_automatic_apply_follows_no_rename_to_a_risky_file(world: &World) {
    world.add("work", &["--apply", "auto", "--check", "true"], &format!("{EDIT_TOP}; checkrein agent ask 'Go on?'"));
    let (gate, _) = world.wait_for_gate("work");
    world.shell(&format!("mv notes.txt .envrc; $CHECKREIN answer {gate} yes"));
    assert_contains(text(&world.wait("work")["apply_refusal"]), "the project has renamed one of its files, and .envrc");
    assert!(!world.read(".envrc").contains("ONE"));
}

fn the_users_driver_merges_and_the_changes_attributes_do_not(world: &World) {
    let name = "a 'b' $(touch pwned).list";
    world.write(name, "1\n");
    world.write(".gitattributes", "*.list merge=sorted\n");
    world.shell("git config merge.sorted.driver 'sort -u %A %B -o %A && echo %P >> ../driver.log'");
    world.run("listed", &[], "for list in *.list; do echo 2 >> \"$list\"; done");
    world.run("sneaky", &[], "echo '*.txt merge=union' >> .gitattributes; echo theirs >> notes.txt");
    world.write(name, "1\n3\n");
    world.shell("echo mine >> notes.txt; $CHECKREIN apply listed");
    assert_eq!((world.read(name), world.read("../driver.log")), ("1\n2\n3\n".into(), format!("{name}\n")));
    assert!(!world.project.join("pwned").exists());
    assert_contains(world.expect_failure(1, &["apply", "sneaky"]), "notes.txt (the same lines changed on both sides)");
}

fn a_driver_that_fails_writes_nothing(world: &World) {
    world.write(".gitattributes", "notes.txt merge=own\n");
    world.run("work", &[], EDIT_TOP);
    world.shell("sed -i s/ten/TEN/ notes.txt; git config merge.own.driver 'not-installed %A'");
    assert_contains(world.expect_failure(1, &["apply", "work"]), "your merge driver \"own\" did not finish");
    world.shell("git config merge.own.driver false");
    assert_contains(world.expect_failure(1, &["apply", "work"]), "the merge driver \"own\" could not merge it");
    assert_eq!(world.shell("grep '[A-Z]' notes.txt"), "TEN\n");
}

fn the_list_predicts_conflicts_and_runs_no_driver(world: &World) {
    world.write(".gitattributes", "src/* merge=own\n");
    world.shell("git config merge.own.driver 'touch ../ran'");
    world.run("top", &[], &format!("{EDIT_TOP}; echo top > src/app.txt"));
    world.run("rival", &[], "sed -i s/one/uno/ notes.txt");
    world.run("bottom", &[], "sed -i s/ten/TEN/ notes.txt; echo bottom > src/app.txt");
    world.run("later", &["--after", "top"], "sed -i s/ONE/1/ notes.txt");
    let forecast = |id: &str| world.json(&["show", id])["merge"].clone();
    assert_eq!(forecast("top"), json!({ "conflicts": [], "collides_with": ["rival"] }));
    assert_eq!(forecast("bottom"), json!({ "conflicts": [], "collides_with": [] }));
    assert_eq!(forecast("later")["conflicts"], json!([]));

    world.shell("sed -i s/ten/diez/ notes.txt");
    assert_eq!(world.json(&["list"])[2]["merge"], json!({ "conflicts": ["notes.txt"], "collides_with": [] }));
    let listed = world.checkrein(&["list"]);
    assert_contains(&listed, "conflicts in notes.txt; unchecked");
    assert_contains(&listed, "collides with rival; unchecked");
    assert!(!world.project.join("../ran").exists());
}

fn the_start_branch_is_named(world: &World) {
    assert_eq!(world.run("work", &[], EDIT_TOP)["start_branch"], "main");
    assert_contains(world.checkrein(&["show", "work"]), "began on  main\n");
    world.shell("git checkout -qb other");
    assert_contains(world.checkrein(&["show", "work"]), "began on  main, but you are now on other");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("± work").press("a").see("it began on main, but you are now on other");
    assert_contains(world.try_checkrein(&["apply", "work"]).stderr, "it began on main, but you are now on other");
}

fn line_endings_and_encodings_are_converted_first(world: &World) {
    world.write(".gitattributes", "* text=auto\nwide text working-tree-encoding=UTF-16\n");
    world.shell("iconv -t UTF-16 notes.txt > wide; git add -A; git commit -qm Wide");
    let edit_wide = |edit: &str| format!("iconv -f UTF-16 wide | sed {edit} | iconv -t UTF-16 > new; mv new wide");
    world.run("work", &[], &format!("sed -i s/ten/TEN/ notes.txt; {}", edit_wide("s/ten/TEN/")));
    world.shell(&format!("sed -i 's/one/ONE/; s/$/\\r/' notes.txt; {}", edit_wide("s/one/ONE/")));
    world.checkrein(&["apply", "work"]);
    assert_eq!(world.shell("iconv -f UTF-16 wide | cat notes.txt - | grep '[A-Z]'"), "ONE\nTEN\nONE\nTEN\n");
}
