//! Tests what a run's workspace holds, and how its base follows the project.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::apply::working_tree::LISTING;
use crate::support::*;

fn each_new_base_is_the_project_as_it_is_then(world: &World) {
    let name = || prop::sample::select(vec!["a", "b", "build", "node_modules"]);
    let path = prop::collection::vec(name(), 1..4).prop_map(|names| names.join("/"));
    let edit =
        prop::sample::select(vec!["echo $n > $p", "echo $n > $p; chmod +x $p", "mkdir $p", "ln -s $n $p", "true"]);
    let edits = prop::collection::vec((path, edit), 1..5);
    let mut seeded = TestRunner::deterministic();
    // The test runs more rounds than the maximum number of layers in a base.
    for round in 0..30 {
        for (path, edit) in edits.new_tree(&mut seeded).unwrap().current() {
            world.shell(&format!(
                "umask 022; n={round}; p={path}; d=$p
                 while d=$(dirname $d); [ $d != . ]; do [ -d $d ] && [ ! -L $d ] || rm -f $d 2>/dev/null || true; done
                 rm -rf $p; mkdir -p $(dirname $p); {edit}"
            ));
        }
        assert_eq!(world.run_in_sandbox(&format!("round-{round}"), LISTING), world.shell(LISTING), "round {round}");
    }
    let layers: usize = world.shell("ls -d \"$CHECKREIN_HOME\"/state/bases/*/layers/* | wc -l").trim().parse().unwrap();
    assert!(layers <= 24, "{layers} layers are kept");
}

fn git_works_in_a_linked_worktree_with_a_submodule(world: &World) {
    world.shell(
        "git init -q -b main ../library; cd ../library; echo lib > lib.txt; git add -A; git commit -qm Library; cd ../shop
         git worktree add -q -b feature ../linked; cd ../linked
         git -c protocol.file.allow=always submodule -q add ../library vendor; git commit -qm Vendor; git gc -q",
    );
    let agent = "set -e; git status --short; git branch --show-current; git log --format=%s | cat; git -C vendor log --format=%s | cat
                 echo more >> vendor/lib.txt; git -C vendor commit -qam Inner; git commit -qam Outer; git status --short";
    world.shell(&format!("cd ../linked; $CHECKREIN add --id linked -- sh -c '{agent}'"));
    let run = world.wait("linked");
    assert_eq!(world.checkrein(&["log", "linked"]), "feature\nVendor\nFirst\nLibrary\n");
    assert_eq!(run["files"], json!([{ "path": "vendor/lib.txt", "status": "modified" }]));
    assert_eq!(world.shell("cd ../linked; git log -1 --format=%s; git status --short"), "Vendor\n");
}

fn dependencies_are_shared_and_what_the_host_adds_stays_out(world: &World) {
    world.write("packages/a/node_modules/left/index.js", "shared-not-copied");
    world.write("packages/a/main.js", "");
    let check = "test -e packages/a/node_modules/left/index.js && test ! -e packages/a/late.js && test ! -e .env";
    let agent = format!(
        "{HOLD_AT_GATE}; cat packages/a/node_modules/left/index.js; cat .env packages/a/.env; rm -r packages/a/node_modules; touch x"
    );
    world.add("monorepo", &["--check", check], &agent);
    world.wait_for_gate("monorepo");
    assert_eq!(world.shell("grep -rl shared-not-copied \"$CHECKREIN_HOME/state/bases\" || true"), "");
    world.shell("echo secret-canary | tee .env packages/a/.env; touch packages/a/late.js");
    world.approve_next_gate("monorepo");
    let run = world.wait("monorepo");
    assert_eq!((text(&run["verdict"]), &run["files"]), ("verified", &json!([{ "path": "x", "status": "added" }])));
    let log = world.checkrein(&["log", "monorepo"]);
    assert!(log.contains("shared-not-copied") && !log.contains("secret-canary"), "{log}");
}

fn a_reinstall_on_the_host_costs_the_run_no_attempt(world: &World) {
    world.write("node_modules/left/index.js", "");
    world.add("disturbed", &[], &format!("[ $CHECKREIN_RUN = disturbed.2 ] || {{ {HOLD_AT_GATE}; exit 1; }}"));
    world.wait_for_gate("disturbed");
    world.shell("rm -r node_modules; mkdir -p node_modules/right");
    world.approve_next_gate("disturbed");
    assert_eq!(world.wait("disturbed")["ending"], "done");
    assert_contains(world.latest_run("disturbed.1")["notes"].to_string(), "node_modules changed on the host");
}

