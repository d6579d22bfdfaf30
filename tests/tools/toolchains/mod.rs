//! Sets up a small project with each real toolchain, as its developer would, and then runs `init --yes` and a task.
//!
//! Each project depends on the package `left`, from a registry that the test serves.

mod jvm;
mod native;
mod node;
mod python;

use crate::support::registry::Registry;
use crate::support::tools::gathered;
use crate::support::*;

/// Puts directories of the collected tools on the PATH.
fn use_tools(world: &World, directories: &[&str]) {
    let directories: String = directories.iter().map(|directory| gathered(directory) + ":").collect();
    world.export("PATH", &format!("{}/bin:{directories}/usr/local/bin:/usr/bin:/bin", world.home.display()));
}

/// Commits the project, and runs `init --yes`. Its trial must pass `check` at the first attempt. Returns its output.
#[track_caller]
fn init(world: &World, check: &str) -> String {
    world.shell("git add -A; git commit -qm Shop");
    let printed = world.shell("$CHECKREIN init --yes 2>&1");
    assert!(
        printed.contains(&format!("✓ {check}")) && !printed.contains('✗') && printed.contains("Next: "),
        "{printed}"
    );
    printed
}

/// Runs a task that changes one line. It must be verified, with no gate and no denial.
#[track_caller]
fn assert_task_is_verified(world: &World) {
    world.checkrein(&["add", "--id", "work", "--", "sh", "-c", "echo eleven >> notes.txt"]);
    world.try_checkrein(&["wait", "work", "--timeout", "5m"]);
    let run = world.latest_run("work");
    let shown = world.checkrein(&["show", "work"]) + &world.checkrein(&["log", "work"]);
    assert_eq!((text(&run["verdict"]), changed_paths(&run)), ("verified", vec!["notes.txt"]), "{shown}");
    assert_eq!((world.gates_opened("work"), &run["denials"]), (vec![], &json!([])), "{shown}");
}

/// Removes the `installed` paths from the host, and asserts that a task then downloads `file` and is verified.
#[track_caller]
fn assert_cold_task_is_verified(world: &World, registry: &Registry, installed: &str, file: &str) {
    world.shell(&format!("chmod -R u+w {installed} || true; rm -rf {installed}"));
    let before = registry.downloads(file);
    assert_task_is_verified(world);
    assert!(registry.downloads(file) > before, "{file} was not downloaded");
}
