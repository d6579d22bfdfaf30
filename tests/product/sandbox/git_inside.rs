//! Tests that git behaves the same inside a sandbox as outside, and that files which git only rewrites are not in a
//! change.
//! `tests/tools/git.rs` compares the two for many more operations, with Git LFS and jj.

use crate::support::*;

as_root_and_as_user!(
    a_filter_runs_inside_as_it_does_outside,
    a_filter_that_needs_a_secret_never_puts_its_stored_form_into_a_change,
    an_edit_of_a_stored_form_is_refused_and_kept,
    a_filter_does_not_decrypt_a_hidden_file_for_the_task,
    global_line_ends_and_attributes_hold_inside,
    worktrees_and_other_version_control_directories_are_no_part_of_a_change,
    a_sparse_checkout_neither_deletes_nor_adds,
    uncommitted_work_that_is_put_aside_is_not_destroyed,
    borrowed_objects_are_found_however_they_are_named,
    an_edit_within_the_second_of_a_commit_shows_inside,
);

const ROT13: &str = "tr a-z n-za-m";
/// A shell line that checks out the previous commit and returns, so that git rewrites the files.
const ROUND_TRIP: &str = "git checkout -q HEAD~ && git checkout -q -";

/// Commits two versions of `data.enc` through a filter. `~/key` exists only on the host.
fn commit_filtered(world: &World, clean: &str, smudge: &str) {
    world.write(world.home.join("key"), "hunter2");
    world.write(".gitattributes", "*.enc filter=crypt\n");
    for (name, value) in [("clean", clean), ("smudge", smudge), ("required", "true")] {
        assert_eq!(
            World::output_of(world.command("git").args(["config", &format!("filter.crypt.{name}"), value])).code,
            0
        );
    }
    for version in ["first", "second"] {
        world.shell(&format!(
            "echo '{version} hunter2' > data.enc; touch -d '1 hour ago' data.enc; git add -A; git commit -qm {version}"
        ));
    }
}

fn a_filter_runs_inside_as_it_does_outside(world: &World) {
    commit_filtered(world, ROT13, &format!("test %f = data.enc && {ROT13}"));
    let inspect = format!("{ROUND_TRIP}; touch data.enc; git status --short; cat data.enc; git show HEAD:data.enc");
    let bare = world.shell(&format!("cp -a . ../bare; cd ../bare; {inspect}"));
    assert_eq!(world.run_in_sandbox("work", &format!("{inspect}; echo more >> notes.txt")), bare);
    assert_eq!(changed_paths(&world.latest_run("work")), ["notes.txt"]);

    world.run_in_sandbox("edit", &format!("{ROUND_TRIP}; echo third >> data.enc; git stash -q; git stash pop -q"));
    world.checkrein(&["apply", "edit"]);
    assert_eq!(world.read("data.enc"), "second hunter2\nthird\n");
}

fn a_filter_that_needs_a_secret_never_puts_its_stored_form_into_a_change(world: &World) {
    let fails = format!("test -e ~/key && {ROT13}");
    let passes_through = format!("if test -e ~/key; then {ROT13}; else cat; fi");
    let needs_a_variable = format!("if test -n \"$FILTER_KEY\"; then {ROT13}; else cat; fi");
    let has_the_password = format!("PASSWORD=made-up-password {ROT13}");
    world.export("FILTER_KEY", "made-up");
    for (name, clean, smudge) in [
        ("fails", &*fails, &*fails),
        ("passes-through", &passes_through, &passes_through),
        ("writes-nonsense", "sed 's/ .*/ @KEY@/'", "sed \"s/@KEY@/$(cat ~/key)/\""),
        ("password", &has_the_password, &has_the_password),
        ("variable", &needs_a_variable, &needs_a_variable),
    ] {
        world.shell("git reset -q --hard $(git rev-list --max-parents=0 HEAD)");
        commit_filtered(world, clean, smudge);
        let log = world.run_in_sandbox(name, &format!("{ROUND_TRIP}; cat .git/config; echo more >> notes.txt"));
        assert!(!log.contains("made-up-password"), "{log}");
        assert_eq!(changed_paths(&world.latest_run(name)), ["notes.txt"], "{name}");
        assert_eq!(
            changed_paths(&world.run(&format!("{name}-show"), &[], "git show HEAD:data.enc > data.enc")),
            [""; 0],
            "{name}"
        );

        // The host checks the earlier version out, if it can run the filter.
        let earlier = format!("{name}-earlier");
        let run = world.run(&earlier, &[], "git checkout -q HEAD~ -- data.enc; mv data.enc moved.enc");
        if name == "variable" {
            assert_contains(text(&run["reason"]), "moved.enc (its git filter did not work");
        } else {
            world.checkrein(&["apply", &earlier]);
            assert_eq!(world.shell("cat moved.enc; rm moved.enc"), "first hunter2\n", "{name}");
        }
    }
}

