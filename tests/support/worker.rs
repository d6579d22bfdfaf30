//! Workers for tests, each named `box`: one behind a stand-in for ssh that can be cut, and one behind a real sshd.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::*;

/// The uid of the user behind the real sshd. It has no entry in the machine's /etc/passwd.
const WORKER_ID: u32 = 61_235;

/// A worker whose user has the directory `home`. `fake_ssh.py` explains how its connections are steered.
pub struct FakeWorker {
    pub home: PathBuf,
}

impl FakeWorker {
    /// `settings` is the rest of the worker's table, and may be followed by other tables.
    pub fn start(world: &World, settings: &str) -> Self {
        let home = world.root.join("worker");
        world.install_script("ssh", include_str!("fake_ssh.py"));
        world.write(home.join(".profile"), "printf 'Welcome, without a line end'; PATH=$HOME/bin:$PATH\n");
        world.shell("mkdir ~/../worker/bin; ln -s \"$CHECKREIN\" ~/../worker/bin/checkrein");
        world.append_config(&format!("[workers.box]\nssh = 'box'\n{settings}"));
        Self { home }
    }

    pub fn set_offline(&self, is_offline: bool) {
        let file = self.home.join("offline");
        if is_offline { fs::write(file, "").unwrap() } else { fs::remove_file(file).unwrap() }
    }

    /// Returns how many bytes have been sent to the worker since the last call.
    pub fn take_bytes_sent(&self) -> usize {
        let sizes = fs::read_to_string(self.home.join("sent")).unwrap();
        fs::write(self.home.join("sent"), "").unwrap();
        sizes.lines().map(|size| size.parse::<usize>().unwrap()).sum()
    }

    pub fn daemons(&self) -> Vec<(i32, char)> {
        daemons_in(&self.home)
    }

    #[track_caller]
    pub fn wait_until_idle(&self) {
        wait_until_idle(&self.home);
    }
}

impl Drop for FakeWorker {
    fn drop(&mut self) {
        // A daemon that a failed test has cut off would wait for its runner.
        kill_daemons(&self.home);
    }
}

fn daemons_in(home: &Path) -> Vec<(i32, char)> {
    processes_with(&format!("__worker\0serve\0{}", home.display()))
}

fn kill_daemons(home: &Path) {
    for (pid, _) in daemons_in(home) {
        let _ =
            rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), rustix::process::Signal::KILL);
    }
}

/// Waits until the worker has neither a daemon nor the files of one.
#[track_caller]
fn wait_until_idle(home: &Path) {
    let sessions = || fs::read_dir(home.join(".cache/checkrein/state/sessions")).unwrap().count();
    eventually(|| ensure(daemons_in(home).is_empty() && sessions() == 0, "the worker's daemons to end"));
}

/// Asserts that `secret` is in no file below `directory`, and in the arguments and variables of no process with that HOME.
#[track_caller]
pub fn assert_absent_from(directory: &Path, secret: &str) {
    let found = Command::new("grep").args(["-rlsaF", "-D", "skip", "--", secret]).arg(directory).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let read =
            |name: &str| String::from_utf8_lossy(&fs::read(process.path().join(name)).unwrap_or_default()).into_owned();
        let described = read("environ") + &read("cmdline");
        assert!(
            !(described.contains(&format!("HOME={}", directory.display())) && described.contains(secret)),
            "{described}"
        );
    }
}

/// A worker behind a real sshd on loopback, as another user who cannot read the test's files.
pub struct SshWorker {
    pub home: PathBuf,
    /// The arguments with which `ssh` reaches it.
    pub arguments: Vec<String>,
    server: Child,
    _directory: TempDir,
}

impl SshWorker {
    /// `path` is put first on the PATH by the worker's profile.
    pub fn start(world: &World, path: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let own_id = rustix::process::geteuid().as_raw();
        let at = home.display();
        let users = world.home.display();
        let accounts =
            format!("me:x:{own_id}:{own_id}::{users}:/bin/sh\nbuilder:x:{WORKER_ID}:{WORKER_ID}::{at}:/bin/sh\n");
        world.write(home.join("passwd"), &accounts);
        world.write(world.home.join("passwd"), &accounts);
        world.write(home.join(".profile"), format!("PATH={path}:$PATH\n"));
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\nPidFile none\nUsePAM no\nStrictModes no\n"
        );
        world.write(home.join("sshd_config"), config);
        // ssh needs an account, which the test's user may not have. It gets one in namespaces of its own.
        if world.command("id").arg("-un").output().is_ok_and(|output| !output.status.success()) {
            for program in ["ssh", "ssh-keygen"] {
                let inner = format!(
                    "mount --bind ~/passwd /etc/passwd; exec unshare --map-user={own_id} /usr/bin/{program} \"$@\""
                );
                world.install_script(program, &format!("#!/bin/sh\nexec unshare -Urm sh -ec '{inner}' sh \"$@\"\n"));
            }
        }
        world.shell(&format!(
            "ssh-keygen -q -t ed25519 -N '' -f {at}/host; ssh-keygen -q -t ed25519 -N '' -f ~/key; cp ~/key.pub {at}/user.pub
             echo \"[127.0.0.1]:{port} $(cat {at}/host.pub)\" > ~/known_hosts"
        ));

