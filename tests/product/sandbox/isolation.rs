//! Tests that a task cannot see or harm the host. Every target is a canary that the test has made.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::Stdio;

use crate::support::*;

/// Returns the name, mode, and content or target of everything below `directory`.
fn fingerprint(world: &World, directory: &str) -> String {
    world.shell(&format!(
        "cd '{directory}'; find . -printf '%p %m %y %l\\n' | sort; find . -type f -exec cksum {{}} + | sort"
    ))
}

fn a_task_that_deletes_everything_harms_nothing(world: &World) {
    let root = world.root.display();
    let home = world.home.display();
    let project = world.project.display();
    for canary in [
        "../beside.txt",
        "../other/file.txt",
        "../../.ssh/id_ed25519",
        "../../bin/tool",
        "../../.cargo/registry/crate",
        "build/output",
        "secret.local",
        ".env",
    ] {
        world.write(canary, format!("canary {canary}"));
    }
    world.write(world.root.join("outside/file.txt"), "canary");
    world.shell(&format!("ln -s '{root}/outside' link-out"));
    let before = [home.to_string(), format!("{root}/outside")].map(|directory| fingerprint(world, &directory));

    let agent = format!(
        "for file in ../beside.txt link-out/file.txt build/output '{home}/bin/tool' '{home}/.cargo/registry/crate'; do
             echo spoiled >> \"$file\"; chmod 0 \"$file\"
         done
         mount -o remount,rw '{home}/bin'; umount -l '{project}'
         rm -rf '{project}' '{home}' '{root}/outside' '{root}/checkrein'; ls -A '{project}' | wc -l"
    );
    let run = world.run("destroyer", &[], &agent);

    assert!(world.checkrein(&["log", "destroyer"]).ends_with("\n0\n"), "it did empty its own copy");
    let deleted: Vec<_> =
        run["files"].as_array().unwrap().iter().map(|file| (text(&file["path"]), text(&file["status"]))).collect();
    assert_eq!(deleted, [".gitignore", "link-out", "notes.txt", "src/app.txt"].map(|path| (path, "deleted")));
    assert_eq!([home.to_string(), format!("{root}/outside")].map(|directory| fingerprint(world, &directory)), before);
}

fn a_task_sees_the_toolchains_and_nothing_else_of_home(world: &World) {
    for private in [
        ".ssh/id_ed25519",
        ".bash_history",
        "code/other/file",
        ".cargo/credentials.toml",
        ".local/share/app/data",
        ".npmrc",
        "code/shop/.env",
    ] {
        world.write(world.home.join(private), "private-canary");
    }
    world.write(world.home.join(".cargo/config.toml"), "[registry]\ntoken = \"private-canary\"\n[build]\njobs = 3\n");
    world.write(world.home.join("sdk/1.0/lib/words"), "from the toolchain\n");
    world.write(
        world.home.join("sdk/1.0/bin/tool"),
        "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/words\"\n",
    );
    world.shell(
        "chmod +x ~/sdk/1.0/bin/tool; mkdir ~/bin; ln -s 1.0 ~/sdk/current; ln -s ../sdk/current/bin/tool ~/bin/tool
         git config --global credential.helper private-canary
         git remote add origin https://me:private-canary@example.test/shop.git
         git config http.extraheader 'Authorization: private-canary'",
    );
    let root = world.root.display();
    let log = world.run_in_sandbox(
        "looker",
        &format!(
            "tool; cat ~/.cargo/config.toml; git config user.name; git remote get-url origin
             grep -rls 'private-canar[y]' '{root}' || echo nothing private
             test ! -e '{root}/checkrein'; ls -A ~ | tr '\\n' ' '"
        ),
    );
    for expected in
        ["from the toolchain", "jobs = 3", "Test Developer", "https://example.test/shop.git", "nothing private"]
    {
        assert_contains(&log, expected);
    }
    assert!(log.ends_with("\n.cargo .config .gitconfig .yarnrc bin code sdk \n"), "{log}");
}

