//! Tests adding to a branch that other people push to as well.

use crate::support::*;

as_root_and_as_user!(
    a_task_adds_to_the_branch_that_it_began_on,
    a_moved_branch_is_merged_and_checked_again,
    a_retry_starts_from_the_tip_and_resolves_a_conflict_there,
    a_rebased_or_diverged_branch_loses_no_commit,
    a_new_branch_says_that_its_base_is_behind,
);

pub const CHECKED: [&str; 2] = ["--check", "true"];

/// Gives the project a remote, and a teammate a clone of it. The teammate pushes the branch `feature`.
pub fn share_project(world: &World) {
    world.shell(
        "git init -q --bare -b main ../remote; git remote add origin ../remote; git push -qu origin main
        git clone -q -c user.name=Teammate ../remote ../teammate; git -C ../teammate push -q origin main:feature",
    );
    teammate_pushes(world, "feature", "echo feature > feature.txt");
    world.shell("git fetch -q");
}

/// Has the teammate run `script` on the remote's `branch`, and push the result. Returns the new commit.
pub fn teammate_pushes(world: &World, branch: &str, script: &str) -> String {
    world.shell(&format!(
        "cd ../teammate; git fetch -q; git switch -q --detach origin/{branch}; {script}
        git add -A; git commit -qm Theirs; git push -q origin HEAD:{branch}; git rev-parse HEAD"
    ))
}

fn a_task_adds_to_the_branch_that_it_began_on(world: &World) {
    share_project(world);
    for (id, from) in [("remote", "origin/feature"), ("local", "feature")] {
        let tip = world.shell("git -C ../remote rev-parse feature");
        world.run(id, &["--from", from, "--check", "test -e feature.txt"], &format!("touch {id}"));
        world.checkrein(&["apply", id, "--branch", "feature", "--push"]);
        assert_eq!(world.shell("git -C ../remote rev-parse feature^"), tip);
        assert_eq!(world.latest_run(id)["rechecks"], Value::Null);
    }
    world.shell("git switch -q feature");
    world.run("checked-out", &CHECKED, "touch checked-out");
    assert_contains(world.expect_failure(1, &["apply", "checked-out", "--branch", "feature"]), "is checked out in");
    world.shell("git switch -q main");
    world.write(".git/hooks/pre-push", "#!/bin/sh\necho Not on a Friday; exit 1\n");
    world.shell("chmod +x .git/hooks/pre-push");
    assert_contains(world.expect_failure(1, &["apply", "checked-out", "--push"]), "Not on a Friday");
    assert_eq!(world.shell("git diff --name-only main feature | xargs"), "checked-out feature.txt local remote\n");

    world.run("stranger", &CHECKED, "touch stranger");
    world.shell("git branch -qD feature");
    let refusal = world.expect_failure(1, &["apply", "stranger", "--branch", "feature", "--push"]);
    assert_contains(refusal, "--from origin/feature");
}

fn a_moved_branch_is_merged_and_checked_again(world: &World) {
    share_project(world);
    let flags = ["--from", "origin/feature", "--check", "test ! -e poison"];
    world.run("merges", &flags, "sed -i s/one/ONE/ notes.txt");
    world.run("fails", &flags, "touch made");
    let theirs = teammate_pushes(world, "feature", "sed -i s/ten/TEN/ notes.txt");
    world.checkrein(&["apply", "merges", "--push"]);
    assert_eq!(world.shell("git -C ../remote rev-parse feature^"), theirs);
    assert_eq!(world.shell("git show feature:notes.txt | grep '[A-Z]'"), "ONE\nTEN\n");
    assert_eq!(world.latest_run("merges")["rechecks"][0]["passed"], true);

    let theirs = teammate_pushes(world, "feature", "touch poison");
    assert_contains(world.expect_failure(1, &["apply", "fails", "--push"]), "the branch has moved");
    assert_eq!(world.shell("git -C ../remote rev-parse feature"), theirs);
}

fn a_retry_starts_from_the_tip_and_resolves_a_conflict_there(world: &World) {
    share_project(world);
    let script = "git branch --show-current; git log -1 --format=%s; cat fix.txt; echo $CHECKREIN_RUN > fix.txt";
    let retry = || {
        world.checkrein(&["retry", "work"]);
        world.wait("work");
        world.checkrein(&["log", "work"])
    };
    world.run("work", &CHECKED, script);
    world.checkrein(&["apply", "work", "--branch", "topic", "--push"]);
    teammate_pushes(world, "topic", "echo reviewed > fix.txt");
    world.shell("echo mine > uncommitted.txt");
    assert_eq!(retry(), "topic\nTheirs\nreviewed\n");

    let theirs = teammate_pushes(world, "topic", "echo again > fix.txt");
    assert_contains(world.expect_failure(1, &["apply", "work", "--push"]), "conflicts with it in fix.txt");
    assert_contains(retry(), "<<<<<<<");
    world.checkrein(&["apply", "work", "--push"]);
    assert_eq!(world.shell("git -C ../remote rev-parse topic^"), theirs);
    assert_eq!(world.shell("git show topic:fix.txt; git diff --name-only main topic"), "work.3\nfix.txt\n");
}

fn a_rebased_or_diverged_branch_loses_no_commit(world: &World) {
    share_project(world);
    world.run("work", &CHECKED, "touch $CHECKREIN_RUN");
    world.checkrein(&["apply", "work", "--branch", "topic", "--push"]);
    let retry = || (world.checkrein(&["retry", "work"]), world.wait("work"));
    retry();
    teammate_pushes(world, "main", "touch on-main");
    let rebased = world.shell(
        "cd ../teammate; git fetch -q; git switch -q --detach origin/topic; git rebase -q origin/main
        git push -qf origin HEAD:topic; git rev-parse HEAD",
    );
    world.checkrein(&["apply", "work", "--push"]);
    assert_eq!(world.shell("git -C ../remote rev-parse topic^@"), rebased);

    retry();
    let mine = world.shell(
        "git switch -q topic; touch mine; git add mine; git commit -qm Mine; git rev-parse HEAD; git switch -q main",
    );
    let theirs = teammate_pushes(world, "topic", "touch theirs");
    assert_contains(world.try_checkrein(&["apply", "work", "--push"]).stderr, "had diverged, and were merged");
    assert_eq!(world.shell("git -C ../remote rev-parse topic^^@"), mine + &theirs);
    assert_eq!(world.shell("git diff --name-only main topic | xargs"), "mine on-main theirs work.1 work.2 work.3\n");
}

fn a_new_branch_says_that_its_base_is_behind(world: &World) {
    share_project(world);
    world.run("work", &CHECKED, "touch made");
    assert_eq!(world.try_checkrein(&["apply", "work", "--branch", "current"]).stderr.matches("behind").count(), 0);
    teammate_pushes(world, "main", "touch one");
    teammate_pushes(world, "main", "touch two");
    let output = world.try_checkrein(&["apply", "work", "--branch", "topic", "--push"]);
    assert_contains(output.stderr, "the base of the branch is 2 commits behind origin/main");
}
