//! Tests changes and projects with many files, and files that are too large to hold in memory.

use crate::support::*;

as_root_and_as_user!(
    a_change_of_many_files_is_applied_and_undone_whole,
    a_very_large_file_is_named_to_a_reader_and_searched_for_secrets,
    a_binary_patch_of_any_size_is_one_that_git_applies,
    the_rest_of_a_partly_applied_rename_has_no_conflict,
    a_live_diff_whose_reader_leaves_removes_its_files,
    the_copy_of_a_large_project_is_exact_and_shows_its_progress,
);

const LIST_FILES: &str = "find . -path ./.git -prune -o ! -type d -printf '%p %m %l\\n' | sort; find . -name '*.txt' -type f | sort | xargs cksum";

fn a_change_of_many_files_is_applied_and_undone_whole(world: &World) {
    world.shell("for n in $(seq 250); do mkdir -p old/$n; echo $n > old/$n/a.txt; echo $n > old/$n/b.txt; done");
    let before = world.shell(LIST_FILES);
    let script = "for n in $(seq 250); do echo more >> old/$n/a.txt; rm old/$n/b.txt; ln -s a.txt old/$n/link; done
        mv src/app.txt app.txt; rmdir src; echo file > src; chmod +x src";
    let expected = world.shell(&format!("cp -a . ../bare; cd ../bare; {script}; {LIST_FILES}"));
    world.run("many", &[], script);
    world.checkrein(&["apply", "many"]);
    assert_eq!(world.shell(LIST_FILES), expected);
    world.checkrein(&["undo", "many"]);
    assert_eq!(world.shell(LIST_FILES), before);
    world.checkrein(&["audit"]);
}

fn a_very_large_file_is_named_to_a_reader_and_searched_for_secrets(world: &World) {
    world.shell("mkdir tests; yes $(printf %099d 0) | head -n 170000 > tests/data; echo expected >> tests/data");
    let run = world.run("large", &[], "sed -i '$d' tests/data; echo ghp_$(printf %036d 0) >> tests/data");
    assert_contains(run["flags"].to_string(), "seems to hold a secret, at line 170001");
    assert_contains(run["flags"].to_string(), "is a test, and is edited");
    Terminal::checkrein(world, &["diff", "large"]).see("Binary files a/tests/data and b/tests/data differ");
    Terminal::checkrein(world, &[]).see("unchecked").press("\t\t").see("17000009 → 17000041 bytes");
    world.shell("sed -i 1d tests/data");
    assert_contains(world.expect_failure(1, &["apply", "large"]), "binary");
}

fn a_binary_patch_of_any_size_is_one_that_git_applies(world: &World) {
    world.shell("head -c 1100000 /dev/urandom > large.bin; head -c 53 /dev/urandom > gone.bin; echo '\\0' >> gone.bin");
    let script = "printf '\\0\\1' > new.bin; printf 'x\\0' >> large.bin; rm gone.bin; printf 'é\\033\\n' > text";
    world.run("binary", &[], script);
    let patch = world.checkrein(&["diff", "binary"]);
    let files = world.json(&["diff", "binary"]);
    assert_eq!(files.as_array().unwrap().iter().map(|file| text(&file["patch"])).collect::<String>(), patch);

    world.write("../patch", patch);
    world.shell(&format!("cp -a . ../before; cp -a . ../bare; cd ../bare; {script}"));
    world.shell("git apply ../patch; diff -r -x .git . ../bare; git apply -R ../patch; diff -r -x .git . ../before");
}

fn the_copy_of_a_large_project_is_exact_and_shows_its_progress(world: &World) {
    world.shell("for d in $(seq 50); do mkdir $d; ln -s 1.txt $d/link; for f in $(seq 50); do echo $d $f > $d/$f.txt; done; done");
    world.shell("chmod 750 7/7.txt; touch -d 2001-02-03 8/8.txt");
    let describe = format!("{{ {LIST_FILES}; find . -name '*.txt' -printf '%p %T@\\n' | sort; }} | cksum");
    world.export("CHECKREIN_LOG", "debug");
    assert_eq!(world.run_in_sandbox("first", &describe), world.shell(&describe));
    world.checkrein(&["shutdown"]);
    assert_contains(world.take_log(), "copying the source: 0% of 25");
    world.export("CHECKREIN_LOG", "");
}

fn the_rest_of_a_partly_applied_rename_has_no_conflict(world: &World) {
    world.run("moves", &[], "mv src/app.txt src/new.txt; mv notes.txt one; cp one two");
    world.checkrein(&["apply", "moves", "src/app.txt", "notes.txt", "two"]);
    world.checkrein(&["apply", "moves"]);
    assert_eq!(world.shell("find * -type f | sort"), "one\nsrc/new.txt\ntwo\n");
}

fn a_live_diff_whose_reader_leaves_removes_its_files(world: &World) {
    world.add("live", &[], &format!("seq 100000 > numbers; echo written; {HOLD_AT_GATE}"));
    world.wait_for_log("live", "written");
    for flag in ["", "--json"] {
        let script =
            format!("{{ $CHECKREIN diff live {flag} 2>../said || echo $? >>../said; }} | head -c 1; cat ../said");
        assert_eq!(&world.shell(&script)[1..], "141\n");
    }
    assert_eq!(world.shell(&format!("find {}/workspaces -maxdepth 1 -name 'diff-*'", world.state.display())), "");
}
