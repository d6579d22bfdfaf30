//! A made-up developer: a HOME, a git project in it, and a checkrein with a state of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Mutex;

use serde_json::Value;
use tempfile::TempDir;

use super::eventually;

/// A shell line that holds an agent at a gate until [`World::release`].
pub const HOLD: &str = "{ git push --no-such-flag >/dev/null 2>&1 || true; }";

pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    pub state: PathBuf,
    pub program: PathBuf,
    /// What the developer has exported since.
    exported: Mutex<BTreeMap<&'static str, String>>,
    _directory: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
    }
}

impl World {
    pub fn new(program: PathBuf) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let (home, project, state) = (root.join("home"), root.join("home/code/shop"), root.join("checkrein/state"));
        let world = Self { root, home, project, state, program, exported: Mutex::default(), _directory: directory };
        fs::create_dir(world.root.join("tmp")).unwrap();
        world.write(world.home.join(".gitconfig"), "[user]\nname = Test Developer\nemail = developer@example.test\n");
        world.write("notes.txt", "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight\nnine\nten\n");
        world.write("src/app.txt", "good\n");
        world.write(".gitignore", "/build\n*.local\n");
        world.shell("git init -q -b main && git add -A && git commit -q -m First");
        world
    }

    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let path = |path: PathBuf| path.display().to_string();
        let mut all = BTreeMap::from([
            ("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", self.home.display())),
            ("HOME", path(self.home.clone())),
            ("TMPDIR", path(self.root.join("tmp"))),
            ("CHECKREIN_HOME", path(self.root.join("checkrein"))),
            ("LANG", "C.UTF-8".into()),
            ("TERM", "xterm-256color".into()),
        ]);
        all.extend(self.exported.lock().unwrap().clone());
        all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// An empty value unsets it.
    pub fn export(&self, name: &'static str, value: &str) {
        self.exported.lock().unwrap().insert(name, value.into());
    }

    /// Adds to the end of `config.toml`.
    pub fn configure_more(&self, text: &str) {
        let before = fs::read_to_string(self.root.join("checkrein/config/config.toml")).unwrap_or_default();
        self.configure("config.toml", &format!("{before}\n{text}\n"));
    }

    #[track_caller]
    pub fn signal_runner(&self, id: &str, signal: rustix::process::Signal) {
        super::signal(self.latest_run(id)["runner_pid"].as_i64().unwrap() as i32, signal);
    }

    pub fn scheduler(&self) -> i32 {
        eventually(|| {
            super::processes_with(&format!("__scheduler\0{}", self.root.display()))
                .first()
                .map(|(pid, _)| *pid)
                .ok_or("a scheduler".into())
        })
    }

    /// Waits, with no command that could wake anything, until a file in the test's directory has `part` in it.
    #[track_caller]
    pub fn wait_for_file(&self, name: &str, part: &str) -> String {
        eventually(|| {
            let text = fs::read_to_string(self.root.join(name)).unwrap_or_default();
            if text.contains(part) { Ok(text) } else { Err(format!("{part:?} in {text:?}")) }
        })
    }

    /// Puts a script on the developer's PATH.
    pub fn install_script(&self, name: &str, text: &str) {
        // Not written by this process, whose other threads may fork while it is open, which makes it busy.
        let script = "mkdir -p ~/bin; printf %s \"$1\" > ~/bin/$0; chmod +x ~/bin/$0";
        assert_eq!(Self::finish(self.command("sh").args(["-ec", script, name, text])).code, 0);
    }

    /// The events of one kind in the task's latest run.
    pub fn events_of(&self, id: &str, kind: &str) -> Vec<Value> {
        self.events(id).into_iter().filter(|event| event["kind"] == kind).collect()
    }

    /// Waits until what the task waits for has `part` in it, and gives the task.
    #[track_caller]
    pub fn waits_for(&self, id: &str, part: &str) -> Value {
        eventually(|| {
            let task = self.json(&["show", id]);
            if super::text(&task["waiting_for"]).contains(part) {
                Ok(task)
            } else {
                Err(format!("{part:?} in {task:#}"))
            }
        })
    }

    /// Waits until checkrein says that it is doing `activity` for the task, and gives its latest run.
    #[track_caller]
    pub fn wait_for_activity(&self, id: &str, activity: &str) -> Value {
        eventually(|| {
            let shown = self.checkrein(&["show", id]);
            if shown.contains(activity) { Ok(self.latest_run(id)) } else { Err(format!("{activity:?} in {shown}")) }
        })
    }

    /// Looks through the state directory, which holds the files of live sandboxes too, and through every process's arguments.
    #[track_caller]
    pub fn assert_nowhere(&self, secret: &str) {
        assert_eq!(super::processes_with(secret), []);
        let mut pending = vec![self.state.clone()];
        while let Some(path) = pending.pop() {
            pending.extend(
                fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path())
                    .filter(|it| !it.is_symlink()),
            );
            let bytes = if path.is_file() { fs::read(&path).unwrap_or_default() } else { Vec::new() };
            let bytes = zstd::decode_all(&bytes[..]).unwrap_or(bytes);
            assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{} holds it", path.display());
        }
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.environment()).current_dir(&self.project).stdin(Stdio::null());
        command
    }

    pub fn finish(command: &mut Command) -> Ran {
        Ran::from(command.output().unwrap())
    }

    pub fn try_checkrein(&self, arguments: &[&str]) -> Ran {
        Self::finish(self.command(&self.program).args(arguments))
    }

    #[track_caller]
    pub fn checkrein(&self, arguments: &[&str]) -> String {
        let ran = self.try_checkrein(arguments);
        assert_eq!(ran.code, 0, "checkrein {arguments:?}: {ran:?}");
        ran.out
    }

    /// Gives the error.
    #[track_caller]
    pub fn refused(&self, code: i32, arguments: &[&str]) -> String {
        let ran = self.try_checkrein(arguments);
        assert_eq!(ran.code, code, "checkrein {arguments:?}: {ran:?}");
        ran.err
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.checkrein(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// What the developer types in the project. `$CHECKREIN` is the program.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let ran = Self::finish(self.command("sh").args(["-ec", script]).env("CHECKREIN", &self.program));
        assert_eq!(ran.code, 0, "{script}: {ran:?}");
        ran.out
    }

    /// The same, where `mounts` has first run in a mount namespace of the test's own. The user stays who they are.
    #[track_caller]
    pub fn shell_after_mounting(&self, mounts: &str, script: &str) -> String {
        let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let outer = format!("{mounts}\nexec unshare --user --map-user={user} --map-group={group} sh -ec \"$0\"");
        let mut command = self.command("unshare");
        let ran = Self::finish(
            command
                .args(["--user", "--map-root-user", "--mount", "sh", "-ec", &outer, script])
                .env("CHECKREIN", &self.program),
        );
        assert_eq!(ran.code, 0, "{script}: {ran:?}");
        ran.out
    }

    /// Has the proxy take each of `names` for the loopback address, so that no test needs a resolver.
    pub fn resolve_locally(&self, names: &[&str]) {
        let answers: String = names.iter().map(|name| format!("\"{name}\" = \"127.0.0.1\"\n")).collect();
        self.configure("config.toml", &format!("[network.resolve]\n{answers}"));
    }

    /// The subject of each gate that the task's latest run has opened.
    pub fn gates_opened(&self, id: &str) -> Vec<String> {
        let opened = self.events(id).into_iter().filter(|event| event["kind"] == "gate-opened");
        opened.map(|event| super::text(&event["subject"]).to_owned()).collect()
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    /// Makes the project a copy of one of the samples, with their roles.
    pub fn take_sample(&self, name: &str) {
        static SAMPLES: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/sample-tasks");
        fs::create_dir_all(self.root.join("samples")).unwrap();
        SAMPLES.extract(self.root.join("samples")).unwrap();
        self.shell(&format!(
            "git rm -rq .; cp -R {0}/samples/{name}/. .; git add -A; git commit -qm Sample
        mkdir -p $CHECKREIN_HOME/config; cp -R {0}/samples/roles $CHECKREIN_HOME/config/",
            self.root.display()
        ));
    }

    pub fn configure(&self, name: &str, text: &str) {
        self.write(self.root.join("checkrein/config").join(name), text);
    }

    /// Queues a task whose agent is a shell script.
    #[track_caller]
    pub fn add(&self, id: &str, flags: &[&str], script: &str) {
        self.checkrein(&[&["add", "--id", id], flags, &["--", "sh", "-c", script]].concat());
    }

    /// Queues a task file whose agent is a shell script.
    #[track_caller]
    pub fn add_file(&self, id: &str, rest: &str, script: &str) {
        let file = self.root.join(format!("{id}.toml"));
        self.write(&file, format!("command = {}\n{rest}\n", Value::from(script)));
        self.checkrein(&["add", file.to_str().unwrap()]);
    }

    /// Waits for the task, and gives its latest run.
    #[track_caller]
    pub fn wait(&self, id: &str) -> Value {
        let waited = self.try_checkrein(&["wait", id, "--timeout", "120s"]);
        assert!(waited.code < 2, "{waited:?}\n{}", self.checkrein(&["log", id]));
        self.latest_run(id)
    }

    #[track_caller]
    pub fn run(&self, id: &str, flags: &[&str], script: &str) -> Value {
        self.add(id, flags, script);
        self.wait(id)
    }

    /// Runs a script that must succeed in the sandbox, and gives what it printed.
    #[track_caller]
    pub fn inside(&self, id: &str, script: &str) -> String {
        self.inside_as("coder", id, script)
    }

    #[track_caller]
    pub fn inside_as(&self, role: &str, id: &str, script: &str) -> String {
        let run = self.run(id, &["--role", role], &format!("set -e\n{script}"));
        let log = self.checkrein(&["log", id]);
        assert_eq!(run["ending"], "done", "{run:#}\n{log}");
        log
    }

    pub fn latest_run(&self, id: &str) -> Value {
        self.json(&["show", id])["runs"].as_array().unwrap().last().cloned().unwrap_or_default()
    }

    pub fn state_of(&self, id: &str) -> Value {
        self.json(&["show", id])["state"].clone()
    }

    pub fn events(&self, id: &str) -> Vec<Value> {
        self.checkrein(&["events", id, "--json"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for the task's next open gate, and gives its id too.
    #[track_caller]
    pub fn gate(&self, task: &str) -> (String, Value) {
        eventually(|| {
            let gate = self.json(&["gates"]).as_array().unwrap().iter().find(|gate| gate["task"] == task).cloned();
            gate.map(|gate| (gate["id"].to_string(), gate)).ok_or_else(|| self.checkrein(&["show", task]))
        })
    }

    #[track_caller]
    pub fn release(&self, task: &str) {
        self.checkrein(&["approve", &self.gate(task).0]);
    }

    #[track_caller]
    pub fn wait_for_log(&self, id: &str, part: &str) {
        eventually(|| {
            Some(self.checkrein(&["log", id]))
                .filter(|log| log.contains(part))
                .ok_or(format!("{part:?} in the log of {id}"))
        });
    }

    /// One real run, copied in the store until there are `count`.
    pub fn with_history(&self, count: usize) {
        self.run("first", &["--check", "true", "--apply", "never"], "echo made > made");
        let copy = format!("BEGIN IMMEDIATE;
        CREATE TEMP TABLE n AS WITH RECURSIVE n(k) AS (SELECT 2 UNION ALL SELECT k + 1 FROM n WHERE k < {count}) SELECT k FROM n;
        INSERT INTO tasks SELECT k, project, 'copy-' || k, state, priority, added_at, contract, role, submitter, engine, retry, ticket, since, tries FROM tasks, n;
        INSERT INTO runs SELECT k, k, finished, ended + k, json_set(record, '$.task', k) FROM runs, n;
        INSERT INTO run_counters SELECT k, events, head, usage FROM run_counters, n;
        INSERT INTO blob_refs SELECT k, digest FROM blob_refs, n;
        INSERT INTO changes SELECT k, proposed, applied FROM changes, n;
        INSERT INTO events SELECT k, seq, at, body, hash, kind FROM events, n;
        COMMIT");
        eventually(|| {
            rusqlite::Connection::open(self.state.join("checkrein.db"))
                .and_then(|store| store.execute_batch(&copy))
                .map_err(|error| error.to_string())
        });
    }

    /// Returns checkrein's own log once every background process has exited, and removes it. A test that leaves a log fails.
    pub fn take_log(&self) -> String {
        let state = self.state.to_str().unwrap();
        eventually(|| super::processes_with(state).is_empty().then_some(()).ok_or("every process to exit".into()));
        let path = self.state.join("checkrein.log");
        let log = fs::read_to_string(&path).unwrap();
        fs::remove_file(path).unwrap();
        log
    }

    /// A number of seconds for `sleep` that only this test uses, so that its processes can be counted.
    pub fn marker(&self) -> String {
        let digits: String =
            self.root.file_name().unwrap().as_encoded_bytes().iter().map(|byte| format!("{byte:03}")).collect();
        format!("300.{digits}")
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.root.join("checkrein/config/config.toml"));
        for arguments in [&["kill", "--all"][..], &["shutdown"]] {
            let _ = self.command(&self.program).current_dir("/").args(arguments).output();
        }
        let state = self.state.display().to_string();
        if !std::thread::panicking() {
            eventually(|| super::processes_with(&state).is_empty().then_some(()).ok_or("every runner to leave".into()));
        }
        let complaints = fs::read_to_string(self.state.join("checkrein.log")).unwrap_or_default();
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.root).output();
        assert!(complaints.is_empty() || std::thread::panicking(), "a background process complained:\n{complaints}");
    }
}
