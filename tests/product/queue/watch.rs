//! Tests `watch`, which queues the task files of a directory as they appear.

use std::io::Write;

use crate::support::*;

as_root_and_as_user!(files_are_queued_once_they_are_whole_and_bad_ones_are_reported);

fn files_are_queued_once_they_are_whole_and_bad_ones_are_reported(world: &World) {
    let inbox = world.root.join("inbox");
    let task = "command = 'true'\n";
    assert_contains(world.expect_failure(2, &["watch", inbox.to_str().unwrap()]), "is not a directory");
    for (name, content) in [
        ("there.toml", task),
        ("notes.txt", task),
        (".hidden.toml", task),
        ("empty.toml", ""),
        ("bad.toml", "comand = 'true'"),
    ] {
        world.write(inbox.join(name), content);
    }
    world.write(inbox.join("after.toml"), format!("{task}after = 'slow'"));
    // The first half of this file is a valid task by itself, but must not be queued while the file is open.
    let mut slow = std::fs::File::create(inbox.join("slow.toml")).unwrap();
    slow.write_all(task.as_bytes()).unwrap();
    let ids = || world.json(&["list"]).as_array().unwrap().iter().map(|task| task["id"].clone()).collect::<Vec<_>>();

    let mut watcher = Terminal::checkrein(world, &["watch", inbox.to_str().unwrap()]);
    watcher.resize(200, 40).see("bad.toml is not queued: unknown key").see("\nthere\n");
    world.write(world.root.join("moved.toml"), task);
    std::fs::rename(world.root.join("moved.toml"), inbox.join("moved.toml")).unwrap();
    watcher.see("\nmoved");
    assert_eq!(ids(), ["there", "moved"]);
    slow.write_all(b"[[check]]\nrun = 'true'\n").unwrap();
    drop(slow);
    watcher.see("\nslow\nafter");
    assert_eq!(world.wait("slow")["verdict"], "verified");
    for name in ["there.toml", "bad.toml"] {
        world.write(inbox.join(name), task);
    }
    // Ctrl-C ends the first watcher. `exit_code` fails the test if it keeps running.
    watcher.see("\nbad").press("\x03").exit_code();

    let mut again = Terminal::checkrein(world, &["watch", "--json", inbox.to_str().unwrap()]);
    world.write(inbox.join("worse.toml"), "[");
    again.resize(200, 40).see("worse.toml\",\"id\":null,\"error\":");
    assert_eq!(ids(), ["there", "moved", "slow", "after", "bad"]);
    std::fs::remove_dir_all(&inbox).unwrap();
    assert_eq!(again.see("is gone").exit_code(), 3);
}