        // Only the real root can become another user. Anyone else covers their files, and takes another uid in a namespace.
        let is_real_root = own_id == 0 && fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295");
        let (namespaces, become_worker) = if is_real_root {
            fs::set_permissions(&world.root, fs::Permissions::from_mode(0o700)).unwrap();
            (
                "-m",
                format!(
                    "chown -R {WORKER_ID}:{WORKER_ID} {at}; exec setpriv --reuid {WORKER_ID} --regid {WORKER_ID} --clear-groups"
                ),
            )
        } else {
            (
                "-Urm",
                format!(
                    "mount -t tmpfs none {}; exec unshare --map-user={WORKER_ID} --map-group={WORKER_ID}",
                    world.root.display()
                ),
            )
        };
        let script =
            format!("mount --bind {at}/passwd /etc/passwd; {become_worker} /usr/sbin/sshd -D -f {at}/sshd_config");
        let mut unshare = Command::new("unshare");
        unshare.env_clear().env("PATH", "/usr/sbin:/usr/bin:/bin").current_dir("/").stdin(Stdio::null());
        let server = unshare.args([namespaces, "sh", "-ec", &script]).spawn().unwrap();
        eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).map_err(|error| error.to_string()));

        let arguments = format!(
            "-F none -p {port} -i {users}/key -o IdentitiesOnly=yes -o UserKnownHostsFile={users}/known_hosts builder@127.0.0.1"
        );
        let arguments: Vec<String> = arguments.split(' ').map(String::from).collect();
        world.append_config(&format!("[workers.box]\nssh = {arguments:?}\nslots = 20"));
        let worker = Self { home, arguments, server, _directory: directory };
        assert_eq!(
            worker.shell(world, &format!("id -un; ls {} || echo unreadable", world.project.display())),
            "builder\nunreadable\n"
        );
        worker
    }

    /// Runs a shell line on the worker, and returns its output.
    #[track_caller]
    pub fn shell(&self, world: &World, line: &str) -> String {
        let output =
            World::output_of(world.command("sh").args(["-c", "exec ssh \"$@\"", "sh"]).args(&self.arguments).arg(line));
        assert_eq!(output.code, 0, "{line}: {output:?}");
        output.stdout
    }

    #[track_caller]
    pub fn wait_until_idle(&self) {
        wait_until_idle(&self.home);
    }
}

impl Drop for SshWorker {
    fn drop(&mut self) {
        kill_daemons(&self.home);
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// Takes a task on the worker `box` through a gate, its verdict, an apply and an audit. `home` is the worker's HOME.
pub fn assert_whole_task_works(world: &World, home: &str) {
    let check = format!("grep -q better src/app.txt && test $HOME = {home}");
    let script = format!("echo $HOME; pwd; {HOLD_AT_GATE}; echo better > src/app.txt");
    world.add("far", &["--on", "box", "--check", &check], &script);
    assert_contains(text(&world.wait_for_gate("far").1["subject"]), "git push");
    world.approve_next_gate("far");
    let run = world.wait("far");
    let outcome = (&run["verdict"], &run["worker"], &run["notes"]);
    assert_eq!(outcome, (&json!("verified"), &json!("box"), &json!([])), "{run:#}");
    assert_eq!(world.checkrein(&["log", "far"]), format!("{home}\n{}\n", world.project.display()));
    assert_contains(world.checkrein(&["show", "far"]), "this verdict was reached on the worker box");

    // The project has changed, so the apply runs the check again, which passes only on the worker.
    world.write("notes.txt", "mine\n");
    assert_contains(world.checkrein(&["apply", "far"]), "checked");
    assert_eq!(world.read("src/app.txt"), "better\n");
    world.checkrein(&["audit"]);
}
