//! Tests what happens when a runner or the scheduler dies or hangs.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

as_root_and_as_user!(
    a_dead_runner_frees_its_claim_at_once_and_its_task_goes_on_from_the_partial_change,
    a_runner_that_hangs_in_mid_transaction_loses_its_lease,
    a_runner_whose_main_thread_is_stuck_loses_its_lease,
    a_healthy_run_keeps_its_lease_through_pauses_and_gates,
    runners_replace_a_scheduler_that_is_killed_or_hangs,
    kill_all_works_with_the_scheduler_dead_the_store_locked_and_the_disk_full,
);

fn a_dead_runner_frees_its_claim_at_once_and_its_task_goes_on_from_the_partial_change(world: &World) {
    world.write_config("config.toml", "[queue]\nlease = '1h'\nbackoff = '1h'");
    let marker = world.marker();
    let script = format!(
        "echo $CHECKREIN_RUN >> runs.txt; checkrein agent brief; [ $CHECKREIN_RUN = work.2 ] || {{ echo ready; sleep {marker}; }}"
    );
    world.add("work", &["--claim", "db:x"], &script);
    eventually(|| world.events_of("work", "file").pop().ok_or("its write to be recorded".into()));
    world.wait_for_log("work", "\nready");
    world.add("urgent", &["--claim", "db:x", "--priority", "1"], HOLD_AT_GATE);
    world.signal_runner("work", Signal::KILL);
    world.wait_for_gate("urgent");
    assert_eq!(processes_with(&marker), []);
    world.approve_next_gate("urgent");
    world.wait("work");
    assert_contains(world.checkrein(&["diff", "work"]), "+work.1\n+work.2\n");
    assert_contains(world.checkrein(&["log", "work"]), "The change of work.1 is already in your working tree");
    assert_contains(world.checkrein(&["diff", "work.1"]), "+work.1");
    assert_contains(world.checkrein(&["events", "work.1"]), "write runs.txt");
}

fn a_runner_that_hangs_in_mid_transaction_loses_its_lease(world: &World) {
    world.write_config("config.toml", "queue.lease = '3s'");
    let marker = world.marker();
    world.add("bystander", &[], &format!("{HOLD_AT_GATE}; touch fine"));
    let (gate, _) = world.wait_for_gate("bystander");
    world.add("work", &["--report", "required"], &format!("touch made; [ $CHECKREIN_RUN != work.1 ] || {{ sleep {marker} & echo ready; while :; do checkrein agent report done >/dev/null; done; }}; checkrein agent report gave-up --reason Second"));
    world.wait_for_log("work", "ready");
    let runner = world.latest_run("work")["runner_pid"].as_i64().unwrap() as i32;
    let store = rusqlite::Connection::open(world.state.join("checkrein.db")).unwrap();
    store.busy_timeout(Duration::from_millis(300)).unwrap();
    eventually(|| {
        signal(runner, Signal::STOP);
        store.execute_batch("BEGIN IMMEDIATE; COMMIT").map_or(Ok(()), |()| {
            signal(runner, Signal::CONT);
            Err("the runner to hold the store".into())
        })
    });

    world.checkrein(&["approve", &gate]);
    assert_eq!(world.wait("bystander")["id"], "bystander.1");
    assert_eq!(world.wait("work")["reason"], "Second");
    let first = &world.json(&["show", "work"])["runs"][0];
    assert_eq!(
        json!([first["ending"], first["reason"], first["verdict"]]),
        json!(["lost", "its runner hung, and its lease expired", null])
    );
    assert_eq!(processes_with(&marker), []);
    assert!(!processes_with("__runner").iter().any(|(pid, _)| *pid == runner));
}

fn a_runner_whose_main_thread_is_stuck_loses_its_lease(world: &World) {
    world.write_config("config.toml", "queue.lease = '3s'");
    world.add("work", &[], &format!("[ $CHECKREIN_RUN = work.2 ] || {{ {HOLD_AT_GATE}; {HOLD_AT_GATE}; }}"));
    world.wait_for_gate("work");
    // The runner reads the saved answers for each question. Reading a FIFO that nobody writes to blocks only that thread.
    let answers = world.state.with_file_name("config").join("answers.toml");
    world.shell(&format!("mkfifo {}", answers.display()));
    world.approve_next_gate("work");
    let _never_written = std::fs::File::options().write(true).open(&answers).unwrap();
    std::fs::remove_file(&answers).unwrap();

    assert_eq!(world.wait("work")["id"], "work.2");
    let first = &world.json(&["show", "work"])["runs"][0];
    assert_eq!(json!([first["ending"], first["reason"]]), json!(["lost", "its runner hung, and its lease expired"]));
}