fn source_is_compared_whatever_the_ignore_files_say(world: &World) {
    world.shell("mkdir build; echo a > build/tracked; git add -f build/tracked; git commit -qm Tracked");
    let agent = "echo 'notes.txt' > .gitignore; echo /build >> .gitignore; echo x | tee -a notes.txt build/tracked build/scratch
                 mkdir __pycache__; touch __pycache__/a.pyc";
    let run = world.run("hider", &[], agent);
    let paths = changed_paths(&run);
    assert_eq!(paths, [".gitignore", "build/tracked", "notes.txt"]);
    assert!(world.events("hider").iter().any(|event| event["scratch_files"] == 2));
}

fn a_role_decides_what_is_seen(world: &World) {
    world.write_config("roles/blinkered.toml", "[files]\nhide = [\"notes.txt\", \"private/\"]\nshow = [\".env.test\"]");
    world.shell("mkdir private; touch private/a .env .env.test .env.example server.key");
    let run = world.run("sight", &["--role", "blinkered"], "LC_ALL=C ls -A | tr '\\n' ' '");
    assert_eq!(world.checkrein(&["log", "sight"]), ".env.example .env.test .git .gitignore src \n");
    assert_eq!(run["files"], json!([]));
    assert_contains(run["notes"].to_string(), "readable in git's history: notes.txt");
}

fn what_a_hostile_run_leaves_behind_is_survived_and_removed(world: &World) {
    world.write("../canary.txt", "canary");
    let agent = format!(
        "mkfifo pipe; rm .gitignore; mkfifo .gitignore; ln -s '{}/../canary.txt' out; mkdir closed; echo x > closed/file; chmod 0 closed/file closed
         rm -r .git/logs; mkdir -p .git/logs; mkfifo .git/logs/HEAD; truncate -s 600M huge; mkdir /tmp/shut; chmod 0 /tmp/shut
         python3 -c \"import os\nfor _ in range(3000): os.mkdir('dd'); os.chdir('dd')\"; chmod 0 .",
        world.project.display()
    );
    let run = world.run("hostile", &[], &agent);
    let paths = changed_paths(&run);
    assert_eq!((text(&run["verdict"]), paths), ("rejected", vec![".gitignore", "closed/file", "out"]));
    assert_contains(text(&run["reason"]), "huge (it is larger than 512 MiB)");
    assert_contains(text(&run["reason"]), "its path is longer than 2048 bytes");
    assert_eq!(world.shell("ls -A \"$CHECKREIN_HOME/state/workspaces\"; cat ../canary.txt"), "canary");
}

fn a_project_that_is_nested_too_deeply_is_refused(world: &World) {
    world.shell("python3 -c \"import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')\"");
    assert_contains(text(&world.run("deep", &[], "true")["reason"]), "nested more than 1000 directories deep, in d/d/");
    world.write(".gitignore", "/d\n");
    world.write_config("roles/coder.toml", "files.hide = ['/d']");
    assert_eq!(world.run("hidden", &[], "test ! -e d")["ending"], "done");
    world.shell("rm -r d");

    let script = "python3 -c \"import os\nfor _ in range(1010): os.mkdir('e'); os.chdir('e')\nopen('f', 'w')\"";
    assert_contains(text(&world.run("deeper", &[], script)["reason"]), "nested more than 1000 directories deep");
}

fn a_project_needs_no_git_and_its_path_may_be_odd(world: &World) {
    let project = world.root.join("a: b,c\\d 'é'");
    world.write(project.join("node_modules/left"), "x");
    let project = project.to_str().unwrap();
    world.checkrein(&[
        "-C",
        project,
        "run",
        "--id",
        "plain",
        "--check",
        "test -s new",
        "--",
        "cp",
        "node_modules/left",
        "new",
    ]);
    world.checkrein(&["apply", "plain"]);
    assert_eq!(world.read(format!("{project}/new")), "x");
}

