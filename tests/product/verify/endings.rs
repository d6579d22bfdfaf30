//! Tests the ending, the verdict and the task's state for each way in which a run can stop.

use crate::support::*;

fn each_way_to_end_gives_its_ending_verdict_and_state(world: &World) {
    let required = "report = \"required\"";
    let edit = "echo more >> notes.txt";
    let checked = "[[check]]\nrun = \"true\"";
    let report = |words: &str| format!("checkrein agent report {words}");
    let table = [
        (required, edit.to_owned(), "no-report", None, "failed", "without calling `checkrein agent report`"),
        (required, "exit 3".into(), "crashed", None, "failed", "exit status 3"),
        ("", "kill -9 $$".into(), "crashed", None, "failed", "signal 9"),
        ("", "true".into(), "done", Some("unchecked"), "done", ""),
        ("", edit.into(), "done", Some("unchecked"), "review", ""),
        (checked, "true".into(), "done", Some("verified"), "done", ""),
        (checked, format!("{edit}; {}; exit 7", report("done")), "done", Some("verified"), "review", ""),
        (checked, report("done"), "done", Some("rejected"), "failed", "said done, and changed nothing"),
        (
            checked,
            format!("touch notes.txt a.local; {}", report("done")),
            "done",
            Some("rejected"),
            "failed",
            "changed nothing",
        ),
        (checked, report("no-change --reason fine"), "no-change", Some("verified"), "done", "fine"),
        (
            checked,
            format!("{edit}; {}", report("no-change --reason x")),
            "no-change",
            Some("rejected"),
            "failed",
            "changed 1 file",
        ),
        ("attempts = 3", report("gave-up --reason 'too hard'"), "gave-up", None, "failed", "too hard"),
        ("", report("blocked --reason 'no key'"), "blocked", None, "failed", "no key"),
        (required, report("gave-up"), "crashed", None, "failed", "exit status 2"),
        ("apply = \"never\"", edit.into(), "done", Some("unchecked"), "done", ""),
        ("setup = \"exit 4\"", edit.into(), "not-started", None, "failed", "setup ended with exit status 4"),
        ("[budget]\ntime = \"300ms\"", "sleep 100".into(), "over-budget", None, "failed", "budget.time"),
        ("[budget]\nidle = \"300ms\"", "sleep 100".into(), "idle", None, "failed", "budget.idle"),
    ];
    for (number, (settings, agent, ..)) in table.iter().enumerate() {
        world.add_file(&format!("case-{number}"), settings, agent);
    }
    for (number, (_, agent, ending, verdict, state, reason)) in table.iter().enumerate() {
        let id = format!("case-{number}");
        let run = world.wait(&id);
        assert_eq!(
            (text(&run["ending"]), run["verdict"].as_str(), &world.state_of(&id)),
            (*ending, *verdict, &json!(state)),
            "{agent}"
        );
        if reason.is_empty() {
            assert_eq!(run["reason"], Value::Null, "{agent}");
        } else {
            assert_contains(text(&run["reason"]), reason);
        }
        assert_eq!(run["id"], format!("{id}.1"));
        assert_eq!(world.try_checkrein(&["wait", &id]).code, i32::from(*state == "failed"));
    }
    assert_eq!(world.shell("ls -A \"$CHECKREIN_HOME/state/workspaces\""), "");
}

fn a_program_that_is_not_there_is_named(world: &World) {
    let output = world.try_checkrein(&["run", "--json", "--", "no-such-agent", "x"]);
    let run = &serde_json::from_str::<Value>(&output.stdout).unwrap()["runs"][0];
    assert_eq!((output.code, text(&run["ending"])), (1, "not-started"));
    assert_contains(text(&run["reason"]), "cannot start no-such-agent");
}

fn a_failure_spends_an_attempt(world: &World) {
    world.add_file("again", "attempts = 3", "test \"$CHECKREIN_RUN\" = again.2");
    assert_eq!(world.wait("again")["id"], "again.2");
    assert_eq!(world.state_of("again"), "done");
    assert_eq!(world.latest_run("again.1")["ending"], "crashed");
}

fn inside_a_sandbox_checkrein_offers_only_the_agents_commands(world: &World) {
    let log = world.run_in_sandbox("meddler", "checkrein approve 1 || true; checkrein agent report killed || true");
    assert_contains(&log, "offers only `checkrein agent`");
    assert_contains(&log, "possible values: done, no-change, gave-up, blocked");
    assert_contains(world.expect_failure(2, &["agent", "report", "done"]), "no run to report to");
}

as_root_and_as_user!(
    each_way_to_end_gives_its_ending_verdict_and_state,
    a_program_that_is_not_there_is_named,
    a_failure_spends_an_attempt,
    inside_a_sandbox_checkrein_offers_only_the_agents_commands,
);