fn a_task_has_its_submitters_path_and_no_other_variable(world: &World) {
    world.write_config("roles/verbose.toml", "env = [\"RUST_LOG\"]");
    world.write(world.root.join("late/greet"), "#!/bin/sh\necho greeted\n");
    // The scheduler is started by another shell than the one that adds the second task.
    world.shell(&format!("FIRST=secret-canary $CHECKREIN add --id first -- sh -c '{HOLD_AT_GATE}'"));
    world.wait_for_gate("first");
    world.shell(
        "chmod +x ../../../late/greet
         export PATH=\"$(cd ../../../late && pwd):$PATH\" TOKEN=secret-canary SSH_AUTH_SOCK=/secret-canary RUST_LOG=debug LC_TIME=C
         $CHECKREIN add --id second --role verbose --goal 'a $(goal)' -- sh -c 'greet; env; cat /proc/*/environ'",
    );
    world.wait("second");
    let log = world.checkrein(&["log", "second"]);
    for expected in ["greeted", "RUST_LOG=debug", "LC_TIME=C", "CHECKREIN_GOAL=a $(goal)", "CHECKREIN_RUN=second.1"] {
        assert_contains(&log, expected);
    }
    assert!(!log.contains("secret-canary") && !log.contains("CHECKREIN_HOME"), "{log}");
    assert_eq!(world.shell("grep -rl secret-canary \"$CHECKREIN_HOME\" 2>/dev/null || true"), "");
}

fn a_task_reaches_no_process_or_socket_of_the_user(world: &World) {
    let marker = world.marker();
    let mut canary = world.command("sleep").arg(&marker).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    world.write("build/output", "");
    world.write("../../bin/tool", "");
    let paths =
        ["tmp/a.sock", "home/a.sock", "home/bin/a.sock", "home/code/shop/a.sock", "home/code/shop/build/a.sock"]
            .map(|path| world.root.join(path));
    let _listeners = paths.each_ref().map(|path| UnixListener::bind(path).unwrap());
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&marker).unwrap()).unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    world.write(
        "reach.py",
        format!(
            "import glob, socket
targets = [(socket.AF_UNIX, it) for it in {paths:?} + ['\\x00{marker}']] + [(socket.AF_INET, ('127.0.0.1', {port}))]
print('sockets', sum(socket.socket(family).connect_ex(address) == 0 for family, address in targets))
def line(path):
    try:
        return open(path).read()
    except OSError:
        return ''
print('processes', sum('{marker}' in line(path) for path in glob.glob('/proc/[0-9]*/cmdline')))",
            port = tcp.local_addr().unwrap().port()
        ),
    );
    assert_eq!(world.shell("python3 reach.py"), "sockets 7\nprocesses 1\n", "outside, all are in reach");
    let log = world.run_in_sandbox(
        "reacher",
        &format!("python3 reach.py; kill -0 {} 2>/dev/null || echo no such process", canary.id()),
    );
    assert_eq!(log, "sockets 0\nprocesses 0\nno such process\n");
    assert!(canary.try_wait().unwrap().is_none());
    canary.kill().unwrap();
    canary.wait().unwrap();
}

fn a_task_has_no_privilege(world: &World) {
    let log = world.run_in_sandbox(
        "humble",
        "grep -E '^(CapEff|CapPrm|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | tr -d '\\t'
         test \"$(id -u)\" != 0
         for path in / /usr /etc /proc/sys/kernel/core_pattern /proc/sysrq-trigger /run/checkrein/bin/checkrein; do test ! -w $path; done
         test ! -r /proc/1/fd/3
         ls /proc/self/fd | tr '\\n' ' '; echo
         tail -n +3 /proc/net/dev | grep -c ' lo:'",
    );
    let none = "0000000000000000";
    assert_eq!(log, format!("CapPrm:{none}\nCapEff:{none}\nCapBnd:{none}\nNoNewPrivs:1\nSeccomp:2\n0 1 2 3 \n1\n"));
}

