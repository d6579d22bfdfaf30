//! Tests which files reach a worker, and which come back.

use super::{ON, on_box};
use crate::support::worker::{FakeWorker, assert_absent_from};
use crate::support::*;

as_root_and_as_user!(
    a_change_is_the_same_as_on_this_machine,
    hidden_files_and_build_output_never_leave,
    git_stays_here_if_it_has_a_copy_of_a_hidden_file,
    only_what_the_worker_lacks_is_sent,
    a_trusted_setup_is_kept_warm,
);

fn a_change_is_the_same_as_on_this_machine(world: &World) {
    let _worker = FakeWorker::start(world, "");
    world.shell("mkdir -p a/b gone redone; for f in a/b/c gone/x redone/x redone/y file; do echo $f > $f; done; ln -s file link; git add -A; git commit -qm More");
    world.write("untracked name.txt", "loose\n");
    let script = "set -e; git log --format=%s; git status --short; mv a moved; rm -r gone redone file link; mkdir redone file build
        echo new > redone/x; echo inner > file/é; ln -s ../nowhere link; chmod +x notes.txt; seq 100000 > big; mkfifo pipe
        echo scratch > build/out; echo wanted > build/report; mkdir shut; echo in > shut/f; git add -A 2>/dev/null || true
        git commit -qm 'By the agent'; chmod 0 shut/f shut";
    let outcomes = [("near", &[][..]), ("far", &ON)].map(|(id, flags)| {
        let run = world.run(id, &[flags, &["--deliver", "build/report"]].concat(), script);
        assert_eq!(run["ending"], "done", "{run:#}");
        let commits: Vec<_> = world.events_of(id, "commit").iter().map(|event| event["message"].clone()).collect();
        (world.checkrein(&["log", id]), world.checkrein(&["diff", id]), commits, run["verdict"].clone())
    });
    assert_contains(&outcomes[0].1, "+++ b/build/report");
    assert_eq!(outcomes[0], outcomes[1]);

    // A retry gets the change so far, and the worker's base follows the project.
    world.shell("rm -r src; echo now-a-file > src; mv 'untracked name.txt' renamed.txt");
    world.run("again", &ON, "test -e step && rm -r a; touch step; cat src renamed.txt");
    world.checkrein(&["retry", "again"]);
    assert_eq!(changed_paths(&world.wait("again")), ["a/b/c", "step"]);
    assert_eq!(world.checkrein(&["log", "again"]), "now-a-file\nloose\n");
}

fn hidden_files_and_build_output_never_leave(world: &World) {
    let worker = FakeWorker::start(world, "");
    world.write(".env", "canary-untracked");
    world.write("build/output", "canary-built");
    world.write("secrets/tracked", "canary-tracked");
    world.shell("git add secrets; git commit -qm Secret");
    world.write_config("roles/coder.toml", "files.hide = ['secrets']");
    world.add("far", &ON, &format!("ls -A; {HOLD_AT_GATE}"));
    world.wait_for_gate("far");
    assert_absent_from(&worker.home, "canary-");
    assert_eq!(
        world.checkrein(&["log", "far"]).split_whitespace().collect::<Vec<_>>(),
        [".gitignore", "notes.txt", "src"]
    );
    assert!(!worker.home.join(".cache/checkrein/state/objects").exists(), "git's history has the hidden file");
    world.checkrein(&["kill", "far"]);
}

fn git_stays_here_if_it_has_a_copy_of_a_hidden_file(world: &World) {
    let _worker = FakeWorker::start(world, "");
    for (id, steps, has_git) in [
        ("example", "echo A=1 > .env.example; git add .; git commit -qm Example; cp .env.example .env", true),
        ("unstaged", "echo A=secret > .env; git add .env; git reset -q", false),
        ("pruned", "git gc -q --prune=now", true),
        ("stashed", "git stash -qu", false),
    ] {
        world.shell(steps);
        let run = world.run(id, &ON, "test -e .git");
        let has_note = run["notes"].to_string().contains("git has a copy of the hidden .env");
        assert_eq!((run["ending"] == "done", has_note), (has_git, !has_git), "{run:#}");
    }
}

fn only_what_the_worker_lacks_is_sent(world: &World) {
    let worker = FakeWorker::start(world, "");
    world.shell(
        "mkdir data; cd data; head -c 1500000 /dev/urandom | split -b 1000 -a 3; git add .; git commit -qm Data",
    );
    let bytes_of_run = |id: &str| {
        let expected = world.shell("cat data/* | cksum");
        assert_eq!(world.run(id, &ON, "cat data/* | cksum")["ending"], "done");
        assert_eq!(world.checkrein(&["log", id]), expected);
        worker.wait_until_idle();
        worker.take_bytes_sent()
    };
    assert!(bytes_of_run("first") > 3_000_000);
    world.write("data/xaaa", "edited\n");
    let edited = bytes_of_run("edited");
    assert!(edited < 40_000, "{edited}");
    world.shell("cd data; for f in xb*; do mv $f moved-$f; done");
    let renamed = bytes_of_run("renamed");
    assert!(renamed < 300_000, "{renamed}");
}

fn a_trusted_setup_is_kept_warm(world: &World) {
    let _worker = FakeWorker::start(world, "");
    world.write("Makefile", "build/app: src/app.txt\n\t@mkdir -p build; cp $< $@; echo built\n");
    let flags = on_box(&["--setup", "make -s"]);
    let log_of = |id: &str, more: &[&str], script: &str| {
        assert_eq!(world.run(id, &[&flags, more].concat(), script)["ending"], "done");
        world.checkrein(&["log", id])
    };
    world.shell("git add -A; git commit -qm Make");
    assert_eq!(log_of("commit", &["--from", "HEAD"], "cat build/app"), "built\ngood\n");
    assert_eq!(log_of("cold", &[], "cat build/app; echo poisoned > build/app"), "built\ngood\n");
    assert_eq!(log_of("warm", &[], "cat build/app; mv build moved.local"), "good\n");

    // A source file that differs is newer than the kept output, whatever its time here.
    world.shell("echo edited > src/app.txt; touch -d 2001-01-01 src/app.txt");
    assert_eq!(log_of("edited", &[], "cat build/app"), "built\nedited\n");
    assert_eq!(changed_paths(&world.latest_run("edited")), [""; 0]);
    let checked = world.run(
        "checked",
        &[&flags[..], &["--check", "grep better build/app"]].concat(),
        "echo better > src/app.txt",
    );
    assert_eq!(checked["verdict"], "verified");
}
