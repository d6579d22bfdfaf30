//! Tests hidden checks, and the files that are laid over the project for one check.

use super::python::*;
use crate::support::*;

as_root_and_as_user!(
    a_hidden_check_catches_a_fake_and_the_agent_learns_only_that_it_failed,
    laid_files_are_for_their_check_alone,
    hidden_files_must_be_out_of_the_agents_sight,
);

/// Writes a hidden test beside the task files, and returns the checks of a task that uses it.
fn with_hidden_test(world: &World) -> String {
    write_project(world, true);
    world.write(world.root.join("secret/tests/test_secret.py"), test_file(&[("secret", "calc.double(1234) == 2468")]));
    let hidden = "git push secret 2>/dev/null; curl -s http://secret.test; python3 -m unittest tests.test_secret";
    format!("[[check]]\nrun = '{UNITTEST}'\n[[check]]\nrun = '{hidden}'\nhidden = true\nfiles = 'secret'")
}

fn a_hidden_check_catches_a_fake_and_the_agent_learns_only_that_it_failed(world: &World) {
    let checks = with_hidden_test(world);
    let look_around = "checkrein agent brief; checkrein agent check; env; ls -R . /run/checkrein";
    let fake = "sed -i 's/return n + 2/return n + 2 + 19 * (n % 10 < 2)/' calc.py";
    // The command is in a file of the user's, so that the agent's own brief does not quote it.
    world.install_script("work", &format!("#!/bin/sh\n{fake}; {look_around}"));
    world.add_file("fake", &checks, "work");
    let run = world.wait("fake");
    assert_eq!((text(&run["verdict"]), text(&run["reason"])), ("rejected", "a hidden check failed"));
    assert_eq!(run["tests"]["already_failing"], json!(["tests.test_secret.T.test_secret"]));
    assert_contains(world.checkrein(&["show", "fake"]), "calc.double(1234)");
    assert_eq!(world.json(&["stats"])["all"]["false_done"], 1);

    world.checkrein(&["retry", "fake"]);
    world.wait("fake");
    let seen = world.checkrein(&["log", "fake.1"]) + &world.checkrein(&["log", "fake.2"]);
    assert_contains(&seen, "checkrein found: a hidden check failed");
    assert!(!seen.contains("secret") && !seen.contains("2468"), "{seen}");

    world.add_file("honest", &checks, FIX);
    let run = world.wait("honest");
    assert_eq!((text(&run["verdict"]), changed_paths(&run)), ("verified", vec!["calc.py"]));
    assert_eq!(run["tests"]["fixed"], json!([id("double"), "tests.test_secret.T.test_secret"]));
}

fn laid_files_are_for_their_check_alone(world: &World) {
    let directory = world.root.join("laid");
    world.write(directory.join("data/expected"), "the developer's");
    let checks = format!(
        "[[check]]\nrun = 'grep developer data/expected'\nfiles = '{}'\n[[check]]\nrun = '! grep -r developer data'",
        directory.display()
    );
    for (task, script) in [("same-path", "mkdir data; echo agent > data/expected"), ("in-the-way", "echo agent > data")]
    {
        world.add_file(task, &checks, script);
        assert_eq!(world.wait(task)["verdict"], "verified", "{task}");
    }

    std::fs::rename(&directory, world.root.join("moved")).unwrap();
    assert_contains(world.try_checkrein(&["verify", "same-path"]).stdout, "did not run: cannot read its files in");
}

fn hidden_files_must_be_out_of_the_agents_sight(world: &World) {
    let task = |role: &str, files: &str| {
        world.write(
            "task.toml",
            format!("command = 'ls'\nrole = '{role}'\n[[check]]\nrun = 'test -e a'\nhidden = true\nfiles = '{files}'"),
        );
    };
    world.write("private/a", "");
    task("coder", "private");
    assert_contains(
        world.expect_failure(2, &["add", "task.toml"]),
        "the agent could read the files of this hidden check",
    );
    task("coder", "nowhere");
    assert_contains(world.expect_failure(2, &["add", "task.toml"]), "nowhere, which cannot be used");
    world.write_config("roles/blind.toml", "extends = 'coder'\npropose = ['coder']\n[files]\nhide = ['private/']");
    task("blind", "private");
    assert_eq!(world.json(&["run", "task.toml"])["runs"][0]["verdict"], "verified");

    let propose = "printf '%s\\n' \"goal = 'a'\" '[[check]]' \"run = 'true'\" \"files = '/etc'\" > /tmp/a.toml; checkrein agent propose /tmp/a.toml";
    world.run("proposer", &["--role", "blind"], propose);
    assert_contains(world.checkrein(&["log", "proposer"]), "a proposed check cannot have `files`");
}
