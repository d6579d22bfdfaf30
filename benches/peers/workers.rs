//! Benchmarks of runs on a worker, which is this same machine behind a real sshd, a stand-in for ssh, or Kubernetes.

use std::fs;
use std::time::Duration;

use crate::measure::{Bench, Target, bound, compare, medians, millis};
use crate::start::fill;
use crate::support::cluster::{ClusterWorker, IMAGE};
use crate::support::worker::{FakeWorker, SshWorker};
use crate::support::{ESCAPE, Terminal, World, ensure, eventually, json, processes_with};

const RUN_TRUE: [&str; 5] = ["run", "--on", "box", "--", "true"];

/// Compares a run that does nothing, and the echo of a key, with the same through plain ssh.
pub fn over_ssh(bench: &Bench) {
    let world = &bench.world;
    fill(world, 20 * bench.scale);
    let worker = SshWorker::start(world, "/usr/bin");
    let ssh = |more: &[&'static str]| {
        let start = ["/bin/sh", "-c", "stty raw -echo 2>/dev/null; exec ssh \"$@\"", "sh"].into_iter();
        start.chain(worker.arguments.iter().map(String::as_str)).chain(more.iter().copied()).collect::<Vec<_>>()
    };
    // The first run copies the binary and the project.
    bench.checkrein(&RUN_TRUE);
    let [own, bare] = medians(21, || [bench.checkrein(&RUN_TRUE), bench.command(&ssh(&["true"]))]);
    compare("run --on -- true, warm", own, ("ssh", bare), Target::MaxExtraMillis(250.0));

    let script = "echo ready; exec cat";
    world.add("echo", &["--on", "box"], script);
    world.wait_for_log("echo", "ready");
    let mut terminals = [Terminal::checkrein(world, &["attach", "echo"]), Terminal::start(world, &ssh(&[script]))];
    for terminal in &mut terminals {
        terminal.see("ready");
    }
    let mut typed = String::new();
    let [own, bare] = medians(61, || {
        typed.push('z');
        terminals.each_mut().map(|terminal| {
            // This is the pause between the keys of a fast typist.
            std::thread::sleep(Duration::from_millis(50));
            millis(|| terminal.press("z").spin_until(&typed))
        })
    });
    compare("from a key to its echo", own, ("ssh", bare), Target::MaxExtraMillis(5.0));
    let clients = processes_with(&format!("ClearAllForwardings=yes\0{}", worker.arguments.join("\0")));
    println!("  the run's ssh has a PSS of {:.1} MiB", proportional_mebibytes(clients[0].0));
    world.checkrein(&["kill", "echo"]);
}

/// Counts the bytes that go to a worker which already has a large project.
pub fn transfer(bench: &Bench) {
    let world = &bench.world;
    let files = 50_000 * bench.scale;
    fill(world, files);
    let worker = FakeWorker::start(world, "");
    let run = |arguments: &[&str]| {
        let time = bench.checkrein(arguments);
        worker.wait_until_idle();
        (time, worker.take_bytes_sent() as f64 / 1000.0)
    };
    let (time, kilobytes) = run(&RUN_TRUE);
    println!("  the first run sent {kilobytes:.0} KB, and took {time:.0} ms");
    for (what, check) in [("a second run", &[][..]), ("  with a check", &["--check", "true"])] {
        world.shell("echo edited >> 0/0/0.txt");
        let (time, kilobytes) = run(&[&["run", "--on", "box"], check, &["--", "touch", "made"]].concat());
        bound(&format!("{what}, {files} files, one edited"), kilobytes, 100.0, "KB");
        println!("  it took {time:.0} ms");
    }
}

