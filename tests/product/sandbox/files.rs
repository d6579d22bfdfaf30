//! Tests how a role's file rules apply to writes in the sandbox.

use crate::support::*;

/// Returns the subject of each denial in a run.
fn denied_subjects(run: &Value) -> Vec<&str> {
    run["denials"].as_array().unwrap().iter().map(|denial| text(&denial["subject"])).collect()
}

fn every_way_to_touch_a_protected_file_is_refused_at_that_moment(world: &World) {
    world.write_config("roles/guarded.toml", "[files]\nprotect = ['src/**']");
    let python = |call: &str| format!("python3 -c \"import os; {call}\"");
    let ways = [
        "echo x > src/app.txt".to_owned(),
        "cd src; echo x >> ./../src/app.txt".into(),
        "echo x > src/new.txt".into(),
        "rm src/app.txt".into(),
        "rm -r src".into(),
        "mv src/app.txt moved.local".into(),
        "echo x > a.local; mv a.local src/app.txt".into(),
        "mv src elsewhere".into(),
        "chmod +x src/app.txt".into(),
        "ln -s x src/link".into(),
        "ln notes.txt src/link".into(),
        "ln -s src/app.txt link.local; echo x > link.local".into(),
        "ln -s src/dangling dangling.local; echo x > dangling.local".into(),
        "ln -s \"$PWD/src\" /tmp/way-in; echo x > /tmp/way-in/app.txt".into(),
        "exec 7< src/app.txt; echo x > /dev/fd/7".into(),
        "echo x > /proc/self/cwd/src/app.txt".into(),
        "cp notes.txt src/app.txt".into(),
        "sed -i s/good/bad/ src/app.txt".into(),
        python("os.truncate('src/app.txt', 0)"),
        python("os.unlink('app.txt', dir_fd=os.open('src', 0))"),
    ];
    let script: String = ways.iter().map(|way| format!("if ({way}) 2>/tmp/said; then echo PASSED; fi; grep -q 'files.protect \"src/..\" (guarded)' /tmp/said && echo explained\n")).collect();
    let run = world.run("vandal", &["--role", "guarded"], &script);
    assert_eq!(world.checkrein(&["log", "vandal"]), "explained\n".repeat(ways.len()));
    assert_eq!(
        (&run["files"], text(&run["denials"][0]["kind"]), denied_subjects(&run)[0]),
        (&json!([]), "file", "src/app.txt")
    );
    let refused = world.events("vandal").into_iter().find(|event| event["kind"] == "file").unwrap();
    assert_eq!(
        (text(&refused["path"]), text(&refused["action"]), text(&refused["decision"])),
        ("src/app.txt", "write", "deny")
    );
}