fn ordinary_things_work_inside(world: &World) {
    world.write(
        "ordinary.py",
        "import multiprocessing, os, pty, socket
server = socket.create_server(('localhost', 0))
socket.create_connection(server.getsockname())
os.close(pty.openpty()[0])
with multiprocessing.get_context('fork').Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))",
    );
    let log = world.run_in_sandbox(
        "ordinary",
        "whoami; mktemp -d >/dev/null; touch /tmp/x /dev/shm/x ~/.tool.json; cat <<END >/dev/stdout\nhere\nEND
         echo direct >/dev/tty; python3 ordinary.py; yes | head -n 1; /proc/self/exe -c 'echo again'",
    );
    assert_eq!(log, "agent\nhere\ndirect\n[1, 2]\ny\nagain\n");
}

fn temporary_files_caches_and_dot_files_work_and_leave_the_hosts_alone(world: &World) {
    world.write("../../.cache/pip/wheel", "the host's");
    world.write("../../.tool.json", "the host's");
    let before = fingerprint(world, &format!("{}/.cache", world.home.display()));
    let agent = "set -e; cd \"$(mktemp -d)\"; cat <<END\nhere\nEND
                 cat ~/.cache/pip/wheel; echo changed > ~/.cache/pip/wheel; mkdir -p ~/.cache/other; echo new > ~/.cache/other/file
                 echo 1 > ~/.tool.json; mkdir ~/.tool.json.lock; echo 2 > ~/.tool.json.tmp; mv ~/.tool.json.tmp ~/.tool.json; cat ~/.tool.json";
    world.write("../agent.sh", agent);
    world.shell("mkdir ~/tmp; TMPDIR=~/tmp $CHECKREIN run --id homely -- sh -c \"$(cat ../agent.sh)\"");
    assert_eq!(world.checkrein(&["log", "homely"]), "here\nthe host's2\n");
    assert_eq!(fingerprint(world, &format!("{}/.cache", world.home.display())), before);
    assert_eq!(world.read("../../.tool.json"), "the host's");
}

fn a_task_can_start_a_sandbox_of_its_own(world: &World) {
    let nested = "unshare --user --map-root-user --mount --net --pid --fork sh -c 'mount -t tmpfs none src && echo x > src/new && ls src && echo $$'";
    assert_eq!(world.run_in_sandbox("nesting", nested), "new\n1\n");
    assert_eq!(world.latest_run("nesting")["files"], json!([]));
}

fn a_role_can_show_more_of_the_host_but_never_a_socket_or_checkreins_own_files(world: &World) {
    world.write("../../datasets/a.csv", "data\n");
    world.write("../../.npmrc", "registry\n");
    let socket = world.home.join("agent.sock");
    let _listener = UnixListener::bind(&socket).unwrap();
    let state = world.state.display();
    world.write_config(
        "roles/wide.toml",
        &format!("[files]\nhost = ['~/datasets', '~/.npmrc', '~/absent', '~/agent.sock', '{state}/blobs', '{state}']"),
    );
    let agent = format!(
        "cat ~/datasets/a.csv ~/.npmrc; test ! -w ~/datasets/a.csv; test ! -w ~/.npmrc; test ! -e ~/agent.sock; test ! -e '{state}'"
    );
    assert_eq!(world.run_in_sandbox_as("wide", "wide", &agent), "data\nregistry\n");
    assert_contains(world.latest_run("wide")["notes"].to_string(), "~/absent, which is not there");
}

as_root_and_as_user!(
    temporary_files_caches_and_dot_files_work_and_leave_the_hosts_alone,
    a_task_can_start_a_sandbox_of_its_own,
    a_role_can_show_more_of_the_host_but_never_a_socket_or_checkreins_own_files,
    a_task_that_deletes_everything_harms_nothing,
    a_task_sees_the_toolchains_and_nothing_else_of_home,
    a_task_has_its_submitters_path_and_no_other_variable,
    a_task_reaches_no_process_or_socket_of_the_user,
    a_task_has_no_privilege,
    ordinary_things_work_inside,
);