/// Measures what many remote runs cost this machine, and whether the console still responds. Each prints a line every
/// five seconds. The workers' processes run here too, but are not counted.
pub fn many_remote_runs(bench: &Bench) {
    const COUNT: usize = 500;
    let world = &bench.world;
    let _worker = FakeWorker::start(world, &format!("slots = {COUNT}"));
    world.install_script("ssh", "#!/bin/sh\nshift $(($# - 1)); HOME=$HOME/../worker exec sh -c \"$1\"\n");
    let script = "while echo working; do read -t 5 line; done";
    let add = |number: usize| {
        world.checkrein(&["add", "--id", &format!("far-{number}"), "--on", "box", "--", "bash", "-c", script])
    };
    add(0);
    let mut console = Terminal::checkrein(world, &[]);
    console.see("working");
    let quiet = time_to_help(&mut console);
    let time_to_start = millis(|| {
        (1..COUNT).for_each(|number| drop(add(number)));
        (1..COUNT).for_each(|number| world.wait_for_log(&format!("far-{number}"), "working"));
    });
    println!("  {COUNT} runs were added and started in {:.0} s", time_to_start / 1000.0);
    console.see(&format!("● {COUNT}/"));
    compare(
        &format!("? to the help, {COUNT} remote runs"),
        time_to_help(&mut console),
        ("one run", quiet),
        Target::MaxExtraMillis(16.0),
    );

    let runners = processes_with(&format!("__runner\0{}", world.root.display()));
    let runners: Vec<_> = runners.into_iter().map(|(pid, _)| pid).collect();
    let groups =
        [("each runner", runners), ("the scheduler", vec![world.scheduler()]), ("the console", vec![console.pid()])];
    let cpu_millis = || groups.each_ref().map(|(_, pids)| pids.iter().map(|pid| cpu_millis_of(*pid)).sum::<f64>());
    let before = cpu_millis();
    let waited = millis(|| std::thread::sleep(Duration::from_secs(20)));
    for (((name, pids), after), before) in groups.iter().zip(cpu_millis()).zip(before) {
        let mean = |of: &dyn Fn(i32) -> f64| pids.iter().map(|pid| of(*pid)).sum::<f64>() / pids.len() as f64;
        let count = |kind: &str| mean(&|pid| fs::read_dir(format!("/proc/{pid}/{kind}")).unwrap().count() as f64);
        println!(
            "  {name}: {:.2}% of a core, {:.1} MiB (PSS), {:.0} threads, {:.0} open files",
            (after - before) / waited * 100.0 / pids.len() as f64,
            mean(&proportional_mebibytes),
            count("task"),
            count("fd")
        );
    }
    let time_to_kill = millis(|| {
        let output = world.try_checkrein(&["kill", "--all"]);
        println!("  kill --all says: {}", (output.stdout + &output.stderr).trim());
        eventually(|| ensure(processes_with(script).is_empty(), "the end of every run"));
    });
    println!("  every run was dead after {time_to_kill:.0} ms");
    wait_until_nothing_runs(world);
}

/// Compares a run that does nothing with a Job that runs the same command in the same pod.
pub fn kubernetes_job(bench: &Bench) {
    if std::env::var_os("CHECKREIN_TEST_CLUSTER").is_none() {
        return println!("`job` is left out, because it must be run by .ci/try-cluster");
    }
    let world = &bench.world;
    let cluster = ClusterWorker::start(world, "");
    let mut pod = cluster.pod.clone();
    pod["spec"]["restartPolicy"] = json!("Never");
    pod["spec"]["containers"][0]["image"] = json!(IMAGE);
    pod["spec"]["containers"][0]["command"] = json!(["true"]);
    let file = world.root.join("job.json");
    let job =
        json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "bare" }, "spec": { "template": pod } });
    world.write(&file, job.to_string());
    let [own, bare] = medians(7, || {
        let own = bench.checkrein(&RUN_TRUE);
        cluster.wait_until_no_job_is_left();
        let bare = millis(|| {
            cluster.kubectl(&["create", "--filename", file.to_str().unwrap()]);
            cluster.kubectl(&["wait", "--for", "condition=complete", "job/bare"]);
        });
        cluster.kubectl(&["delete", "job/bare"]);
        cluster.wait_until_no_job_is_left();
        [own, bare]
    });
    compare("run --on -- true, on Kubernetes", own, ("a bare Job", bare), Target::MaxExtraMillis(2000.0));
}

fn wait_until_nothing_runs(world: &World) {
    eventually(|| ensure(world.json(&["list", "--state", "running"]) == json!([]), "every run to be stored"));
}

fn time_to_help(console: &mut Terminal) -> f64 {
    let [time] = medians(41, || {
        let time = millis(|| console.press("?").spin_until("Keys"));
        console.press(ESCAPE).see_gone("Keys");
        [time]
    });
    time
}

fn cpu_millis_of(pid: i32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let times = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
    times.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6).sum()
}

fn proportional_mebibytes(pid: i32) -> f64 {
    let table = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = table.lines().find(|line| line.starts_with("Pss:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}
