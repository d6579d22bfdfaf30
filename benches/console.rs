//! Measures the time from a key press to the console's response under several loads, and compares each with an idle
//! console. Run it with `cargo bench --bench console`.

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::time::Instant;

use support::{ESCAPE, Terminal, World};

const PRESSES: usize = 40;

/// A function that sets up one load, and returns a console that shows it.
type Load = fn(&World) -> Terminal;

fn main() {
    let loads: [(&str, Load); 6] = [
        ("quiet", |world| open(world, "echo shown", "", "shown")),
        ("10,000 finished runs, in History", |world| with_history(world, "5", "the latest 1000")),
        ("10,000 finished runs, in Tasks", |world| with_history(world, "", "Finished (")),
        ("a change of 5,000 files", |world| {
            open(world, "for n in $(seq 5000); do echo \"fn f$n() {}\" > f$n.rs; done", "\t\t", "file 1 of 5000")
        }),
        ("a line of 1 MB", |world| {
            open(world, "head -c 1000000 /dev/zero | tr '\\0' x | tee long.js", "\t\t", "↪xxxx")
        }),
        ("a task that floods its terminal", |world| {
            world.add("flood", &[], "yes $(seq -s, 20)");
            let mut console = Terminal::checkrein(world, &[]);
            console.see("1,2,3");
            console
        }),
    ];
    println!("{:34}{:>26}{:>26}", format!("median (slowest) of {PRESSES}"), "? to the help", "K to all frozen");
    let mut quiet = None;
    for (name, load) in loads {
        let world = World::new(env!("CARGO_BIN_EXE_checkrein").into());
        let mut console = load(&world);
        // The console draws the FROZEN banner only after it has asked the runs to freeze.
        let times =
            [("?", "Keys"), ("K", "FROZEN")].map(|(key, expected_text)| measure(&mut console, key, expected_text));
        let cells = times.iter().zip(*quiet.get_or_insert(times)).map(|([median, slowest], [quiet_median, _])| {
            format!("{:>26}", format!("{:.1}x {median:.1} ms ({slowest:.1})", median / quiet_median))
        });
        println!("{name:34}{}", cells.collect::<String>());
    }
}

/// Times how long `key` takes to show `expected_text`. Returns the median and the slowest time, in milliseconds.
fn measure(console: &mut Terminal, key: &str, expected_text: &str) -> [f64; 2] {
    let mut once = || {
        let began = Instant::now();
        console.press(key);
        console.spin_until(expected_text);
        let took = began.elapsed().as_secs_f64() * 1000.0;
        console.press(ESCAPE).see_gone(expected_text);
        took
    };
    let mut times: Vec<f64> = (0..PRESSES).map(|_| once()).collect();
    times.sort_by(f64::total_cmp);
    [times[PRESSES / 2], times[PRESSES - 1]]
}

/// Runs `script` as a task, opens the console, presses `keys`, and waits for `expected_text`.
fn open(world: &World, script: &str, keys: &str, expected_text: &str) -> Terminal {
    world.run("work", &[], script);
    let mut console = Terminal::checkrein(world, &[]);
    console.see("work.1").press(keys).see(expected_text);
    console
}

/// Opens the console on a store that holds 10,000 finished runs.
fn with_history(world: &World, keys: &str, expected_text: &str) -> Terminal {
    world.fill_history(10_000);
    open(world, "true", keys, expected_text)
}
