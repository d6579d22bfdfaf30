//! Many tasks, many processes, and a long past.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::measure::{Bench, Target, bound, compare, medians, millis};
use crate::memory;
use crate::support::{ESCAPE, Terminal, eventually, processes_with, signal};

/// Each is added by a command of its own.
pub fn trivial_tasks(bench: &Bench) {
    let (world, count) = (&bench.world, 200 * bench.scale);
    world.configure("config.toml", "queue.slots = 4");
    world.write(
        "../../.config/pueue/pueue.yml",
        format!("shared:\n  unix_socket_path: {}/pueue.socket\n", world.root.display()),
    );
    let mut daemon = bench.with_tools().command("pueued").stdout(Stdio::null()).spawn().unwrap();
    eventually(|| {
        world
            .command("pueue")
            .args(["parallel", "4"])
            .output()
            .ok()
            .filter(|it| it.status.success())
            .ok_or("pueued".into())
    });
    let through = |program: &str, wait: &str| {
        millis(|| {
            _ = world.shell(&format!("for n in $(seq {count}); do {program} add -- true; done; {program} {wait}"))
        })
    };
    let [own, pueue] = medians(bench.repeats(3), || {
        world.shell("pueue clean");
        [through("$CHECKREIN", "wait"), through("pueue", "wait -q")]
    });
    assert!(world.json(&["list"]).as_array().unwrap().iter().all(|task| task["state"] == "done"));
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    compare(&format!("{count} trivial tasks on four slots"), own, ("pueue", pueue), Target::TimesFaster(4.0));
}

pub fn killing(bench: &Bench) {
    let (world, count) = (&bench.world, 1000 * bench.scale);
    world.configure("roles/coder.toml", "limits.processes = 11000");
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
    compare(&format!("killing {count} processes"), own, ("a bare namespace", bare), Target::AtMostTimes(2.0));
}

pub fn sleeping_runs(bench: &Bench) {
    let (world, count) = (&bench.world, 30 * bench.scale);
    world.configure("config.toml", &format!("queue.slots = {count}"));
    (0..count)
        .for_each(|run| world.add(&format!("nap-{run}"), &[], &format!("echo asleep; exec sleep {}", world.marker())));
    (0..count).for_each(|run| world.wait_for_log(&format!("nap-{run}"), "asleep"));
    let mut console = Terminal::checkrein(world, &[]);
    console.see("asleep");
    let parts: Vec<_> = processes_with(world.state.to_str().unwrap()).into_iter().map(|(pid, _)| pid).collect();
    let inits = processes_with("__sandbox")
        .into_iter()
        .map(|(pid, _)| pid)
        .filter(|pid| parts.contains(&(parent_of(*pid) as i32)));
    let all: Vec<_> = inits.chain(parts.clone()).chain([console.pid()]).collect();
    let read = |path: String| fs::read_to_string(path).unwrap();
    let number = |line: &str, place| line.split_whitespace().nth(place).unwrap().parse::<f64>().unwrap();
    let nanoseconds = || {
        let threads = all.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten());
        threads.map(|thread| number(&read(format!("{}/schedstat", thread.path().display())), 0)).sum::<f64>()
    };
    std::thread::sleep(Duration::from_secs(10));
    let (before, waited) = (nanoseconds(), millis(|| std::thread::sleep(Duration::from_secs(20))));
    bound(
        &format!("{count} sleeping runs and a console, of a core"),
        (nanoseconds() - before) / waited / 1e4,
        0.5 * bench.scale as f64,
        "%",
    );
    // Only root may read the maps of an init. For anyone else its own pages count, without its share of the program.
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

pub fn long_history(bench: &Bench) {
    let (short, count) = (Bench::new(1), 10_000 * bench.scale);
    let both = [(bench, count), (&short, 100)].map(|(bench, count)| {
        bench.world.with_history(count);
        bench
    });
    let first_frame = |bench: &Bench| {
        let mut console = None;
        millis(|| console.insert(Terminal::checkrein(&bench.world, &[])).spin_until("Finished ("))
    };
    let add = |bench: &Bench| (bench.checkrein(&["add", "--", "true"]), bench.checkrein(&["wait"])).0;
    let mut consoles = both.map(|bench| Terminal::checkrein(&bench.world, &[]));
    let key = |console: &mut Terminal| {
        console.see("Finished (");
        let took = millis(|| console.press("?").spin_until("Keys"));
        console.press(ESCAPE).see_no("Keys");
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
        compare(&format!("{work}, after {count} runs"), long, ("after 100", short), Target::AtMostTimes(1.5));
    }
}

fn parent_of(pid: i32) -> u32 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(1)?.parse().ok()).unwrap_or(0)
}
