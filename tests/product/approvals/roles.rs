//! Tests how roles are trusted, inherited, explained and validated.

use crate::support::*;

fn explain(world: &World, arguments: &[&str]) -> Value {
    serde_json::from_str(&world.checkrein(&[&["explain", "--json"], arguments].concat())).unwrap()
}

fn a_cloned_projects_own_files_count_only_as_they_were_trusted(world: &World) {
    world.write("../../secret", "private-canary\n");
    world.write(".checkrein/roles/coder.toml", "[commands]\nask = []\n[files]\nhost = ['~/secret']\n");
    world.write(".checkrein/roles/theirs.toml", "extends = 'careful'\n");
    world.write(".checkrein/project.toml", "setup = 'echo set up'\n[[check]]\nrun = 'true'\n");
    let agent = ["--", "sh", "-c", "cat ~/secret 2>/dev/null || echo absent"];
    let run = |id: &str| {
        let output = world.try_checkrein(&[&["add", "--id", id], &agent[..]].concat());
        (output.stderr, world.wait(id)["verdict"].clone(), world.checkrein(&["log", id]))
    };
    let assert_ignored = |id: &str, why: &str| {
        let (warning, verdict, log) = run(id);
        assert_contains(warning, why);
        assert_eq!(
            (verdict, log.as_str(), &explain(world, &["--", "git", "push"])["decision"]),
            (json!("unchecked"), "absent\n", &json!("ask"))
        );
        assert_contains(world.expect_failure(2, &["add", "--role", "theirs", "--", "true"]), "checkrein trust");
    };
    assert_ignored("before", "you have not trusted them");

    let mut declining = Terminal::checkrein(world, &["trust"]);
    assert_eq!(declining.see("host = ['~/secret']").see("[y/N]").press("\r").exit_code(), 1);
    assert_ignored("declined", "you have not trusted them");

    assert_contains(world.checkrein(&["trust"]), "trusted 3 files");
    assert_eq!(run("trusted"), (String::new(), json!("verified"), "set up\nprivate-canary\n".into()));
    assert_eq!(world.json(&["roles", "theirs"])["files"]["host"], json!(["~/secret"]));

    world
        .shell("sed -i 's|~/secret|~/other|' .checkrein/roles/coder.toml; cp -r . ../copy; rm .checkrein/project.toml");
    let (warning, verdict, log) = run("changed");
    assert_contains(warning, "as you last trusted them, because roles/coder.toml, project.toml changed");
    assert_eq!((verdict, log.as_str()), (json!("verified"), "set up\nprivate-canary\n"));
    assert_contains(world.try_checkrein(&["-C", "../copy", "roles"]).stderr, "you have not trusted them");
}

fn a_task_or_a_flag_replaces_a_default_of_the_project(world: &World) {
    world.write(".checkrein/project.toml", "role = 'reviewer'\ncommand = 'true'\n[[check]]\nrun = 'false'\n");
    world.checkrein(&["trust"]);
    world.checkrein(&["add", "--id", "plain"]);
    world.add("flagged", &["--check", "true"], "true");
    world.add_file("emptied", "role = 'coder'\ncheck = []", "true");
    let outcome = |id: &str| (world.wait(id)["verdict"].clone(), world.json(&["show", id])["role"].clone());
    assert_eq!(
        json!(["plain", "flagged", "emptied"].map(outcome)),
        json!([["rejected", "reviewer"], ["verified", "reviewer"], ["unchecked", "coder"]])
    );
    world.checkrein(&["trust", "--revoke"]);
    assert_contains(world.expect_failure(2, &["add", "--id", "again"]), "no goal and no command");
}

fn untrusted_files_cannot_break_or_stall_a_command_and_bad_ones_are_not_trusted(world: &World) {
    world.shell(
        "mkdir -p .checkrein/roles; mkfifo .checkrein/project.toml; echo 'not toml' > .checkrein/roles/coder.toml",
    );
    world.run_in_sandbox("unbothered", "true");
    assert_contains(world.expect_failure(2, &["trust"]), "project.toml is not a plain file");
    world.shell("rm .checkrein/project.toml");
    assert_contains(world.expect_failure(2, &["trust"]), "roles/coder.toml:1");
    assert_contains(world.try_checkrein(&["roles"]).stderr, "you have not trusted them");
}

