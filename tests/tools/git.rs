//! Runs the same git operations directly and as a task, in repositories with Git LFS, filters, autocrlf, submodules and
//! a sparse checkout. After the apply the two working trees must be equal, or the apply must have said why not.

use crate::installed::{changed_paths, install};
use crate::support::*;

as_root_and_as_user!(
    with_git_lfs,
    with_a_custom_filter,
    with_a_filter_that_needs_a_secret,
    with_autocrlf,
    with_submodules,
    with_a_sparse_checkout,
    an_lfs_object_that_the_host_lacks_too_stays_out_of_the_change,
    jj_moves_files_without_editing_them,
);

/// A script that makes the history. `data.bin` is the file that each kind of repository treats specially.
const HISTORY: &str = "
    mkdir -p docs; echo guide > docs/guide.txt
    for version in first second; do printf '%s version\\nof the data\\n' $version > data.bin; git add -A; git commit -qm $version; done
    git checkout -qb side; echo 'side version' > data.bin; echo 'only on side' > side.bin; git add -A; git commit -qm side
    git checkout -q main; echo later > src/later.txt; git add -A; git commit -qm later";
/// A script that gives the user an uncommitted edit.
const UNCOMMITTED: &str = "sed -i s/nine/NINE/ notes.txt; touch -d '1 hour ago' data.bin; git status --short";

const OPERATIONS: [&str; 20] = [
    "git checkout -q HEAD~2 && git checkout -q -",
    "git checkout -q side",
    "git checkout -q HEAD~2 -- data.bin",
    "rm data.bin && git restore data.bin",
    "touch data.bin && git add -A && git commit -qm All",
    "echo edited >> data.bin && git commit -qam Edit && git checkout -q HEAD~ && git checkout -q -",
    "git checkout -q side && git checkout -q - && echo edited >> data.bin",
    "echo edited >> data.bin && git stash -q && git stash pop -q",
    "git stash -q",
    "git merge -q --no-edit side",
    "git cherry-pick side",
    "git rebase -q --autostash side",
    "git revert --no-edit HEAD~",
    "git reset -q --hard HEAD~2",
    "git mv data.bin moved.bin",
    "git rm -q data.bin",
    "git bisect start HEAD HEAD~3 && git bisect reset",
    "git worktree add -q --detach tree side && git worktree remove tree",
    "git sparse-checkout set docs && git sparse-checkout set src docs",
    "git gc -q && git clean -qfd",
];

/// A script that lists the project's files. It leaves out directories, because a change holds no empty directory.
const LISTING: &str =
    "find . -name .git -prune -o ! -type d -printf '%p %y %m %l\\n' -type f -exec cksum {} + | LC_ALL=C sort";

/// Compares the results of `OPERATIONS` and `more`. `refused` lists the operations whose apply must be refused, each
/// with a part of the reason.
fn compare(world: &World, more: &[&str], refused: &[(&str, &str)]) {
    world.shell(UNCOMMITTED);
    for (number, operation) in OPERATIONS.iter().chain(more).enumerate() {
        let script = format!("{operation} && echo task >> src/app.txt");
        let in_copy = |name: &str, line: &str| {
            let mut shell = world.command("sh");
            shell.args([
                "-ec",
                &format!(
                    "test -e ../{name} || {{ cp -a . ../{name}; git -C ../{name} status >&2; }}; cd ../{name}; {line}"
                ),
                &script,
            ]);
            World::output_of(shell.env("CHECKREIN", &world.program))
        };
        let bare = format!("bare-{number}");
        let task = format!("task-{number}");
        let output = in_copy(&bare, "sh -c \"$0\"");
        assert_eq!(output.code, 0, "{operation}: {output:?}");
        let before = in_copy(&task, LISTING).stdout;
        let output = in_copy(&task, &format!("$CHECKREIN run --id {task} --check true -- sh -c \"$0\" || true"));
        assert_eq!(
            world.latest_run(&task)["ending"],
            "done",
            "{operation}: {output:?}\n{}",
            world.checkrein(&["log", &task])
        );

        let applied = in_copy(&task, &format!("$CHECKREIN apply {task}"));
        let expected_refusal =
            refused.iter().chain(&[("git stash -q", "into git's stash")]).find(|(refused, _)| refused == operation);
        match expected_refusal {
            Some((_, reason)) => {
                assert!(applied.code == 1 && applied.stderr.contains(reason), "{operation}: {applied:?}");
                assert_eq!(in_copy(&task, LISTING).stdout, before, "{operation}");
            }
            None => {
                assert_eq!(applied.code, 0, "{operation}: {applied:?}\n{output:?}");
                // A sparse checkout decides which files are there, and that is no part of a change.
                let whole = if operation.contains("sparse") { "git sparse-checkout disable" } else { "true" };
                let inspect = format!("{whole}; {LISTING}");
                assert_eq!(in_copy(&task, &inspect).stdout, in_copy(&bare, &inspect).stdout, "{operation}: {output:?}");
            }
        }
    }
}

fn use_git_lfs(world: &World) {
    world.shell(&format!(
        "git lfs install; git lfs track '*.bin'; {HISTORY}; git show HEAD:data.bin | grep -q '^oid sha256'"
    ));
}

