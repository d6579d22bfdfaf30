//! Runs a task that uses the tools from `.ci/gather-tools`.

pub use crate::support::changed_paths;
pub use crate::support::tools::{install, node};
use crate::support::*;

/// Runs the script `agent` as a task, approves each gate, and returns the verified run and its log. `environment` is a
/// shell prefix for `checkrein add`.
#[track_caller]
pub fn work(world: &World, environment: &str, check: &str, agent: &str) -> (Value, String) {
    world.write(world.root.join("agent.sh"), format!("set -e\n{agent}"));
    world.write(world.root.join("check.sh"), check);
    let root = world.root.display();
    world.shell(&format!(
        "{environment} $CHECKREIN add --id work --check \"$(cat {root}/check.sh)\" -- sh -c \"$(cat {root}/agent.sh)\""
    ));
    eventually(|| {
        for gate in world.json(&["gates"]).as_array().unwrap() {
            world.checkrein(&["approve", &gate["id"].to_string()]);
        }
        let state = world.state_of("work");
        if state == "queued" || state == "running" { Err(world.checkrein(&["log", "work"])) } else { Ok(()) }
    });
    let run = world.latest_run("work");
    let log = world.checkrein(&["log", "work"]);
    assert_eq!((text(&run["verdict"]), &run["denials"]), ("verified", &json!([])), "{run:#}\n{log}");
    (run, log)
}
