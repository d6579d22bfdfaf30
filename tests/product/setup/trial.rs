//! Tests the trial in which `checkrein init` proves what it has written.

use crate::support::*;

as_root_and_as_user!(
    the_trial_reports_the_tests_and_leaves_nothing_behind,
    a_failure_shows_its_output_and_the_likely_fix,
    a_failure_names_the_variables_of_an_envrc,
    a_setup_that_fails_is_dropped_if_the_tests_pass_without_it,
    a_red_suite_is_offered_known_failures,
    a_host_that_the_trial_wants_is_offered,
);

const PASSING: &str =
    "import unittest\nclass Shop(unittest.TestCase):\n    def test_one(self): pass\n    def test_two(self): pass\n";

/// Makes the project one of a toolchain whose commands are `setup` and `test`.
fn use_toolchain(world: &World, setup: &str, test: &str) {
    let (setup, test) = (Value::from(setup), Value::from(test));
    let definition =
        format!("detect = [{{ file = ['notes.txt'] }}]\nsetup = [{{ use = {setup} }}]\ntest = [{{ use = {test} }}]");
    world.write_config("toolchains/own.toml", &definition);
}

fn the_trial_reports_the_tests_and_leaves_nothing_behind(world: &World) {
    world.write("test_shop.py", PASSING);
    let printed = world.checkrein(&["init", "--yes"]);
    assert!(printed.contains("✓ python3 -m unittest: passed") && printed.contains(", 2 tests\n"), "{printed}");
    assert_eq!(world.json(&["list"]), json!([]));
    assert_eq!(
        world.shell("ls $CHECKREIN_HOME/state/workspaces; git status --short"),
        "?? .checkrein/\n?? test_shop.py\n"
    );
    assert!(!world.shell("rm -r .checkrein; $CHECKREIN init --yes --no-try").contains("passed"));
}

fn a_failure_shows_its_output_and_the_likely_fix(world: &World) {
    world.write(world.home.join("data/rates.csv"), "1");
    use_toolchain(world, "true", "cat ~/data/rates.csv");
    let printed = world.checkrein(&["init", "--yes"]);
    for part in [
        "✗ cat ~/data/rates.csv: failed with",
        "rates.csv: No such file",
        "add \"~/data/rates.csv\" to files.host",
        "Until that is fixed",
    ] {
        assert_contains(&printed, part);
    }
    assert_contains(world.read(".checkrein/project.toml"), "cat ~/data/rates.csv");
}

fn a_failure_names_the_variables_of_an_envrc(world: &World) {
    use_toolchain(world, "true", "printenv SHOP_URL");
    world.write(".envrc", "export SHOP_URL=canary\n");
    let printed = world.checkrein(&["init", "--yes"]);
    assert_contains(&printed, "the commands may need ~/code/shop/.envrc");
    assert!(printed.contains("\"SHOP_URL\"") && !printed.contains("canary"), "{printed}");
}

fn a_setup_that_fails_is_dropped_if_the_tests_pass_without_it(world: &World) {
    use_toolchain(world, "echo offline; exit 7", "true");
    let printed = world.checkrein(&["init", "--yes"]);
    for part in ["| offline", "Trying own, with no set-up", "only the dependencies that are installed", "Next: "] {
        assert_contains(&printed, part);
    }
    assert_eq!(world.run("work", &[], "touch made")["verdict"], "verified");
}

fn a_red_suite_is_offered_known_failures(world: &World) {
    world.write("test_shop.py", format!("{PASSING}    def test_red(self): self.fail()\n"));
    let printed = world.checkrein(&["init", "--yes"]);
    assert!(
        printed.contains("1 of 3 tests fail") && printed.contains("Set known_failures = \"allow\"?\n  No: "),
        "{printed}"
    );

    world.shell("rm -r .checkrein");
    let mut terminal = Terminal::checkrein(world, &["init"]);
    assert_eq!(terminal.see("These tests fail already").see("[y/N]").press("y\r").see("Next: ").exit_code(), 0);
    assert_eq!(world.run("work", &[], "touch made")["verdict"], "verified");
}

fn a_host_that_the_trial_wants_is_offered(world: &World) {
    world.write("../site/hello", "hello");
    world.resolve_locally(&["files.test"]);
    let server = Server::start(world.home.join("code/site"));
    let host = format!("files.test:{}", server.port);
    use_toolchain(
        world,
        "true",
        &format!("python3 -c \"import urllib.request as r; r.urlopen('http://{host}/hello')\""),
    );
    assert_contains(world.checkrein(&["init", "--yes"]), &format!("add \"{host}\" to network.allow"));
    assert_eq!(server.requests(), [""; 0]);

    world.shell("rm -r .checkrein");
    let mut terminal = Terminal::checkrein(world, &["init"]);
    assert_eq!(
        terminal.see("which the commands tried to reach?").see("[y/N]").press("y\r").see("Next: ").exit_code(),
        0
    );
    assert_eq!(world.json(&["roles", "coder"])["network"]["allow"], json!([host]));
}
