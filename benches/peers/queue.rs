//! Benchmarks of the queue: many tasks, many processes, and a long history.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::measure::{Bench, Target, bound, compare, medians, millis};
use crate::memory;
use crate::support::{ESCAPE, Terminal, World, ensure, eventually, processes_with, signal};

/// Compares checkrein with pueue on tasks that do nothing. Each task is added by a separate command.
pub fn trivial_tasks(bench: &Bench) {
    let world = &bench.world;
    let count = 200 * bench.scale;
    world.write_config("config.toml", "queue.slots = 4");
    world.write(
        "../../.config/pueue/pueue.yml",
        format!("shared:\n  unix_socket_path: {}/pueue.socket\n", world.root.display()),
    );
    let mut daemon = bench.with_tools().command("pueued").stdout(Stdio::null()).spawn().unwrap();
    eventually(|| {
        ensure(World::output_of(world.command("pueue").args(["parallel", "4"])).code == 0, "pueued to start")
    });
    let time_queue = |program: &str, wait: &str| {
        millis(|| {
            _ = world.shell(&format!("for n in $(seq {count}); do {program} add -- true; done; {program} {wait}"))
        })
    };
    let [own, pueue] = medians(bench.repeats(3), || {
        world.shell("pueue clean");
        [time_queue("$CHECKREIN", "wait"), time_queue("pueue", "wait -q")]
    });
    let tasks = world.json(&["list"]);
    let tasks = tasks.as_array().unwrap();
    assert!(!tasks.is_empty() && tasks.iter().all(|task| task["state"] == "done"));
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    compare(&format!("{count} trivial tasks on four slots"), own, ("pueue", pueue), Target::MinSpeedup(4.0));
}

/// Compares `checkrein kill` with killing a bare PID namespace that holds as many processes.
pub fn killing(bench: &Bench) {
    let world = &bench.world;
    let count = 1000 * bench.scale;
    world.write_config("roles/coder.toml", "limits.processes = 11000");
    let script =
        format!("for n in $(seq {count}); do setsid sleep {} & done; sleep 1; echo ready; wait", world.marker());
    let mut round = 0;
    let [own, bare] = medians(bench.repeats(5), || {
        round += 1;
        let id = format!("crowd-{round}");
        world.add(&id, &[], &script);
        world.wait_for_log(&id, "ready");
        let own = bench.checkrein(&["kill", &id]);
        world.wait(&id);

        let mut command = world.command("unshare");
        let mut outer =
            command.args(["-Urpf", "sh", "-c", &script]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        BufReader::new(outer.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let init =
            processes_with(&script).into_iter().map(|(pid, _)| pid).find(|pid| parent_of(*pid) == outer.id()).unwrap();
        let bare = millis(|| {
            signal(init, Signal::KILL);
            outer.wait().unwrap();
        });
        assert_eq!(processes_with(&world.marker()), []);
        [own, bare]
    });
    compare(&format!("killing {count} processes"), own, ("a bare namespace", bare), Target::MaxRatio(2.0));
}

/// Measures the CPU time and the memory that idle runs and a console use.
pub fn sleeping_runs(bench: &Bench) {
    let world = &bench.world;
    let count = 30 * bench.scale;
    world.write_config("config.toml", &format!("queue.slots = {count}"));
    for run in 0..count {
        world.add(&format!("nap-{run}"), &[], &format!("echo asleep; exec sleep {}", world.marker()));
    }
    for run in 0..count {
        world.wait_for_log(&format!("nap-{run}"), "asleep");
    }
    let mut console = Terminal::checkrein(world, &[]);
    console.see("asleep");
    let background_pids: Vec<_> =
        processes_with(world.state.to_str().unwrap()).into_iter().map(|(pid, _)| pid).collect();
    let inits = processes_with("__sandbox")
        .into_iter()
        .map(|(pid, _)| pid)
        .filter(|pid| background_pids.contains(&(parent_of(*pid) as i32)));
    let all: Vec<_> = inits.chain(background_pids.clone()).chain([console.pid()]).collect();
    let read = |path: String| fs::read_to_string(path).unwrap();
    let number = |line: &str, index| line.split_whitespace().nth(index).unwrap().parse::<f64>().unwrap();
    let nanoseconds = || {
        let threads = all.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten());
        threads.map(|thread| number(&read(format!("{}/schedstat", thread.path().display())), 0)).sum::<f64>()
    };
    std::thread::sleep(Duration::from_secs(10));
    let before = nanoseconds();
    let waited = millis(|| std::thread::sleep(Duration::from_secs(20)));
    bound(
        &format!("{count} sleeping runs and a console, of a core"),
        (nanoseconds() - before) / waited / 1e4,
        0.5 * bench.scale as f64,
        "%",
    );
    // Only root may read the memory maps of a sandbox's init process. For other users, this counts the init's anonymous
    // pages and leaves out its share of the binary.
    let kibibytes = |pid: &i32| {
        let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))
            .unwrap_or_else(|_| read(format!("/proc/{pid}/status")));
        number(text.lines().find(|line| line.starts_with("Pss:") || line.starts_with("RssAnon:")).unwrap(), 1)
    };
    bound(
        "  memory (PSS) of them all, for each run",
        all.iter().map(kibibytes).sum::<f64>() / 1024.0 / count as f64,
        5.0,
        "MiB",
    );
}

/// Compares the console and `add` on a store with a long history and on a store with 100 runs.
pub fn long_history(bench: &Bench) {
    let short = Bench::new(1);
    let count = 10_000 * bench.scale;
    let both = [(bench, count), (&short, 100)].map(|(bench, count)| {
        bench.world.fill_history(count);
        bench
    });
    let first_frame = |bench: &Bench| {
        let mut console = None;
        millis(|| console.insert(Terminal::checkrein(&bench.world, &[])).spin_until("Finished ("))
    };
    let add = |bench: &Bench| {
        let took = bench.checkrein(&["add", "--", "true"]);
        bench.checkrein(&["wait"]);
        took
    };
    let mut consoles = both.map(|bench| Terminal::checkrein(&bench.world, &[]));
    let key = |console: &mut Terminal| {
        console.see("Finished (");
        let took = millis(|| console.press("?").spin_until("Keys"));
        console.press(ESCAPE).see_gone("Keys");
        took
    };
    let keys = medians(41, || consoles.each_mut().map(key));
    let [long, short] = consoles.map(|console| memory::peak(console.pid()));
    println!("a console's peak memory: {long:.0} MiB after {count} runs, {short:.0} MiB after 100");
    for (work, [long, short]) in [
        ("first frame", medians(21, || both.map(first_frame))),
        ("add", medians(21, || both.map(add))),
        ("key to screen", keys),
    ] {
        compare(&format!("{work}, after {count} runs"), long, ("after 100", short), Target::MaxRatio(1.5));
    }
}

/// Returns the pid of a process's parent, or zero if the process has exited.
fn parent_of(pid: i32) -> u32 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(1)?.parse().ok()).unwrap_or(0)
}
