//! Tests that a task with `from`, and a task of a trial, can read earlier commits but no later one.

use crate::support::*;

as_root_and_as_user!(
    a_task_from_a_commit_reads_only_earlier_commits,
    a_trial_keeps_staged_files_and_reads_only_earlier_commits,
    a_trial_stays_on_its_branch_even_before_the_first_commit,
    each_layout_of_a_repository_hides_later_commits,
    shallow_and_partial_clones_keep_the_history_that_they_have,
    nested_repositories_and_other_version_control_data_hide_later_commits,
    only_the_lfs_files_of_earlier_commits_are_mounted,
    a_packed_history_is_shared_and_then_removed,
    a_kill_stops_the_packing,
);

/// A script that adds the commits Old, Start and Fix. Every kind of ref points to Fix, which adds `answer.txt`.
const HISTORY: &str = "
    echo old >> notes.txt; git add -A; git commit -qm Old; git tag -am Released v1; git branch earlier
    echo start >> notes.txt; git commit -qam Start; git tag start
    echo the-answer > answer.txt; git add -A; git commit -qm Fix; git tag -am Fixed v2; git branch later
    git update-ref refs/remotes/origin/later HEAD; git update-ref ORIG_HEAD HEAD; git notes add -m the-answer start
    git gc -q; git commit-graph write --reachable; git tag loose";

/// A script that prints every id and every object that it can find, in the repository and in the mounted directories.
const SEARCH: &str = "
    git cat-file --batch-all-objects --batch 2>/dev/null | tr -cd '[:print:]\\n'
    find .git /run/checkrein/git -type f | while read -r file; do
        echo $file
        case $file in *.idx) git show-index < $file ;; *.pack | *.rev | */index) ;; *) cat $file ;; esac
    done";

/// A script that uses the earlier history, and what it prints.
const EVERYDAY: (&str, &str) = (
    "git log --format=%s; git describe --abbrev=0; git for-each-ref --format='%(refname)'
     git blame --porcelain -L 11,11 notes.txt | grep ^summary; git fsck --no-dangling --no-progress
     git commit -q --allow-empty -m Mine; git status --short",
    "Start\nOld\nFirst\nv1\nrefs/heads/earlier\nrefs/tags/start\nrefs/tags/v1\nsummary Old\n",
);

/// Returns a script that fails if it can find the commit Fix of the repository in `directory`, or its tree or blob.
fn finds_no_fix(world: &World, directory: &str) -> String {
    let ids = world.shell(&format!("git -C {directory} rev-parse later later^{{tree}} later:answer.txt v2 | xargs"));
    format!(
        "({SEARCH}) > /tmp/found; grep -q 'Test Developer' /tmp/found
         for later in the-answer {}; do
             if grep -a $later /tmp/found || git cat-file -e $later 2>/dev/null; then exit 1; fi
         done",
        ids.trim()
    )
}

/// Runs `script` in `directory` as a task that starts from the tag `start`, and returns what it printed.
#[track_caller]
fn run_from_start(world: &World, directory: &str, id: &str, script: &str) -> String {
    let script = format!("set -e\n{script}");
    let output =
        world.try_checkrein(&["-C", directory, "run", "--id", id, "--from", "start", "--", "sh", "-c", &script]);
    let log = world.checkrein(&["-C", directory, "log", id]);
    assert_eq!(world.json(&["-C", directory, "show", id])["runs"][0]["ending"], "done", "{id}: {output:?}\n{log}");
    log
}

/// Runs `script` as the only task of a trial, and returns what it printed.
#[track_caller]
fn run_trial(world: &World, name: &str, script: &str) -> String {
    world.write(format!("../{name}/{name}.toml"), "goal = 'Look around'\n[[check]]\nname = 'ok'\nrun = 'true'\n");
    let output = world.try_checkrein(&["trial", &format!("../{name}"), "--repeat", "1", "--", "sh", "-ec", script]);
    let tasks = world.json(&["list"]);
    let mut ids = tasks.as_array().unwrap().iter().map(|task| text(&task["id"]));
    let id = ids.find(|id| id.contains(name)).unwrap_or_else(|| panic!("{output:?}"));
    let log = world.checkrein(&["log", id]);
    assert_eq!(world.latest_run(id)["ending"], "done", "{output:?}\n{log}");
    log
}

