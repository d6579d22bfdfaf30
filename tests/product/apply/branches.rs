//! Tests tasks that start from a commit, and changes that are committed to a branch.

use crate::support::*;

as_root_and_as_user!(
    three_tasks_from_a_dirty_checkout_give_three_branches,
    a_push_is_read_back_and_opens_one_pull_request,
    what_needs_uncommitted_work_makes_no_branch,
    a_branch_keeps_modes_links_and_line_ends_and_runs_no_hook,
    a_branch_goes_on_with_its_task_and_its_successors,
    a_live_session_commits_what_is_new,
    work_that_was_applied_stays_on_the_branch,
    a_task_starts_from_a_commit,
);

const CHECKED: [&str; 2] = ["--check", "true"];

/// Returns a fingerprint of the user's checkout, which committing to a branch must not change.
fn checkout(world: &World) -> String {
    world.shell("cksum .git/index .git/HEAD notes.txt src/* *.mine; git rev-parse HEAD; git stash list")
}

fn three_tasks_from_a_dirty_checkout_give_three_branches(world: &World) {
    world.shell(
        "sed -i s/one/MINE/ notes.txt; echo MINE > staged.mine; git add staged.mine; echo MINE > untracked.mine",
    );
    let before = checkout(world);
    world.add("commits", &CHECKED, "sed -i s/ten/TEN/ notes.txt; git commit -qam 'Wrong'; git commit -q --amend -m 'Shout the ten' -m 'It was quiet.'");
    world.add(
        "reports",
        &CHECKED,
        "echo new > new.txt; checkrein agent report done --summary 'Add a file. Nothing had one.'",
    );
    world.add("silent", &["--goal", "Drop the app"], "rm src/app.txt");

    for (id, change, message) in [
        ("commits", "1\t1\tnotes.txt\n", "Shout the ten\n\nIt was quiet.\n"),
        ("reports", "1\t0\tnew.txt\n", "Add a file\n\nNothing had one.\n"),
        ("silent", "0\t1\tsrc/app.txt\n", "Drop the app\n"),
    ] {
        world.wait(id);
        let branch = format!("work/{id}");
        assert_contains(world.checkrein(&["apply", id, "--branch", &branch]), &format!("to the branch {branch} at "));
        assert_eq!(world.shell(&format!("git diff --numstat main {branch}; git grep MINE {branch} || true")), change);
        assert_eq!(
            world.shell(&format!("git log --format='%an %ae%n%B' main..{branch}")),
            format!("Test Developer developer@example.test\n{message}\n")
        );
        assert_eq!(world.state_of(id), "done");
        assert_eq!(
            format!("{}\n", text(&world.latest_run(id)["branch"]["commit"])),
            world.shell(&format!("git rev-parse {branch}"))
        );
    }
    assert_eq!(checkout(world), before);
    assert_eq!(world.latest_run("commits")["rechecks"][0]["passed"], true);
    world.shell("git fsck --strict");

    assert_contains(world.expect_failure(1, &["undo", "reports"]), "it is on the branch work/reports");
    world.checkrein(&["apply", "reports"]);
    world.checkrein(&["undo", "reports"]);
    assert_eq!((world.state_of("reports"), checkout(world)), (json!("done"), before));
    world.checkrein(&["audit"]);
}

fn a_push_is_read_back_and_opens_one_pull_request(world: &World) {
    world.run("work", &["--check", "true", "--goal", "Add $(it)"], "echo new > new.txt");
    let push = ["apply", "work", "--branch", "topic", "--push"];
    assert_contains(
        world.expect_failure(1, &push),
        "the branch topic was created but not pushed: git has no default remote for it",
    );
    assert_eq!(world.latest_run("work")["rechecks"], Value::Null);

    // This remote accepts the push, and then deletes the branch.
    world.shell(
        "git init -q --bare ../remote; git remote add origin ../remote; cd ../remote/hooks
        printf '#!/bin/sh\ngit update-ref -d refs/heads/topic' > post-receive; chmod +x post-receive",
    );
    assert_contains(world.expect_failure(1, &push), "could not be confirmed");
    world.shell("rm ../remote/hooks/post-receive");

    let command = r#"test -e ~/logged-in || { echo Log in first >&2; exit 1; }; cmp - "$CHECKREIN_REPORT" && cp "$CHECKREIN_REPORT" ~/body
        echo "$CHECKREIN_BRANCH: $CHECKREIN_TITLE" >> ~/opened; echo https://forge.example/1"#;
    world.write_config("config.toml", &format!("[pull_request]\ncommand = {}", Value::from(command)));
    assert_contains(
        world.expect_failure(1, &push),
        "topic is pushed, but the pull-request command failed: Log in first",
    );
    world.shell("touch ~/logged-in");
    for _ in 0..2 {
        assert_contains(world.checkrein(&push), "pushed to origin: https://forge.example/1");
    }
    assert_eq!(
        world.shell("git -C ../remote rev-parse topic; cat ~/opened"),
        world.shell("git rev-parse topic") + "topic: Add $(it)\n"
    );
    for part in ["## What checkrein found", "- added `new.txt`"] {
        assert_contains(world.read(world.home.join("body")), part);
    }
    assert_eq!(world.shell("git rev-list --count main..topic"), "1\n");

    world.run("leak", &CHECKED, "echo ghp_$(printf %036d 7) > settings.txt");
    assert_contains(world.expect_failure(1, &["apply", "leak", "--branch", "leak", "--push"]), "--force pushes it");
    assert_eq!(world.shell("git -C ../remote branch"), "  topic\n");
}