fn a_directory_that_was_there_before_can_be_renamed(world: &World) {
    world.shell("mkdir -p src/deep/er docs node_modules/left/lib; echo a > src/deep/er/a; echo b > docs/b; echo c > node_modules/left/lib/c
                 ln -s a src/deep/er/link; chmod 750 src/deep; touch -d 2001-01-01 src/deep/er/a; git add src docs; git commit -qm Directories");
    let log = world.run_in_sandbox(
        "mover",
        "git mv docs manual; git status --short -uno
         python3 -c \"import os; os.rename('src', 'lib'); os.rename('lib/deep', 'top'); os.rename('node_modules/left', 'node_modules/.old')\"
         stat -c %a top; date -r top/er/a +%Y; cat top/er/link node_modules/.old/lib/c; LC_ALL=C ls -A . node_modules | tr '\\n' ' '",
    );
    assert_eq!(
        log,
        "R  docs/b -> manual/b\n750\n2001\na\nc\n.: .git .gitignore lib manual node_modules notes.txt top  node_modules: .old \n"
    );
    world.checkrein(&["apply", "mover"]);
    assert_eq!(
        world.shell("cat manual/b lib/app.txt top/er/link node_modules/left/lib/c; test ! -e src; test ! -e docs"),
        "b\ngood\na\nc\n"
    );
}

fn hidden_files_leave_no_placeholder_even_after_sigkill(world: &World) {
    world.shell("mkdir -p node_modules build/server; touch node_modules/left .env build/server/.env build/server/main.js; echo node_modules >> .gitignore
                 echo .env >> .gitignore; git commit -qam Ignore");
    let before = world.shell(LISTING);
    world.add("committer", &[], &format!("git add . && git commit -qm Nothing; git status --short; ls -A build/server; [ $CHECKREIN_RUN = committer.2 ] || {HOLD_AT_GATE}"));
    world.wait_for_gate("committer");
    signal(world.latest_run("committer")["runner_pid"].as_i64().unwrap() as i32, rustix::process::Signal::KILL);
    assert_eq!(
        (&world.wait("committer")["files"], &world.latest_run("committer.1")["files"]),
        (&json!([]), &json!([]))
    );
    assert!(world.checkrein(&["log", "committer"]).ends_with("nothing to commit, working tree clean\nmain.js\n"));
    assert_eq!((world.shell(LISTING), world.shell("git status --short")), (before, String::new()));
}

fn git_neither_misses_nor_brings_back_a_tracked_file_that_is_hidden(world: &World) {
    world.write_config("roles/hiding.toml", "[files]\nhide = ['notes.txt']");
    world.write_config("roles/reading.toml", "[files]\nread = ['src/**']");
    let index = std::fs::read(world.project.join(".git/index")).unwrap();
    let agent = "git status --short; echo work >> src/app.txt; git stash -q; git reset -q --hard; git stash pop -q; git commit -qam Work
                 git show --format= --name-status; touch a.local; test ! -e notes.txt; { echo x > notes.txt; } 2>/dev/null || echo refused";
    for role in ["hiding", "reading"] {
        assert_eq!(world.run_in_sandbox_as(role, role, agent), "M\tsrc/app.txt\nrefused\n");
        assert_eq!(world.latest_run(role)["files"], json!([{ "path": "src/app.txt", "status": "modified" }]));
    }
    assert_eq!(std::fs::read(world.project.join(".git/index")).unwrap(), index);
}

fn a_role_can_hide_history(world: &World) {
    world.write_config("roles/forgetful.toml", "[files]\nhide = ['notes.txt']\ngit = false");
    assert_eq!(
        world.run_in_sandbox_as("forgetful", "fresh", "LC_ALL=C ls -A1; test ! -e /run/checkrein/git"),
        ".gitignore\nsrc\n"
    );
    assert_eq!(world.latest_run("fresh")["notes"], json!([]));
}

fn the_space_that_twenty_tasks_fill_comes_back(world: &World) {
    for number in 0..20 {
        world.add(&format!("filler-{number}"), &[], "mkdir build && fallocate -l 100M build/output");
    }
    world.checkrein(&["wait"]);
    let kilobytes: u64 = world.shell("du -sk \"$CHECKREIN_HOME\" | cut -f1").trim().parse().unwrap();
    assert!(kilobytes < 20_000, "{kilobytes} KiB are still in use");
}

as_root_and_as_user!(
    git_neither_misses_nor_brings_back_a_tracked_file_that_is_hidden,
    a_directory_that_was_there_before_can_be_renamed,
    hidden_files_leave_no_placeholder_even_after_sigkill,
    a_role_can_hide_history,
    the_space_that_twenty_tasks_fill_comes_back,
    each_new_base_is_the_project_as_it_is_then,
    git_works_in_a_linked_worktree_with_a_submodule,
    dependencies_are_shared_and_what_the_host_adds_stays_out,
    a_reinstall_on_the_host_costs_the_run_no_attempt,
    source_is_compared_whatever_the_ignore_files_say,
    a_role_decides_what_is_seen,
    what_a_hostile_run_leaves_behind_is_survived_and_removed,
    a_project_needs_no_git_and_its_path_may_be_odd,
    a_project_that_is_nested_too_deeply_is_refused,
);
