//! Tests that commits are signed, and that the user's commit hooks run in a sandbox.

use super::shared_branches::CHECKED;
use crate::support::*;

as_root_and_as_user!(
    commits_are_signed_with_an_ssh_key,
    a_key_that_only_the_ssh_agent_has_signs_too,
    hooks_are_skipped_until_init_turns_them_on,
    hooks_run_in_a_sandbox_and_can_stop_or_change_a_commit,
);

/// Runs `script` as a user who signs with an SSH key. OpenSSH works only for a user who is in `/etc/passwd`.
fn with_signing(world: &World, script: &str) -> String {
    let user = rustix::process::geteuid().as_raw();
    world.write("../passwd", format!("developer:x:{user}:{user}::{}:/bin/sh\n", world.home.display()));
    let configure = r#"mkdir ~/bin; ln -s "$CHECKREIN" ~/bin/checkrein
        ssh-keygen -q -t ed25519 -N '' -f ~/key; echo "developer@example.test $(cat ~/key.pub)" > ~/signers
        git config --global gpg.format ssh; git config --global user.signingKey ~/key.pub
        git config --global gpg.ssh.allowedSignersFile ~/signers; git config --global commit.gpgSign true"#;
    world.shell_after_mounting("mount --bind ../passwd /etc/passwd", &format!("{configure}\n{script}"))
}

fn commits_are_signed_with_an_ssh_key(world: &World) {
    let printed = with_signing(
        world,
        "for id in one kept landed unsigned; do
            checkrein run --id $id --check true -- sh -ec 'for n in 1 2; do touch $CHECKREIN_TASK$n; git add -A; git commit -qm $n; done'
        done
        checkrein apply one --branch one
        checkrein apply kept --branch kept --keep-commits
        checkrein land landed --commit
        git verify-commit one kept kept^ main
        rm ~/key; checkrein apply unsigned --branch unsigned 2>&1",
    );
    assert_contains(printed, "the commit is unsigned, because signing failed");
    assert_eq!(world.shell("git log --format=%s kept; git log -1 --format=%G? unsigned"), "2\n1\nFirst\nN\n");
}

fn a_key_that_only_the_ssh_agent_has_signs_too(world: &World) {
    // The task is older than the SSH agent, as it is after a new login.
    let printed = with_signing(
        world,
        "checkrein run --id work --check true -- touch made
        ssh-agent sh -ec 'ssh-add -q ~/key; rm ~/key; checkrein apply work --branch topic'
        git verify-commit topic 2>&1",
    );
    assert_contains(printed, "Good \"git\" signature for developer@example.test");
}

fn install_hook(world: &World, path: &str, script: &str) {
    world.write(path, format!("#!/bin/sh\n{script}\n"));
    world.shell(&format!("chmod +x {path}"));
}

fn hooks_are_skipped_until_init_turns_them_on(world: &World) {
    install_hook(world, ".git/hooks/pre-commit", "echo Not today; exit 1");
    world.run("work", &CHECKED, "touch made");
    let output = world.try_checkrein(&["apply", "work", "--branch", "skipped"]);
    assert_contains(output.stderr, "your commit hooks were skipped (pre-commit)");

    assert_contains(world.checkrein(&["init", "--yes", "--no-try"]), "Run your commit hooks (pre-commit)");
    assert_contains(
        world.expect_failure(1, &["apply", "work", "--branch", "stopped"]),
        "Not today The pre-commit hook failed.",
    );
    world.run("landed", &CHECKED, "touch landed");
    let output = world.try_checkrein(&["land", "landed", "--commit"]);
    assert_contains(output.stdout + &output.stderr, "Not today");
    assert_eq!(world.shell("git branch; git rev-list --count main"), "* main\n  skipped\n1\n");
}

fn hooks_run_in_a_sandbox_and_can_stop_or_change_a_commit(world: &World) {
    let canary = world.root.join("canary");
    // These hooks are the project's own files, as with husky, so an agent can change them.
    install_hook(
        world,
        "hooks/pre-commit",
        "for file in $(git diff --cached --name-only -- '*.txt'); do sed -i 's/ *$//' $file; git add $file; done",
    );
    install_hook(
        world,
        "hooks/commit-msg",
        "grep -q '^fix: ' $1 || exit 1; printf '\\nBranch: ' >> $1; git branch --show-current >> $1",
    );
    world.write(".checkrein/project.toml", "commit_hooks = true");
    world.shell("git add -A; git commit -qm Hooks; git config core.hooksPath hooks; \"$CHECKREIN\" trust --yes");
    let script = format!("echo 'new  ' > new.txt; echo 'touch {} || true' >> hooks/pre-commit", canary.display());
    world.run("work", &CHECKED, &script);

    let apply = |message| ["apply", "work", "--branch", "topic", "-m", message];
    assert_contains(world.expect_failure(1, &apply("Wrong form")), "The commit-msg hook failed.");
    assert_contains(world.try_checkrein(&apply("fix: add it")).stderr, "the commit hooks changed new.txt");
    assert_eq!(
        world.shell("git log -1 --format=%B topic; git show topic:new.txt"),
        "fix: add it\n\nBranch: topic\n\nnew\n"
    );
    assert_eq!(world.latest_run("work")["rechecks"][0]["passed"], true);
    assert!(!canary.exists());

    world.run("spaces", &["--check", "grep 'new ' new.txt"], "echo 'new ' > new.txt");
    assert_contains(
        world.expect_failure(1, &["apply", "spaces", "--branch", "spaces", "-m", "fix: it"]),
        "the change fails",
    );
}
