//! Tests the services in a sandbox, and the role's `prepare` and `cleanup` commands on the host.

use rustix::process::Signal;

use crate::support::*;

as_root_and_as_user!(
    a_service_is_ready_for_the_agent_and_again_for_the_checks,
    a_service_that_is_never_ready_ends_the_run_with_its_log,
    a_change_that_breaks_a_service_is_rejected,
    each_sandbox_is_prepared_and_cleaned_up,
    cleanup_follows_a_kill_a_crash_and_a_failed_prepare,
);

/// A shell line that fetches a file from the service on port 3000.
const FETCH: &str =
    r#"python3 -c "import urllib.request as it; print(it.urlopen(\"http://localhost:3000/src/app.txt\").read())""#;

/// Returns the TOML of a web server on port 3000, followed by `more`.
fn web_service(more: &str) -> String {
    format!(
        "[[service]]\nname = 'web'\nrun = 'sh -n start.sh && exec python3 -u -m http.server 3000'\nready = '{FETCH}'\n{more}"
    )
}

fn a_service_is_ready_for_the_agent_and_again_for_the_checks(world: &World) {
    let second = format!("[[service]]\nrun = '{FETCH} && touch /tmp/second'\nready = 'test -e /tmp/second'");
    let checks = format!(
        "[[check]]\nrun = 'sleep 60'\ntimeout = '100ms'\noptional = true\n[[check]]\nrun = '{FETCH} | grep better'"
    );
    let task = format!("setup = 'touch start.sh'\n{}", web_service(&format!("{second}\n{checks}")));
    world.add_file(
        "work",
        &task,
        &format!("set -e; test -e /tmp/second; {FETCH}; echo better > src/app.txt; grep Serving ~/services/web.log"),
    );
    let run = world.wait("work");

    assert_eq!((&run["verdict"], &run["notes"]), (&json!("verified"), &json!([])), "{run:#}");
    assert_contains(text(&run["services"][0]["output"]), "GET /src/app.txt");
    assert_eq!(text(&run["check_services"][0]["output"]).matches("Serving HTTP").count(), 2);
    world.checkrein(&["gc"]);
    world.checkrein(&["export", "work", "../bundle"]);
    assert_contains(world.read("../bundle/checks/beside-the-agent-1-service-web.txt"), "GET /src/app.txt");
}

fn a_service_that_is_never_ready_ends_the_run_with_its_log(world: &World) {
    let marker = world.marker();
    for (id, service, reason) in [
        (
            "never",
            format!("run = 'echo Waiting for a lock; sleep {marker}'\nready = 'echo Refused; false'\ntimeout = '1s'"),
            "was not ready within 1s",
        ),
        (
            "hangs",
            format!("run = 'echo Waiting for a lock'\nready = 'sleep {marker}'\ntimeout = '1s'"),
            "was not ready within 1s",
        ),
        (
            "dies",
            "run = 'echo Waiting for a lock >&2; exit 3'\nready = 'false'\ntimeout = '1h'".into(),
            "ended with exit status 3 before it was ready",
        ),
        ("unchecked", "run = 'echo Waiting for a lock; exit 3'".into(), "ended with exit status 3 before it was ready"),
    ] {
        world.add_file(id, &format!("attempts = 3\n[[service]]\nname = 'db'\n{service}"), "touch made");
        let run = world.wait(id);
        assert_eq!(
            (text(&run["ending"]), text(&run["reason"]), &run["files"]),
            ("not-started", &*format!("the service db {reason}"), &json!([]))
        );
        assert_contains(world.checkrein(&["show", id]), "| Waiting for a lock");
        assert_eq!((world.state_of(id), processes_with(&marker)), (json!("failed"), vec![]));
    }
    assert_contains(world.checkrein(&["show", "never"]), "| Refused");

    world.add_file("killed", &format!("[[service]]\nrun = 'sleep {marker}'\nready = 'false'"), "true");
    eventually(|| processes_with(&marker).pop().ok_or("the service".into()));
    world.checkrein(&["kill", "killed"]);
    assert_eq!(world.wait("killed")["ending"], "killed");

    world.write(
        "twice.toml",
        "command = 'true'\n[[service]]\nname = 'a'\nrun = 'x'\n[[service]]\nname = 'a'\nrun = 'y'",
    );
    assert_contains(world.expect_failure(2, &["add", "twice.toml"]), "another service is called a");
}

