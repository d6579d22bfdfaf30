//! A task that works with the gathered tools.

pub use crate::support::changed;
pub use crate::support::tools::{install, node};
use crate::support::*;

/// Runs `agent` as a task that `environment` adds, approves each gate that opens, and gives its run and log.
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
        (state != "queued" && state != "running").then_some(()).ok_or_else(|| world.checkrein(&["log", "work"]))
    });
    let (run, log) = (world.latest_run("work"), world.checkrein(&["log", "work"]));
    assert_eq!((text(&run["verdict"]), &run["denials"]), ("verified", &json!([])), "{run:#}\n{log}");
    (run, log)
}
