//! Runs many tasks, here and on a worker, and lands, syncs and verifies them. Meanwhile the scheduler, runners, clients
//! and the worker's processes are killed at random, and the disk fills. `CHECKREIN_TEST_CASES` sets the number of tasks.

mod small_disk;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, Signal, kill_process};
use small_disk::SmallDiskWorld;

use crate::support::worker::FakeWorker;
use crate::support::*;

as_root_and_as_user!(nothing_is_lost_done_twice_or_left_behind);

/// The tasks are spread over projects, so that neither a project nor its list of tasks grows with the test.
const TASKS_PER_PROJECT: usize = 60;

const WRITE: &str = "echo once > $CHECKREIN_TASK";
const WAIT_FOR_SYNC: &str = "for try in $(seq 10); do test -e mine-$CHECKREIN_TASK || sleep 0.1; done";

/// A command of the user's that is still running.
struct Client {
    verb: &'static str,
    task: String,
    process: Child,
}

struct Chaos<'a> {
    world: &'a World,
    random: TestRng,
    clients: Vec<Client>,
    /// The tasks for which each kind of command has succeeded.
    succeeded: BTreeMap<&'static str, BTreeSet<String>>,
    /// The files that the user has written for a sync to carry.
    users_files: BTreeSet<PathBuf>,
    kills: usize,
}

fn nothing_is_lost_done_twice_or_left_behind(outer: &World) {
    let count: usize = std::env::var("CHECKREIN_TEST_CASES").map_or(48, |cases| cases.parse().unwrap());
    let small_disk = SmallDiskWorld::new(outer, 64 + count / 4);
    let world = &small_disk.world;
    world.write_config("config.toml", "[queue]\nfree_disk = '1KiB'\nbackoff = '1ms'\nlease = '10s'");
    let worker = FakeWorker::start(world, "slots = 2\nabandon_after = '1s'");
    world.shell(&format!("ln -sf {} ~/../worker/bin/checkrein", outer.program.display()));
    let ledger = world.root.join("ledger");
    let action = format!(
        "run = 'echo $CHECKREIN_REQUEST_ID >> {0}'\nconfirm = 'grep -qx $CHECKREIN_REQUEST_ID {0}'",
        ledger.display()
    );
    world.write_config("roles/own.toml", &format!("[actions.pay]\napproval = 'allow'\n{action}"));
    world.write(&ledger, "");
    assert_eq!(world.run("first", &["--on", "box"], "true")["ending"], "done");

    let mut chaos = Chaos {
        world,
        random: TestRng::from_seed(RngAlgorithm::ChaCha, &[10; 32]),
        clients: Vec::new(),
        succeeded: BTreeMap::new(),
        users_files: BTreeSet::new(),
        kills: 0,
    };
    let mut full_disks = 0;
    let mut step = 0;
    let mut projects = Vec::new();
    for first in (0..count).step_by(TASKS_PER_PROJECT) {
        let project = world.project.with_file_name(format!("shop-{first}"));
        world.shell(&format!("cp -a . {}", project.display()));
        let mut numbers = (first..count.min(first + TASKS_PER_PROJECT)).peekable();
        let deadline = step + 100 * TASKS_PER_PROJECT;
        loop {
            step += 1;
            let tasks = list(world, &project);
            let queued = tasks.iter().filter(|task| task["state"] == "queued").count();
            if numbers.peek().is_none() && queued == 0 && !tasks.is_empty() {
                break;
            }
            assert!(step < deadline, "the queue is stuck: {:#}", Value::from(tasks));
            if chaos.running("add") < 3
                && step % 25 < 23
                && queued <= 8
                && let Some(number) = numbers.next()
            {
                chaos.add(&project, number);
            }
            chaos.operate(&project, &tasks);
            chaos.kill_something();
            match step % 25 {
                21 | 22 => small_disk.fill(),
                24 => {
                    small_disk.free();
                    full_disks += 1;
                }
                _ => {}
            }
            chaos.collect_clients();
        }
        projects.push(project);
    }
    small_disk.free();
    eventually(|| {
        chaos.collect_clients();
        ensure(chaos.clients.is_empty(), "the last commands to end")
    });
    let waited = world.try_checkrein(&["wait", "--timeout", "120s"]);
    assert!(waited.code < 2, "{waited:?}");

    let paid = fs::read_to_string(&ledger).unwrap();
    assert_eq!(paid.lines().collect::<BTreeSet<_>>().len(), paid.lines().count(), "an action was done twice");
    let mut stored = BTreeSet::new();
    let mut done = 0;
    let mut done_on_worker = 0;
    for project in &projects {
        // With nothing in its way, the merge queue takes every verified change that is left.
        world.try_checkrein(&["-C", project.to_str().unwrap(), "land", "--all"]);
        for listed in list(world, project) {
            let task = world.json(&["-C", project.to_str().unwrap(), "show", text(&listed["id"])]);
            assert_task_is_consistent(&task, project, &paid);
            stored.insert(text(&task["id"]).to_owned());
            done += usize::from(task["state"] == "done");
            done_on_worker += usize::from(task["state"] == "done" && task["runs"][0]["worker"] == "box");
        }
        let hidden = world.shell(&format!("find {} -name '.checkrein-*'", project.display()));
        assert_eq!(hidden, "", "an apply has left temporary files");
    }
    assert!(chaos.succeeded["add"].is_subset(&stored), "an accepted task is lost");
    assert!(chaos.users_files.iter().all(|file| world.read(file) == "mine\n"), "a file of the user's has changed");
    let commands: BTreeMap<_, _> = chaos.succeeded.iter().map(|(verb, tasks)| (verb, tasks.len())).collect();
    let kills = chaos.kills;
    let summary = format!(
        "{count} tasks, {} stored, {done} done ({done_on_worker} on the worker), {kills} kills, {full_disks} full disks, \
         commands that succeeded: {commands:?}",
        stored.len()
    );
    println!("{summary}");
    assert!(kills > count / 10 && done > count / 2 && done_on_worker > 0 && full_disks > 0, "{summary}");
    // A short test has too few chances for each command to get through.
    assert!(count < 200 || commands.len() == 4, "{summary}");

    world.checkrein(&["audit"]);
    // A worker removes the files of a daemon that was killed a while ago when its next run starts.
    eventually(|| ensure(worker.daemons().is_empty(), "the worker's daemons to end"));
    world.shell("find ~/../worker/.cache/checkrein/state/sessions -maxdepth 1 -exec touch -d '1 hour ago' {} +");
    assert_eq!(world.run("last", &["--on", "box"], "true")["ending"], "done");
    world.checkrein(&["shutdown"]);
    world.wait_for_processes_to_exit();
    worker.wait_until_idle();
    small_disk.assert_clean(stored.len() + 2);
}

