//! Passes random file trees and edits through the sandbox, `diff`, `apply` and `undo`, and compares the results with
//! each other and with git's.

use crate::support::*;

as_root_and_as_user!(
    apply_and_the_patch_give_the_sandboxs_tree_and_undo_the_original,
    apply_merges_random_histories_as_git_does
);

fn apply_and_the_patch_give_the_sandboxs_tree_and_undo_the_original(world: &World) {
    world.install_script("trees", &format!("#!/usr/bin/env python3\n{}", include_str!("../../support/trees.py")));
    let cases: u32 = std::env::var("CHECKREIN_TEST_CASES").map_or(8, |cases| cases.parse().unwrap());
    let first = if rustix::process::geteuid().is_root() { 0 } else { cases };
    for seed in first..first + cases {
        let within = |script: &str| world.shell(&format!("umask 022; mkdir -p ../{seed}; cd ../{seed}; {script}"));
        let original =
            within(&format!("trees edit tree-{seed}; git init -q; git add -A; cp -a . ../copy-{seed}; trees list"));
        within(&format!("$CHECKREIN run --id edit --check 'trees list' -- sh -c 'trees edit {seed} && trees list'"));
        let in_sandbox = within("$CHECKREIN log edit");
        assert_ne!(in_sandbox, original);
        let shown: Value = serde_json::from_str(&within("$CHECKREIN apply edit --json")).unwrap();
        assert_eq!(text(&shown["runs"][0]["checks"][0]["output"]), in_sandbox, "seed {seed}: the checks");
        assert_eq!(within("trees list"), in_sandbox, "seed {seed}: apply");
        // Empty directories are removed first, because git cannot replace nested empty directories with a file.
        let patched = within(&format!(
            "$CHECKREIN diff edit > ../patch; cd ../copy-{seed}; find . -name .git -prune -o -type d -print0 | sort -zr | xargs -0 rmdir 2>/dev/null || true; git apply --whitespace=nowarn ../patch; trees as-git"
        ));
        assert_eq!(patched, within("trees as-git"), "seed {seed}: git apply");
        assert_eq!(within("$CHECKREIN undo edit >&2; trees list"), original, "seed {seed}: undo");
    }
}

fn apply_merges_random_histories_as_git_does(world: &World) {
    world.install_script(
        "histories",
        &format!("#!/usr/bin/env python3\n{}", include_str!("../../support/histories.py")),
    );
    let cases: u32 = std::env::var("CHECKREIN_TEST_CASES").map_or(16, |cases| cases.parse().unwrap());
    let first = if rustix::process::geteuid().is_root() { 0 } else { cases };
    // These count the cases that git merges, those of them with a rename, and those that only checkrein merges.
    let (mut clean, mut with_rename, mut only_here) = (0, 0, Vec::new());
    for seed in first..first + cases {
        let within = |script: &str| world.shell(&format!("umask 022; mkdir -p ../{seed}; cd ../{seed}; {script}"));
        let by_git = within(&format!(
            "histories base {seed}; git init -qb main; git add -A; git commit -qm Base
            git clone -q . ../git-{seed}; cd ../git-{seed}
            git checkout -qb theirs; histories edit theirs-{seed}; git add -A; git commit -qm Theirs
            git checkout -q main; git clean -fdq; histories edit mine-{seed}; git add -A; git commit -qm Mine
            if git merge -q --no-edit theirs >/dev/null 2>&1; then histories list; fi"
        ));
        let by_checkrein = within(&format!(
            "$CHECKREIN run --id theirs -- histories edit theirs-{seed} >&2; histories edit mine-{seed}
            if $CHECKREIN apply theirs >&2; then histories list; fi"
        ));
        if by_git.is_empty() {
            only_here.extend((!by_checkrein.is_empty()).then_some(seed));
            continue;
        }
        assert_eq!(by_checkrein, by_git, "seed {seed}: {}", within("$CHECKREIN show theirs"));
        clean += 1;
        with_rename += u32::from(within(&format!("git -C ../git-{seed} log --summary")).contains(" rename "));
    }
    println!("git merged {clean} of {cases}, {with_rename} with renames; only checkrein merged {only_here:?}");
    assert!(with_rename * 4 >= cases && only_here.len() as u32 * 10 <= cases, "{with_rename} {only_here:?}");
}
