//! Tests stores from other versions, and replacing the binary while runs are live.

use include_dir::{Dir, include_dir};

use crate::support::*;

as_root_and_as_user!(
    each_stored_format_opens_whole,
    a_newer_store_is_refused_and_untouched,
    runs_that_are_live_during_an_upgrade_finish
);

/// The stores that `tests/fixtures/make-store` made. They are never changed afterwards.
static FIXTURES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/tests/fixtures");

/// Returns whether `now` contains every value of `earlier`. `now` may have more fields.
fn includes(now: &Value, earlier: &Value) -> bool {
    match (now, earlier) {
        (Value::Object(now), Value::Object(earlier)) => {
            earlier.iter().all(|(key, value)| now.get(key).is_some_and(|field| includes(field, value)))
        }
        (Value::Array(now), Value::Array(earlier)) => {
            now.len() == earlier.len() && now.iter().zip(earlier).all(|(a, b)| includes(a, b))
        }
        _ => now == earlier,
    }
}

fn each_stored_format_opens_whole(world: &World) {
    let archives: Vec<_> = FIXTURES.files().filter(|file| file.path().to_string_lossy().ends_with(".tar.gz")).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        world.write(world.root.join("fixture.tar.gz"), archive.contents());
        // The store names its project by a fixed path, so that is where the archive goes, in a mount namespace.
        let inside = |script: &str| {
            let mounts = format!("mkdir -p {0}/fixture; mount --bind {0}/fixture /mnt", world.root.display());
            world.shell_after_mounting(&mounts, &format!("export CHECKREIN_HOME=/mnt/checkrein; {script}"))
        };
        inside(&format!("rm -rf /mnt/*; tar -xzf {}/fixture.tar.gz --no-same-owner -C /mnt", world.root.display()));
        let expected: Vec<(String, String)> =
            serde_json::from_str(&world.read(world.root.join("fixture/expected.json"))).unwrap();
        assert!(expected.len() > 20);
        for (command, earlier) in expected {
            let now = inside(&format!("cd /mnt/shop; $CHECKREIN {command}"));
            let parse =
                |text: &str| text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect::<Value>();
            assert!(
                if command.ends_with("--json") { includes(&parse(&now), &parse(&earlier)) } else { now == earlier },
                "{command}:\n{now}\nwas\n{earlier}"
            );
        }
        let work = "cd /mnt/shop; trap '$CHECKREIN shutdown >&2' EXIT
                    { $CHECKREIN audit /mnt/bundle; $CHECKREIN undo applied; $CHECKREIN apply waiting; $CHECKREIN approve 2; $CHECKREIN retry rejected
                      $CHECKREIN resume --all; $CHECKREIN wait queued proposed rejected; $CHECKREIN audit; } >&2; ls";
        assert_eq!(inside(work), "notes.txt\nwaiting.txt\n");
    }
}

fn a_newer_store_is_refused_and_untouched(world: &World) {
    world.run("work", &[], "true");
    world.checkrein(&["shutdown"]);
    world.wait_for_processes_to_exit();
    let database = world.state.join("checkrein.db");
    rusqlite::Connection::open(&database).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = std::fs::read(&database).unwrap();
    for arguments in [&["list"][..], &["add", "--", "true"], &["gc"], &["audit"]] {
        assert_contains(world.expect_failure(3, arguments), "the store has format 999");
    }
    assert!(std::fs::read(&database).unwrap() == before);
}

fn runs_that_are_live_during_an_upgrade_finish(world: &World) {
    let script = format!("{HOLD_AT_GATE}; touch made; checkrein agent report done --summary 'Still here'");
    world.write("../agent.sh", script);
    world.shell("mkdir ~/bin; cp $CHECKREIN ~/bin/checkrein; for id in live next; do ~/bin/checkrein add --id $id --claim . --check 'checkrein --version' -- sh -c \"$(cat ../agent.sh)\"; done");
    world.wait_for_gate("live");
    world.shell("printf '#!/bin/sh\\nexit 1\\n' > ~/bin/new; chmod +x ~/bin/new; mv ~/bin/new ~/bin/checkrein");
    for id in ["live", "next"] {
        world.approve_next_gate(id);
        let run = world.wait(id);
        assert_eq!(
            (text(&run["id"]), text(&run["verdict"]), text(&run["summary"])),
            (&*format!("{id}.1"), "verified", "Still here"),
            "{run:#}"
        );
    }
}