/// Returns the tasks of `project`. `list` may fail while the disk is full, and then there are none.
fn list(world: &World, project: &Path) -> Vec<Value> {
    let listed = world.try_checkrein(&["-C", project.to_str().unwrap(), "list", "--json"]);
    serde_json::from_str(&listed.stdout).unwrap_or_default()
}

/// Asserts that the project and the ledger show just what the task's record says, and that a failure has a reason.
fn assert_task_is_consistent(task: &Value, project: &Path, paid: &str) {
    let runs = task["runs"].as_array().unwrap();
    let applied = runs.iter().filter(|run| run["stage"] == "confirmed").count();
    let written = fs::read_to_string(project.join(text(&task["id"]))).ok();
    assert!(applied <= 1 && written.as_deref() == (applied == 1).then_some("once\n"), "{written:?} of {task:#}");
    for run in runs {
        assert!(run["files"].as_array().unwrap().len() <= 1, "a synced file counts as the agent's: {task:#}");
        for action in run["actions"].as_array().unwrap().iter().filter(|action| action["stage"] != "unknown") {
            assert_eq!(paid.contains(text(&action["request_id"])), action["stage"] == "confirmed", "{task:#}");
        }
    }
    let last = runs.last().unwrap();
    let has_reason = ["reason", "apply_refusal", "held_back"].iter().any(|why| last[why].is_string());
    match text(&task["state"]) {
        "done" => {}
        "failed" | "review" | "unknown" => assert!(has_reason || task["needs_you"] == true, "{task:#}"),
        _ => panic!("{task:#}"),
    }
}

