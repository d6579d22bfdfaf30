//! Runs many tasks while the scheduler, runners and clients are killed at random and the disk fills.
//! `CHECKREIN_TEST_CASES` sets the number of tasks.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

as_root_and_as_user!(nothing_is_lost_done_twice_or_left_behind);

/// A world whose state is on a small file system. That file system is mounted only in the namespace of `holder`.
struct SmallDiskWorld {
    world: World,
    holder: NamespaceHolder,
}

/// The process that keeps the mount namespace alive.
struct NamespaceHolder(Child);

impl Drop for NamespaceHolder {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl SmallDiskWorld {
    fn new(outer: &World, megabytes: usize) -> Self {
        let world = World::new(outer.home.join("bin/checkrein"));
        let mount =
            format!("mkdir -p $S; mount -t tmpfs -o size={megabytes}m,mode=700 none $S; touch $S/mounted; read -r end");
        let mut command = outer.command("unshare");
        let holder = NamespaceHolder(
            command.args(["-Urm", "sh", "-ec", &mount]).env("S", &world.state).stdin(Stdio::piped()).spawn().unwrap(),
        );
        let enter = format!("nsenter -t {} -U -m --preserve-credentials env -C \"$PWD\"", holder.0.id());
        outer.install_script("checkrein", &format!("#!/bin/sh\nexec {enter} {} \"$@\"", outer.program.display()));
        let this = Self { world, holder };
        eventually(|| this.state("mounted").metadata().map_err(|error| error.to_string()));
        this
    }

    /// Returns the path by which the test reaches a file in the state directory.
    fn state(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/{name}", self.holder.0.id(), self.world.state.display()).into()
    }

    /// Fills the file system. If the filler cannot even be created, the file system is full already.
    fn fill(&self) {
        let Ok(mut filler) = fs::File::options().append(true).create(true).open(self.state("filler")) else { return };
        while filler.write_all(&vec![0; 1 << 20]).is_ok() {}
    }
}

fn nothing_is_lost_done_twice_or_left_behind(outer: &World) {
    let count: usize = std::env::var("CHECKREIN_TEST_CASES").map_or(36, |cases| cases.parse().unwrap());
    let small_disk = SmallDiskWorld::new(outer, 48 + count / 4);
    let world = &small_disk.world;
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[10; 32]);
    world.write_config("config.toml", "[queue]\nfree_disk = '1KiB'\nbackoff = '1ms'");
    let ledger = world.root.join("ledger");
    world.write_config("roles/own.toml", &format!("[actions.pay]\napproval = 'allow'\nrun = 'echo $CHECKREIN_REQUEST_ID >> {0}'\nconfirm = 'grep -qx $CHECKREIN_REQUEST_ID {0}'", ledger.display()));
    world.write(&ledger, "");
    assert_eq!(world.run("first", &[], "true")["ending"], "done");

