//! Tests that checkrein copies the project where it cannot use an overlay, and that the task behaves the same.

use crate::apply::working_tree::LISTING;
use crate::support::*;

const AGENT: &str = "set -e; cat node_modules/left/index.js; test ! -e .env; test ! -e build/.env; git log --format=%s
                     mv src lib; echo more >> notes.txt; rm -r was-directory; echo file > was-directory; echo x > node_modules/left/index.js; touch build/new";

fn prepare(world: &World) {
    world.write("../agent.sh", AGENT);
    world.shell("mkdir -p node_modules/left build was-directory; echo left > node_modules/left/index.js; touch .env build/.env build/old was-directory/a");
}

/// A script that runs the task, prints its JSON and its log, and applies it.
const STEPS: &str = "$CHECKREIN run --id copied --json --check 'grep -q left node_modules/left/index.js; test -f was-directory -a ! -e src -a ! -e build/new' \
                         -- sh -c \"$(cat ../agent.sh)\" || true
                     $CHECKREIN log copied; echo mine > mine.txt; $CHECKREIN apply copied | grep -o 'checked again'";

#[track_caller]
fn assert_same_behaviour(world: &World, printed: &str, note: &str) {
    let (shown, rest) = printed.split_once('\n').unwrap();
    let run = &serde_json::from_str::<Value>(shown).unwrap()["runs"][0];
    assert_eq!((text(&run["verdict"]), rest), ("verified", "left\nFirst\nchecked again\n"), "{run:#}");
    assert_contains(run["notes"].to_string(), note);
    let paths = changed_paths(run);
    assert_eq!(paths, ["lib/app.txt", "notes.txt", "src/app.txt", "was-directory", "was-directory/a"]);
    assert_eq!(world.shell("cat node_modules/left/index.js lib/app.txt was-directory"), "left\ngood\nfile\n");
    assert!(!world.shell(LISTING).contains("build/new"));
}

fn a_mount_inside_the_project_is_named_and_the_run_works(world: &World) {
    prepare(world);
    let printed = world.shell_after_mounting("mount --bind node_modules node_modules", STEPS);
    assert_same_behaviour(world, &printed, "node_modules is mounted inside the project");
}

fn a_state_directory_on_an_overlay_gets_whole_copies(world: &World) {
    prepare(world);
    let mounts = "cd ../../..; mkdir -p lower upper work checkrein; mount -t overlay none -o userxattr,lowerdir=lower,upperdir=upper,workdir=work checkrein; cd \"$OLDPWD\"";
    let steps = format!(
        "{STEPS}; $CHECKREIN doctor | grep -q '~ overlay'; $CHECKREIN shutdown >/dev/null; test ! -s \"$CHECKREIN_HOME/state/checkrein.log\""
    );
    assert_same_behaviour(world, &world.shell_after_mounting(mounts, &steps), "the workspace is a whole copy");
}

as_root_and_as_user!(
    a_mount_inside_the_project_is_named_and_the_run_works,
    a_state_directory_on_an_overlay_gets_whole_copies
);