impl Chaos<'_> {
    fn add(&mut self, project: &Path, number: usize) {
        let (kind, flags, script) = match number % 6 {
            0 => ("plain", "--apply auto", "true".into()),
            1 => ("act", "--apply auto", "checkrein agent act pay; checkrein agent act pay".into()),
            2 => ("auto", "--apply auto", WRITE.into()),
            3 => ("land", "--apply ask", WRITE.into()),
            4 => ("remote", "--apply auto --on box", WRITE.into()),
            _ => ("sync", "--apply ask", format!("{WRITE} && {WAIT_FOR_SYNC}")),
        };
        let id = format!("{kind}-{number}");
        let flags = format!("--id {id} --role own --attempts 3 --check true {flags} -- sh -c");
        self.start("add", project, &id, flags.split(' ').chain([script.as_str()]));
    }

    /// Syncs the tasks that wait for that, and now and then verifies or lands a change that is in review.
    fn operate(&mut self, project: &Path, tasks: &[Value]) {
        let with_state = |state: &str| -> Vec<&str> {
            tasks.iter().filter(|task| task["state"] == state).map(|task| text(&task["id"])).collect()
        };
        for id in with_state("running").into_iter().filter(|id| id.starts_with("sync")) {
            let is_synced = self.succeeded.get("sync").is_some_and(|synced| synced.contains(id));
            if !is_synced && self.running("sync") == 0 {
                let file = project.join(format!("mine-{id}"));
                if self.users_files.insert(file.clone()) {
                    self.world.write(file, "mine\n");
                }
                self.start("sync", project, id, [id]);
            }
        }
        let in_review = with_state("review");
        let Some(&id) = in_review.get(self.random.random_range(0..in_review.len().max(1))) else { return };
        match self.random.random_range(0..10) {
            0 | 1 if self.running("verify") == 0 => self.start("verify", project, id, [id]),
            2 | 3 if self.running("land") == 0 => self.start("land", project, id, ["--all"]),
            _ => {}
        }
    }

    fn start<'a>(
        &mut self,
        verb: &'static str,
        project: &Path,
        task: &str,
        arguments: impl IntoIterator<Item = &'a str>,
    ) {
        let mut command = self.world.command(&self.world.program);
        command.current_dir(project).arg(verb).args(arguments).stdout(Stdio::null()).stderr(Stdio::null());
        self.clients.push(Client { verb, task: task.into(), process: command.spawn().unwrap() });
    }

    fn running(&self, verb: &str) -> usize {
        self.clients.iter().filter(|client| client.verb == verb).count()
    }

    fn kill_something(&mut self) {
        // The random pause decides at which moment the kill happens.
        std::thread::sleep(Duration::from_millis(self.random.random_range(0..40)));
        let root = self.world.root.display();
        let pids_of = |words: String| processes_with(&words).into_iter().map(|(pid, _)| pid).collect();
        let victims: Vec<i32> = match self.random.random_range(0..20) {
            0 | 1 => pids_of(format!("__scheduler\0{root}")),
            2..=6 => pids_of(format!("__runner\0{root}")),
            7 | 8 => self.clients.iter().map(|client| client.process.id() as i32).collect(),
            9 => pids_of(format!("__worker\0serve\0{root}")),
            10 => pids_of(format!("{root}/home/bin/ssh")),
            _ => Vec::new(),
        };
        if let Some(pid) = victims.get(self.random.random_range(0..victims.len().max(1))) {
            self.kills += usize::from(kill_process(Pid::from_raw(*pid).unwrap(), Signal::KILL).is_ok());
        }
    }

    fn collect_clients(&mut self) {
        self.clients.retain_mut(|client| {
            let Some(status) = client.process.try_wait().unwrap() else { return true };
            assert_ne!(status.code(), Some(101), "`{}` has panicked for {}", client.verb, client.task);
            if status.success() {
                self.succeeded.entry(client.verb).or_default().insert(client.task.clone());
            }
            false
        });
    }
}
