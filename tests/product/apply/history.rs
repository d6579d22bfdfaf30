//! Tests what becomes of the merges, the commits and the submodules that an agent makes.

use super::shared_branches::{CHECKED, share_project, teammate_pushes};
use crate::support::*;

as_root_and_as_user!(
    a_merge_keeps_both_parents,
    a_merge_that_drops_work_is_refused,
    an_unfinished_merge_or_rebase_reaches_no_branch,
    a_branch_that_is_behind_can_merge_main,
    the_agents_commits_are_kept,
    a_commit_that_was_pushed_away_stays_away,
    commits_that_hide_something_are_not_kept,
    a_forged_object_does_not_reach_the_repository,
    a_submodule_becomes_a_gitlink,
    what_cannot_be_carried_over_is_named,
);

const FROM_FEATURE: [&str; 4] = ["--from", "origin/feature", "--check", "true"];

/// Moves main on, so that it and `feature` each have a commit that the other lacks.
fn diverge(world: &World, script: &str) {
    share_project(world);
    teammate_pushes(world, "main", script);
    world.shell("git pull -q");
}

fn a_merge_keeps_both_parents(world: &World) {
    world.write_config("roles/coder.toml", "files.hide = ['private.txt']");
    world.shell("mkdir .checkrein; echo '# Old' > .checkrein/project.toml; git add -A; git commit -qm Settings");
    // No run may write the last three files.
    diverge(
        world,
        "echo main > feature.txt; git rm -q src/app.txt
        echo main > private.txt; echo '# New' > .checkrein/project.toml; touch .checkrein/README",
    );
    world.checkrein(&["trust", "--yes"]);
    let parents = world.shell("git rev-parse origin/feature main");
    let resolve = "echo both > feature.txt";
    for (id, script) in [
        ("committed", format!("git merge main; {resolve}; git add -A && git commit -qm Merge")),
        ("uncommitted", format!("git merge origin/main; {resolve}")),
    ] {
        let run = world.run(id, &FROM_FEATURE, &script);
        assert_eq!(
            run["merged"],
            json!([world.shell("git rev-parse main").trim()]),
            "{}",
            world.checkrein(&["log", id])
        );
        world.checkrein(&["apply", id, "--branch", id]);
        assert_eq!(world.shell(&format!("git rev-parse {id}^@")), parents);
        assert_eq!(
            world.shell(&format!("git diff --name-only main {id}; git show {id}:feature.txt")),
            "feature.txt\nboth\n"
        );
    }

    // The branch moves before the merge is on it.
    world.run("late", &FROM_FEATURE, &format!("git merge main; {resolve}; git commit -qam Late"));
    let theirs = teammate_pushes(world, "feature", "touch later");
    world.checkrein(&["apply", "late", "--push"]);
    assert_eq!(world.shell("git -C ../remote rev-parse feature^@"), theirs + &world.shell("git rev-parse main"));
    world.checkrein(&["apply", "committed", "--branch", "kept", "--keep-commits"]);
    world.shell("git diff --quiet committed kept; git fsck --strict");
}

fn a_merge_that_drops_work_is_refused(world: &World) {
    diverge(world, "echo main > main.txt");
    world.run("ours", &FROM_FEATURE, "git merge -q -s ours -m Merge main; touch made");
    let refusal = world.expect_failure(1, &["apply", "ours", "--branch", "feature"]);
    assert_contains(refusal, "would lack what main changed in main.txt");

    world.run("undone", &FROM_FEATURE, "git merge -q -m Merge main; git reset -q --hard HEAD~; touch made");
    world.checkrein(&["apply", "undone", "--branch", "undone"]);
    assert_eq!(world.shell("git rev-parse undone^@"), world.shell("git rev-parse origin/feature"));

    world.run("tree", &FROM_FEATURE, "git merge -q -m Merge main; touch made");
    assert_contains(world.try_checkrein(&["apply", "tree"]).stderr, "holds the work of main");
}

fn an_unfinished_merge_or_rebase_reaches_no_branch(world: &World) {
    diverge(world, "echo main > feature.txt");
    teammate_pushes(world, "feature", "touch later");
    world.shell("git fetch -q");
    let run = world.run("markers", &FROM_FEATURE, "git merge main; git commit -qam Merge");
    assert_eq!(run["verdict"], "rejected");
    assert_contains(run.to_string(), "it left a conflict's markers in feature.txt");

    world.run("rebase", &FROM_FEATURE, "git rebase main; echo both > feature.txt");
    assert_contains(world.expect_failure(1, &["apply", "rebase", "--push"]), "in the middle of a rebase");
    world.shell("git -C ../remote cat-file -e feature:later");

    let stash = "echo a > notes.txt; git stash -q; echo b > notes.txt; git commit -qam B; git stash pop; true";
    world.run("stash", &["--check", "true", "--apply", "auto"], stash);
    assert_contains(world.checkrein(&["show", "stash"]), "notes.txt has the markers of a conflict");
    assert_eq!(world.shell("git status --short"), "");
}

