//! Measures checkrein and comparable tools (its peers) in the same run. Run it with `cargo bench --bench peers --
//! [--tenfold] [NAME…]`. docs/performance.md has the results.

mod changes;
mod measure;
mod memory;
mod queue;
mod start;
#[path = "../../tests/support/mod.rs"]
pub mod support;
mod work;
mod workers;

use measure::Bench;

type Benchmark = fn(&Bench);

const BENCHMARKS: [(&str, Benchmark); 19] = [
    ("start", start::small_project),
    ("large", start::large_project),
    ("change", changes::five_thousand_files),
    ("large-change", changes::fifty_thousand_files),
    ("binary", changes::large_binary),
    ("commands", work::short_commands),
    ("cargo", work::cargo_build),
    ("npm", work::npm_ci),
    ("verify", work::verification),
    ("output", work::terminal_output),
    ("gateway", work::gateway),
    ("queue", queue::trivial_tasks),
    ("kill", queue::killing),
    ("rest", queue::sleeping_runs),
    ("history", queue::long_history),
    ("ssh", workers::over_ssh),
    ("transfer", workers::transfer),
    ("remote", workers::many_remote_runs),
    ("job", workers::kubernetes_job),
];

fn main() {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let known = BENCHMARKS.map(|(name, _)| name);
    assert!(names.iter().all(|name| known.contains(&name.as_str())), "choose from {known:?}");
    let scale = if flags.iter().any(|flag| flag == "--tenfold") { 10 } else { 1 };
    println!("{:44}{:>12}{:>28}{:>10}  target", "work", "checkrein", "peer", "ratio");
    for (_, benchmark) in
        BENCHMARKS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|chosen| chosen == name))
    {
        let bench = Bench::new(scale);
        let before = cpu_ticks();
        let [scheduler, runner] = memory::peaks_during(&bench.world.state, || benchmark(&bench));
        println!("  peak memory: the scheduler {scheduler:.0} MiB, a runner {runner:.0} MiB");
        let after = cpu_ticks();
        let all = after[0] - before[0];
        let stolen = after[1] - before[1];
        if stolen * 20 > all {
            println!("  unsure: this virtual machine's host took {}% of its time", stolen * 100 / all);
        }
    }
}

/// Returns the clock ticks of all processors so far, and how many of them a virtual machine's host has stolen.
fn cpu_ticks() -> [u64; 2] {
    let table = std::fs::read_to_string("/proc/stat").unwrap();
    let kinds: Vec<u64> = table.split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
    [kinds.iter().sum(), kinds[7]]
}