    let mut clients = Vec::<(String, Child)>::new();
    let mut accepted = BTreeSet::new();
    let mut kills = 0;
    let mut next = 0;
    let mut step = 0;
    let has_more_queued_than = |max| {
        // `list` may fail while the disk is full, and then the queue counts as empty.
        let tasks: Vec<Value> =
            serde_json::from_str(&world.try_checkrein(&["list", "--json"]).stdout).unwrap_or_default();
        tasks.iter().filter(|task| task["state"] == "queued").count() > max
    };
    while next < count || !clients.is_empty() || has_more_queued_than(0) {
        step += 1;
        assert!(step < 100 * count, "the queue is stuck:\n{}", world.try_checkrein(&["list"]).stdout);
        if next < count && clients.len() < 3 && step % 25 < 23 && !has_more_queued_than(8) {
            let id = format!("t{next}");
            let script =
                ["true", "checkrein agent act pay; checkrein agent act pay", "echo once > $CHECKREIN_TASK"][next % 3];
            let mut add = world.command(&world.program);
            add.args([
                "add",
                "--id",
                &id,
                "--role",
                "own",
                "--attempts",
                "3",
                "--apply",
                "auto",
                "--check",
                "true",
                "--",
                "sh",
                "-c",
                script,
            ]);
            clients.push((id, add.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()));
            next += 1;
        }
        // The random pause decides at which moment the next kill happens.
        std::thread::sleep(Duration::from_millis(random.random_range(0..40)));
        let pids_of = |name: &str| {
            processes_with(&format!("{name}\0{}", world.root.display())).into_iter().map(|(pid, _)| pid).collect()
        };
        let victims: Vec<i32> = match random.random_range(0..10) {
            0 => pids_of("__scheduler"),
            1..=3 => pids_of("__runner"),
            4 => clients.iter().map(|(_, client)| client.id() as i32).collect(),
            _ => Vec::new(),
        };
        if let Some(pid) = victims.get(random.random_range(0..victims.len().max(1))) {
            kills += usize::from(kill_process(Pid::from_raw(*pid).unwrap(), Signal::KILL).is_ok());
        }
        match step % 25 {
            21 | 22 => small_disk.fill(),
            24 => fs::remove_file(small_disk.state("filler")).unwrap(),
            _ => {}
        }
        clients.retain_mut(|(id, client)| {
            let Some(status) = client.try_wait().unwrap() else { return true };
            if status.success() {
                accepted.insert(id.clone());
            }
            false
        });
    }
    // The filler exists only if the loop ended while the disk was full.
    let _ = fs::remove_file(small_disk.state("filler"));
    let waited = world.try_checkrein(&["wait", "--timeout", "120s"]);
    assert!(waited.code < 2, "{waited:?}");

    let tasks = world.json(&["list"]);
    let paid = fs::read_to_string(&ledger).unwrap();
    let tasks = tasks.as_array().unwrap();
    let mut done = 0;
    assert!(!accepted.is_empty(), "no task was accepted");
    assert!(accepted.iter().all(|id| tasks.iter().any(|task| task["id"] == **id)), "an accepted task is lost");
    assert_eq!(paid.lines().collect::<BTreeSet<_>>().len(), paid.lines().count(), "an action was done twice");
    for id in tasks.iter().map(|task| text(&task["id"])) {
        let task = world.json(&["show", id]);
        let runs = task["runs"].as_array().unwrap();
        let applied = runs.iter().filter(|run| run["stage"] == "confirmed").count();
        let written = fs::read_to_string(world.project.join(id)).ok();
        assert!(applied <= 1 && written.as_deref() == (applied == 1).then_some("once\n"), "{written:?} of {task:#}");
        for action in
            runs.iter().flat_map(|run| run["actions"].as_array().unwrap()).filter(|action| action["stage"] != "unknown")
        {
            assert_eq!(paid.contains(text(&action["request_id"])), action["stage"] == "confirmed", "{task:#}");
        }
        let last = runs.last().unwrap();
        match text(&task["state"]) {
            "done" => done += usize::from(id != "first"),
            "failed" | "review" | "unknown" => assert!(
                ["reason", "apply_refusal", "held_back"].iter().any(|why| last[why].is_string())
                    || task["needs_you"] == true,
                "{task:#}"
            ),
            _ => panic!("{task:#}"),
        }
    }
    println!("{count} tasks, {} stored, {done} done, {kills} kills, {} full disks", tasks.len() - 1, step / 25);
    assert!(kills > count / 10 && done > count / 2 && step >= 25, "{kills} kills, {done} done, {step} steps");

    world.checkrein(&["audit"]);
    world.checkrein(&["shutdown"]);
    world.wait_for_processes_to_exit();
    let mounts = fs::read_to_string(format!("/proc/{}/mountinfo", small_disk.holder.0.id())).unwrap();
    assert_eq!(mounts.matches(world.root.to_str().unwrap()).count(), 1, "{mounts}");
    fs::copy(small_disk.state("checkrein.db"), world.root.join("checkrein.db")).unwrap();
    let write_ahead_log = small_disk.state("checkrein.db-wal");
    if write_ahead_log.exists() {
        fs::copy(write_ahead_log, world.root.join("checkrein.db-wal")).unwrap();
    }
    let store = rusqlite::Connection::open(world.root.join("checkrein.db")).unwrap();
    let query = |sql: &str| store.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap();
    assert_eq!(
        (query("PRAGMA integrity_check"), query("SELECT count(*) || '' FROM tasks")),
        ("ok".into(), tasks.len().to_string())
    );
}
