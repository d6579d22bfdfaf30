//! Tests an agent's questions, and its requests for more permissions.

use crate::support::*;

fn a_question_gets_its_answer_from_the_command_line_or_the_console(world: &World) {
    world.add(
        "curious",
        &[],
        "for topic in tabs colours names; do answer=$(checkrein agent ask Which $topic?); echo \"$? $answer\"; done",
    );
    let (id, gate) = world.wait_for_gate("curious");
    assert_eq!((text(&gate["kind"]), text(&gate["subject"])), ("question", "Which tabs?"));
    assert_contains(world.expect_failure(2, &["approve", &id, "--always"]), "answered only once");
    world.checkrein(&["answer", &id, "$(spaces), please"]);
    Terminal::checkrein(world, &[])
        .see("Which colours?")
        .see("y answer")
        .press("y")
        .see("Enter send")
        .press("any\r")
        .see("Which names?");
    world.checkrein(&["deny", &world.wait_for_gate("curious").0, "--reason", "you decide"]);
    world.wait("curious");
    assert_eq!(
        world.checkrein(&["log", "curious"]),
        "0 $(spaces), please\n0 any\nerror: the developer said no: you decide\n1 \n"
    );
}

fn an_answer_waits_for_an_agent_that_gave_up_and_asks_again(world: &World) {
    world.add(
        "hasty",
        &[],
        &format!(
            "checkrein agent ask 'Go on?' & {HOLD_AT_GATE}; kill $!; wait; {HOLD_AT_GATE}; checkrein agent ask 'Go on?'"
        ),
    );
    let find = |kind: &str, gone: bool| {
        eventually(|| {
            let gates = world.json(&["gates"]);
            gates
                .as_array()
                .unwrap()
                .iter()
                .find(|gate| gate["kind"] == kind && gate["asker_gone"] == gone)
                .map(|gate| gate["id"].to_string())
                .ok_or(gates.to_string())
        })
    };
    find("question", false);
    assert_contains(world.expect_failure(2, &["answer", &find("command", false), "words"]), "not a question");
    world.checkrein(&["approve", &find("command", false)]);
    world.checkrein(&["answer", &find("question", true), "by all means"]);
    world.approve_next_gate("hasty");
    world.wait("hasty");
    assert_contains(world.checkrein(&["log", "hasty"]), "by all means");
}

fn a_granted_request_lifts_a_default_for_the_run_its_checks_and_its_verdict(world: &World) {
    world.write_config(
        "roles/tight.toml",
        "[files]\nwrite = []\n[commands]\ndefault = 'deny'\n[network]\ndefault = 'deny'",
    );
    let agent = "checkrein agent request --command 'date +ok' --reason 'for the time' && date +ok
                 checkrein agent request --write 'src/**' --reason 'to fix it' && echo fixed > src/app.txt
                 checkrein agent request --host new.test --reason 'for docs'; echo status $?";
    world.add("needy", &["--role", "tight", "--check", "date +ok"], agent);
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("Grant this request?")
        .see("command date +ok")
        .see("“for the time”")
        .see("y this run")
        .press("y")
        .see("write src/**");
    let (id, gate) = world.wait_for_gate("needy");
    assert_eq!((text(&gate["kind"]), text(&gate["reason"])), ("request", "to fix it"));
    world.checkrein(&["approve", &id, "--always"]);
    world.checkrein(&["deny", &world.wait_for_gate("needy").0]);

    let run = world.wait("needy");
    assert_eq!(
        (text(&run["verdict"]), text(&run["files"][0]["path"]), text(&run["denials"][0]["subject"])),
        ("verified", "src/app.txt", "host new.test")
    );
    assert!(world.checkrein(&["log", "needy"]).ends_with("status 1\n"));
    assert_eq!(
        world.run("later", &["--role", "tight"], "echo again > src/app.txt; date +ok")["exit_code"],
        126,
        "only one was for always"
    );
    assert_eq!(world.latest_run("later")["files"][0]["path"], "src/app.txt");
}

fn no_request_lifts_a_rule_that_denies(world: &World) {
    world.write_config(
        "roles/firm.toml",
        "[files]\nwrite = ['/notes.txt']\nprotect = ['src/app.txt']\n[network]\ndeny = ['*.bad.test']",
    );
    let agent =
        "for request in '--command sudo' '--write src/app.txt' '--host a.bad.test' '--write ../x' '--host 0.0.0.0/0' '--write notes.txt'; do
                     checkrein agent request $request --reason please 2>/dev/null; echo $?
                 done
                 checkrein agent request --write 'src/**' --reason please; echo x > src/app.txt";
    world.add("pushy", &["--role", "firm"], agent);
    world.approve_next_gate("pushy");
    assert_eq!(world.wait("pushy")["files"], json!([]));
    assert!(world.checkrein(&["log", "pushy"]).starts_with("1\n1\n1\n2\n2\nit is allowed already\n0\ngranted"));
    assert_eq!(world.gates_opened("pushy"), ["write src/**"]);
}

fn a_denial_can_last_for_the_run_or_for_always(world: &World) {
    world.add("first", &[], "git push a & git push b; wait; git push c; true");
    eventually(|| ensure(world.json(&["gates"]).as_array().unwrap().len() == 2, "two gates"));
    world.checkrein(&["deny", &world.wait_for_gate("first").0, "--run", "--reason", "not today"]);
    assert_eq!(world.wait("first")["denials"].as_array().unwrap().len(), 3);
    assert_eq!(world.checkrein(&["log", "first"]).matches("the developer said no: not today").count(), 3);

    world.add("second", &[], "git push; true");
    world.checkrein(&["deny", &world.wait_for_gate("second").0, "--always", "--reason", "never"]);
    assert_contains(
        world.run_in_sandbox("third", "git push || true"),
        "an answer for always to commands.ask \"git push\" (coder): the developer said no: never",
    );
    assert_contains(world.checkrein(&["explain", "--", "git", "push"]), "answers.toml:3");
}

as_root_and_as_user!(
    a_question_gets_its_answer_from_the_command_line_or_the_console,
    an_answer_waits_for_an_agent_that_gave_up_and_asks_again,
    a_granted_request_lifts_a_default_for_the_run_its_checks_and_its_verdict,
    no_request_lifts_a_rule_that_denies,
    a_denial_can_last_for_the_run_or_for_always,
);
