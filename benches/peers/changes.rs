//! Benchmarks of large changes: many files, and very large ones.

use std::process::Stdio;
use std::time::Duration;

use crate::measure::{Bench, Target, bound, compare, medians, millis};
use crate::memory;
use crate::support::Terminal;

pub fn five_thousand_files(bench: &Bench) {
    many_files(bench, 5000 * bench.scale, bench.repeats(5));
}

pub fn fifty_thousand_files(bench: &Bench) {
    many_files(bench, 50_000 * bench.scale, bench.repeats(3));
}

/// Compares a task that writes new files, and the apply of its change, with the same script and `git add`.
fn many_files(bench: &Bench, files: usize, rounds: usize) {
    let world = &bench.world;
    let mut round = 0;
    let [own, apply, git] = medians(rounds, || {
        round += 1;
        // No two files have the same content, or either tool could store it once.
        let script = format!(
            "seq {0} | xargs mkdir; for d in $(seq {0}); do for f in $(seq 100); do echo {round} $d $f > $d/$f.txt; done; done",
            files / 100
        );
        world.shell(&format!("cp -a . ../own-{round}; cp -a . ../git-{round}; sync"));
        let (id, project) = (format!("round-{round}"), format!("../own-{round}"));
        let run = bench.checkrein(&["-C", &project, "run", "--json", "--id", &id, "--", "sh", "-c", &script]);
        let apply = bench.checkrein(&["-C", &project, "apply", &id]);
        world.checkrein(&["shutdown"]);
        world.wait_for_processes_to_exit();
        assert_eq!(world.shell(&format!("sync; find {project} -name '[0-9]*.txt' | wc -l")).trim(), files.to_string());
        let git = bench.command(&["sh", "-ec", &format!("cd ../git-{round}; {script}; git add -A")]);
        [run + apply, apply, git]
    });
    compare(&format!("write, store and apply {files} files"), own, ("and git add", git), Target::MaxRatio(3.0));
    println!("  the apply alone took {apply:.0} ms");
}

/// Measures `diff` and the console on a change to files of 400 MB, which cannot be compressed.
pub fn large_binary(bench: &Bench) {
    let world = &bench.world;
    let script = format!("for n in $(seq {}); do head -c 400000000 /dev/urandom > $n.bin; done", bench.scale);
    bench.checkrein(&["run", "--id", "large", "--", "sh", "-c", &script]);
    world.shell(&format!("cp -a . ../git; cd ../git; {script}; git add -N ."));

    let program = world.program.to_str().unwrap();
    let (git_time, git_peak) = time_and_peak(bench, &["git", "-C", "../git", "diff", "--binary"]);
    let (own_time, own_peak) = time_and_peak(bench, &[program, "diff", "large"]);
    bound(&format!("diff of {} MB", 400 * bench.scale), own_peak, 200.0, "MiB");
    println!("  it took {own_time:.0} ms. git diff --binary took {git_time:.0} ms and {git_peak:.0} MiB");
    bound("  with --json", time_and_peak(bench, &[program, "diff", "large", "--json"]).1, 200.0, "MiB");

    let mut console = Terminal::checkrein(world, &[]);
    console.see("unchecked");
    let shown = millis(|| console.press("\t\t").spin_until("400000000 bytes"));
    bound("  in the console", memory::peak(console.pid()), 200.0, "MiB");
    println!("  the console showed it after {shown:.0} ms");
}

/// Runs a command whose output is thrown away. Returns its time in milliseconds, and its peak memory in MiB.
fn time_and_peak(bench: &Bench, argv: &[&str]) -> (f64, f64) {
    let mut peak = 0.0_f64;
    let time = millis(|| {
        let mut child = bench.world.command(argv[0]).args(&argv[1..]).stdout(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            peak = peak.max(memory::peak(child.id() as i32));
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(child.wait().unwrap().success(), "{argv:?}");
    });
    (time, peak)
}