fn an_edit_of_a_stored_form_is_refused_and_kept(world: &World) {
    let filter = format!("test -e ~/key && {ROT13}");
    commit_filtered(world, &filter, &filter);
    // The file is now as new as the index, so git compares its content.
    world.shell("touch data.enc; git add data.enc; touch -r data.enc .git/index");
    assert_eq!(world.run_in_sandbox("status", "git status --short"), "");

    let run = world.run("work", &["--check", "true"], &format!("{ROUND_TRIP}; echo mine | tee -a data.enc notes.txt"));
    assert_eq!((text(&run["verdict"]), changed_paths(&run)), ("rejected", vec!["notes.txt"]));
    assert_contains(text(&run["reason"]), "data.enc (its git filter did not work in the sandbox");
    assert_contains(world.checkrein(&["log", "work"]), "data.enc now holds its stored form");
    let kept = world.state.join("kept/2");
    assert_contains(run["notes"].to_string(), kept.to_str().unwrap());
    assert_contains(world.read(kept.join("data.enc")), "mine");
    world.checkrein(&["apply", "work", "--force"]);
    assert_eq!(world.read("data.enc"), "second hunter2\n");

    let run = world.run("moved", &[], &format!("{ROUND_TRIP}; mv data.enc moved.enc; echo mine >> moved.enc"));
    assert_contains(text(&run["reason"]), "data.enc (its git filter did not work in the sandbox");

    // An edit of the real text is fine, also after a trip through the stash.
    world.run("real", &[], "echo third >> data.enc; git stash -q; git stash pop -q");
    world.checkrein(&["apply", "real"]);
    assert_eq!(world.read("data.enc"), "second hunter2\nthird\n");
}

fn a_filter_does_not_decrypt_a_hidden_file_for_the_task(world: &World) {
    let filter = format!("test -e ~/key && {ROT13}");
    commit_filtered(world, &filter, &filter);
    world.write_config("roles/blind.toml", "files.hide = ['data.enc']");
    let copy =
        "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:data.enc),copy.enc; git checkout -- copy.enc
                git show HEAD~:data.enc > shown.enc";
    world.run("work", &["--role", "blind"], copy);
    let diff = world.checkrein(&["diff", "work"]);
    assert!(diff.contains("shown.enc") && !diff.contains("hunter2"), "{diff}");
}

fn global_line_ends_and_attributes_hold_inside(world: &World) {
    // The settings are in an included file, which git finds through XDG_CONFIG_HOME.
    world.write(world.home.join("elsewhere/git/config"), "[include]\npath = more\n");
    world.write(world.home.join("elsewhere/git/more"), "[core]\nautocrlf = true\n");
    world.write(world.home.join("elsewhere/git/attributes"), "*.sh eol=lf\n");
    world.export("XDG_CONFIG_HOME", world.home.join("elsewhere").to_str().unwrap());
    world.shell("echo true > run.sh; git add -A; git commit -qm Script; rm notes.txt; git checkout -q .");
    let inspect = "printf 'eleven\\r\\n' >> notes.txt; git diff --numstat; rm run.sh src/app.txt
                git checkout -q run.sh src; git ls-files --eol";
    let bare = world.shell(&format!("cp -a . ../bare; cd ../bare; {inspect}"));
    assert_contains(&bare, "1\t0\tnotes.txt");
    assert_eq!(
        world.run_in_sandbox("work", inspect).split_whitespace().collect::<Vec<_>>(),
        bare.split_whitespace().collect::<Vec<_>>()
    );
    world.checkrein(&["apply", "work", "--branch", "lines"]);
    assert_eq!(world.shell("git diff --numstat main lines -- notes.txt"), "1\t0\tnotes.txt\n");
}

fn worktrees_and_other_version_control_directories_are_no_part_of_a_change(world: &World) {
    world.write(".jj/repo/op_heads/one", "before");
    let script = "git worktree add -q -b side trees/side; echo side > trees/side/side.txt
                  git -C trees/side add -A; git -C trees/side commit -qm Side; git merge -q side
                  cat .jj/repo/op_heads/one; rm .jj/repo/op_heads/one; touch .jj/repo/op_heads/two; mkdir .hg; touch .hg/dirstate
                  git init -q library; echo new > library/new.txt";
    assert_contains(world.run_in_sandbox("work", script), "before");
    let run = world.latest_run("work");
    assert_eq!(changed_paths(&run), ["library/new.txt", "side.txt"]);
    assert_contains(run["notes"].to_string(), "trees/side is a git worktree");
}

