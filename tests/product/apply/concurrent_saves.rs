//! Tests that no edit is lost when the user saves files while `apply` or `undo` is writing.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use crate::apply::working_tree::LISTING;
use crate::support::stall::StalledWrite;
use crate::support::*;

as_root_and_as_user!(
    a_save_of_the_last_file_survives_apply_and_undo,
    every_kind_of_save_survives_and_the_rest_is_rolled_back,
    a_file_that_is_open_for_writing_is_not_replaced,
    no_edit_is_lost_in_a_seeded_race,
);

/// The lines that separate the task's edit from the user's, so that the two can be merged.
const UNCHANGED_LINES: &str = "1\n2\n3\n4\n5\n6\n";

/// Makes `count` files, and a task that changes the first line of each.
fn change_many(world: &World, count: usize, more: &str) {
    for number in 0..count {
        world.write(format!("many/{number:03}"), format!("old {number}\n{UNCHANGED_LINES}"));
    }
    world.run("work", &[], &format!("sed -i s/old/new/ many/*; {more}"));
}

fn a_save_of_the_last_file_survives_apply_and_undo(world: &World) {
    change_many(world, 300, "");
    for (verb, writes, before) in [("apply", "new", "old"), ("undo", "old", "new")] {
        let stalled = StalledWrite::start(world, &format!("{writes} 0\n{UNCHANGED_LINES}"), &[verb, "work"]);
        world.shell(&format!("echo 'saved during {verb}' >> many/299"));
        let output = stalled.finish();
        assert_eq!(output.code, 1, "{output:?}");
        assert_contains(output.stderr, "many/299 changed while");
        assert_eq!(world.shell(&format!("grep -l {before} many/* | wc -l; ls -A many | wc -l")), "300\n300\n");

        world.checkrein(&[verb, "work"]);
        assert_eq!(world.shell(&format!("grep -l {writes} many/* | wc -l")), "300\n");
    }
    assert_eq!(world.read("many/299"), format!("old 299\n{UNCHANGED_LINES}saved during apply\nsaved during undo\n"));
    world.checkrein(&["audit"]);
}

fn every_kind_of_save_survives_and_the_rest_is_rolled_back(world: &World) {
    change_many(world, 5, "rm notes.txt; echo added > many/added; ln -s 000 many/link");
    world.shell("cp -a . ../original");
    for save in [
        "echo mine > many/004",
        "echo mine > draft; mv draft many/004",
        "rm many/004",
        "chmod +x many/004",
        "rm many/004; mkdir many/004; echo mine > many/004/inner",
        "echo mine > many/added",
        "ln -s mine many/link",
        // When the apply stalls, it has already replaced many/000 and deleted notes.txt.
        "echo mine > many/000",
        "echo mine > notes.txt",
        "echo mine > many/000; echo mine > many/004",
    ] {
        let expected = world
            .shell(&format!("cp -a ../original ../expected; cd ../expected; {save}; {LISTING}; rm -rf ../expected"));
        let stalled = StalledWrite::start(world, &format!("new 2\n{UNCHANGED_LINES}"), &["apply", "work"]);
        let stalled = stalled.continue_to(world, "many/002");
        assert_contains(world.read("many/000"), "new");
        world.shell(save);
        let output = stalled.finish();
        assert_eq!(
            (output.code, world.shell(LISTING), world.state_of("work")),
            (1, expected, json!("review")),
            "{save}: {output:?}"
        );
        world.shell("rm -rf many; cp -a ../original/many ../original/notes.txt .");
    }
}

fn a_file_that_is_open_for_writing_is_not_replaced(world: &World) {
    change_many(world, 3, "");
    let mut editor = fs::File::options().append(true).open(world.project.join("many/001")).unwrap();
    assert_contains(world.expect_failure(1, &["apply", "work"]), "many/001 open for writing");
    editor.write_all(b"late\n").unwrap();
    drop(editor);
    world.checkrein(&["apply", "work"]);
    assert_eq!(world.read("many/001"), format!("new 1\n{UNCHANGED_LINES}late\n"));
}

/// Each edit adds a line of its own to one file, in one of the ways in which editors save.
fn no_edit_is_lost_in_a_seeded_race(world: &World) {
    const FILES: usize = 40;
    change_many(world, FILES, "");
    let cases: u64 = std::env::var("CHECKREIN_TEST_CASES").map_or(24, |cases| cases.parse().unwrap());
    let mut edits = Vec::new();
    let mut interruptions = 0;
    for seed in 0..cases {
        let mut numbers = blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof();
        let mut random_below = |limit: usize| {
            let mut bytes = [0; 8];
            numbers.fill(&mut bytes);
            usize::from_le_bytes(bytes) % limit
        };
        let verb = if world.state_of("work") == "done" { "undo" } else { "apply" };
        let mut command = world.command(&world.program);
        let mut command = command.args([verb, "work"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        // The edits start once the journal exists, because earlier edits would mostly just be merged.
        let is_writing = || {
            fs::read_dir(world.state.join("applies"))
                .into_iter()
                .flatten()
                .any(|entry| entry.unwrap().path().join("journal").exists())
        };
        while !is_writing() && command.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        for _ in 0..random_below(3) * random_below(30) {
            let name = format!("many/{:03}", random_below(FILES));
            let line = format!("edit {}\n", edits.len());
            let path = world.project.join(&name);
            match random_below(4) {
                0 => fs::File::options().append(true).open(&path).unwrap().write_all(line.as_bytes()).unwrap(),
                1 => fs::write(&path, world.read(&name) + &line).unwrap(),
                2 => {
                    fs::write(world.root.join("draft"), world.read(&name) + &line).unwrap();
                    fs::rename(world.root.join("draft"), &path).unwrap();
                }
                _ => {
                    let mut file = fs::File::options().append(true).open(&path).unwrap();
                    std::thread::sleep(Duration::from_micros(random_below(3000) as u64));
                    file.write_all(line.as_bytes()).unwrap();
                }
            }
            edits.push((name, line));
            std::thread::sleep(Duration::from_micros(random_below(2000) as u64));
        }
        let output = CommandOutput::from(command.wait_with_output().unwrap());
        interruptions += usize::from(output.code == 1);
        assert!(output.code <= 1, "seed {seed}: {output:?}");
        for (name, line) in &edits {
            // If two saves race with the same file swap, checkrein keeps the earlier one beside the file.
            let is_kept =
                world.read(name).contains(line) || world.shell(&format!("cat {name}.saved-* || true")).contains(line);
            assert!(is_kept, "seed {seed}: {line:?} is gone from {name}: {output:?}");
        }
        assert_eq!(world.shell("find . -name '.checkrein-*'"), "", "seed {seed}");
    }
    assert!(interruptions > 0 && interruptions < cases as usize, "{interruptions} of {cases} were interrupted");
    world.checkrein(&["audit"]);
}
