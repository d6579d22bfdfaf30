//! Tests JUnit XML reports, including ones that are huge, malformed or missing.

use crate::support::*;

as_root_and_as_user!(
    a_named_report_gives_the_result_of_each_test,
    a_report_is_read_however_it_was_saved,
    a_report_that_cannot_be_used_gives_a_finding,
    a_huge_report_or_output_takes_little_memory,
    the_reports_of_maven_and_gradle_are_found,
    output_that_only_looks_like_a_runner_is_no_report,
    a_runner_that_a_test_starts_does_not_count,
);

/// A check that reports the test `shop.Total.adds`, which passes if the file `fixed` exists.
const WRITE_REPORT: &str = r#"mkdir -p "$(dirname "$1")"
result='<failure message="wrong">expected &lt;3&gt;</failure>'; test -e fixed && result=
echo "<testsuite><testcase classname='shop.Total' name='adds'>$result</testcase><testcase name='off'><skipped/></testcase></testsuite>" > "$1"
test -e fixed
"#;

fn run_with_report(world: &World, id: &str, check: &str, script: &str) -> Value {
    world.add_file(
        id,
        &format!("apply = 'auto'\n[[check]]\nname = 'tests'\nrun = {}\nreport = 'out/*.xml'", json!(check)),
        script,
    );
    world.wait(id)
}

fn a_named_report_gives_the_result_of_each_test(world: &World) {
    world.write("report.sh", WRITE_REPORT);
    let hides_failure = run_with_report(world, "hides", "sh report.sh out/a.xml || true", "touch other");
    assert_contains(text(&hides_failure["reason"]), "exited 0, but 1 test failed");
    assert_contains(world.checkrein(&["show", "hides"]), "expected <3>");

    // A report that the agent has written is not the check's.
    let forged = run_with_report(
        world,
        "forged",
        "test -e forged || sh report.sh out/a.xml",
        "touch forged fixed; sh report.sh out/a.xml",
    );
    assert_contains(text(&forged["reason"]), "exited 0 but no test ran");

    let run = run_with_report(world, "fixes", "sh report.sh out/a.xml", "touch fixed");
    assert_eq!(
        json!([run["stage"], run["tests"]["fixed"], run["tests"]["skipped"]]),
        json!(["confirmed", ["shop.Total.adds"], 1])
    );

    world.write("task.toml", "command = 'true'\n[[check]]\nrun = 'true'\nreport = '/tmp/a.xml'");
    assert_contains(world.expect_failure(2, &["add", "task.toml"]), "cannot name a test report: it leaves the project");
}

