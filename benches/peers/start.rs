//! Benchmarks of the time and the disk space that it takes to start a run.

use crate::measure::{Bench, Target, bound, compare, medians};
use crate::support::World;

const BUBBLEWRAP: &str =
    "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp true";

/// Compares a run that does nothing with the same command in bubblewrap and in sandbox-runtime.
pub fn small_project(bench: &Bench) {
    let world = &bench.world;
    let files = 20 * bench.scale;
    fill(world, files);
    let runtime = format!("{}/bin/srt", bench.peers);
    let node = std::fs::read_link(format!("{}/bin/node", bench.peers)).unwrap();
    let [own, bubblewrap, runtime] = medians(31, || {
        let own = bench.checkrein(&["run", "--", "true"]);
        // sandbox-runtime goes second. It is slow enough that checkrein's processes exit before bubblewrap is timed.
        let runtime = bench.command(&[node.to_str().unwrap(), &runtime, "true"]);
        [own, bench.command(&BUBBLEWRAP.split(' ').collect::<Vec<_>>()), runtime]
    });
    let work = format!("run -- true, {files} files");
    compare(&work, own, ("bubblewrap", bubblewrap), Target::MaxRatio(6.0));
    compare(&work, own, ("sandbox-runtime", runtime), Target::MinSpeedup(8.0));
}

/// Compares the first run in a large project, and a later one, with `git worktree add`.
pub fn large_project(bench: &Bench) {
    let world = &bench.world;
    let files = 50_000 * bench.scale;
    fill(world, files);
    let mut worktrees = 0;
    // No worktree is removed, because ext4 is much slower to create files where it has just deleted some.
    let mut add_worktree = || {
        worktrees += 1;
        world.shell("sync");
        bench.command(&["git", "worktree", "add", "-qd", &format!("../other-{worktrees}")])
    };
    let mut states = 0;
    let [first, worktree] = medians(bench.repeats(3), || {
        states += 1;
        world.shell(&format!(
            "$CHECKREIN shutdown; mkdir -p $CHECKREIN_HOME; mv $CHECKREIN_HOME ~/state-{states}; sync"
        ));
        [bench.checkrein(&["run", "--", "true"]), add_worktree()]
    });
    compare(&format!("a project's first run, {files} files"), first, ("git worktree", worktree), Target::MaxRatio(1.0));

    // This run warms up, because a run within seconds of a file's change must read the file.
    bench.checkrein(&["run", "--", "true"]);
    let used = || world.shell("du -sk $CHECKREIN_HOME | cut -f1").trim().parse::<f64>().unwrap() * 1024.0 / 1e6;
    let [own, worktree, disk] = medians(bench.repeats(3), || {
        world.shell("$CHECKREIN shutdown; echo edited >> 0/0/0.txt; sync");
        let before = used();
        let own = bench.checkrein(&["run", "--", "true"]);
        world.checkrein(&["shutdown"]);
        let disk = used() - before;
        [own, add_worktree(), disk]
    });
    compare(
        &format!("run -- true, {files} files, one edited"),
        own,
        ("git worktree", worktree),
        Target::MinSpeedup(20.0),
    );
    bound("  more disk", disk, 5.0, "MB");
}

/// Fills the project with committed files of 4 KB, fifty in each directory.
pub fn fill(world: &World, files: usize) {
    for file in 0..files {
        world.write(
            format!("{}/{}/{}.txt", file / 2500, file / 50 % 50, file % 50),
            format!("line {file:010}\n").repeat(250),
        );
    }
    // The files go straight into packs, as in a clone. Writing a pack takes quadratic time, so each gets 50,000 files.
    world
        .shell("git config gc.auto 0; ls | xargs -n 20 git -c core.bigFileThreshold=1 add; git commit -qm Files; sync");
}