fn a_branch_that_is_behind_can_merge_main(world: &World) {
    share_project(world);
    world.shell("git merge -q origin/feature; touch later; git add later; git commit -qm Later");
    world.run("blind", &FROM_FEATURE, "git log --all --format=%s # The fix is on main.");
    assert!(!world.checkrein(&["log", "blind"]).contains("Later"));
    world.run("sync", &FROM_FEATURE, "git merge -q main; git branch --show-current");
    assert_eq!(world.checkrein(&["log", "sync"]), "feature\n");
    world.checkrein(&["apply", "sync", "--push"]);
    world.shell("git merge-base --is-ancestor main origin/feature");
}

fn a_commit_that_was_pushed_away_stays_away(world: &World) {
    share_project(world);
    world.run("work", &FROM_FEATURE, TWO_COMMITS);
    world.shell("cd ../teammate; git reset -q --hard HEAD~; git push -qf origin HEAD:feature");
    let refusal = world.expect_failure(1, &["apply", "work", "--push", "--keep-commits"]);
    assert_contains(refusal, "which the branch no longer has");
    world.checkrein(&["apply", "work", "--push"]);
    assert_eq!(world.shell("git diff --name-only main origin/feature"), "first\nsecond\n");
}

const TWO_COMMITS: &str =
    "for name in first second; do echo $name > $name; git add $name; git commit -qm \"Add the $name\"; done";

fn the_agents_commits_are_kept(world: &World) {
    share_project(world);
    world.run("work", &FROM_FEATURE, &format!("{TWO_COMMITS}; git rev-parse HEAD"));
    let head = world.checkrein(&["log", "work"]);
    world.checkrein(&["apply", "work", "--branch", "kept", "--keep-commits"]);
    assert_eq!(world.shell("git rev-parse kept"), head);

    world.write(".checkrein/project.toml", "keep_commits = true");
    world.checkrein(&["trust", "--yes"]);
    world.run("squashed", &CHECKED, TWO_COMMITS);
    world.checkrein(&["apply", "squashed", "--branch", "squashed", "--squash"]);
    assert_eq!(world.shell("git rev-list --count main..squashed"), "1\n");

    world.run("moved", &FROM_FEATURE, TWO_COMMITS);
    let theirs = teammate_pushes(world, "feature", "touch later");
    world.checkrein(&["apply", "moved", "--push"]);
    assert_eq!(world.shell("git rev-parse feature^"), theirs);
    assert_eq!(world.shell("git log -2 --format=%s feature^2"), "Add the second\nAdd the first\n");

    world.run("unfinished", &CHECKED, &format!("{TWO_COMMITS}; echo more >> second"));
    let output = world.try_checkrein(&["apply", "unfinished", "--branch", "unfinished"]);
    assert_contains(output.stderr, "not kept: the last of them differs from the verified change in second");
    assert_eq!(world.shell("git show unfinished:second"), "second\nmore\n");
    world.shell("git fsck --strict");
    world.checkrein(&["audit"]);
}

fn commits_that_hide_something_are_not_kept(world: &World) {
    world.write_config("roles/coder.toml", "files.protect = ['locked/**']");
    let secret = "ghp_$(printf %036d 7)";
    let stage =
        |path: &str| format!("git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),{path}");
    for (id, first_commit, why) in [
        ("file", format!("echo {secret} > leak; git add leak; git commit -qm Add; git rm -q leak"), "has leak, which"),
        ("message", format!("git commit -q --allow-empty -m {secret}"), "a secret in its message"),
        (
            "role",
            format!("{}; git commit -qm Add; git rm -q --cached locked/file", stage("locked/file")),
            "changes locked/file, against",
        ),
        ("escape", "git commit -q --allow-empty -m \"$(printf 'a\\033[2J')\"".into(), "a control character"),
    ] {
        world.run(
            id,
            &CHECKED,
            &format!("set -e; {first_commit}; touch made; git add made; git commit -qm Made; git rev-parse HEAD~"),
        );
        assert_contains(world.expect_failure(1, &["apply", id, "--branch", id, "--keep-commits"]), why);
        world.checkrein(&["apply", id, "--branch", id]);
        world.shell(&format!("! git cat-file -e {}", world.checkrein(&["log", id]).trim()));
    }
}

