//! Tests that a broken config, a full disk, a damaged base or a damaged store loses no work, relaxes no limit, and is
//! reported.

use std::fs;

use rustix::process::Signal;

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    a_typo_in_config_stops_admission_and_is_an_alarm,
    a_base_that_cannot_be_read_is_made_again,
    without_a_base_the_files_are_kept_and_their_place_is_named,
    a_result_is_stored_once_the_disk_has_room,
    a_lost_or_damaged_store_is_reported_and_nothing_is_removed,
    doctor_rescues_what_can_still_be_read,
    an_older_backup_costs_no_stored_content,
    a_damaged_file_of_a_base_is_not_given_to_later_runs,
    gc_removes_nothing_while_a_record_that_it_needs_is_unreadable,
);

fn a_typo_in_config_stops_admission_and_is_an_alarm(world: &World) {
    let model = fake_agent::install(world, []);
    let notifications = world.root.join("notifications");
    world.append_config(&format!(
        "[prices.gpt-4o]\ninput = 1000000\noutput = 0\n[notify]\ncommand = 'echo $CHECKREIN_BODY >> {}'\n[queue]\ndaily_cost = 1",
        notifications.display()
    ));
    fake_agent::add(world, "first", "");
    world.wait("first");
    fake_agent::add(world, "second", "");
    world.wait_until_waiting_for("second", "the daily cost");
    let good = world.read(world.root.join("checkrein/config/config.toml"));
    let line = good.lines().count() + 1;

    for typo in ["slots = = 2", "slot = 2"] {
        world.write_config("config.toml", &format!("{good}{typo}\n"));
        world.checkrein(&["shutdown"]);
        world.write(&notifications, "");
        // Removing this record, if there is one, makes the scheduler report the alarm again.
        let _ = fs::remove_file(world.state.join("notified"));
        world.checkrein(&["resume", "--all"]);
        world.wait_until_waiting_for("second", &format!("config.toml:{line}"));
        world.wait_for_file("notifications", &format!("config.toml:{line}"));
        let alarms = world.json(&["alarms"]);
        let alarm = alarms.as_array().unwrap().iter().find(|alarm| alarm["kind"] == "config").unwrap();
        assert_contains(text(&alarm["message"]), &format!("config.toml:{line}"));
        assert_eq!((world.state_of("second"), model.turns().len()), (json!("queued"), 1));
    }

    world.write_config("config.toml", &good.replace("daily_cost = 1", "daily_cost = 1000000"));
    assert_eq!((world.wait("second")["id"].clone(), model.turns().len()), (json!("second.1"), 2));
    let alarms = world.json(&["alarms"]);
    assert!(!alarms.as_array().unwrap().iter().any(|alarm| alarm["kind"] == "config"), "{alarms:#}");
}

/// Starts a task that edits two files, and then kills its runner with the base's manifest damaged by `damage`.
fn crash_with_damaged_base(world: &World, id: &str, damage: &str) -> Value {
    world.add(
        id,
        &[],
        &format!("test $CHECKREIN_RUN = {id}.1 || exit 0; echo more >> notes.txt; rm src/app.txt; {HOLD_AT_GATE}"),
    );
    world.wait_for_gate(id);
    world.shell(&format!("for manifest in {}/bases/*/holds/*; do {damage}; done", world.state.display()));
    world.signal_runner(id, Signal::KILL);
    world.wait(id);
    world.json(&["show", id])["runs"].clone()
}

fn a_base_that_cannot_be_read_is_made_again(world: &World) {
    let zeroed_tail =
        "size=$(stat -c %s $manifest); truncate -s $((size / 2)) $manifest; truncate -s $((size * 2)) $manifest";
    for (id, damage) in [("emptied", ": > $manifest"), ("removed", "rm $manifest"), ("zeroed", zeroed_tail)] {
        let runs = crash_with_damaged_base(world, id, damage);
        assert_eq!(
            (changed_paths(&runs[0]), changed_paths(&runs[1])),
            (vec!["notes.txt", "src/app.txt"], vec!["notes.txt", "src/app.txt"]),
            "{id}"
        );
    }
}

fn without_a_base_the_files_are_kept_and_their_place_is_named(world: &World) {
    let runs = crash_with_damaged_base(world, "work", ": > $manifest; echo moved > src/app.txt");
    let kept = world.state.join("kept/1");
    for run in runs.as_array().unwrap() {
        assert_contains(run["notes"].to_string(), kept.to_str().unwrap());
    }
    world.checkrein(&["gc"]);
    assert_eq!(world.read(kept.join("notes.txt")), world.read("notes.txt") + "more\n");
}