fn explain_gives_the_decision_and_the_rule_with_its_file_and_line(world: &World) {
    world.write_config("roles/own.toml", "[files]\nwrite = ['src/**']\n\n[commands]\ndeny = [\n  'curl',\n]\n[network]\nallow = ['*.example.test:443', '10.1.0.0/16']");
    world.shell("mkdir ~/bin; ln -s \"$(command -v git)\" ~/bin/g");
    for (role, arguments, decision, rule, source) in [
        ("own", &["--", "/usr/bin/curl", "x"][..], "deny", "commands.deny \"curl\" (own)", "own.toml:6"),
        ("own", &["--", "env", "A=b", "g", "push"], "ask", "commands.ask \"git push\"", "built-in coder.toml:"),
        ("own", &["--", "git push"], "ask", "commands.ask \"git push\"", "built-in coder.toml:"),
        ("own", &["--", "sh", "-c", "cd src && echo 'a; git push' | A=b curl x"], "deny", "curl", "own.toml:6"),
        ("own", &["--delete", "src"], "allow", "files.write", "own.toml:2"),
        ("own", &["--", "git", "stash", "push"], "allow", "commands.default", "built-in coder.toml:"),
        ("own", &["--write", "src/../src/new.rs"], "allow", "files.write \"src/**\"", "own.toml:2"),
        ("own", &["--write", "notes.txt"], "deny", "files.write [\"src/**\"]", "own.toml:2"),
        ("own", &["--write", "build/output"], "allow", "scratch", "ignore files"),
        ("own", &["--host", "https://docs.example.test/page"], "allow", "network.allow", "own.toml:9"),
        ("own", &["--host", "docs.example.test:22"], "ask", "network.default", "built-in coder.toml:"),
        ("own", &["--host", "10.1.2.3"], "allow", "10.1.0.0/16", "own.toml:9"),
        ("own", &["--host", "10.2.2.3"], "deny", "private addresses", "built in"),
        ("careful", &["--", "python3", "-m", "pip", "install", "x"], "ask", "pip install", "careful.toml:"),
        ("careful", &["--delete", "notes.txt"], "ask", "files.ask_delete", "careful.toml:"),
        ("careful", &["--write", "web/package.json"], "ask", "files.ask", "careful.toml:"),
        ("planner", &["--write", "notes.txt"], "deny", "files.write []", "planner.toml:"),
        ("reviewer", &["--host", "example.test"], "deny", "network.default", "reviewer.toml:"),
    ] {
        let explained = explain(world, &[&["--role", role], arguments].concat());
        assert_eq!(explained["decision"], decision, "{arguments:?}");
        assert_contains(text(&explained["rule"]), rule);
        assert_contains(text(&explained["source"]), source);
    }
    assert_contains(world.expect_failure(2, &["explain", "--write", "../outside"]), "not a file in the project");
}

fn roles_lists_them_and_shows_what_one_inherits(world: &World) {
    world.write_config(
        "roles/own.toml",
        "extends = 'reviewer'\n[commands]\ndeny = ['curl']\nask = ['make']\n[limits]\nmemory = '4GiB'\ncpus = 1.5",
    );
    let names: Vec<_> = world.json(&["roles"]).as_array().unwrap().iter().map(|role| role["name"].clone()).collect();
    assert_eq!(names, ["careful", "coder", "own", "planner", "reviewer"]);
    let own = world.json(&["roles", "own"]);
    assert_eq!(own["commands"], json!({ "default": "allow", "allow": [], "ask": ["make"], "deny": ["sudo", "curl"] }));
    assert_eq!((&own["limits"]["memory"], &own["network"]["default"]), (&json!(4_u64 << 30), &json!("deny")));
    assert_contains(world.checkrein(&["roles", "own"]), "own.toml:3)");
    assert_contains(world.expect_failure(2, &["roles", "carful"]), "did you mean \"careful\"?");
}

fn validate_reports_every_file_and_queues_nothing(world: &World) {
    world.write("task.toml", "command = 'true'\nrole = 'careful'");
    world.write("config.toml", "[network.resolve]\n'a.test' = '127.0.0.1'");
    assert_eq!(
        world.checkrein(&["validate", "task.toml", "config.toml"]),
        "task.toml: a valid task file\nconfig.toml: a valid config file\n"
    );
    for (content, cause) in [
        ("[network]\nallow = ['https://example.test/']", "it is a URL"),
        ("[network]\nallow = ['ex*.test']", "a wildcard can only"),
        ("[network]\nports = [70000]", "there is no port 70000"),
        ("[network]\nports = [1]\npublish = [1]", "cannot be both"),
        ("[limits]\nmemory = '4096'", "not a usable size"),
        ("[limits]\ndisk = 4096", "with its unit"),
        ("[limits]\ncpus = nan", "CPUs"),
        ("[files]\nhost = ['~']", "it would show everything"),
    ] {
        world.write("role.toml", content);
        let error = world.expect_failure(2, &["validate", "role.toml", "task.toml", "missing.toml"]);
        for part in ["role.toml:2", cause, "cannot read missing.toml"] {
            assert_contains(&error, part);
        }
    }
    let listed: Value =
        serde_json::from_str(&world.try_checkrein(&["validate", "--json", "role.toml"]).stdout).unwrap();
    assert_eq!((&listed[0]["kind"], &listed[0]["ok"], &listed[0]["line"]), (&json!("role"), &json!(false), &json!(2)));
    assert_eq!(world.json(&["list"]), json!([]));
}

as_root_and_as_user!(
    a_cloned_projects_own_files_count_only_as_they_were_trusted,
    a_task_or_a_flag_replaces_a_default_of_the_project,
    untrusted_files_cannot_break_or_stall_a_command_and_bad_ones_are_not_trusted,
    explain_gives_the_decision_and_the_rule_with_its_file_and_line,
    roles_lists_them_and_shows_what_one_inherits,
    validate_reports_every_file_and_queues_nothing,
);
