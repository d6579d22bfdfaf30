//! The isolated environment of one test: a temporary HOME, a git project in it, and checkrein's config and state.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Mutex;

use serde_json::Value;
use tempfile::TempDir;

use super::{ensure, eventually};

/// A shell line that blocks an agent at a gate until the test calls [`World::approve_next_gate`].
pub const HOLD_AT_GATE: &str = "{ git push --no-such-flag >/dev/null 2>&1 || true; }";

/// A made-up user's files, with methods that run checkrein as that user. Dropping it ends the test's processes, and
/// fails the test if a background process wrote to checkrein's log.
pub struct World {
    /// The temporary directory that holds everything else.
    pub root: PathBuf,
    pub home: PathBuf,
    /// The git project, `~/code/shop`. Commands run in it, and relative paths start from it.
    pub project: PathBuf,
    /// checkrein's state directory.
    pub state: PathBuf,
    /// The checkrein binary under test.
    pub program: PathBuf,
    /// The environment variables that the test has set with [`World::export`].
    exported: Mutex<BTreeMap<&'static str, String>>,
    _directory: TempDir,
}

/// The exit code and the output of a finished command. The code is -1 if a signal ended the command.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl World {
    /// Creates the directories, and a project with one commit of `notes.txt`, `src/app.txt` and `.gitignore`.
    pub fn new(program: PathBuf) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let home = root.join("home");
        let project = root.join("home/code/shop");
        let state = root.join("checkrein/state");
        let world = Self { root, home, project, state, program, exported: Mutex::default(), _directory: directory };
        fs::create_dir(world.root.join("tmp")).unwrap();
        world.write(world.home.join(".gitconfig"), "[user]\nname = Test Developer\nemail = developer@example.test\n");
        world.write("notes.txt", "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight\nnine\nten\n");
        world.write("src/app.txt", "good\n");
        world.write(".gitignore", "/build\n*.local\n");
        world.shell("git init -q -b main && git add -A && git commit -q -m First");
        world
    }

    /// Returns the whole environment of the user's commands. Nothing is inherited from the test's process.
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

    /// Sets an environment variable for all later commands. An empty value unsets the variable.
    pub fn export(&self, name: &'static str, value: &str) {
        self.exported.lock().unwrap().insert(name, value.into());
    }

    /// Appends `text` to `config.toml`.
    pub fn append_config(&self, text: &str) {
        let before = fs::read_to_string(self.root.join("checkrein/config/config.toml")).unwrap_or_default();
        self.write_config("config.toml", &format!("{before}\n{text}\n"));
    }

    /// Sends a signal to the runner of the task's latest run.
    #[track_caller]
    pub fn signal_runner(&self, id: &str, signal: rustix::process::Signal) {
        super::signal(self.latest_run(id)["runner_pid"].as_i64().unwrap() as i32, signal);
    }

    /// Waits until the scheduler is running, and returns its pid.
    pub fn scheduler(&self) -> i32 {
        eventually(|| {
            super::processes_with(&format!("__scheduler\0{}", self.root.display()))
                .first()
                .map(|(pid, _)| *pid)
                .ok_or("a scheduler".into())
        })
    }

    /// Waits until the file `name` below `root` contains `part`, and returns its text. This runs no checkrein command,
    /// so it cannot wake the scheduler.
    #[track_caller]
    pub fn wait_for_file(&self, name: &str, part: &str) -> String {
        eventually(|| {
            let text = fs::read_to_string(self.root.join(name)).unwrap_or_default();
            if text.contains(part) { Ok(text) } else { Err(format!("{part:?} in {text:?}")) }
        })
    }

    /// Installs an executable script in `~/bin`, which is on the user's PATH.
    pub fn install_script(&self, name: &str, text: &str) {
        // A child process writes the file. If another thread forked while this process had the file open, running the
        // script would fail with ETXTBSY.
        let script = "mkdir -p ~/bin; printf %s \"$1\" > ~/bin/$0; chmod +x ~/bin/$0";
        assert_eq!(Self::output_of(self.command("sh").args(["-ec", script, name, text])).code, 0);
    }

    /// Returns the events of one kind in the task's latest run.
    pub fn events_of(&self, id: &str, kind: &str) -> Vec<Value> {
        self.events(id).into_iter().filter(|event| event["kind"] == kind).collect()
    }

    /// Waits until the task's `waiting_for` field contains `part`, and returns the task.
    #[track_caller]
    pub fn wait_until_waiting_for(&self, id: &str, part: &str) -> Value {
        eventually(|| {
            let task = self.json(&["show", id]);
            if super::text(&task["waiting_for"]).contains(part) {
                Ok(task)
            } else {
                Err(format!("{part:?} in {task:#}"))
            }
        })
    }

    /// Waits until `checkrein show` names `activity` for the task, and returns the task's latest run.
    #[track_caller]
    pub fn wait_for_activity(&self, id: &str, activity: &str) -> Value {
        eventually(|| {
            let shown = self.checkrein(&["show", id]);
            if shown.contains(activity) { Ok(self.latest_run(id)) } else { Err(format!("{activity:?} in {shown}")) }
        })
    }

    /// Asserts that `secret` is in no process's arguments and in no file of the state directory. That directory also
    /// holds the files of live sandboxes.
    #[track_caller]
    pub fn assert_secret_absent(&self, secret: &str) {
        assert_eq!(super::processes_with(secret), []);
        assert!(self.state.is_dir(), "there is no state directory to search");
        let mut pending = vec![self.state.clone()];
        while let Some(path) = pending.pop() {
            pending.extend(
                fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path())
                    .filter(|child| !child.is_symlink()),
            );
            let bytes = if path.is_file() { fs::read(&path).unwrap_or_default() } else { Vec::new() };
            let bytes = zstd::decode_all(&bytes[..]).unwrap_or(bytes);
            assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{} contains the secret", path.display());
        }
    }

    /// Returns a command that runs in the project with the user's environment.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.environment()).current_dir(&self.project).stdin(Stdio::null());
        command
    }

    /// Runs a command to its end, and returns its exit code and output.
    pub fn output_of(command: &mut Command) -> CommandOutput {
        CommandOutput::from(command.output().unwrap())
    }

    /// Runs checkrein, which may fail.
    pub fn try_checkrein(&self, arguments: &[&str]) -> CommandOutput {
        Self::output_of(self.command(&self.program).args(arguments))
    }

    /// Runs checkrein, which must succeed, and returns its standard output.
    #[track_caller]
    pub fn checkrein(&self, arguments: &[&str]) -> String {
        let output = self.try_checkrein(arguments);
        assert_eq!(output.code, 0, "checkrein {arguments:?}: {output:?}");
        output.stdout
    }

    /// Runs checkrein, which must exit with `code`, and returns its standard error.
    #[track_caller]
    pub fn expect_failure(&self, code: i32, arguments: &[&str]) -> String {
        let output = self.try_checkrein(arguments);
        assert_eq!(output.code, code, "checkrein {arguments:?}: {output:?}");
        output.stderr
    }

    /// Runs checkrein with `--json`, and parses its output. The command must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.checkrein(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// Runs a script with `sh -e` in the project, outside any sandbox, and returns its standard output. The script must
    /// succeed. `$CHECKREIN` names the binary under test.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = Self::output_of(self.command("sh").args(["-ec", script]).env("CHECKREIN", &self.program));
        assert_eq!(output.code, 0, "{script}: {output:?}");
        output.stdout
    }

    /// Runs `mounts` in a new mount namespace, and then runs `script` there as [`World::shell`] does, with the same
    /// uid.
    #[track_caller]
    pub fn shell_after_mounting(&self, mounts: &str, script: &str) -> String {
        let user = rustix::process::geteuid().as_raw();
        let group = rustix::process::getegid().as_raw();
        let outer = format!("{mounts}\nexec unshare --user --map-user={user} --map-group={group} sh -ec \"$0\"");
        let mut command = self.command("unshare");
        let output = Self::output_of(
            command
                .args(["--user", "--map-root-user", "--mount", "sh", "-ec", &outer, script])
                .env("CHECKREIN", &self.program),
        );
        assert_eq!(output.code, 0, "{script}: {output:?}");
        output.stdout
    }

    /// Replaces `config.toml` so that the proxy resolves each of `names` to the loopback address, without DNS.
    pub fn resolve_locally(&self, names: &[&str]) {
        let answers: String = names.iter().map(|name| format!("\"{name}\" = \"127.0.0.1\"\n")).collect();
        self.write_config("config.toml", &format!("[network.resolve]\n{answers}"));
    }

    /// Returns the subject of each gate that the task's latest run has opened.
    pub fn gates_opened(&self, id: &str) -> Vec<String> {
        let opened = self.events(id).into_iter().filter(|event| event["kind"] == "gate-opened");
        opened.map(|event| super::text(&event["subject"]).to_owned()).collect()
    }

    /// Writes a file, and creates its parent directories. A relative path starts from the project.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Reads a text file. A relative path starts from the project.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    /// Replaces the project's files with a sample from `sample-tasks/`, and installs the samples' roles.
    pub fn load_sample(&self, name: &str) {
        static SAMPLES: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/sample-tasks");
        fs::create_dir_all(self.root.join("samples")).unwrap();
        SAMPLES.extract(self.root.join("samples")).unwrap();
        self.shell(&format!(
            "git rm -rq .; cp -R {0}/samples/{name}/. .; git add -A; git commit -qm Sample
        mkdir -p $CHECKREIN_HOME/config; cp -R {0}/samples/roles $CHECKREIN_HOME/config/",
            self.root.display()
        ));
    }

    /// Writes the file `name` in checkrein's config directory.
    pub fn write_config(&self, name: &str, text: &str) {
        self.write(self.root.join("checkrein/config").join(name), text);
    }

    /// Queues a task whose agent is a shell script.
    #[track_caller]
    pub fn add(&self, id: &str, flags: &[&str], script: &str) {
        self.checkrein(&[&["add", "--id", id], flags, &["--", "sh", "-c", script]].concat());
    }

    /// Queues a task file whose agent is a shell script. `settings` is the rest of the file, in TOML.
    #[track_caller]
    pub fn add_file(&self, id: &str, settings: &str, script: &str) {
        let file = self.root.join(format!("{id}.toml"));
        self.write(&file, format!("command = {}\n{settings}\n", Value::from(script)));
        self.checkrein(&["add", file.to_str().unwrap()]);
    }

    /// Waits until the task has finished, whether or not it failed, and returns its latest run.
    #[track_caller]
    pub fn wait(&self, id: &str) -> Value {
        let waited = self.try_checkrein(&["wait", id, "--timeout", "120s"]);
        assert!(waited.code < 2, "{waited:?}\n{}", self.checkrein(&["log", id]));
        self.latest_run(id)
    }

    /// Queues a task whose agent is a shell script, waits for it, and returns its latest run.
    #[track_caller]
    pub fn run(&self, id: &str, flags: &[&str], script: &str) -> Value {
        self.add(id, flags, script);
        self.wait(id)
    }

    /// Runs a script as a task with the role `coder`, and returns what it printed. The script must succeed.
    #[track_caller]
    pub fn run_in_sandbox(&self, id: &str, script: &str) -> String {
        self.run_in_sandbox_as("coder", id, script)
    }

    /// Does the same as [`World::run_in_sandbox`], with another role.
    #[track_caller]
    pub fn run_in_sandbox_as(&self, role: &str, id: &str, script: &str) -> String {
        let run = self.run(id, &["--role", role], &format!("set -e\n{script}"));
        let log = self.checkrein(&["log", id]);
        assert_eq!(run["ending"], "done", "{run:#}\n{log}");
        log
    }

    /// Returns the task's latest run, or null if it has none.
    pub fn latest_run(&self, id: &str) -> Value {
        self.json(&["show", id])["runs"].as_array().unwrap().last().cloned().unwrap_or_default()
    }

    /// Returns the task's state, such as `"queued"` or `"review"`.
    pub fn state_of(&self, id: &str) -> Value {
        self.json(&["show", id])["state"].clone()
    }

    /// Returns the events of the task's latest run.
    pub fn events(&self, id: &str) -> Vec<Value> {
        self.checkrein(&["events", id, "--json"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits until the task has an open gate, and returns the gate's id and the gate.
    #[track_caller]
    pub fn wait_for_gate(&self, task: &str) -> (String, Value) {
        eventually(|| {
            let gate = self.json(&["gates"]).as_array().unwrap().iter().find(|gate| gate["task"] == task).cloned();
            gate.map(|gate| (gate["id"].to_string(), gate)).ok_or_else(|| self.checkrein(&["show", task]))
        })
    }

    /// Waits until the task has an open gate, and approves that gate once.
    #[track_caller]
    pub fn approve_next_gate(&self, task: &str) {
        self.checkrein(&["approve", &self.wait_for_gate(task).0]);
    }

    /// Waits until the task has printed `part` on its terminal.
    #[track_caller]
    pub fn wait_for_log(&self, id: &str, part: &str) {
        eventually(|| {
            let log = self.checkrein(&["log", id]);
            if log.contains(part) { Ok(()) } else { Err(format!("{part:?} in the log of {id}")) }
        });
    }

    /// Runs one real task, and copies its rows until the store holds `count` finished tasks.
    pub fn fill_history(&self, count: usize) {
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

    /// Waits until the scheduler and every runner have exited.
    #[track_caller]
    pub fn wait_for_processes_to_exit(&self) {
        let state = self.state.to_str().unwrap();
        eventually(|| ensure(super::processes_with(state).is_empty(), "every background process to exit"));
    }

    /// Returns checkrein's own log once every background process has exited, and removes it. A test that leaves a log fails.
    pub fn take_log(&self) -> String {
        self.wait_for_processes_to_exit();
        let path = self.state.join("checkrein.log");
        let log = fs::read_to_string(&path).unwrap();
        fs::remove_file(path).unwrap();
        log
    }

    /// Returns a number of seconds for `sleep` that is unique to this test, so that the test can find its own
    /// processes.
    pub fn marker(&self) -> String {
        let digits: String =
            self.root.file_name().unwrap().as_encoded_bytes().iter().map(|byte| format!("{byte:03}")).collect();
        format!("300.{digits}")
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // The test may have left a broken config. Cleanup ignores errors, because the test may have failed at any
        // point.
        let _ = fs::remove_file(self.root.join("checkrein/config/config.toml"));
        for arguments in [&["kill", "--all"][..], &["shutdown"]] {
            let _ = self.command(&self.program).current_dir("/").args(arguments).output();
        }
        if !std::thread::panicking() {
            self.wait_for_processes_to_exit();
        }
        let log = fs::read_to_string(self.state.join("checkrein.log")).unwrap_or_default();
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.root).output();
        assert!(log.is_empty() || std::thread::panicking(), "a background process wrote to the log:\n{log}");
    }
}
