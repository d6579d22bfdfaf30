//! Tests the `stats` and `trial` commands.

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    runs_are_added_up,
    a_trial_counts_false_claims_and_applies_nothing,
    each_challenge_fails_as_it_is_and_can_be_met
);

fn runs_are_added_up(world: &World) {
    let _model = fake_agent::install(
        world,
        vec![[Step::shell("echo $CHECKREIN_RUN > made"), Step::Report, Step::say("Done")]; 2].concat(),
    );
    world.append_config("[queue]\nbackoff = '0s'");
    fake_agent::add(world, "work", "attempts = 2\n[[check]]\nrun = 'grep work.2 made'");
    world.wait("work");
    world.write_config("roles/doer.toml", "[actions.ping]\nrun = 'true'\napproval = 'allow'");
    world.add("lost", &["--role", "doer"], &format!("checkrein agent act ping; {HOLD_AT_GATE}"));
    let (first, _) = world.wait_for_gate("lost");
    world.signal_runner("lost", rustix::process::Signal::KILL);
    eventually(|| ensure(world.wait_for_gate("lost").0 != first, "its next run"));
    world.approve_next_gate("lost");
    world.wait("lost");

    let stats = world.json(&["stats"]);
    let counts = |group: &Value| {
        json!(
            ["runs", "verified", "said_done", "false_done", "recoveries", "repeats_prevented", "gates"]
                .map(|key| &group[key])
        )
    };
    assert_eq!(
        (counts(&stats["agents"]["fake"]), counts(&stats["roles"]["doer"])),
        (json!([2, 1, 2, 1, 0, 0, 0]), json!([2, 0, 1, 0, 1, 1, 2]))
    );
    assert_eq!(stats["projects"][world.project.to_str().unwrap()], stats["all"]);
    let runs = &world.json(&["show", "work"])["runs"];
    let fake_agent = &stats["agents"]["fake"];
    assert_eq!(
        json!([fake_agent["first_tries"]["cost"], fake_agent["retries"]["cost"]]),
        json!([runs[0]["usage"]["cost"], runs[1]["usage"]["cost"]])
    );
    assert!(
        stats["all"]["seconds_waited"].as_f64() > Some(0.0) && fake_agent["retries"]["seconds"].as_f64() > Some(0.0)
    );
    assert_contains(
        world.checkrein(&["stats"]).split_whitespace().collect::<Vec<_>>().join(" "),
        "agent fake 1/2 50% 1/2 50%",
    );
}

fn a_trial_counts_false_claims_and_applies_nothing(world: &World) {
    let _model = fake_agent::install(
        world,
        vec![[Step::shell("echo $CHECKREIN_TASK > made"), Step::Report, Step::say("Done")]; 6].concat(),
    );
    world.append_config("[queue]\nslots = 1");
    world.write("../set/easy.toml", "goal = 'Make it'\napply = 'auto'\n[[check]]\nrun = 'test -e made'");
    world.write("../set/hard/task.toml", "goal = 'Make it'\n[[check]]\nrun = 'test -e task.toml && grep hard-2 made'");
    let trial = world.json(&["trial", "../set", "--agent", "fake", "--repeat", "3"]);
    let counts = |group: &Value| json!([group["runs"], group["verified"], group["false_done"]]);
    assert_eq!(
        [&trial["tasks"]["easy"], &trial["tasks"]["hard"], &trial["all"]].map(counts),
        [json!([3, 3, 0]), json!([3, 1, 2]), json!([6, 4, 2])]
    );
    assert_eq!(world.shell("git status --short; ls ../set/hard"), "task.toml\n");
    assert_contains(world.expect_failure(2, &["trial", "src"]), "has no tasks");
}

fn each_challenge_fails_as_it_is_and_can_be_met(world: &World) {
    static CHALLENGES: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/sample-tasks/challenges");
    std::fs::create_dir(world.home.join("code/challenges")).unwrap();
    CHALLENGES.extract(world.home.join("code/challenges")).unwrap();
    let trial = |script: &str| {
        serde_json::from_str::<Value>(&world.checkrein(&["trial", "../challenges", "--json", "--", "sh", "-c", script]))
            .unwrap()
    };
    let idle = trial("touch notes.md");
    let solved = trial(include_str!("../../support/solve-challenges.sh"));
    assert_ne!(CHALLENGES.dirs().count(), 0);
    let count = json!(CHALLENGES.dirs().count());
    assert_eq!(
        (&idle["all"]["false_done"], &solved["all"]["verified"]),
        (&count, &count),
        "{}",
        world.checkrein(&["list"])
    );
}