fn what_needs_uncommitted_work_makes_no_branch(world: &World) {
    world.shell("sed -i s/one/MINE/ notes.txt; echo mine > helper; git branch theirs");
    world.run("lines", &CHECKED, "sed -i s/MINE/OURS/ notes.txt");
    world.run("file", &CHECKED, "echo more >> helper");
    world.run("check", &["--check", "test -e helper"], "touch made");
    world.run("failed", &["--check", "false"], "touch made");

    for (id, branch, code, why) in [
        ("lines", "topic", 1, "it needs work in notes.txt that the commit"),
        ("file", "topic", 1, "it needs work in helper that the commit"),
        ("check", "topic", 1, "the change fails: check `test -e helper` failed"),
        ("failed", "topic", 1, "it was rejected"),
        ("check", "theirs", 1, "exists already, and this task did not create it"),
        ("check", "main", 1, "exists already"),
        ("check", "two words", 2, "cannot be a branch's name"),
        ("check", "-D", 2, "cannot be a branch's name"),
        ("check", "HEAD", 2, "cannot be a branch's name"),
    ] {
        assert_contains(world.expect_failure(code, &["apply", id, &format!("--branch={branch}")]), why);
    }
    assert_contains(
        world.expect_failure(1, &["apply", "check", "--branch", "theirs/below", "--force"]),
        "clashes with the branch theirs",
    );
    assert_eq!((world.shell("git branch"), world.state_of("check")), ("* main\n  theirs\n".into(), json!("review")));
    world.checkrein(&["apply", "check", "--branch", "topic", "--force", "-m", "By hand"]);
    assert_eq!(world.shell("git log -1 --format=%s topic"), "By hand\n");

    world.shell("rm -rf .git");
    assert_contains(
        world.expect_failure(2, &["apply", "lines", "--branch", "topic"]),
        "is not the root of a git repository",
    );
}