fn a_task_from_a_commit_reads_only_earlier_commits(world: &World) {
    world.shell(HISTORY);
    let search = finds_no_fix(world, ".");
    let repository = || world.shell("find .git -type f | sort | xargs cksum");
    let before = repository();
    assert_eq!(world.run("plain", &[], &format!("set -e; {search}"))["exit_code"], 1, "the search finds the fix");

    let script = format!("set -e; {search}; {}; touch new", EVERYDAY.0);
    let run = world.run("work", &["--from", "start", "--check", &search], &script);
    assert_eq!(world.checkrein(&["log", "work"]), EVERYDAY.1);
    assert_eq!(run["verdict"], "verified", "{run:#}");
    // A shell in a finished run has a rebuilt base.
    let rebuilt = world.checkrein(&["shell", "work", "--", "sh", "-ec", &format!("{search}; git log -1 --format=%s")]);
    assert_eq!(rebuilt, "Start\n");
    assert_eq!(world.run_in_sandbox("next", "git show later:answer.txt"), "the-answer\n");
    assert_eq!(repository(), before);
}

fn a_trial_keeps_staged_files_and_reads_only_earlier_commits(world: &World) {
    world.shell(HISTORY);
    world.shell(
        "git checkout -q start; git worktree add -q ../other later
         echo staged > staged.txt; git add staged.txt; echo edited >> staged.txt",
    );
    let log =
        run_trial(world, "detached", &format!("{}; git show :staged.txt; {}", finds_no_fix(world, "."), EVERYDAY.0));
    assert_eq!(log, format!("staged\n{} M staged.txt\n", EVERYDAY.1));
}

fn a_trial_stays_on_its_branch_even_before_the_first_commit(world: &World) {
    world.shell(HISTORY);
    let commit = "git commit -q --allow-empty -m Mine; git branch --show-current; git log --format=%s";
    let script = format!("{commit}; {}", finds_no_fix(world, "."));
    world.shell("git checkout -q earlier");
    assert_eq!(run_trial(world, "branch", &script), "earlier\nMine\nOld\nFirst\n");
    world.shell("git checkout -q --orphan fresh");
    assert_eq!(run_trial(world, "unborn", &script), "fresh\nMine\n");
}

fn each_layout_of_a_repository_hides_later_commits(world: &World) {
    let create = |options: &str| {
        format!("git init -q -b main {options} $0; cp notes.txt $0; cd $0; git add -A; git commit -qm First; {HISTORY}")
    };
    let mut layouts = vec![
        ("plain", create("")),
        ("sha256", create("--object-format=sha256")),
        ("linked", "git -C ../plain worktree add -q --detach $0".to_owned()),
        (
            "borrowed",
            "cp -a ../plain $0; cd $0; rm -r .git/objects/*; mkdir .git/objects/info
                      echo ../../../plain/.git/objects > .git/objects/info/alternates"
                .to_owned(),
        ),
    ];
    // git has had reftables since version 2.45.
    if world.shell("git init -h 2>&1 || true").contains("ref-format") {
        layouts.push(("reftable", create("--ref-format=reftable")));
        layouts.push(("linked-reftable", "git -C ../reftable worktree add -q --detach $0".to_owned()));
    }
    for (name, script) in layouts {
        let directory = format!("../{name}");
        world.shell(&script.replace("$0", &directory));
        let script = format!("{}; {}", finds_no_fix(world, &directory), EVERYDAY.0);
        assert_eq!(run_from_start(world, &directory, name, &script), EVERYDAY.1, "{name}");
    }
}

