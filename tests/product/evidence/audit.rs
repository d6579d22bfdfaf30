//! Tests that `audit` finds altered evidence, in the store and in an exported bundle.

use std::fs;
use std::path::Path;

use crate::support::*;

as_root_and_as_user!(damage_in_the_store_is_found, damage_in_a_bundle_is_found);

fn prepare(world: &World) {
    world.run("other", &[], "true");
    world.run("work", &["--check", "echo checked"], "echo printed; /bin/echo made > made");
    world.checkrein(&["apply", "work"]);
    world.checkrein(&["shutdown"]);
}

#[track_caller]
fn assert_found(world: &World, target: &str, problem: &str) {
    let output = world.try_checkrein(&["audit", target]);
    assert!(output.code == 1 && output.stdout.contains(problem), "{problem}: {output:?}");
}

/// Flips one bit of a byte at a time, and asserts that `audit` fails. `offsets` chooses the bytes, given the file's
/// length.
#[track_caller]
fn flip(world: &World, file: &Path, target: &str, offsets: impl Fn(usize) -> Vec<usize>) {
    let whole = fs::read(file).unwrap();
    for offset in offsets(whole.len()) {
        let mut altered = whole.clone();
        altered[offset] ^= 1;
        fs::write(file, altered).unwrap();
        assert_eq!(world.try_checkrein(&["audit", target]).code, 1, "byte {offset} of {}", file.display());
    }
    fs::write(file, whole).unwrap();
}

fn damage_in_the_store_is_found(world: &World) {
    prepare(world);
    assert_eq!(world.checkrein(&["audit"]), "2 runs intact, 0 not intact, 0 removed by retention\n");
    let store = rusqlite::Connection::open(world.state.join("checkrein.db")).unwrap();
    store.execute_batch("PRAGMA foreign_keys = OFF; CREATE TEMP TABLE e AS SELECT * FROM events; CREATE TEMP TABLE r AS SELECT * FROM runs; CREATE TEMP TABLE c AS SELECT * FROM changes").unwrap();
    for (damage, problem) in [
        (
            "UPDATE events SET body = replace(body, '/bin/echo', '/bin/echp') WHERE run = 2 AND seq > 2",
            "has been altered",
        ),
        ("UPDATE events SET at = '1' || substr(at, 2) WHERE run = 2 AND seq = 3", "event 3 has been altered"),
        ("UPDATE events SET body = 'x' || substr(body, 2) WHERE run = 2 AND seq = 3", "event 3 has been altered"),
        ("DELETE FROM events WHERE run = 2 AND seq = 4", "event 4 is missing"),
        ("DELETE FROM events WHERE run = 2 AND seq > 5", "the end is cut off"),
        ("DELETE FROM events WHERE run = 2", "the end is cut off"),
        ("UPDATE changes SET proposed = replace(proposed, 'made', 'mode')", "its change has been altered"),
        ("UPDATE changes SET applied = replace(applied, 'made', 'mode')", "what was applied has been altered"),
        (
            "UPDATE runs SET record = json_set(record, '$.outcome.judgement', json('{\"verdict\":\"rejected\",\"reason\":\"\"}')) WHERE key = 2",
            "not what its events say",
        ),
        (
            "UPDATE runs SET record = json_set(record, '$.outcome.inspection.findings.checks[0].failure', 'failed') WHERE key = 2",
            "not what its events say",
        ),
    ] {
        store.execute_batch(damage).unwrap();
        assert_found(world, "work", problem);
        assert_contains(world.try_checkrein(&["audit"]).stdout, "1 run intact, 1 not intact");
        assert_contains(world.expect_failure(1, &["export", "work", "../bundle"]), problem);
        store.execute_batch("REPLACE INTO events SELECT * FROM e; REPLACE INTO runs SELECT * FROM r; REPLACE INTO changes SELECT * FROM c").unwrap();
    }
    flip(world, &world.state.join("recordings/2"), "work", |length| vec![length - 3]);
    for content in ["made\n", "checked\n"] {
        let digest = blake3::hash(content.as_bytes()).to_hex();
        flip(world, &world.state.join("blobs").join(&digest[..2]).join(&digest[2..]), "work", |length| {
            vec![0, length - 2]
        });
    }
    assert_eq!(world.json(&["audit", "work"])[0]["problems"], json!([]));
}

fn damage_in_a_bundle_is_found(world: &World) {
    prepare(world);
    world.checkrein(&["export", "work", "../bundle"]);
    let bundle = world.home.join("code/bundle");
    let head = world.json(&["audit", "work"])[0]["head"].clone();
    world.export("CHECKREIN_HOME", "/nowhere/at/all");
    assert_eq!(world.json(&["audit", "../bundle"])[0]["head"], head);
    let names = world.shell("cd ../bundle; find . -type f");
    assert_contains(&names, "events.jsonl");
    for name in names.lines() {
        flip(world, &bundle.join(name), "../bundle", |length| {
            (0..length).step_by(length / 12 + 1).chain([length - 1]).collect()
        });
    }
    for (damage, problem) in [
        ("sed -i 4d events.jsonl", "event 4 is missing"),
        ("sed -i '$d' events.jsonl", "the end is cut off"),
        ("truncate -s -9 events.jsonl", "has been altered"),
        ("rm change.patch", "change.patch has been altered or removed"),
        ("touch checks/more.txt", "checks/more.txt is not part of the bundle"),
    ] {
        world.shell(&format!("rm -rf ../damaged; cp -r ../bundle ../damaged; cd ../damaged; {damage}"));
        assert_found(world, "../damaged", problem);
    }
    assert_contains(world.expect_failure(2, &["audit", "../shop"]), "a directory that `checkrein export` wrote");
    world.export("CHECKREIN_HOME", world.root.join("checkrein").to_str().unwrap());
}