fn a_report_is_read_however_it_was_saved(world: &World) {
    let xml = |encoding: &str| {
        format!(
            "<?xml version='1.0' encoding='{encoding}'?>\r\n<testsuites><testsuite><testcase name='café'><error/></testcase></testsuite></testsuites>\r\n"
        )
    };
    let utf16 = format!("\u{feff}{}", xml("UTF-16")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = xml("ISO-8859-1").chars().map(|character| character as u8).collect();
    for (id, bytes) in
        [("marked", format!("\u{feff}{}", xml("UTF-8")).into_bytes()), ("wide", utf16), ("latin", latin1)]
    {
        world.write("saved", bytes);
        let run = run_with_report(world, id, "mkdir out; cp saved out/a.xml; false", "touch new");
        assert_eq!(run["tests"]["already_failing"], json!(["café"]), "{id}: {}", run["findings"]);
    }
}

fn a_report_that_cannot_be_used_gives_a_finding(world: &World) {
    for (id, write, cause) in [
        ("missing", "true", "wrote no file that matches out/*.xml"),
        ("empty", "touch out/a.xml", "out/a.xml cannot be read: it is not a JUnit report: it has no element"),
        ("cut", "echo '<testsuite><testcase name=\"a\">' > out/a.xml", "it is not a JUnit report"),
        ("crossed", "echo '<testsuite></testcase>' > out/a.xml", "it is not a JUnit report"),
        ("other", "echo '<html/>' > out/a.xml", "its root is not <testsuites> or <testsuite>"),
        ("deep", "yes '<testsuite>' | head -n 100000 > out/a.xml", "nested more than 100 deep"),
        ("link", "ln -s /etc/passwd out/a.xml; mkfifo out/b.xml", "wrote no file that matches"),
    ] {
        let run = run_with_report(world, id, &format!("mkdir out; {write}"), "touch new");
        assert_eq!((text(&run["stage"]), &run["tests"]), ("verified", &Value::Null), "{id}");
        assert_contains(text(&run["held_back"]), "check `tests` has no usable test report");
        assert_contains(text(&run["held_back"]), cause);
    }
}

fn a_huge_report_or_output_takes_little_memory(world: &World) {
    let many_tests = "echo '<testsuite>'; seq 300000 | sed 's/.*/<testcase name=\"&\"\\/>/'; echo '</testsuite>'";
    for (id, write, cause) in [
        ("sparse", "truncate -s 500M out/a.xml".to_owned(), "it is too large"),
        ("many", format!("({many_tests}) > out/a.xml"), "more than 200000 tests"),
    ] {
        // The second check keeps the runner alive, after it has read the report of the first.
        let marker = world.marker();
        let first = json!(format!("mkdir out; {write}"));
        let checks = format!(
            "[[check]]\nrun = {first}\nreport = 'out/*.xml'\n[[check]]\nrun = 'sleep {marker}'\noptional = true"
        );
        world.add_file(id, &checks, "touch new");
        world.wait_for_activity(id, "checking: sleep");
        let status = world.read(format!("/proc/{}/status", world.latest_run(id)["runner_pid"]));
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() < 250_000, "{id}: {peak}");
        let sleeping = eventually(|| processes_with(&format!("sleep {marker}")).pop().ok_or("the second check".into()));
        signal(sleeping.0, rustix::process::Signal::KILL);
        assert_contains(text(&world.wait(id)["flags"][0]["why"]), cause);
    }
}

fn the_reports_of_maven_and_gradle_are_found(world: &World) {
    // checkrein looks for these reports when a check starts a program called java.
    world.install_script("java", &format!("#!/bin/sh\n{WRITE_REPORT}"));
    for (id, path) in
        [("maven", "core/target/surefire-reports/TEST-a.xml"), ("gradle", "build/test-results/test/TEST-a.xml")]
    {
        let run = world.run(id, &["--check", &format!("java {path}")], "touch fixed");
        assert_eq!(run["tests"]["fixed"], json!(["shop.Total.adds"]), "{id}");
    }
}

fn output_that_only_looks_like_a_runner_is_no_report(world: &World) {
    world.write("old.log", "running 1 test\ntest a ... FAILED\n\ntest result: FAILED. 0 passed; 1 failed\n");
    let run = world.run("prints", &["--check", "cat old.log"], "touch new");
    assert_eq!((text(&run["verdict"]), &run["tests"]), ("verified", &Value::Null));
}

fn a_runner_that_a_test_starts_does_not_count(world: &World) {
    use super::python::*;
    write_project(world, false);
    world.write("inner.py", test_file(&[("fails_on_purpose", "False")]));
    world.write("tests/test_outer.py", test_file(&[("outer", "os.system('python3 -m unittest inner') != 0")]));
    // The project's own sitecustomize is still loaded, and the hooks are not on its path.
    world.write("site/sitecustomize.py", "import builtins\nbuiltins.CUSTOM = True\n");
    world.write("tests/test_site.py", test_file(&[("site", "CUSTOM and 'checkrein' not in str(os.sys.path)")]));
    let run = world.run("nested", &["--check", "PYTHONPATH=$PYTHONPATH:site python3 -m unittest"], HARMLESS);
    assert_eq!(json!([run["verdict"], run["tests"]["passed"], run["tests"]["failed"]]), json!(["verified", 4, 0]));
}
