//! Tests the tasks that an agent proposes.

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    a_planners_tasks_wait_at_gates_that_outlive_it,
    what_may_not_be_proposed_is_refused,
    a_proposal_takes_its_planners_agent_and_the_approvers_key
);

/// Returns a shell line that proposes the task file `task`.
fn propose(task: &str) -> String {
    format!("checkrein agent propose - <<'END' || echo refused\n{task}\nEND\n")
}

fn a_planners_tasks_wait_at_gates_that_outlive_it(world: &World) {
    world.write_config("roles/planner.toml", "extends = 'planner'\ngates.timeout = '1ms'");
    let tasks = [
        "id = 'make'\ncommand = 'touch made'",
        "id = 'look'\nrole = 'reviewer'\nafter = ['make']\ncommand = 'test -e made'",
        "id = 'unwanted'\ncommand = 'false'",
        "id = 'make'\ncommand = 'touch made'",
    ];
    let run = world.run("plan", &["--role", "planner"], &(tasks.map(propose).concat() + "checkrein agent report done"));
    assert_eq!(
        (text(&run["verdict"]), world.state_of("plan"), world.json(&["list"]).as_array().unwrap().len()),
        ("unchecked", json!("done"), 1)
    );
    let gates = world.json(&["gates"]);
    let listed: Vec<_> = gates
        .as_array()
        .unwrap()
        .iter()
        .map(|gate| json!([gate["kind"], gate["document"], gate["expires_at"]]))
        .collect();
    assert_eq!(
        listed,
        tasks[..3].iter().map(|task| json!(["proposal", format!("{task}\n"), null])).collect::<Vec<_>>()
    );

    assert_contains(world.expect_failure(1, &["approve", "2"]), "approve gate 1 first");
    world.expect_failure(2, &["approve", "1", "--always"]);
    world.checkrein(&["deny", "3"]);
    world.expect_failure(1, &["approve", "3"]);
    let mut console = Terminal::checkrein(world, &[]);
    console.see("Needs you (1)").see("Queue this task? 1 of 2").see("command = 'touch made'").see("t queue all");
    console.press("t").see("Queue all?").press("y").see("approved for this run");
    assert_eq!(world.wait("look")["ending"], "done");
    assert_eq!((world.json(&["gates"]), world.json(&["list"]).as_array().unwrap().len()), (json!([]), 3));
}

fn what_may_not_be_proposed_is_refused(world: &World) {
    world.run("coder", &[], &propose("command = 'true'"));
    assert_contains(world.checkrein(&["log", "coder"]), "the role coder may not propose tasks");
    let cases = [
        ("role = 'planner'\ncommand = 'true'", "may not propose for the role planner; choose from: coder, reviewer"),
        ("id = 'coder'\ncommand = 'true'", "the id \"coder\" is taken"),
        ("after = 'nothing'\ncommand = 'true'", "propose that first"),
        ("every = '1s'\ncommand = 'true'", "runs once"),
        ("comand = 'true'", "/dev/stdin:1: unknown key \"comand\"; did you mean \"command\"?"),
    ];
    world.run("plan", &["--role", "planner"], &cases.map(|(task, _)| propose(task)).concat());
    for (_, refusal) in cases {
        assert_contains(world.checkrein(&["log", "plan"]), refusal);
    }
    assert_eq!(world.json(&["gates"]), json!([]));
}

fn a_proposal_takes_its_planners_agent_and_the_approvers_key(world: &World) {
    let model = fake_agent::install(world, [Step::Shell(propose("id = 'next'\ngoal = 'Go on'")), Step::Report]);
    fake_agent::add(world, "plan", "role = 'planner'");
    world.wait("plan");
    assert_contains(model.turn(1), "for one of these roles: coder, reviewer");
    world.export("OPENAI_API_KEY", "");
    assert_contains(world.expect_failure(3, &["approve", "1"]), "export OPENAI_API_KEY");
    world.export("OPENAI_API_KEY", KEY);
    world.approve_next_gate("plan");
    assert_eq!(
        (world.wait("next")["usage"]["model_calls"].clone(), world.json(&["show", "next"])["agent"].clone()),
        (json!(1), json!("fake"))
    );
}
