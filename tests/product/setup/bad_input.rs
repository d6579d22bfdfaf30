//! Tests that bad files, bad arguments and unusable hosts are refused with the cause and a fix.

use crate::support::*;

fn a_wrong_task_file_gives_its_line_cause_and_a_suggestion_and_queues_nothing(world: &World) {
    world.write("good.toml", "command = \"true\"");
    let cases: [(&[u8], &str, &str, &str); 12] = [
        (b"goal = \"x\"\ncomand = \"true\"", ":2", "unknown key \"comand\"", "did you mean \"command\"?"),
        (b"command = \"true\"\n\nrole = \"codr\"", ":3", "no role \"codr\"", "did you mean \"coder\"?"),
        (b"command = \"true\"\nreport = \"requird\"", ":2", "unknown value", "did you mean \"required\"?"),
        (b"command = \"true", ":1", "string", "every quote and bracket closed"),
        (b"command = \"true\"\n[check]\nrun = \"x\"", ":2", "expected a list", "[[check]]"),
        (b"command = \"true\"\n[budget]\ntime = \"soon\"", ":3", "not a usable duration", "\"30m\""),
        (b"command = \"true\"\n[budget]\ntime = \"3d\"", ":3", "more than the role's 2h", "tighten"),
        (b"command = \"true\"\n[[deliver]]\npath = \"../x\"", ":3", "leaves the project", "from the project's root"),
        (b"command = \"true\"\n[[check]]\nrun = \" \"", ":3", "is empty", "fill it in"),
        (b"command = \"true\"\ngoal = \"caf\xe9\"", ":2", "not UTF-8", "save it as UTF-8"),
        (b"command = \"true\"\nattempts = \"recursion\"", ":2", "invalid type", "take no quotes"),
        (b"", ":1", "no command", "or command ="),
    ];
    for (content, line, cause, suggestion) in cases {
        world.write("bad.toml", content);
        let error = world.expect_failure(2, &["add", "good.toml", "bad.toml"]);
        for part in [&format!("bad.toml{line}"), cause, "hint: ", suggestion] {
            assert_contains(&error, part);
        }
    }
    assert_contains(world.expect_failure(2, &["add", "make", "test"]), "a command goes after --");
    assert_contains(world.expect_failure(2, &["add", "--id", "a", "make", "test"]), "a command goes after --");
    assert_contains(world.expect_failure(2, &["run", "missing.toml"]), "cannot read missing.toml");
    assert_eq!(world.json(&["list"]), json!([]));
}

fn a_wrong_role_file_gives_its_line_cause_and_a_suggestion(world: &World) {
    for (content, line, cause, suggestion) in [
        ("[files]\nprotcet = [\"tests/**\"]", ":2", "unknown key \"protcet\"", "did you mean \"protect\"?"),
        ("\n[commands]\ndeny = \"sudo\"", ":3", "expected a list", "write a list"),
        ("[commands]\nask = [\n  \"git push *\",\n]", ":3", "wildcard", "such as \"git push\""),
        ("[files]\nwrite = [\"src/[\"]", ":2", "cannot be a file pattern", ".gitignore"),
        (
            &format!("[files]\nhide = [\"{}/src\"]", world.project.display()),
            ":2",
            "a path of this machine",
            "project's root",
        ),
        ("[files]\nprotect = [\"a/**, b/**\"]", ":2", "looks like several", "its own quotes"),
        ("protect = [\"tests\"]", ":1", "unknown key", "[files]"),
        ("extends = \"own\"", ":1", "in a circle", "extend a built-in one"),
    ] {
        world.write_config("roles/own.toml", content);
        let error = world.expect_failure(2, &["add", "--role", "own", "--", "true"]);
        for part in [&format!("roles/own.toml{line}"), cause, suggestion] {
            assert_contains(&error, part);
        }
    }
    assert_eq!(world.json(&["list"]), json!([]));
}

fn a_host_that_refuses_namespaces_gets_the_cause_and_the_fix_and_nothing_runs(world: &World) {
    // The limit is set in a user namespace that this test makes, so the machine's own limit does not change.
    let script = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$0\" run -- touch ran.txt";
    let output = World::output_of(
        world.command("unshare").args(["--user", "--map-root-user", "sh", "-c", script]).arg(&world.program),
    );
    assert_eq!(output.code, 3, "{output:?}");
    assert_contains(&output.stderr, "cannot make a user namespace: the kernel's limit on namespaces is reached");
    assert_contains(&output.stderr, "sysctl user.max_user_namespaces=");
    assert!(!world.project.join("ran.txt").exists());
    assert_eq!(world.json(&["list"]), json!([]));
}

fn home_and_checkreins_own_directories_cannot_be_projects(world: &World) {
    assert_contains(
        world.expect_failure(2, &["-C", world.home.to_str().unwrap(), "add", "--", "true"]),
        "all of your home directory",
    );
    let output = World::output_of(
        world.command(&world.program).env("CHECKREIN_HOME", world.project.join("own")).args(["add", "--", "true"]),
    );
    assert_eq!(output.code, 2);
    assert_contains(output.stderr, "overlaps checkrein's own state");
}

