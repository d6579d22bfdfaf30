//! A made-up developer who has the peers installed, a stopwatch, and a line of the table.

use std::time::Instant;

use crate::support::World;

pub struct Bench {
    pub world: World,
    /// 1, or 10 for ten times the usual size.
    pub scale: usize,
    pub peers: String,
}

pub enum Target {
    AtMostTimes(f64),
    TimesFaster(f64),
    /// In milliseconds.
    AtMostMore(f64),
}

impl Bench {
    pub fn new(scale: usize) -> Self {
        let peers = std::env::var("CHECKREIN_BENCH_PEERS").expect("the directory that benches/gather-peers has filled");
        let program = std::env::var("CHECKREIN_TEST_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_checkrein").into());
        Self { world: World::new(program.into()), scale, peers }
    }

    /// Puts the gathered programs on the developer's PATH.
    pub fn with_tools(&self) -> &World {
        self.world.export("PATH", &format!("{}/bin:/usr/local/bin:/usr/bin:/bin", self.peers));
        &self.world
    }

    /// In milliseconds.
    pub fn command(&self, argv: &[&str]) -> f64 {
        let mut command = self.world.command(argv[0]);
        millis(|| {
            let ran = World::finish(command.args(&argv[1..]));
            assert_eq!(ran.code, 0, "{argv:?}: {ran:?}");
        })
    }

    pub fn checkrein(&self, arguments: &[&str]) -> f64 {
        self.command(&[&[self.world.program.to_str().unwrap()], arguments].concat())
    }

    /// From the command's start to the stored result.
    pub fn task(&self, script: &str) -> f64 {
        self.checkrein(&["run", "--json", "--", "sh", "-c", script])
    }

    /// Fewer at ten times the size.
    pub fn repeats(&self, usual: usize) -> usize {
        usual.div_ceil(self.scale)
    }
}

pub fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

/// The rivals take turns within `round`, so that the machine's moods hit them alike.
pub fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let all: Vec<_> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|rival| {
        let mut times: Vec<f64> = all.iter().map(|times| times[rival]).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

pub fn compare(work: &str, own: f64, (peer, theirs): (&str, f64), target: Target) {
    let (ratio, target, holds) = match target {
        Target::AtMostTimes(most) => {
            (format!("{:.2}x", own / theirs), format!("at most {most}x"), own <= theirs * most)
        }
        Target::TimesFaster(least) => {
            (format!("1/{:.1}", theirs / own), format!("at most 1/{least}"), own * least <= theirs)
        }
        Target::AtMostMore(most) => {
            (format!("{:+.1} ms", own - theirs), format!("at most +{most} ms"), own <= theirs + most)
        }
    };
    line(work, &format!("{own:.1} ms"), &format!("{peer} {theirs:.1} ms"), &ratio, &target, holds);
}

pub fn bound(work: &str, own: f64, most: f64, unit: &str) {
    line(work, &format!("{own:.2} {unit}"), "", "", &format!("under {most} {unit}"), own < most);
}

fn line(work: &str, own: &str, peer: &str, ratio: &str, target: &str, holds: bool) {
    println!("{work:44}{own:>12}{peer:>28}{ratio:>10}  {target}{}", if holds { "" } else { "  MISSED" });
}