fn a_change_that_breaks_a_service_is_rejected(world: &World) {
    world.write("start.sh", "true\n");
    world.add_file("work", &web_service("[[check]]\nrun = 'true'"), "echo 'if' > start.sh");
    let run = world.wait("work");

    assert_eq!(
        (text(&run["verdict"]), text(&run["reason"])),
        ("rejected", "service web ended with exit status 2 before it was ready")
    );
}

/// Writes a role whose `prepare` makes a directory and runs `prepare`, and whose `cleanup` removes the directory.
fn write_host_commands(world: &World, prepare: &str) {
    let prepare = Value::from(format!("mkdir -p ~/made/$CHECKREIN_SANDBOX; {prepare}"));
    let cleanup = "'rmdir ~/made/$CHECKREIN_SANDBOX && echo $CHECKREIN_RUN >> ~/cleaned'";
    world.write_config(
        "roles/own.toml",
        &format!("env = ['SHOP_TOKEN']\n[host]\nprepare = {prepare}\ncleanup = {cleanup}\ntimeout = '20s'"),
    );
}

fn each_sandbox_is_prepared_and_cleaned_up(world: &World) {
    world.export("SHOP_TOKEN", "made-up-token-5521");
    write_host_commands(
        world,
        r#"test "$SHOP_TOKEN" && ls notes.txt; echo "PLACE=a=$CHECKREIN_SANDBOX \$(b)"; echo OTHER=1 >&2; echo export DB_PASSWORD=made-up-$((7700+31))"#,
    );
    let show = r#"test "$PLACE" = "a=$CHECKREIN_SANDBOX \$(b)" -a -z "$OTHER" && echo "$PLACE $DB_PASSWORD""#;
    let run = world.run("work", &["--role", "own", "--check", show], &format!("{show}; touch made"));

    assert_eq!(run["verdict"], "verified");
    assert_ne!(world.checkrein(&["log", "work"]), text(&run["checks"][0]["output"]));
    assert_eq!(world.shell("ls ~/made; cat ~/cleaned"), "work.1\nwork.1\n");
    let prepared = &world.events_of("work", "host")[0];
    assert_eq!(
        (&prepared["variables"], text(&prepared["output"])),
        (&json!(["DB_PASSWORD", "PLACE"]), "notes.txt\nOTHER=1")
    );
    world.assert_secret_absent("made-up-7731");
    assert_contains(world.checkrein(&["roles", "own"]), "host.cleanup");
}

fn cleanup_follows_a_kill_a_crash_and_a_failed_prepare(world: &World) {
    let marker = world.marker();
    write_host_commands(
        world,
        &format!("case $CHECKREIN_TASK in fails) echo No room >&2; exit 4;; slow) sleep {marker};; esac"),
    );
    assert_eq!(
        world.run("fails", &["--role", "own"], "true")["reason"],
        "the role's prepare ended with exit status 4: No room"
    );

    world.add("crash", &["--role", "own"], &format!("[ $CHECKREIN_RUN = crash.2 ] || {HOLD_AT_GATE}"));
    world.wait_for_gate("crash");
    world.signal_runner("crash", Signal::KILL);
    assert_eq!(world.wait("crash")["id"], "crash.2");

    world.add("held", &["--role", "own"], HOLD_AT_GATE);
    world.add("slow", &["--role", "own"], "true");
    world.wait_for_gate("held");
    eventually(|| processes_with(&format!("sleep\0{marker}")).pop().ok_or("prepare".into()));
    world.checkrein(&["kill", "--all"]);
    for id in ["held", "slow"] {
        assert_eq!(world.wait(id)["ending"], "killed");
    }
    assert_eq!(world.shell("ls ~/made; sort ~/cleaned"), "crash.1\ncrash.2\nfails.1\nheld.1\nslow.1\n");
    assert_eq!(processes_with(&marker), []);

    world.checkrein(&["resume", "--all"]);
    write_host_commands(world, "touch ~/made/$CHECKREIN_SANDBOX/left");
    assert_contains(
        world.run("dirty", &["--role", "own"], "true")["notes"].to_string(),
        "the role's cleanup ended with exit status 1",
    );
}
