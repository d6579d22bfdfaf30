//! What a run costs before it has done anything.

use crate::measure::{Bench, Target, bound, compare, medians};
use crate::support::World;

const BUBBLEWRAP: &str =
    "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp true";

pub fn small_project(bench: &Bench) {
    let (world, files) = (&bench.world, 20 * bench.scale);
    fill(world, files);
    let runtime = format!("{}/bin/srt", bench.peers);
    let node = std::fs::read_link(format!("{}/bin/node", bench.peers)).unwrap();
    let [own, bubblewrap, runtime] = medians(31, || {
        let own = bench.checkrein(&["run", "--", "true"]);
        // This one takes long enough for the last run's processes to have left before the next is timed.
        let runtime = bench.command(&[node.to_str().unwrap(), &runtime, "true"]);
        [own, bench.command(&BUBBLEWRAP.split(' ').collect::<Vec<_>>()), runtime]
    });
    let work = format!("run -- true, {files} files");
    compare(&work, own, ("bubblewrap", bubblewrap), Target::AtMostTimes(6.0));
    compare(&work, own, ("sandbox-runtime", runtime), Target::TimesFaster(8.0));
}

pub fn large_project(bench: &Bench) {
    let (world, files) = (&bench.world, 50_000 * bench.scale);
    fill(world, files);
    // The first run copies the project, and those in the seconds after a file's last change have to read it.
    let first = bench.checkrein(&["run", "--", "true"]);
    bench.checkrein(&["run", "--", "true"]);
    let used = || world.shell("du -sk $CHECKREIN_HOME | cut -f1").trim().parse::<f64>().unwrap() * 1024.0 / 1e6;
    let [own, worktree, disk] = medians(bench.repeats(3), || {
        world.shell("$CHECKREIN shutdown; echo edited >> 0/0/0.txt; sync");
        let (before, own) = (used(), bench.checkrein(&["run", "--", "true"]));
        world.checkrein(&["shutdown"]);
        let (disk, worktree) = (used() - before, bench.command(&["git", "worktree", "add", "-qd", "../other"]));
        world.shell("git worktree remove ../other");
        [own, worktree, disk]
    });
    compare(
        &format!("run -- true, {files} files, one edited"),
        own,
        ("git worktree", worktree),
        Target::TimesFaster(10.0),
    );
    bound("  more disk", disk, 5.0, "MB");
    println!("  the project's first run took {first:.0} ms");
}

/// With files of 4 KB, fifty to a directory.
fn fill(world: &World, files: usize) {
    for file in 0..files {
        world.write(
            format!("{}/{}/{}.txt", file / 2500, file / 50 % 50, file % 50),
            format!("line {file:010}\n").repeat(250),
        );
    }
    // Straight into packs, as in a clone. git takes quadratic time to write one, so each gets 50,000 files.
    world
        .shell("git config gc.auto 0; ls | xargs -n 20 git -c core.bigFileThreshold=1 add; git commit -qm Files; sync");
}
