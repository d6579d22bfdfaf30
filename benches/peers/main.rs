//! checkrein beside each peer in one run: `cargo bench --bench peers -- [--tenfold] [NAME…]`. See docs/performance.md.

mod measure;
mod queue;
mod start;
#[path = "../../tests/support/mod.rs"]
pub mod support;
mod work;

use measure::Bench;

type Work = fn(&Bench);

const WORKS: [(&str, Work); 12] = [
    ("start", start::small_project),
    ("large", start::large_project),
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
];

fn main() {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let known = WORKS.map(|(name, _)| name);
    assert!(names.iter().all(|name| known.contains(&name.as_str())), "choose from {known:?}");
    let scale = if flags.iter().any(|flag| flag == "--tenfold") { 10 } else { 1 };
    println!("{:44}{:>12}{:>28}{:>10}  target", "work", "checkrein", "peer", "ratio");
    for (_, work) in WORKS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|it| it == name)) {
        work(&Bench::new(scale));
    }
}
