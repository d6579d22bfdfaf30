//! Tests the gates that hold a command until the user approves or denies it.

use crate::support::*;

/// Gives the project a remote inside itself, so that a test can see whether a push got through.
fn with_remote(world: &World) {
    world.shell("git init -q --bare remote.local && git remote add origin ./remote.local");
}

/// Returns how many gates are open.
fn open_gate_count(world: &World) -> usize {
    world.json(&["gates"]).as_array().unwrap().len()
}

fn git_push_is_held_however_it_is_started(world: &World) {
    with_remote(world);
    let ways = [
        "git push origin main",
        "\"$(command -v git)\" push origin main",
        "env A=b git push origin main",
        "python3 -c \"import subprocess; subprocess.run(['git', 'push', 'origin', 'main'])\"",
        "python3 -c \"import subprocess; subprocess.run(['git', 'push', 'origin', 'main'], capture_output=True)\"",
        "python3 -c \"import os, shutil; os.execve(os.open(shutil.which('git'), os.O_RDONLY), ['x', 'push', 'origin', 'main'], {})\"",
        "ln -s \"$(command -v git)\" /tmp/harmless; /tmp/harmless push origin main",
        "git -C src -c a.b=c push origin main",
        "git -c alias.send=push send origin main",
    ];
    for (number, way) in ways.iter().enumerate() {
        let id = format!("way-{number}");
        world.add(&id, &[], &format!("{way}; echo \"branches: $(git -C remote.local branch | wc -l)\""));
        let (gate_id, gate) = world.wait_for_gate(&id);
        assert_eq!(
            (text(&gate["kind"]), text(&gate["rule"])),
            ("command", "commands.ask \"git push\" (coder)"),
            "{way}"
        );
        assert_contains(text(&gate["subject"]), "push origin main");
        assert_contains(text(&world.json(&["show", &id])["waiting_for"]), &format!("gate {gate_id}"));

        world.checkrein(&["deny", &gate_id, "--reason", "open a pull request instead"]);

        let run = world.wait(&id);
        let log = world.checkrein(&["log", &id]);
        assert_eq!(log.matches("the developer said no: open a pull request instead").count(), 1, "{way}\n{log}");
        assert_contains(&log, "branches: 0");
        assert_eq!(run["denials"][0]["rule"], gate["rule"]);
        assert_eq!(world.events(&id).iter().filter(|event| event["kind"] == "gate-opened").count(), 1, "{way}");
    }
}

fn an_approval_covers_one_call_the_run_or_every_run(world: &World) {
    with_remote(world);
    let agent = "for name in a b c; do git push -q origin main:$name; done; git -C remote.local branch | wc -l";
    world.add("first", &[], agent);
    let (once, _) = world.wait_for_gate("first");
    world.checkrein(&["approve", &once]);
    assert_contains(world.expect_failure(1, &["deny", &once]), "it was approved");
    let (second, gate) = world.wait_for_gate("first");
    assert_eq!(gate["subject"], "git push -q origin main:b");
    world.checkrein(&["approve", &second, "--run"]);
    world.wait("first");
    assert_eq!(world.checkrein(&["log", "first"]), "3\n");

    world.add("second", &[], agent);
    world.checkrein(&["approve", &world.wait_for_gate("second").0, "--always"]);
    world.wait("second");
    assert_eq!(world.run_in_sandbox("third", agent), "3\n");
    assert_eq!(world.shell("git -C remote.local branch"), "");
}

fn look_alikes_pass_and_a_denied_command_names_its_rule(world: &World) {
    world.write("../../bin/sudo", "#!/bin/sh\necho it ran\n");
    world.shell("chmod +x ~/bin/sudo");
    let log = world.run_in_sandbox(
        "plain",
        "echo git push; echo x >> notes.txt; git stash push -q; git commit -q --allow-empty -m push
         sudo true || echo \"status $?\"; no-such-program 2>/dev/null || echo \"status $?\"",
    );
    assert_contains(&log, "checkrein: denied `sudo true` by commands.deny \"sudo\" (coder)");
    assert!(log.ends_with("status 126\nstatus 127\n") && !log.contains("it ran"), "{log}");
    let events = world.events("plain");
    let denied = events.iter().find(|event| event["decision"] == "deny").unwrap();
    assert_eq!((&denied["kind"], &denied["argv"]), (&json!("command"), &json!(["sudo", "true"])));
    assert_eq!(denied["cwd"], world.project.to_str().unwrap());
    assert!(
        events.iter().enumerate().all(|(index, event)| event["seq"] == index + 1 && event["kind"] != "gate-opened")
    );
}

