//! Tests the limits on memory, processes, disk and CPUs. Each hog stops by itself, at a size that cannot hurt the
//! machine.

use crate::support::*;

/// A role with limits that a hog reaches quickly.
const SMALL_LIMITS: &str = "[limits]\nmemory = '64MiB'\nprocesses = 40\ndisk = '20MB'";

fn each_hog_ends_over_budget_while_a_run_beside_it_finishes(world: &World) {
    world.write_config("roles/small.toml", SMALL_LIMITS);
    world.write_config("config.toml", "[queue]\nslots = 10");
    let marker = world.marker();
    let hog =
        |megabytes: u32| format!("python3 -c \"import time; held = b'x' * {megabytes} * 2**20; time.sleep({marker})\"");
    let hogs = [
        ("memory", hog(200), "limits.memory, 64 MiB"),
        ("memory-in-parts", format!("for n in 1 2 3 4; do {} & done; wait", hog(30)), "limits.memory, 64 MiB"),
        (
            "shared-memory",
            format!("head -c 200M /dev/zero | split -b 10M - /dev/shm/; sleep {marker}"),
            "limits.memory, 64 MiB",
        ),
        ("forks", format!("for n in $(seq 200); do sleep {marker} & done"), "limits.processes, 40"),
        ("disk", format!("head -c 100M /dev/zero > a.local; sleep {marker}"), "limits.disk, 20 MB"),
        ("disk-and-gone", "head -c 100M /dev/zero | split -b 1M - /tmp/".into(), "limits.disk, 20 MB"),
    ];
    world.add(
        "neighbour",
        &["--role", "small", "--check", "test -s done.txt"],
        &format!("{HOLD_AT_GATE}; seq 1000 > done.txt"),
    );
    world.wait_for_gate("neighbour");
    for (id, hog, _) in &hogs {
        world.add(id, &["--role", "small"], hog);
    }
    for (id, _, limit) in hogs {
        let run = world.wait(id);
        assert_eq!(
            (text(&run["ending"]), text(&run["reason"]), world.state_of(id)),
            ("over-budget", &*format!("it went over {limit}"), json!("failed")),
            "{id}"
        );
        assert!(["cgroup", "watchdog"].contains(&text(&run["limited_by"])));
    }
    assert_eq!(processes_with(&marker), []);
    world.approve_next_gate("neighbour");
    assert_eq!(world.wait("neighbour")["verdict"], "verified");
}

fn memory_that_forks_share_counts_once(world: &World) {
    world.write_config("roles/small.toml", SMALL_LIMITS);
    world.write("forks.py", "import os, time\nheld = b'x' * 30 * 2**20\nfor _ in range(5):\n    if os.fork() == 0:\n        break\ntime.sleep(0.7)");
    assert_eq!(world.run("sharing", &["--role", "small"], "python3 forks.py")["ending"], "done");
}

fn a_check_that_passes_a_limit_fails_and_the_next_one_runs(world: &World) {
    world.write_config("roles/small.toml", SMALL_LIMITS);
    let run = world.run(
        "checked",
        &["--role", "small", "--check", "for n in $(seq 60); do sleep 100 & done; wait", "--check", "true"],
        "true",
    );
    assert_contains(text(&run["reason"]), "went over limits.processes, 40");
    assert_eq!((text(&run["verdict"]), &run["checks"][1]["passed"]), ("rejected", &json!(true)));
}

fn a_file_that_jumps_past_the_disk_limit_is_explained(world: &World) {
    world.write_config("roles/small.toml", SMALL_LIMITS);
    let run = world.run("sparse", &["--role", "small"], "exec truncate -s 200M a.local");
    assert_contains(text(&run["reason"]), "a file far larger than limits.disk");
}

fn a_task_gets_only_the_cpus_that_its_role_gives(world: &World) {
    world.write_config("roles/slow.toml", "[limits]\ncpus = 1");
    assert_eq!(
        (world.run_in_sandbox_as("slow", "one", "nproc"), world.run_in_sandbox("all", "nproc")),
        ("1\n".into(), world.shell("nproc"))
    );
}

as_root_and_as_user!(
    each_hog_ends_over_budget_while_a_run_beside_it_finishes,
    memory_that_forks_share_counts_once,
    a_check_that_passes_a_limit_fails_and_the_next_one_runs,
    a_file_that_jumps_past_the_disk_limit_is_explained,
    a_task_gets_only_the_cpus_that_its_role_gives,
);
