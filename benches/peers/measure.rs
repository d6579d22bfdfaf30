//! Times commands, and prints the rows of the results table.

use std::time::Instant;

use crate::support::World;

/// The environment of one benchmark.
pub struct Bench {
    pub world: World,
    /// The factor for the size of the workload: 1, or 10 with `--tenfold`.
    pub scale: usize,
    /// The directory that `benches/gather-peers` has filled.
    pub peers: String,
}

/// The target for checkrein's time, relative to a peer's time.
pub enum Target {
    MaxRatio(f64),
    MinSpeedup(f64),
    /// checkrein may take this many milliseconds longer than the peer.
    MaxExtraMillis(f64),
}

impl Bench {
    pub fn new(scale: usize) -> Self {
        let peers = std::env::var("CHECKREIN_BENCH_PEERS").expect("the directory that benches/gather-peers has filled");
        let program = std::env::var("CHECKREIN_TEST_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_checkrein").into());
        Self { world: World::new(program.into()), scale, peers }
    }

    /// Puts the peers' programs on the user's PATH.
    pub fn with_tools(&self) -> &World {
        self.world.export("PATH", &format!("{}/bin:/usr/local/bin:/usr/bin:/bin", self.peers));
        &self.world
    }

    /// Runs a command that must succeed, and returns its time in milliseconds.
    pub fn command(&self, argv: &[&str]) -> f64 {
        let mut command = self.world.command(argv[0]);
        millis(|| {
            let output = World::output_of(command.args(&argv[1..]));
            assert_eq!(output.code, 0, "{argv:?}: {output:?}");
        })
    }

    /// Runs checkrein, and returns its time in milliseconds.
    pub fn checkrein(&self, arguments: &[&str]) -> f64 {
        self.command(&[&[self.world.program.to_str().unwrap()], arguments].concat())
    }

    /// Runs `script` as a task, and returns the milliseconds from the command's start until the result is stored.
    pub fn task(&self, script: &str) -> f64 {
        self.checkrein(&["run", "--json", "--", "sh", "-c", script])
    }

    /// Returns how often to repeat a measurement. A larger workload is repeated less often.
    pub fn repeats(&self, usual: usize) -> usize {
        usual.div_ceil(self.scale)
    }
}

/// Returns how many milliseconds `work` takes.
pub fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

/// Calls `round` repeatedly, and returns the median time of each contender. Each round times every contender, so that
/// changes in the machine's load affect them alike.
pub fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let all: Vec<_> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|contender| {
        let mut times: Vec<f64> = all.iter().map(|times| times[contender]).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

/// Prints a row that compares checkrein's time with a peer's, in milliseconds.
pub fn compare(work: &str, own: f64, (peer, peer_time): (&str, f64), target: Target) {
    let (ratio, target, is_met) = match target {
        Target::MaxRatio(max) => {
            (format!("{:.2}x", own / peer_time), format!("at most {max}x"), own <= peer_time * max)
        }
        Target::MinSpeedup(min) => {
            (format!("1/{:.1}", peer_time / own), format!("at most 1/{min}"), own * min <= peer_time)
        }
        Target::MaxExtraMillis(max) => {
            (format!("{:+.1} ms", own - peer_time), format!("at most +{max} ms"), own <= peer_time + max)
        }
    };
    print_row(work, &format!("{own:.1} ms"), &format!("{peer} {peer_time:.1} ms"), &ratio, &target, is_met);
}

/// Prints a row for a measurement that must stay below a fixed limit.
pub fn bound(work: &str, own: f64, max: f64, unit: &str) {
    print_row(work, &format!("{own:.2} {unit}"), "", "", &format!("under {max} {unit}"), own < max);
}

fn print_row(work: &str, own: &str, peer: &str, ratio: &str, target: &str, is_met: bool) {
    println!("{work:44}{own:>12}{peer:>28}{ratio:>10}  {target}{}", if is_met { "" } else { "  MISSED" });
}