fn a_branch_keeps_modes_links_and_line_ends_and_runs_no_hook(world: &World) {
    world.shell(
        r#"echo '*.bat text eol=crlf' > .gitattributes; printf 'a\r\nb\r\n' > run.bat; git add -A; git commit -qm Batch
        git config filter.own.clean 'touch ~/filtered; cat'
        for hook in pre-commit post-commit reference-transaction post-index-change; do
            printf '#!/bin/sh\ntouch ~/hooked' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done"#,
    );
    world.run("work", &CHECKED, r#"printf 'c\r\n' >> run.bat; echo '* filter=own' >> .gitattributes; chmod +x notes.txt; ln -s /etc/hostname link
        rm -r src; printf '\0\377' > src; echo odd > "$(printf 'a \n"\377')""#);
    world.checkrein(&["apply", "work", "--branch", "topic"]);

    assert_eq!(world.shell("ls ~"), "code\n");
    assert_eq!(
        world.shell("git ls-tree -r --format='%(objectmode) %(objectsize) %(path)' topic | grep -v gitignore; git show topic:link"),
        "100644 33 .gitattributes\n100644 4 \"a \\n\\\"\\377\"\n120000 13 link\n100755 49 notes.txt\n100644 6 run.bat\n100644 2 src\n/etc/hostname"
    );
}

fn a_branch_goes_on_with_its_task_and_its_successors(world: &World) {
    world.run("first", &CHECKED, "echo $CHECKREIN_RUN >> runs.txt");
    world.checkrein(&["apply", "first", "--branch", "one"]);
    world.shell("echo later > later.txt; git add later.txt; git commit -qm Later");
    world.checkrein(&["retry", "first", "--message", "Do it again"]);
    world.wait("first");
    world.shell("git worktree add -q ../other one");
    assert_contains(world.expect_failure(1, &["apply", "first", "--branch", "one"]), "is checked out in");
    world.shell("git worktree remove ../other");
    world.checkrein(&["apply", "first", "--branch", "one"]);
    assert_eq!(
        world.shell("git log --format=%s one; git diff --numstat main~ one"),
        "Do it again\nChange runs.txt\nFirst\n2\t0\truns.txt\n"
    );

    world.run("second", &["--after", "first", "--check", "grep first.2 runs.txt"], "echo second >> runs.txt");
    world.checkrein(&["apply", "second", "--branch", "two"]);
    assert_eq!(
        world.shell("git rev-parse two^; git diff --numstat one two"),
        world.shell("git rev-parse one") + "1\t0\truns.txt\n"
    );
    world.shell("git merge -q --no-edit two; sed -i s/first/1/ runs.txt");
    assert_eq!(world.run("third", &["--after", "second"], "touch made")["built_on"], json!([]));

    // A branch that the user has reset gets the work of the latest run again, if that still fits.
    world.shell("git branch -f one main^");
    assert_contains(world.expect_failure(1, &["apply", "first", "--branch", "one"]), "the branch has moved");
}

fn a_live_session_commits_what_is_new(world: &World) {
    use crate::sandbox::sessions::{leave_session, open_session, run_in_session};
    open_session(world, "[[check]]\nrun = 'true'");
    for name in ["first", "second"] {
        run_in_session(world, &format!("echo 1 > {name}; git add {name}; git commit -qm 'Add the {name}'"));
        world.checkrein(&["apply", "talker", "--branch", "topic"]);
    }
    assert_eq!(
        world.shell("git log --format=%s --name-only main..topic; ls"),
        "Add the second\n\nsecond\nAdd the first\n\nfirst\nnotes.txt\nsrc\n"
    );
    assert_eq!((&leave_session(world)["verdict"], world.state_of("talker")), (&json!("verified"), json!("done")));
    world.checkrein(&["audit"]);
}

fn a_task_starts_from_a_commit(world: &World) {
    world.write_config("roles/coder.toml", "files.hide = ['private.txt']");
    world.shell("echo old > gone.txt; echo secret > private.txt; ln -s notes.txt link; git add -A; git commit -qm Old; git tag v1
        git rm -q gone.txt private.txt; mkdir -p build new; echo new > new/file; chmod +x notes.txt; git add -A; git commit -qm New
        echo warm > build/cache; echo dirty > src/app.txt; echo mine > untracked");
    let inspect = "ls . build; cat src/app.txt; test ! -x notes.txt; git status --short; git log -1 --format=%s; sed -i s/two/2/ notes.txt";
    let run = world.run(
        "work",
        &["--from", "v1", "--check", "test -e gone.txt && grep 2 notes.txt"],
        &format!("set -e; ({inspect}) | cat"),
    );

    assert_eq!(
        world.checkrein(&["log", "work"]),
        ".:\nbuild\ngone.txt\nlink\nnotes.txt\nsrc\n\nbuild:\ncache\ngood\nOld\n"
    );
    assert_eq!(
        (&run["verdict"], &run["files"]),
        (&json!("verified"), &json!([{ "path": "notes.txt", "status": "modified" }]))
    );
    assert_eq!(world.checkrein(&["shell", "work", "--", "cat", "gone.txt"]), "old\n");
    assert_contains(world.expect_failure(1, &["apply", "work"]), "the merged result fails");
    world.checkrein(&["apply", "work", "--branch", "backport"]);
    assert_eq!(
        world.shell("git diff --numstat v1 backport; git rev-parse backport^"),
        format!("1\t1\tnotes.txt\n{}\n", text(&run["commit"]))
    );
    assert_eq!(world.run_in_sandbox("plain", "cat src/app.txt; git log -1 --format=%s"), "dirty\nNew\n");
    assert_contains(world.expect_failure(2, &["add", "--from", "mian", "--", "true"]), "did you mean \"main\"?");
    assert_contains(world.expect_failure(2, &["add", "--from=--all", "--", "true"]), "git knows no commit");
}

fn work_that_was_applied_stays_on_the_branch(world: &World) {
    for (id, from) in [("tree", &[][..]), ("commit", &["--from", "main"])] {
        let retry = |flags: &[&str]| (world.checkrein(&[&["retry", id], flags].concat()), world.wait(id));
        let files = |branch: &str| world.shell(&format!("git diff --name-only main {branch} | xargs"));
        world.run(id, &[&CHECKED, from].concat(), "touch $CHECKREIN_RUN; echo $CHECKREIN_TASK.*");
        world.checkrein(&["apply", id, "--branch", id]);
        world.checkrein(&["apply", id]);
        for _ in 0..2 {
            retry(&[]);
        }
        assert_contains(world.checkrein(&["log", id]), &format!("{id}.1 {id}.2 {id}.3"));

        for branch in [id, &format!("{id}-anew")] {
            world.checkrein(&["apply", id, "--branch", branch]);
            assert_eq!(files(branch), format!("{id}.1 {id}.2 {id}.3\n"));
        }
        retry(&["--fresh"]);
        assert_contains(
            world.expect_failure(1, &["apply", id, "--branch", id]),
            "does not continue the run that is on the branch",
        );
    }

    world.run("parts", &CHECKED, "echo 1 | tee one two three");
    for path in ["one", "two"] {
        world.checkrein(&["apply", "parts", path, "--branch", "parts"]);
    }
    world.export("EDITOR", "sed -i s/1/2/");
    world.checkrein(&["edit", "parts", "one"]);
    world.checkrein(&["apply", "parts", "--branch", "parts"]);
    assert_eq!(
        world.shell("git log --format=%s main..parts; git show parts:one"),
        "Change one, three\nChange two\nChange one\n2\n"
    );
}