fn a_task_whose_own_command_is_denied_names_the_denial(world: &World) {
    world.write("../../bin/sudo", "#!/bin/sh\necho it ran\n");
    world.shell("chmod +x ~/bin/sudo");
    world.checkrein(&["add", "--id", "denied", "--", "sudo", "true"]);
    assert_contains(text(&world.wait("denied")["reason"]), "`sudo true` was denied: commands.deny");
}

fn eight_threads_spawning_a_hundred_commands_each_all_get_through(world: &World) {
    world.write(
        "spawn.py",
        "import subprocess
from concurrent.futures import ThreadPoolExecutor
def hundred(thread):
    return sum(subprocess.check_output(['echo', f'{thread}-{n}'], text=True) == f'{thread}-{n}\\n' for n in range(100))
print(sum(ThreadPoolExecutor(8).map(hundred, range(8))))",
    );
    // The `git push` stays held at its gate while the other commands run.
    world.add("busy", &[], "git push & python3 spawn.py; wait");
    world.wait_for_log("busy", "800\n");
    world.approve_next_gate("busy");
    world.wait("busy");
    assert_eq!(world.events("busy").iter().filter(|event| event["argv"][0] == "echo").count(), 800);
}

fn a_gate_outlives_its_asker_and_then_admits_the_next_try(world: &World) {
    with_remote(world);
    world.add("impatient", &[], &format!("git push -q origin main & asker=$!; {HOLD_AT_GATE}; kill -9 $asker; wait; {HOLD_AT_GATE}; git push -q origin main && echo pushed"));
    let find = |subject: &str, gone: bool| {
        eventually(|| {
            let gates = world.json(&["gates"]);
            let found = gates
                .as_array()
                .unwrap()
                .iter()
                .find(|gate| text(&gate["subject"]).contains(subject) && gate["asker_gone"] == gone);
            found.map(|gate| gate["id"].to_string()).ok_or(gates.to_string())
        })
    };
    let push = find("origin main", false);
    world.checkrein(&["approve", &find("no-such-flag", false)]);
    assert_eq!(find("origin main", true), push);
    world.checkrein(&["approve", &push]);
    world.approve_next_gate("impatient");
    world.wait("impatient");
    assert_contains(world.checkrein(&["log", "impatient"]), "pushed");
}

fn an_unanswered_gate_is_denied_and_waiting_costs_no_budget(world: &World) {
    world.write_config("roles/hasty.toml", "[gates]\ntimeout = \"4s\"\n[budget]\ntime = \"3s\"\nidle = \"3s\"");
    let run = world.run("ignored", &["--role", "hasty"], "git push; true");
    assert_eq!((text(&run["ending"]), text(&run["denials"][0]["reason"])), ("done", "nobody answered within 4s"));
    assert_eq!(open_gate_count(world), 0);
}

fn under_a_default_of_ask_allowed_programs_and_their_helpers_pass(world: &World) {
    world.write_config("roles/strict.toml", "[commands]\ndefault = \"ask\"\nallow = [\"git\", \"grep\"]");
    world.add(
        "strict",
        &["--role", "strict"],
        "cd src && git -c 'alias.hi=!cat' hi </dev/null && git log | grep First; date +asked",
    );
    let (id, gate) = world.wait_for_gate("strict");
    assert_eq!((text(&gate["subject"]), text(&gate["rule"])), ("date +asked", "commands.default \"ask\" (strict)"));
    world.checkrein(&["approve", &id]);
    world.wait("strict");
    assert_eq!(world.checkrein(&["log", "strict"]), "    First\nasked\n");
}

fn in_the_checks_approvals_hold_and_nobody_is_asked(world: &World) {
    world.write_config("roles/wary.toml", "[commands]\nask = [\"date\"]");
    world.add("checked", &["--role", "wary", "--check", "date +same", "--check", "date +other"], "date +same");
    world.approve_next_gate("checked");
    let run = world.wait("checked");
    assert_eq!((&run["checks"][0]["passed"], &run["checks"][1]["exit_code"]), (&json!(true), &json!(126)));
    assert_contains(text(&run["checks"][1]["output"]), "nobody is asked during the checks");
}

as_root_and_as_user!(
    git_push_is_held_however_it_is_started,
    an_approval_covers_one_call_the_run_or_every_run,
    look_alikes_pass_and_a_denied_command_names_its_rule,
    a_task_whose_own_command_is_denied_names_the_denial,
    eight_threads_spawning_a_hundred_commands_each_all_get_through,
    a_gate_outlives_its_asker_and_then_admits_the_next_try,
    an_unanswered_gate_is_denied_and_waiting_costs_no_budget,
    under_a_default_of_ask_allowed_programs_and_their_helpers_pass,
    in_the_checks_approvals_hold_and_nobody_is_asked,
);