fn a_store_from_a_newer_version_is_refused_untouched(world: &World) {
    world.checkrein(&["list"]);
    let path = world.state.join("checkrein.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = std::fs::read(&path).unwrap();
    assert_contains(world.expect_failure(3, &["list"]), "upgrade checkrein");
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

fn what_is_past_a_limit_is_refused_with_that_limit(world: &World) {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let word = "x".repeat(100_000);
    for (content, cause) in [
        (format!("goal = '{}'", word.repeat(11)), "larger than 1 MiB"),
        (format!("goal = '{word}{word}'"), "longer than 120000 bytes"),
        (format!("inputs = {deep}"), "nested more than 80 deep"),
        (format!("{}b = 1", "a.".repeat(100_000)), "nested more than 80 deep"),
        (format!("command = [{}]", "'x',".repeat(120_000)), "more than 1 MiB"),
    ] {
        world.write("big.toml", content);
        let error = world.expect_failure(2, &["add", "big.toml"]);
        assert!(error.contains(cause) && error.len() < 2000, "{cause} in {error:.2000}");
    }
    let feature = |count| json!(vec![json!({ "description": "A" }); count]).to_string();
    for (content, cause) in [
        (deep, "nested more than 512 deep"),
        (feature(1).replace("}", r#","Check":"true"}"#), r#""Check" must be "check""#),
        ("[\0]\0".into(), "is not UTF-8 at line 1"),
        (feature(1001), "from 1 to 1000"),
        (feature(300_000), "larger than 4 MiB"),
    ] {
        world.write("list.json", content);
        assert_contains(world.expect_failure(2, &["add", "--features", "list.json", "--", "true"]), cause);
    }
    let log = world.run_in_sandbox("long", "w=$(printf %0100000d 0); checkrein agent tool t a=$w b=$w c=$w d=$w e=$w f=$w || checkrein agent ask $w || true");
    for cause in ["longer than 512 KiB", "longer than 16384 bytes"] {
        assert_contains(&log, cause);
    }
}

fn files_as_people_save_them_mean_the_same_or_name_the_cause(world: &World) {
    for (name, content, cause) in [
        ("elsewhere/roles/own.TOML", "", "end its name with .toml"),
        ("elsewhere/roles/rôle x.toml", "", "role-x"),
        ("elsewhere/config.toml", "default_agent = 'Claude'", "default_agent in config.toml"),
    ] {
        world.write(name, content);
        assert_contains(world.expect_failure(2, &["validate", name]), cause);
    }
    let files = [
        (
            "checkrein/config/roles/own.toml",
            "[limits]\nmemory = '2G'\ndisk = '1.5 gb'\n[budget]\ntime = '30 min'\n".to_owned(),
        ),
        ("checkrein/config/config.toml", "[queue]\nbackoff = '2 Seconds'\n".into()),
        (
            "home/code/shop/mes tâches/Été.TOML",
            "role = 'own'\ncommand = \'\'\'\ntouch 'été 1'\n\'\'\'\n[[deliver]]\npath = 'été 1'\n".into(),
        ),
    ];
    let save = |encode: fn(&str) -> Vec<u8>| {
        for (name, text) in &files {
            world.write(world.root.join(name), encode(text));
        }
    };
    save(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into());
    assert_eq!(world.json(&["run", "mes tâches/Été.TOML"])["runs"][0]["verdict"], "verified");
    let role = &world.json(&["roles", "own"]);
    let role = role.get(0).unwrap_or(role);
    assert_eq!((&role["limits"]["memory"], role["budget"]["time"].as_f64()), (&json!(2_000_000_000), Some(1800.0)));
    save(|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    assert_eq!(world.json(&["run", "mes tâches/Été.TOML", "--id", "wide"])["runs"][0]["verdict"], "verified");
    // Without its byte order mark, nothing says that a file is UTF-16.
    save(|text| text.encode_utf16().flat_map(u16::to_le_bytes).collect());
    for (name, _) in &files {
        let output = world.try_checkrein(&["validate", world.root.join(name).to_str().unwrap()]);
        assert_contains(output.stdout + &output.stderr, ":1: the file is not UTF-8");
    }
    world.write("case.toml", "Command = 'true'");
    assert_contains(world.expect_failure(2, &["add", "case.toml"]), "did you mean \"command\"?");
}

fn an_empty_role_file_gets_a_warning(world: &World) {
    let warning = "roles/careful.toml sets nothing, so that role allows all that \"coder\" does";
    let file = world.root.join("checkrein/config/roles/careful.toml");
    for content in ["", "\u{feff}\r\n# extends = 'careful'\r\n"] {
        world.write(&file, content);
        for command in [
            &["add", "--role", "careful", "--", "true"][..],
            &["roles", "careful"],
            &["explain", "--role", "careful", "--", "true"],
            &["validate", file.to_str().unwrap()],
        ] {
            assert_contains(world.expect_failure(0, command), warning);
        }
    }
    world.write(&file, "extends = 'careful'");
    assert_eq!(world.expect_failure(0, &["roles"]), "");
    world.write(".checkrein/roles/careful.toml", "");
    assert_contains(world.expect_failure(0, &["trust", "--yes"]), warning);
}

as_root_and_as_user!(
    an_empty_role_file_gets_a_warning,
    what_is_past_a_limit_is_refused_with_that_limit,
    files_as_people_save_them_mean_the_same_or_name_the_cause,
    a_wrong_task_file_gives_its_line_cause_and_a_suggestion_and_queues_nothing,
    a_wrong_role_file_gives_its_line_cause_and_a_suggestion,
    a_host_that_refuses_namespaces_gets_the_cause_and_the_fix_and_nothing_runs,
    home_and_checkreins_own_directories_cannot_be_projects,
    a_store_from_a_newer_version_is_refused_untouched,
);