fn with_git_lfs(world: &World) {
    use_git_lfs(world);
    let more = [
        "git lfs install && git lfs ls-files | grep -q data.bin && git lfs fsck --pointers",
        "head -c 300000 /dev/zero > large.bin && git add large.bin && git commit -qm Large && rm large.bin && git checkout large.bin",
    ];
    compare(world, &more, &[]);
}

/// Makes the history with a filter that runs `command` to both clean and smudge.
fn use_filter(world: &World, command: &str) {
    world.shell(&format!(
        "touch ~/key; echo '*.bin filter=crypt' > .gitattributes; git config --global filter.crypt.required true
         for step in clean smudge; do git config --global filter.crypt.$step '{command}'; done; {HISTORY}"
    ));
}

fn with_a_custom_filter(world: &World) {
    use_filter(world, "tr a-z n-za-m");
    compare(world, &[], &[]);
}

fn with_a_filter_that_needs_a_secret(world: &World) {
    use_filter(world, "test -e ~/key && tr a-z n-za-m");
    compare(world, &[], &[(OPERATIONS[6], "its git filter did not work in the sandbox")]);
}

fn with_autocrlf(world: &World) {
    world.shell(&format!("git config --global core.autocrlf true; {HISTORY}; git rm -rq --cached .; git reset -q --hard; grep -q \"$(printf '\\r')\" data.bin"));
    compare(world, &[], &[]);
}

fn with_submodules(world: &World) {
    world.shell(&format!(
        "git init -q -b main ../library; for version in one two; do echo $version > ../library/code.txt; git -C ../library add -A; git -C ../library commit -qm $version; done
         git -c protocol.file.allow=always submodule -q add ../library lib; {HISTORY}"
    ));
    let more = [
        "git -C lib checkout -q HEAD~",
        "git -C lib checkout -q HEAD~ && git submodule -q update",
        "echo edited >> lib/code.txt && git -C lib commit -qam Edit && git commit -qam Bump",
        "git submodule -q deinit -f lib && git submodule -q update --init",
        "git rm -qf lib",
    ];
    compare(world, &more, &[]);
    let run = world.run("deinit", &[], "git submodule -q deinit -f lib; test ! -e lib/code.txt && touch new");
    assert_eq!(changed_paths(&run), ["new"]);
    world.run("move", &["--check", "true"], "git mv lib moved");
    assert_contains(world.expect_failure(1, &["apply", "move"]), "moved is a new submodule");
}

fn with_a_sparse_checkout(world: &World) {
    world.shell(&format!("{HISTORY}; git sparse-checkout set --sparse-index src; test ! -e docs"));
    compare(
        world,
        &["git sparse-checkout disable", "git sparse-checkout add docs && echo edited >> docs/guide.txt"],
        &[],
    );
}

fn an_lfs_object_that_the_host_lacks_too_stays_out_of_the_change(world: &World) {
    use_git_lfs(world);
    world.shell(&format!("{UNCOMMITTED}; rm -r .git/lfs/objects"));
    let run = world.run("back", &[], "git checkout -q side && git checkout -q - && touch new");
    assert_eq!(
        (text(&run["ending"]), changed_paths(&run)),
        ("done", vec!["new"]),
        "{}",
        world.checkrein(&["log", "back"])
    );
    let run = world.run("side", &[], "git checkout -q side");
    assert_contains(text(&run["reason"]), "data.bin (its git filter did not work");
}

fn jj_moves_files_without_editing_them(world: &World) {
    install(world, "jj", ".jj-install");
    world.shell("ln -s ~/.jj-install/bin/jj ~/bin/jj");
    use_git_lfs(world);
    let edit = "echo task >> src/app.txt";
    let run = world.run("init", &[], &format!("jj git init --colocate && {edit} && jj commit -m Task"));
    assert_eq!(
        (text(&run["ending"]), changed_paths(&run)),
        ("done", vec!["src/app.txt"]),
        "{}",
        world.checkrein(&["log", "init"])
    );

    // jj runs no filters, so it leaves a pointer where git would leave the file.
    world.shell("jj git init --colocate");
    for (id, operation) in [
        ("travel", "jj new side && jj new main"),
        ("workspace", "jj workspace add second && jj log"),
        ("narrow", "jj sparse set --clear --add src"),
    ] {
        let run = world.run(id, &[], &format!("{operation} && {edit} && jj describe -m Task"));
        assert_eq!(
            (text(&run["ending"]), changed_paths(&run)),
            ("done", vec!["src/app.txt"]),
            "{}",
            world.checkrein(&["log", id])
        );
    }

    world.shell("jj sparse set --clear --add src --add notes.txt --add .gitattributes");
    let run = world.run("widen", &[], &format!("jj sparse reset && test -e docs/guide.txt && {edit}"));
    assert_eq!((text(&run["ending"]), changed_paths(&run)), ("done", vec!["src/app.txt"]));

    world.shell("echo mine >> notes.txt");
    assert_contains(text(&world.run("leave", &[], &format!("jj new main && {edit}"))["reason"]), "into a jj commit");
}