/// The disk is filled while the command waits for a signal, and again while the check does.
fn a_result_is_stored_once_the_disk_has_room(world: &World) {
    let root = world.root.display();
    let marker = world.marker();
    let script = format!(
        r#"export CHECKREIN_HOME={root}/small/home
        mkdir -p $CHECKREIN_HOME/config; printf '[queue]\nfree_disk = "1MiB"\n' > $CHECKREIN_HOME/config/config.toml
        until_true() {{ for _ in $(seq 3000); do if eval "$1"; then return; fi; sleep 0.02; done; $CHECKREIN show work >&2; echo "never: $1" >&2; return 1; }}
        sleeper() {{ grep -lxzsF -- "$1" /proc/[0-9]*/cmdline | cut -d/ -f3 | while read -r pid; do grep -qsx sleep /proc/$pid/comm && echo $pid; done; }}
        trap '$CHECKREIN kill --all >&2; rm -f {root}/small/filler; $CHECKREIN shutdown >&2' EXIT
        $CHECKREIN add --id work --check "sleep {marker}2; echo checked" -- sh -c "echo more >> notes.txt; sleep {marker}1; true" >&2
        for number in 1 2; do
            until_true "test -n \"\$(sleeper {marker}$number)\""
            cat /dev/zero > {root}/small/filler || true
            kill $(sleeper {marker}$number)
            until_true '$CHECKREIN list | grep -q "room on the disk"'
            sleep 3
            rm {root}/small/filler
        done
        until_true 'kill $(sleeper {marker}2) 2>/dev/null; $CHECKREIN wait work --timeout 1s >&2'
        $CHECKREIN apply work >&2; $CHECKREIN audit >&2; $CHECKREIN show work --json"#
    );
    let shown = world
        .shell_after_mounting(&format!("mkdir {root}/small; mount -t tmpfs -o size=32m none {root}/small"), &script);
    let runs = &serde_json::from_str::<Value>(&shown).unwrap()["runs"];
    assert_eq!(
        (runs.as_array().unwrap().len(), text(&runs[0]["ending"]), text(&runs[0]["verdict"])),
        (1, "done", "verified"),
        "{runs:#}"
    );
    assert_contains(runs[0]["notes"].to_string(), "was full");
    assert_eq!(world.read("notes.txt").matches("more").count(), 1);
}

/// Leaves a change in review, stops every process, and copies the store to `../store`. Returns a function that lists
/// the blobs.
fn leave_change_in_review(world: &World) -> impl Fn() -> String {
    world.write_config("config.toml", "[retention]\nkeep = '1h'");
    world.run("work", &["--check", "echo checked"], "echo more >> notes.txt");
    world.checkrein(&["shutdown"]);
    world.wait_for_processes_to_exit();
    rusqlite::Connection::open(world.state.join("checkrein.db"))
        .unwrap()
        .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    let state = world.state.display().to_string();
    world.shell(&format!(
        "cp {state}/checkrein.db ../store; find {state}/blobs -type f -exec touch -d '1 day ago' {{}} +"
    ));
    move || world.shell(&format!("find {state}/blobs -type f | sort"))
}

fn restore_store(world: &World) {
    world.shell(&format!("rm -f {0}/checkrein.db*; cp ../store {0}/checkrein.db", world.state.display()));
}

/// Overwrites the first page of a table or an index.
fn zero_page_of(world: &World, name: &str) {
    let path = world.state.join("checkrein.db");
    let query = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
    let page: i64 = rusqlite::Connection::open(&path).unwrap().query_row(query, [name], |row| row.get(0)).unwrap();
    world.shell(&format!("dd if=/dev/zero of={} bs=4096 seek={} count=1 conv=notrunc", path.display(), page - 1));
}

fn doctor_rescues_what_can_still_be_read(world: &World) {
    let blobs = leave_change_in_review(world);
    let before = blobs();
    zero_page_of(world, "tasks");
    assert_contains(world.shell("echo y | $CHECKREIN doctor --fix 2>&1 || true"), "it was left as it is");

    restore_store(world);
    zero_page_of(world, "changes");
    assert_contains(world.shell("echo y | $CHECKREIN doctor --fix 2>&1"), "Rescued 1 task");
    assert_eq!(world.latest_run("work")["pruned"], true);

    restore_store(world);
    for name in ["gates", "runs_by_task", "sqlite_sequence"] {
        zero_page_of(world, name);
    }
    world.expect_failure(3, &["doctor", "--fix"]);
    assert_contains(world.shell("echo y | $CHECKREIN doctor --fix 2>&1"), "Rescued 1 task");
    world.shell("$CHECKREIN gc; $CHECKREIN audit");
    assert_eq!(blobs(), before);
    world.checkrein(&["apply", "work"]);
    assert_eq!(world.run("next", &["--check", "grep more notes.txt"], "touch new")["verdict"], "verified");
}