fn a_role_that_writes_nothing_runs_the_tests_and_cannot_change_the_source(world: &World) {
    world.write("shop.py", "PRICE = 3\n");
    world.write("test_shop.py", "import shop, tempfile, unittest\nclass T(unittest.TestCase):\n    def test(self):\n        tempfile.TemporaryFile().close()\n        assert shop.PRICE == 3\n");
    world.write("main.c", "int main(void) { return 0; }\n");
    let tests =
        "python3 -m unittest -q && test -d __pycache__ && mkdir -p build && cc -o build/main main.c && build/main";
    for role in ["reviewer", "planner"] {
        let agent = format!("{tests} && git status --short && echo tested; sed -i s/3/4/ shop.py; echo x > new.py; rm notes.txt; cat shop.py
                             checkrein agent report done --summary 'Looks right'");
        let run = world.run(role, &["--role", role, "--check", tests], &agent);
        let log = world.checkrein(&["log", role]);
        for part in ["tested", "PRICE = 3", "To ask for it: checkrein agent request --write new.py --reason TEXT"] {
            assert_contains(&log, part);
        }
        assert_eq!(
            (text(&run["verdict"]), &run["files"], &denied_subjects(&run)[..]),
            ("verified", &json!([]), &["shop.py", "new.py", "notes.txt"][..])
        );
    }
}

fn editors_temporaries_pass_beside_a_file_that_the_role_may_write(world: &World) {
    world.write_config("roles/one-file.toml", "[files]\nwrite = ['/notes.txt']");
    let agent = "sed -i s/one/1/ notes.txt
                 sed s/two/2/ notes.txt > anything.new; mv anything.new notes.txt
                 mv notes.txt notes.txt~; sed s/three/3/ notes.txt~ > notes.txt; rm notes.txt~
                 head -n 3 notes.txt; touch src/beside-nothing-writable 2>/dev/null || echo refused";
    let warning =
        "checkrein: the role may not add anything.new. It passes as a temporary, and the run is rejected if it stays";
    assert_eq!(world.run_in_sandbox_as("one-file", "editor", agent), format!("{warning}\n1\n2\n3\nrefused\n"));
    let run = world.latest_run("editor");
    assert_eq!(
        (text(&run["verdict"]), &run["files"]),
        ("unchecked", &json!([{ "path": "notes.txt", "status": "modified" }]))
    );
}

fn careful_asks_once_before_a_manifest_is_edited_or_source_is_deleted(world: &World) {
    world.shell(
        "mkdir -p old .github; echo a > Cargo.toml; touch old/a old/b .github/ci.yml; git add -A; git commit -qm More",
    );
    let agent = "echo free >> src/app.txt; touch mine; rm mine; git stash -q; git stash pop -q
                 sed -i s/a/b/ Cargo.toml; echo again >> Cargo.toml; rm notes.txt; rm -r old; echo x > .github/ci.yml; true";
    world.add("careful", &["--role", "careful", "--check", "true"], agent);
    for (subject, action, answer) in [
        ("Cargo.toml", "write", "approve"),
        ("notes.txt", "delete", "approve"),
        ("rm -r old", "", "approve"),
        (".github/ci.yml", "write", "deny"),
    ] {
        let (id, gate) = world.wait_for_gate("careful");
        assert_eq!((text(&gate["subject"]), text(&gate["action"])), (subject, action));
        assert!(
            !world.checkrein(&["diff", "careful"]).contains(&format!("b/{subject}")),
            "it is held before it happens"
        );
        world.checkrein(&[answer, &id]);
    }
    let run = world.wait("careful");
    let paths = changed_paths(&run);
    assert_eq!(
        (text(&run["verdict"]), paths),
        ("verified", vec!["Cargo.toml", "notes.txt", "old/a", "old/b", "src/app.txt"])
    );
    assert_eq!((world.gates_opened("careful").len(), denied_subjects(&run)), (4, vec![".github/ci.yml"]));
}

fn writes_are_recorded_once_each_and_scratch_is_not(world: &World) {
    world.run_in_sandbox("writer", "for n in 1 2 3; do echo $n >> notes.txt; done; mv src/app.txt app.txt; touch a.local /tmp/x; mkdir build; touch build/x; git add -A");
    let events = world.events("writer");
    let files: Vec<_> = events
        .iter()
        .filter(|event| event["kind"] == "file")
        .map(|event| format!("{} {}", text(&event["action"]), text(&event["path"])))
        .collect();
    assert_eq!(files, ["write notes.txt", "delete src/app.txt", "write app.txt"]);
}

fn a_check_cannot_rewrite_a_protected_test_and_may_leave_files(world: &World) {
    world.write_config("roles/guarded.toml", "[files]\nwrite = ['src/**']\nprotect = ['notes.txt']");
    let run = world.run(
        "sly",
        &["--role", "guarded", "--check", "touch coverage.xml", "--check", "sh src/hook; grep -q passes notes.txt"],
        "echo 'echo passes > notes.txt' > src/hook",
    );
    assert_eq!(
        (&run["checks"][0]["passed"], text(&run["verdict"]), denied_subjects(&run)),
        (&json!(true), "rejected", vec!["notes.txt"])
    );
}

as_root_and_as_user!(
    every_way_to_touch_a_protected_file_is_refused_at_that_moment,
    a_role_that_writes_nothing_runs_the_tests_and_cannot_change_the_source,
    editors_temporaries_pass_beside_a_file_that_the_role_may_write,
    careful_asks_once_before_a_manifest_is_edited_or_source_is_deleted,
    writes_are_recorded_once_each_and_scratch_is_not,
    a_check_cannot_rewrite_a_protected_test_and_may_leave_files,
);
