//! Tests a task's working directory, `dir`.

use crate::support::*;

as_root_and_as_user!(
    every_command_runs_in_the_tasks_directory,
    a_check_script_in_the_directory_is_recognised,
    an_opened_agent_starts_in_the_current_directory,
    a_wrong_directory_is_refused,
);

fn every_command_runs_in_the_tasks_directory(world: &World) {
    let settings = "dir = './src/'\nsetup = 'test -e app.txt'\n[[check]]\nrun = 'test -e made && test -e ../notes.txt'";
    world.add_file("work", settings, "echo $PWD; touch made; cd /; checkrein agent check >/dev/null");
    let run = world.wait("work");
    assert_eq!((text(&run["verdict"]), changed_paths(&run)), ("verified", vec!["src/made"]));
    let directory = format!("{}/src\n", world.project.display());
    assert_eq!(world.checkrein(&["log", "work"]), directory);
    assert_eq!(world.checkrein(&["shell", "work", "--", "pwd"]), directory);
    assert_eq!(world.json(&["show", "work"])["dir"], "src");
    assert_eq!(world.run("flag", &["--dir", "src", "--check", "test -e app.txt"], "touch made")["verdict"], "verified");
}

fn a_check_script_in_the_directory_is_recognised(world: &World) {
    world.write("src/test_app.py", "import unittest\nclass App(unittest.TestCase):\n    def test_it(self): pass\n");
    world.write("src/run.sh", "python3 -m unittest\n");
    let run = world.run("work", &["--dir", "src", "--check", "sh run.sh"], "echo 'exit 0' >> run.sh");
    assert_contains(run["flags"].to_string(), "src/run.sh decides how the tests run");
}

fn an_opened_agent_starts_in_the_current_directory(world: &World) {
    world.write_config("agents/toucher.toml", "program = 'touch'\ninteractive = ['made']");
    world.write(".checkrein/project.toml", "[[check]]\nrun = 'test -e notes.txt'");
    world.shell("$CHECKREIN trust; cd src; $CHECKREIN open toucher --id here");
    let run = world.wait("here");
    assert_eq!((text(&run["verdict"]), changed_paths(&run)), ("verified", vec!["src/made"]));

    world.checkrein(&["open", "toucher", "--id", "named", "--dir", "src"]);
    assert_eq!(world.wait("named")["verdict"], "rejected");
}

fn a_wrong_directory_is_refused(world: &World) {
    for (dir, cause) in
        [("../shop", "cannot be the task's directory"), ("/tmp", "cannot be"), ("gone", "has no directory gone")]
    {
        assert_contains(world.expect_failure(2, &["add", "--dir", dir, "--", "true"]), cause);
    }
    world.write("later/a", "");
    let run = world.run("old", &["--dir", "later", "--from", "HEAD"], "true");
    assert_contains(text(&run["reason"]), "later, cannot be entered in the sandbox");
}