fn a_sparse_checkout_neither_deletes_nor_adds(world: &World) {
    world.shell("mkdir docs lib; echo a > docs/a; echo b > docs/b; echo c > lib/c; git add -A; git commit -qm More");
    for (id, flag) in [("full", "--no-sparse-index"), ("sparse", "--sparse-index")] {
        let run = world.run(id, &[], &format!("git sparse-checkout set {flag} src; test ! -e docs && rm notes.txt"));
        assert_eq!((text(&run["ending"]), changed_paths(&run)), ("done", vec!["notes.txt"]));
        let script = format!("echo more >> docs/a; git commit -qam More; git sparse-checkout set {flag} src");
        assert_contains(
            text(&world.run(&format!("{id}-edit"), &[], &script)["reason"]),
            "docs/a (it was changed in a commit",
        );
    }
    for (id, flag) in [("widen", "--no-sparse-index"), ("widen-sparse", "--sparse-index")] {
        world.shell(&format!("git sparse-checkout set {flag} src"));
        let run = world.run(id, &[], "git sparse-checkout disable; echo more >> docs/b; cat lib/c");
        assert_eq!((text(&run["ending"]), changed_paths(&run)), ("done", vec!["docs/b"]));
    }
    world.checkrein(&["apply", "widen"]);
    assert_eq!(world.shell("cat docs/b; git status --short"), "b\nmore\n M docs/b\n");
}

fn uncommitted_work_that_is_put_aside_is_not_destroyed(world: &World) {
    world.shell("echo mine >> notes.txt; echo mine > untracked.txt; git config core.splitIndex true; git update-index --split-index");
    let run = world.run("work", &["--check", "true"], "git stash -qu; echo better > src/app.txt");
    assert_eq!((text(&run["verdict"]), changed_paths(&run)), ("rejected", vec!["src/app.txt"]));
    assert_contains(text(&run["reason"]), "into git's stash");
    let park = "git checkout -qb parked; git add -A; git commit -qm Parked; git checkout -q -";
    for (id, put_aside, place) in [("stash", "git stash -qu", "git's stash"), ("branch", park, "a commit")] {
        let run =
            world.run(id, &["--check", "true", "--apply", "auto"], &format!("{put_aside}; echo more >> notes.txt"));
        assert_contains(
            text(&run["reason"]),
            &format!("notes.txt (the run put your uncommitted work on it into {place}"),
        );
        assert_contains(text(&run["reason"]), "untracked.txt");
    }
    for (id, script) in [
        ("merged", &*format!("{park}; git merge -q parked; sed -i s/mine/ours/ notes.txt")),
        ("rewritten", "git commit -qam Mine; git checkout -qb next; sed -i s/mine/ours/ notes.txt"),
    ] {
        assert_eq!(world.run(id, &["--check", "true"], script)["verdict"], "verified", "{id}");
    }
    let run = world.run("tidy", &["--check", "true"], "git stash -qu; git stash apply -q; echo more >> notes.txt");
    assert_eq!((text(&run["verdict"]), changed_paths(&run)), ("verified", vec!["notes.txt"]));
}

fn borrowed_objects_are_found_however_they_are_named(world: &World) {
    world.shell(
        r#"cd ..; git clone -q --shared shop one; git -C one commit -q --allow-empty -m Second; git clone -q --shared one two
        git clone -q --shared one relative; printf '# A comment\n../../../one/.git/objects/\n' > relative/.git/objects/info/alternates
        git clone -q --shared one quoted; ln -s one 'tab	é'; printf '"%s/tab\\t\\303\\251/.git/objects"\n' "$PWD" > quoted/.git/objects/info/alternates"#,
    );
    let inspect = "git log --format=%s 2>&1; git status --short 2>&1; git show HEAD:src/app.txt";
    for clone in ["two", "relative", "quoted"] {
        let bare = world.shell(&format!("cd ../{clone}; {inspect}"));
        assert_eq!(bare, "Second\nFirst\ngood\n");
        assert_eq!(
            world.shell(&format!(
                "cd ../{clone}; $CHECKREIN run --id {clone} -- sh -ec '{inspect}' >&2; $CHECKREIN log {clone}"
            )),
            bare
        );
    }
}

fn an_edit_within_the_second_of_a_commit_shows_inside(world: &World) {
    let outside = world.shell(
        "touch -d '2020-01-01 12:00:00.25' notes.txt; git add notes.txt
         sed -i s/nine/NINE/ notes.txt; touch -d '2020-01-01 12:00:00.75' notes.txt; git status --short",
    );
    assert_eq!(
        (outside.as_str(), world.run_in_sandbox("work", "git status --short | cat").as_str()),
        (" M notes.txt\n", " M notes.txt\n")
    );
}
