//! Tests a task on a worker from its start to its verdict.

use super::{ON, on_box};
use crate::agents::fake_agent;
use crate::support::worker::{FakeWorker, assert_absent_from, assert_whole_task_works};
use crate::support::*;

as_root_and_as_user!(
    a_task_is_gated_verified_applied_and_audited,
    tests_are_compared_and_reported_as_they_are_here,
    each_landing_change_is_checked_on_its_own_machine,
    the_key_and_the_actions_stay_on_this_machine,
    gates_grants_and_limits_hold_on_a_worker,
);

fn a_task_is_gated_verified_applied_and_audited(world: &World) {
    let worker = FakeWorker::start(world, "");
    assert_whole_task_works(world, worker.home.to_str().unwrap());
    worker.wait_until_idle();
    assert_eq!(world.run("near", &[], "true")["worker"], Value::Null);
}

fn tests_are_compared_and_reported_as_they_are_here(world: &World) {
    let _worker = FakeWorker::start(world, "");
    world.write("test_app.py", "import unittest\nclass App(unittest.TestCase):\n    def test_it(self):\n        self.assertIn('better', open('src/app.txt').read())\n");
    let flags = on_box(&["--check", "python3 -m unittest"]);
    let honest = world.run("honest", &flags, "echo better > src/app.txt");
    assert_eq!(
        (&honest["verdict"], &honest["tests"]["fixed"]),
        (&json!("verified"), &json!(["test_app.App.test_it"])),
        "{honest:#}"
    );
    let skip = "sed -i 's/^    def/    @unittest.skip(\"later\")\\n&/' test_app.py";
    assert_eq!(world.run("faked", &flags, skip)["verdict"], "rejected");

    let report = "mkdir -p build; echo \"<testsuite><testcase name='one'/></testsuite>\" > build/out.xml";
    let check = format!("[[check]]\nrun = {}\nreport = 'build/*.xml'\n", json!(report));
    world.add_file("reports", &format!("on = 'box'\n{check}{check}name = 'again'"), "touch made");
    let checks = &world.wait("reports")["checks"];
    assert_eq!((&checks[0]["tests"]["passed"], &checks[1]["tests"]["passed"]), (&json!(1), &json!(1)), "{checks:#}");
    let forged = "[[check]]\nrun = 'true'\nreport = 'out.xml'";
    world.add_file("forged", &format!("on = 'box'\n{forged}"), &format!("{report}; cp build/out.xml ."));
    world.wait("forged");
    assert_contains(world.checkrein(&["show", "forged"]), "it wrote no file that matches out.xml");
    let formatted = world.run("formatted", &on_box(&["--check", "echo other > src/app.txt"]), "touch made");
    assert_contains(text(&formatted["reason"]), "rewrote src/app.txt");
}

fn each_landing_change_is_checked_on_its_own_machine(world: &World) {
    let worker = FakeWorker::start(world, "");
    for (id, on, home) in [("near", "local", &world.home), ("far", "box", &worker.home)] {
        let check = format!("test $HOME = {}", home.display());
        assert_eq!(world.run(id, &["--on", on, "--check", &check], &format!("touch {id}"))["verdict"], "verified");
    }
    world.checkrein(&["land", "--all"]);
    assert_eq!(world.shell("ls near far"), "far\nnear\n");
    worker.wait_until_idle();
}

fn the_key_and_the_actions_stay_on_this_machine(world: &World) {
    let steps = [Step::shell("checkrein agent act publish; env > made.txt"), Step::shell(HOLD_AT_GATE), Step::Report];
    let model = fake_agent::install(world, steps.into_iter().chain([Step::say("Done")]));
    let worker = FakeWorker::start(world, "");
    world.export("DEPLOY_TOKEN", "made-up-deploy-token");
    let action =
        "[actions.publish]\nrun = 'echo $DEPLOY_TOKEN >> ~/published'\nenv = ['DEPLOY_TOKEN']\napproval = 'allow'";
    world.write_config("roles/coder.toml", action);

    fake_agent::add(world, "absent", "on = 'box'");
    assert_contains(text(&world.wait("absent")["reason"]), "on the worker box: fake is not installed");
    world.shell("mv ~/bin/fake ~/../worker/bin/");
    fake_agent::add(world, "work", "on = 'box'");
    world.wait_for_gate("work");
    for secret in [KEY, "made-up-deploy-token"] {
        assert_absent_from(&worker.home, secret);
    }
    world.approve_next_gate("work");
    let run = world.wait("work");
    assert_eq!((&run["ending"], changed_paths(&run)), (&json!("done"), vec!["made.txt"]), "{run:#}");
    assert_eq!(world.read(world.home.join("published")), "made-up-deploy-token\n");
    model.assert_metered(&run);
}

fn gates_grants_and_limits_hold_on_a_worker(world: &World) {
    let _worker = FakeWorker::start(world, "");
    let role = "files.protect = ['*.lock']\nfiles.ask = ['notes.txt']\ncommands.ask = ['uname']\nlimits.disk = '20MB'";
    world.write_config("roles/coder.toml", role);
    let script = "echo new > notes.txt; echo more >> notes.txt; uname & uname & wait
        checkrein agent request --command uname --reason Again; uname; checkrein agent ask Which; touch a.lock || true";
    world.add("asks", &ON, script);
    for subject in ["notes.txt", "uname", "uname", "command uname"] {
        let (id, gate) = world.wait_for_gate("asks");
        assert_eq!(gate["subject"], subject);
        world.checkrein(&["approve", &id]);
    }
    world.checkrein(&["answer", &world.wait_for_gate("asks").0, "This one"]);
    let run = world.wait("asks");
    assert_eq!((changed_paths(&run), &run["denials"][0]["subject"]), (vec!["notes.txt"], &json!("a.lock")), "{run:#}");
    let log = world.checkrein(&["log", "asks"]);
    assert!(log.matches("Linux").count() == 3 && log.contains("This one"), "{log}");

    // This write gets past the filter, and is caught when the change is judged here.
    let sneaky = "echo /made >> .gitignore; mkdir made; touch made/a.lock; sed -i '$d' .gitignore";
    assert_contains(text(&world.run("sneaky", &ON, sneaky)["reason"]), "it changed made/a.lock, against files.protect");
    let hog = world.run("hog", &ON, "head -c 40000000 /dev/zero > /tmp/big; sleep 60");
    assert_contains(text(&hog["reason"]), "limits.disk");
}