fn a_forged_object_does_not_reach_the_repository(world: &World) {
    let commit_on = |tree: &str| {
        format!(
            "set -e; git reset -q --soft $(git commit-tree -p HEAD -m Odd {tree}); touch made; git add made; git commit -qm Made"
        )
    };
    let with_dot_git = "$(printf '100644 blob %s\\t.GIT\\n' $(git rev-parse HEAD:notes.txt) | git mktree)";
    world.run("tree", &CHECKED, &commit_on(with_dot_git));
    // The file of one object gets the content of another.
    let swap =
        "file() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }; echo good > made; git add made; git commit -qm Made
        cp -f $(file $(echo evil | git hash-object -w --stdin)) $(file $(git rev-parse HEAD:made))";
    world.run("content", &CHECKED, &swap.replace("good", "honest"));

    let objects = || world.shell("git cat-file --batch-all-objects --batch-check | grep commit");
    let before = objects();
    assert_contains(world.expect_failure(1, &["apply", "tree", "--branch", "tree", "--keep-commits"]), "not kept");
    assert_eq!(objects(), before);
    world.try_checkrein(&["apply", "content", "--branch", "content", "--keep-commits"]);
    world.checkrein(&["apply", "content", "--branch", "content"]);
    assert_eq!(world.shell("git fsck --strict --no-dangling; git show content:made"), "honest\n");
}

fn a_submodule_becomes_a_gitlink(world: &World) {
    let commits = world.shell(
        "git config --global protocol.file.allow always; git init -q -b main ../library; cd ../library
        for version in one two; do echo $version > code.txt; git add -A; git commit -qm $version; git rev-parse HEAD; done",
    );
    let commits: Vec<_> = commits.lines().collect();
    let library = world.home.join("code/library").display().to_string();
    world.write_config("roles/coder.toml", &format!("files.host = ['{library}']"));
    let add = format!("git -c protocol.file.allow=always submodule -q add {library} lib");
    let gitlink =
        |branch: &str| world.shell(&format!("git ls-tree --format='%(objectmode) %(objectname)' {branch} lib"));

    world.run("added", &["--check", "grep two lib/code.txt"], &add);
    assert_contains(world.expect_failure(1, &["apply", "added"]), "lib is a new submodule");
    world.checkrein(&["apply", "added", "--branch", "added"]);
    assert_eq!(gitlink("added"), format!("160000 {}\n", commits[1]));
    assert_eq!(world.shell("git clone -q --recursive -b added . ../clone; cat ../clone/lib/code.txt"), "two\n");

    world.run("edited", &CHECKED, &format!("{add}; echo three > lib/code.txt"));
    assert_contains(world.expect_failure(1, &["apply", "edited", "--branch", "edited"]), "differs from its commit");

    world.shell("git merge -q added; git submodule -q update --init");
    world.run("moved", &["--check", "grep one lib/code.txt"], "git -C lib checkout -q HEAD~");
    world.checkrein(&["apply", "moved", "--branch", "moved"]);
    assert_eq!(gitlink("moved"), format!("160000 {}\n", commits[0]));

    let run = world.run("inside", &CHECKED, "echo three > lib/code.txt; git -C lib commit -qam Three");
    assert_contains(run["notes"].to_string(), "exists only in the sandbox");
    assert_contains(world.expect_failure(1, &["apply", "inside", "--branch", "inside"]), "cannot be committed");

    world.run("renamed", &["--check", "grep two vendor/code.txt"], "git mv lib vendor");
    world.checkrein(&["apply", "renamed", "--branch", "renamed"]);
    assert_eq!(world.shell("git diff --name-status main renamed"), "M\t.gitmodules\nR100\tlib\tvendor\n");

    world.run("removed", &CHECKED, "git rm -qf lib");
    world.checkrein(&["apply", "removed", "--branch", "removed"]);
    assert_eq!(gitlink("removed"), "");
}

fn what_cannot_be_carried_over_is_named(world: &World) {
    diverge(world, "echo main > feature.txt");
    for (id, script, note) in [
        ("rebase", "git rebase main; echo both > feature.txt", "it left a rebase in progress"),
        ("tag", "touch made; git tag v2", "refs/tags/v2 is not carried over"),
        (
            "branch",
            "git switch -qc side; git commit -q --allow-empty -m Side; git checkout -q -; touch made",
            "refs/heads/side",
        ),
        ("amend", "touch made; git add made; git commit -q --amend -m Other", "it rewrote or left the commit"),
    ] {
        assert_contains(world.run(id, &FROM_FEATURE, script)["notes"].to_string(), note);
    }
    assert_eq!(world.run("plain", &FROM_FEATURE, TWO_COMMITS)["notes"], json!([]));
}
