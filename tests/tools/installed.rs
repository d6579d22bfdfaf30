//! Putting the tools that `.ci/run` has gathered under a made-up developer's HOME.

use crate::support::*;

/// Copies `name` from the gathered tools to `to` below HOME.
pub fn install(world: &World, name: &str, to: &str) {
    let gathered = std::env::var("CHECKREIN_TEST_TOOLS").expect("this suite needs the tools that .ci/run gathers");
    world.shell(&format!(
        "mkdir -p \"$(dirname ~/{to})\" ~/bin; cp -R --preserve=mode,timestamps '{gathered}/{name}' ~/{to}"
    ));
}

/// As nvm would, with npm and pnpm installed globally. Gives the start of a line that has them on its PATH.
pub fn node(world: &World) -> &'static str {
    install(world, "node", ".nvm/versions/node/current");
    "PATH=~/.nvm/versions/node/current/bin:$PATH"
}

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

pub fn changed(run: &Value) -> Vec<&str> {
    run["files"].as_array().unwrap().iter().map(|file| text(&file["path"])).collect()
}