fn a_healthy_run_keeps_its_lease_through_pauses_and_gates(world: &World) {
    world.write_config("config.toml", "queue.lease = '2s'");
    world.add("work", &[], HOLD_AT_GATE);
    world.wait_for_gate("work");
    world.checkrein(&["pause", "work"]);
    world.run("clock", &[], "sleep 5");
    world.checkrein(&["resume", "work"]);
    world.approve_next_gate("work");
    assert_eq!(world.wait("work")["id"], "work.1");
}

fn runners_replace_a_scheduler_that_is_killed_or_hangs(world: &World) {
    let server = Server::start(world.project.clone());
    world.write_config("roles/local.toml", &format!("network.ports = [{}]", server.port));
    world.write_config(
        "config.toml",
        &format!(
            "[queue]\nslots = 1\nlease = '2s'\n[notify]\ncommand = 'cat >> {}/notifications'",
            world.root.display()
        ),
    );
    let get = |path: &str| {
        format!(
            "python3 -c 'import urllib.request as u; u.urlopen(\"http://127.0.0.1:{}/{path}\")' 2>/dev/null",
            server.port
        )
    };
    for (round, fault) in [("kill", Signal::KILL), ("stop", Signal::STOP)] {
        world.add(round, &["--role", "local"], &format!("echo ready; until {}; do sleep 0.1; done", get(round)));
        world.add(
            &format!("after-{round}"),
            &["--role", "local"],
            &format!("{} || true", get(&format!("ran-after-{round}"))),
        );
        world.wait_for_log(round, "ready");
        signal(world.scheduler(), fault);
        // The test runs no command from here on, because any command would restart the scheduler.
        world.write(round, "");
        eventually(|| {
            let has_run = server.requests().concat().contains(&format!("ran-after-{round}"));
            ensure(has_run, format!("the queue to move after {round}"))
        });
        assert_eq!(
            json!([world.wait(round)["id"], world.wait(round)["ending"]]),
            json!([format!("{round}.1"), "done"])
        );
    }
    world.wait_for_file("notifications", r#""kind":"scheduler","task":null,"message":"the scheduler had died or hung"#);
}

fn kill_all_works_with_the_scheduler_dead_the_store_locked_and_the_disk_full(world: &World) {
    let marker = world.marker();
    let root = world.root.display();
    world.write(world.root.join("lock.py"), "import sqlite3, sys\nstore = sqlite3.connect(sys.argv[1])\nstore.execute('BEGIN IMMEDIATE')\nprint('locked', flush=True)\nopen(sys.argv[2]).read()");
    let script = format!(
        r#"export CHECKREIN_HOME={root}/small; state=$CHECKREIN_HOME/state
        trap '$CHECKREIN kill --all; $CHECKREIN shutdown' EXIT
        count() {{ grep -las "^$1" /proc/[0-9]*/cmdline | wc -l; }}
        soon() {{ for try in $(seq 1200); do eval "$1" && return; sleep 0.05; done; echo "never: $1"; exit 1; }}
        mkdir $CHECKREIN_HOME/config; printf '[queue]\nslots = 2\nfree_disk = "1MB"' > $CHECKREIN_HOME/config/config.toml
        for id in one two three; do $CHECKREIN add --id $id --attempts 3 -- sh -c 'touch made; exec sleep {marker}'; done
        soon '[ $(count sleep.{marker}) = 2 ]'
        scheduler=$(cat $state/scheduler.lock)
        mkfifo {root}/unlock; python3 {root}/lock.py $state/checkrein.db {root}/unlock > {root}/locked &
        soon 'grep -q locked {root}/locked'
        cat /dev/zero > $CHECKREIN_HOME/filler || true
        kill -KILL $scheduler
        $CHECKREIN kill --all
        echo "left $(count sleep.{marker})"
        rm $CHECKREIN_HOME/filler; : > {root}/unlock
        $CHECKREIN wait one two || true
        echo "back $(count sleep.{marker})"; $CHECKREIN list --json"#
    );
    let printed = world
        .shell_after_mounting(&format!("mkdir {root}/small; mount -t tmpfs -o size=32m none {root}/small"), &script);
    for part in ["killed 2 runs", "left 0", "back 0"] {
        assert_contains(&printed, part);
    }
    let listed = printed.lines().find(|line| line.starts_with('[')).unwrap();
    let tasks: Vec<Value> = serde_json::from_str(listed).unwrap();
    for (id, state) in [("one", "cancelled"), ("two", "cancelled"), ("three", "queued")] {
        assert_eq!(tasks.iter().find(|task| task["id"] == id).unwrap()["state"], state, "{id}");
    }
}