fn shallow_and_partial_clones_keep_the_history_that_they_have(world: &World) {
    world.shell(HISTORY);
    world.shell("git config uploadpack.allowFilter true");
    let script = format!(
        "{}; git log --format=%s; git show HEAD:notes.txt | tail -1
         git commit -q --allow-empty -m Mine; git status --short",
        finds_no_fix(world, ".")
    );
    for (name, option, commits) in [
        ("shallow", "--depth=3", "Start\nOld\n"),
        ("blobless", "--filter=blob:none", "Start\nOld\nFirst\n"),
        ("treeless", "--filter=tree:0", "Start\nOld\nFirst\n"),
    ] {
        world.shell(&format!("git clone -q {option} file://$PWD ../{name}"));
        assert_eq!(run_from_start(world, &format!("../{name}"), name, &script), format!("{commits}start\n"), "{name}");
    }
    world.shell("git -C ../shallow fetch -q --unshallow");
    assert_eq!(run_from_start(world, "../shallow", "deepened", "git log --format=%s"), "Start\nOld\nFirst\n");
}

fn nested_repositories_and_other_version_control_data_hide_later_commits(world: &World) {
    world.shell(&format!("git clone -q . ../library; cd ../library; git remote remove origin; {HISTORY}"));
    world.shell(
        "git -c protocol.file.allow=always submodule -q add ../library library; git -C library checkout -q start
         git commit -qam Library; git tag start
         git worktree add -q --detach copy.local; mkdir -p .jj/repo; echo the-answer > .jj/repo/store",
    );
    let script = format!(
        "test ! -e .jj; test ! -e copy.local/.git; git status --short; cd library; {}; git log --format=%s",
        finds_no_fix(world, "../library")
    );
    assert_eq!(run_from_start(world, ".", "work", &script), "Start\nOld\nFirst\n");
    assert_eq!(changed_paths(&world.latest_run("work")), [""; 0]);
    assert_contains(world.checkrein(&["show", "work"]), "the sandbox has no copy.local/.git");
}

fn only_the_lfs_files_of_earlier_commits_are_mounted(world: &World) {
    for version in ["start", "later"] {
        let id = world.shell(&format!("echo {version} | sha256sum"))[..64].to_owned();
        world.write(format!(".git/lfs/objects/{}/{}/{id}", &id[..2], &id[2..4]), format!("{version}\n"));
        world.write("data.bin", format!("version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize 6\n"));
        world.shell(&format!("git add -A; git commit -qm {version}; git tag {version}"));
    }
    assert_eq!(run_from_start(world, ".", "work", "cat /run/checkrein/git/*/lfs/objects/*/*/*"), "start\n");
}

fn a_packed_history_is_shared_and_then_removed(world: &World) {
    world.shell("git tag start; git commit -q --allow-empty -m Second");
    let packs = || {
        world.wait_for_processes_to_exit();
        world.shell(&format!("find {}/bases -name '*.pack' -printf '%p %i\\n'", world.state.display()))
    };
    run_from_start(world, ".", "first", "true");
    let first = packs();
    assert_eq!(first.lines().count(), 1);
    run_from_start(world, ".", "second", "true");
    assert_eq!(packs(), first);

    // A history stays while a run uses it, even after another has been packed.
    world.add("held", &["--from", "start"], &format!("{HOLD_AT_GATE}; git log --format=%s"));
    world.wait_for_gate("held");
    world.run("other", &["--from", "main"], "true");
    world.approve_next_gate("held");
    world.wait("held");
    assert_eq!(world.checkrein(&["log", "held"]), "First\n");
    let last = packs();
    assert!(last.lines().count() == 1 && last != first, "{last}");
}

fn a_kill_stops_the_packing(world: &World) {
    let marker = world.marker();
    let git = world.shell("command -v git");
    world.install_script(
        "git",
        &format!("#!/bin/sh\ncase \"$*\" in *pack-objects*) exec sleep {marker} ;; esac\nexec {} \"$@\"\n", git.trim()),
    );
    world.add("work", &["--from", "HEAD"], "true");
    eventually(|| ensure(!processes_with(&format!("sleep\0{marker}")).is_empty(), "git to start packing"));
    world.checkrein(&["kill", "work"]);
    assert_eq!(world.wait("work")["ending"], "killed");
    eventually(|| ensure(processes_with(&marker).is_empty(), "git to end"));
    assert_eq!(world.shell(&format!("find {}/bases -path '*/histories/*'", world.state.display())), "");
}