fn a_lost_or_damaged_store_is_reported_and_nothing_is_removed(world: &World) {
    let blobs = leave_change_in_review(world);
    let before = blobs();
    let path = world.state.join("checkrein.db");
    let sql = |statements: &str| {
        rusqlite::Connection::open(&path)
            .unwrap()
            .execute_batch(&format!("PRAGMA foreign_keys = OFF; {statements}"))
            .unwrap()
    };
    let damages: [(&str, &dyn Fn()); 8] = [
        ("emptied", &|| fs::write(&path, "").unwrap()),
        ("deleted", &|| fs::remove_file(&path).unwrap()),
        ("overwritten", &|| fs::write(&path, "not a database ".repeat(1000)).unwrap()),
        ("cut short", &|| drop(world.shell(&format!("truncate -s 20K {}", path.display())))),
        ("a page of a table", &|| zero_page_of(world, "touches")),
        ("a page of an index", &|| zero_page_of(world, "runs_by_end")),
        ("all rows", &|| sql("DELETE FROM events; DELETE FROM changes; DELETE FROM runs; DELETE FROM tasks")),
        ("a run", &|| sql("DELETE FROM runs")),
    ];
    for (name, damage) in damages {
        damage();
        for command in ["doctor", "audit", "gc"] {
            let output = world.try_checkrein(&[command]);
            assert!(
                output.code != 0 && (output.stdout.clone() + &output.stderr).contains("restore checkrein.db"),
                "{name}, {command}: {output:?}"
            );
        }
        assert_eq!(blobs(), before, "{name}");
        restore_store(world);
    }
    for command in [&["doctor"][..], &["audit"], &["gc"], &["apply", "work"]] {
        world.checkrein(command);
    }
}

fn gc_removes_nothing_while_a_record_that_it_needs_is_unreadable(world: &World) {
    let blobs = leave_change_in_review(world);
    let before = blobs();
    for statement in [
        "DELETE FROM changes",
        "DELETE FROM blob_refs",
        "UPDATE changes SET proposed = '{'",
        "DELETE FROM events WHERE body GLOB '*\"check\",*'",
        "UPDATE events SET body = 'x' || body",
        &format!("UPDATE runs SET record = json_set(record, '$.change.steps', json_array('{}'))", "0".repeat(64)),
        &format!("UPDATE runs SET record = json_set(record, '$.observed.conversation', '{}')", "0".repeat(64)),
    ] {
        rusqlite::Connection::open(world.state.join("checkrein.db")).unwrap().execute_batch(statement).unwrap();
        assert_contains(
            world.expect_failure(3, &["gc"]),
            "nothing was removed, since the records of work.1 cannot be read",
        );
        assert_eq!(blobs(), before, "{statement}");
        assert!(["doctor", "audit"].iter().all(|command| world.try_checkrein(&[command]).code != 0), "{statement}");
        restore_store(world);
    }
}

fn an_older_backup_costs_no_stored_content(world: &World) {
    let blobs = leave_change_in_review(world);
    world.run("later", &[], "echo precious > new");
    world.checkrein(&["shutdown"]);
    world.wait_for_processes_to_exit();
    let before = blobs();
    restore_store(world);
    assert_contains(world.expect_failure(3, &["gc"]), "it has no record of 1 run");
    assert_eq!(blobs(), before);

    world.shell("echo y | $CHECKREIN doctor --fix; $CHECKREIN gc; $CHECKREIN audit; $CHECKREIN apply work");
    let kept = world.shell(&format!("find {}/damaged-*/blobs -type f", world.state.display()));
    assert_eq!(kept.lines().count(), before.lines().count());
}

fn a_damaged_file_of_a_base_is_not_given_to_later_runs(world: &World) {
    world.add("work", &[], &format!("echo more >> notes.txt; {HOLD_AT_GATE}"));
    world.wait_for_gate("work");
    world.shell(&format!("truncate -s 0 {}/bases/*/layers/*/notes.txt", world.state.display()));
    world.approve_next_gate("work");
    assert_eq!(changed_paths(&world.wait("work")), ["notes.txt"]);
    assert_eq!(world.run_in_sandbox("later", "cat notes.txt"), world.read("notes.txt"));
}
