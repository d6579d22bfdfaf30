//! Passes random file trees and edits through the sandbox, `diff`, `apply` and `undo`, and compares the results.

use crate::support::*;

as_root_and_as_user!(apply_and_the_patch_give_the_sandboxs_tree_and_undo_the_original);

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
