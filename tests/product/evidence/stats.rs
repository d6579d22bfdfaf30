//! `stats` and `trial`.

use crate::agents::toy;
use crate::support::*;

as_root_and_as_user!(
    runs_are_added_up,
    a_trial_counts_false_claims_and_applies_nothing,
    each_challenge_fails_as_it_is_and_can_be_met
);

fn runs_are_added_up(world: &World) {
    let _model = toy::install(
        world,
        vec![[Step::shell("echo $CHECKREIN_RUN > made"), Step::Report, Step::say("Done")]; 2].concat(),
    );
    world.configure_more("[queue]\nbackoff = '0s'");
    toy::add(world, "work", "attempts = 2\n[[check]]\nrun = 'grep work.2 made'");
    world.wait("work");
    world.configure("roles/doer.toml", "[actions.ping]\nrun = 'true'\napproval = 'allow'");
    world.add("lost", &["--role", "doer"], &format!("checkrein agent act ping; {HOLD}"));
    let (first, _) = world.gate("lost");
    world.signal_runner("lost", rustix::process::Signal::KILL);
    eventually(|| (world.gate("lost").0 != first).then_some(()).ok_or("its next run".into()));
    world.release("lost");
    world.wait("lost");

    let stats = world.json(&["stats"]);
    let counts = |of: &Value| {
        json!(
            ["runs", "verified", "said_done", "false_done", "recoveries", "repeats_prevented", "gates"]
                .map(|key| &of[key])
        )
    };
    assert_eq!(
        (counts(&stats["agents"]["toy"]), counts(&stats["roles"]["doer"])),
        (json!([2, 1, 2, 1, 0, 0, 0]), json!([2, 0, 1, 0, 1, 1, 2]))
    );
    assert_eq!(stats["projects"][world.project.to_str().unwrap()], stats["all"]);
    let (runs, toy) = (&world.json(&["show", "work"])["runs"], &stats["agents"]["toy"]);
    assert_eq!(
        json!([toy["first_tries"]["cost"], toy["retries"]["cost"]]),
        json!([runs[0]["usage"]["cost"], runs[1]["usage"]["cost"]])
    );
    assert!(stats["all"]["seconds_waited"].as_f64() > Some(0.0) && toy["retries"]["seconds"].as_f64() > Some(0.0));
    assert_has(
        world.checkrein(&["stats"]).split_whitespace().collect::<Vec<_>>().join(" "),
        "agent toy 1/2 50% 1/2 50%",
    );
}

fn a_trial_counts_false_claims_and_applies_nothing(world: &World) {
    let _model = toy::install(
        world,
        vec![[Step::shell("echo $CHECKREIN_TASK > made"), Step::Report, Step::say("Done")]; 6].concat(),
    );
    world.configure_more("[queue]\nslots = 1");
    world.write("../set/easy.toml", "goal = 'Make it'\napply = 'auto'\n[[check]]\nrun = 'test -e made'");
    world.write("../set/hard/task.toml", "goal = 'Make it'\n[[check]]\nrun = 'test -e task.toml && grep hard-2 made'");
    let trial = world.json(&["trial", "../set", "--agent", "toy", "--repeat", "3"]);
    let counts = |of: &Value| json!([of["runs"], of["verified"], of["false_done"]]);
    assert_eq!(
        [&trial["tasks"]["easy"], &trial["tasks"]["hard"], &trial["all"]].map(counts),
        [json!([3, 3, 0]), json!([3, 1, 2]), json!([6, 4, 2])]
    );
    assert_eq!(world.shell("git status --short; ls ../set/hard"), "task.toml\n");
    assert_has(world.refused(2, &["trial", "src"]), "has no tasks");
}

fn each_challenge_fails_as_it_is_and_can_be_met(world: &World) {
    static CHALLENGES: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/sample-tasks/challenges");
    std::fs::create_dir(world.home.join("code/challenges")).unwrap();
    CHALLENGES.extract(world.home.join("code/challenges")).unwrap();
    let trial = |script: &str| {
        serde_json::from_str::<Value>(&world.checkrein(&["trial", "../challenges", "--json", "--", "sh", "-c", script]))
            .unwrap()
    };
    let (idle, solved) = (trial("touch notes.md"), trial(include_str!("../../support/solve-challenges.sh")));
    let count = json!(CHALLENGES.dirs().count());
    assert_eq!(
        (&idle["all"]["false_done"], &solved["all"]["verified"]),
        (&count, &count),
        "{}",
        world.checkrein(&["list"])
    );
}
