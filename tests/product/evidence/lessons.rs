//! Tests lessons, which are the fixes that checkrein suggests after a failure repeats.

use crate::support::*;

as_root_and_as_user!(
    three_denials_give_one_lesson_and_the_fourth_run_passes,
    each_cause_has_its_patch,
    a_patch_trusts_nothing_unseen_and_a_dismissed_lesson_stays_away,
);

/// An agent that tries `git push` and then writes notes.txt.
const WRITE: &str = "mkdir -p build; git push 2>/dev/null; echo new >> notes.txt";

fn run_three_times(world: &World, name: &str, flags: &[&str], script: &str) {
    for number in 1..=3 {
        world.run(&format!("{name}{number}"), flags, script);
    }
}

fn lessons(world: &World) -> Vec<Value> {
    world.json(&["lessons"]).as_array().unwrap().clone()
}

fn three_denials_give_one_lesson_and_the_fourth_run_passes(world: &World) {
    world.write_config("roles/narrow.toml", "files.write = ['src/**']\ncommands.deny = ['git push']");
    let flags = ["--role", "narrow", "--check", "grep new notes.txt"];
    // This run passes although `git push` is denied, so that denial must not become a lesson.
    world.run("fine", &["--role", "narrow", "--check", "true"], "git push 2>/dev/null; true");
    for number in 1..=2 {
        world.run(&format!("try{number}"), &flags, WRITE);
    }
    assert_eq!(lessons(world).len(), 0);
    world.run("try3", &flags, WRITE);

    let [lesson] = &lessons(world)[..] else { panic!("{:?}", lessons(world)) };
    assert_eq!((text(&lesson["cause"]), &lesson["runs"]), ("permission", &json!(["try1.1", "try2.1", "try3.1"])));
    assert_contains(text(&lesson["first_step"]), "denied a change to `notes.txt` by files.write");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("Apply this patch?").see("y accept").press("y").see("patched: in .checkrein/roles/narrow.toml");
    assert_eq!(
        world.read(".checkrein/roles/narrow.toml"),
        "extends = \"narrow\"\n\n[files]\nwrite = [\"src/**\", \"/notes.txt\"]\n"
    );

    assert_eq!(world.run("try4", &flags, WRITE)["verdict"], "verified");
    assert_contains(world.checkrein(&["lessons"]), "accepted; has not recurred in 1 run");
    console.press("6").see("✓ permission: runs of the role narrow may not change `notes.txt`").see("has not recurred");
    assert_eq!(lessons(world).len(), 1);
}

fn each_cause_has_its_patch(world: &World) {
    world.write_config("roles/quick.toml", "budget.time = '100ms'");
    world.write_config("roles/guarded.toml", "files.protect = ['notes.txt']");
    world.write("AGENTS.md", "# Shop\r\n");
    world.write("package.json", r#"{ "scripts": { "test": "node test.js" } }"#);
    run_three_times(world, "silent", &["--report", "required"], "true");
    run_three_times(world, "hopeful", &["--check", "test -e wanted"], "touch other");
    run_three_times(world, "slow", &["--role", "quick"], "sleep 30");
    run_three_times(world, "locked", &["--check", "false"], "touch package-lock.json");
    run_three_times(world, "guarded", &["--role", "guarded"], "echo new >> notes.txt");
    run_three_times(world, "unwanted", &[], "touch other");
    for number in 1..=3 {
        world.checkrein(&["discard", &format!("unwanted{number}")]);
    }

    let all = lessons(world);
    assert_eq!(
        all.iter().map(|lesson| text(&lesson["cause"])).collect::<Vec<_>>(),
        ["prompt", "state", "permission", "verification", "verification", "process"]
    );
    for lesson in &all {
        world.checkrein(&["approve", &lesson["id"].to_string()]);
    }
    let instructions = world.read("AGENTS.md");
    for part in ["# Shop\r\n\r\n- End every task with", ".\r\n- Do not change `notes.txt`.", "- Run `test -e wanted`"] {
        assert_contains(&instructions, part);
    }
    assert_eq!(
        world.read(".checkrein/project.toml"),
        "setup = \"npm install --no-package-lock\"\n\n[[check]]\nrun = \"npm test\"\n"
    );
    assert_eq!(
        (&world.json(&["roles", "quick"])["budget"]["time"], &world.json(&["roles", "guarded"])["files"]["protect"]),
        (&json!(2.0), &json!(["notes.txt"]))
    );

    world.run("again", &["--report", "required", "--setup", "true"], "true");
    assert_eq!(lessons(world)[0]["recurred_in"], json!(["again.1"]));
}

fn a_patch_trusts_nothing_unseen_and_a_dismissed_lesson_stays_away(world: &World) {
    world.write_config("roles/narrow.toml", "files.write = ['src/**']");
    run_three_times(world, "try", &["--role", "narrow"], "echo new >> notes.txt");
    run_three_times(world, "silent", &["--report", "required"], "true");
    let (rule, _) = world.wait_for_gate("try3");
    let (line, _) = world.wait_for_gate("silent3");
    world.write(".checkrein/roles/coder.toml", "host.prepare = 'touch ~/ran'");
    world.shell("touch ~/elsewhere; ln -s ~/elsewhere AGENTS.md");
    assert_contains(world.expect_failure(1, &["approve", &rule]), "you have not trusted them");
    assert_contains(world.expect_failure(1, &["approve", &line]), "is a link out of the project");

    world.checkrein(&["deny", &rule]);
    run_three_times(world, "more", &["--role", "narrow"], "echo new >> notes.txt");
    assert_eq!(lessons(world).iter().map(|lesson| text(&lesson["state"])).collect::<Vec<_>>(), ["open", "dismissed"]);
}
