//! Tests which tasks start when: slots, claims, resources, back-off and repeating tasks.

use jiff::Timestamp;

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    two_hundred_tasks_from_eight_processes_each_run_once_within_their_limits,
    each_queued_task_says_what_it_waits_for,
    a_wide_claim_is_not_starved_and_names_hold_at_apply,
    live_runs_that_write_the_same_file_are_flagged,
    attempts_back_off,
    a_template_queues_a_task_at_each_turn,
);

/// Parses a timestamp from JSON.
fn timestamp(moment: &Value) -> Timestamp {
    text(moment).parse().unwrap()
}

fn two_hundred_tasks_from_eight_processes_each_run_once_within_their_limits(world: &World) {
    world.write_config("config.toml", "[queue]\nslots = 5\nroles.careful = 2");
    world.shell(
        "for adder in 0 1 2 3 4 5 6 7; do
            for number in $(seq 10 34); do
                role=coder; [ $((number % 3)) != 0 ] || role=careful
                $CHECKREIN add --id t$adder-$number --role $role --claim db:$((number % 7)) -- echo ran >/dev/null
            done &
            adders=\"$adders $!\"
        done
        for adder in $adders; do wait $adder; done",
    );
    world.checkrein(&["wait", "--timeout", "10m"]);
    let mut spans = Vec::new();
    for listed in world.json(&["list"]).as_array().unwrap() {
        let id = text(&listed["id"]);
        let task = world.json(&["show", text(&listed["id"])]);
        assert_eq!((task["runs"].as_array().unwrap().len(), &*world.checkrein(&["log", id])), (1, "ran\n"), "{task:#}");
        let run = &task["runs"][0];
        let claim = id[3..].parse::<u32>().unwrap() % 7;
        spans.push((timestamp(&run["started_at"])..timestamp(&run["ended_at"]), claim, task["role"] == "careful"));
    }
    assert_eq!(spans.len(), 200);
    let mut max_live = 0;
    for (span, claim, _) in &spans {
        let live: Vec<_> = spans.iter().filter(|(other, ..)| other.contains(&span.start)).collect();
        assert!(live.len() <= 5 && live.iter().filter(|(.., is_careful)| *is_careful).count() <= 2, "{live:?}");
        assert_eq!(live.iter().filter(|(_, other, _)| other == claim).count(), 1, "{live:?}");
        max_live = max_live.max(live.len());
    }
    assert!(max_live > 1, "they never ran side by side");
}

fn each_queued_task_says_what_it_waits_for(world: &World) {
    let model = fake_agent::install(world, [Step::shell(HOLD_AT_GATE)]);
    let limit = |rule: &str, reason: &str| {
        model.configure(world, "");
        world.append_config(&format!("[queue]\n{rule}"));
        fake_agent::add(world, "second", "");
        world.wait_until_waiting_for("second", reason);
    };
    fake_agent::add(world, "first", "");
    world.wait_for_gate("first");
    limit("slots = 1", "a free slot (1 of 1 in use)");
    limit("roles.coder = 1", "a free slot for the role coder (1 of 1 in use)");
    limit("agents.fake = 1", "a free slot for the agent fake");
    limit("providers.openai = 1", "a free slot for the provider openai");
    limit("free_memory = '100%'", "is free, and queue.free_memory is");
    limit("free_disk = '900PB'", "disk space: ");
    limit(
        "daily_cost = 0.001",
        "the daily cost: $0.0018 was spent in the last 24 hours, and queue.daily_cost is $0.0010",
    );
    assert_eq!(world.run("free", &[], "true")["ending"], "done");
    assert_eq!(world.state_of("second"), "queued");
    model.configure(world, "");
    assert_eq!(world.wait("second")["usage"]["model_calls"], 1);
    world.write_config("config.toml", "queue.roles.codr = 1");
    assert_contains(world.try_checkrein(&["add", "--", "true"]).stderr, "no such role here; did you mean \"coder\"?");
    assert_contains(
        world.expect_failure(2, &["add", "--claim", "src,docs", "--", "true"]),
        "give each claim by itself",
    );
    for (rule, complaint) in [
        ("roles.coder = 0", "from 1 to 1000"),
        ("lease = '5ms'", "a second or more"),
        ("daily_cost = 'lots'", "not a usable cost"),
    ] {
        world.write_config("config.toml", &format!("[queue]\n{rule}"));
        assert_contains(world.expect_failure(2, &["add", "--", "true"]), complaint);
    }
}

fn a_wide_claim_is_not_starved_and_names_hold_at_apply(world: &World) {
    world.run("early", &["--claim", "db:test", "--check", "true"], "touch made");
    world.add("narrow", &["--claim", "src/a/**", "--claim", "db:test"], HOLD_AT_GATE);
    world.wait_for_gate("narrow");
    world.add("wide", &["--claim", "src/**"], HOLD_AT_GATE);
    world.add("late", &["--claim", "src/b"], "true");
    world.wait_until_waiting_for("wide", "the claim src/**, held by narrow");
    world.wait_until_waiting_for("late", "the claim src/b, behind wide");
    world.run("apart", &["--claim", "docs"], "true");
    let claims = world.json(&["claims"]);
    let listed: Vec<_> = claims
        .as_array()
        .unwrap()
        .iter()
        .map(|claim| json!([claim["resource"], claim["task"], claim["run"], claim["waiting"]]))
        .collect();
    let expected = [("task:narrow", json!([])), ("src/a/**", json!(["wide"])), ("db:test", json!([]))];
    assert_eq!(listed, expected.map(|(resource, waiting)| json!([resource, "narrow", "narrow.1", waiting])));
    assert!(timestamp(&claims[0]["expires_at"]) > Timestamp::now());

    std::thread::scope(|scope| {
        scope.spawn(|| world.checkrein(&["apply", "early"]));
        world.wait_until_waiting_for("early", "the claim db:test, held by narrow");
        world.approve_next_gate("narrow");
    });
    world.wait_until_waiting_for("late", "held by wide");
    world.approve_next_gate("wide");
    assert_eq!(world.wait("late")["ending"], "done");
    assert_contains(world.expect_failure(2, &["add", "--claim", "../other", "--", "true"]), "cannot be a claim");
}

fn live_runs_that_write_the_same_file_are_flagged(world: &World) {
    world.run("before", &[], "echo 0 >> notes.txt");
    world.add("one", &[], &format!("echo 1 >> notes.txt; touch one.txt a.local; {HOLD_AT_GATE}"));
    world.wait_for_gate("one");
    world.add("two", &[], "sed -i s/ten/2/ notes.txt; touch two.txt a.local; sleep 60");
    Terminal::checkrein(world, &[]).see("same files as one.1");
    for (id, other) in [("one", "two.1"), ("two", "one.1")] {
        assert_eq!(world.latest_run(id)["overlaps"], json!([{ "run": other, "paths": ["notes.txt"] }]));
    }
    assert_contains(world.checkrein(&["show", "one"]), "two.1 changed notes.txt at the same time");
}

fn attempts_back_off(world: &World) {
    world.write_config("config.toml", "queue.backoff = '500ms'");
    world.add("work", &["--attempts", "3"], "checkrein agent brief; exit 7");
    world.wait_until_waiting_for("work", "its next attempt, in");
    world.wait("work");
    let runs = world.json(&["show", "work"])["runs"].clone();
    let pause = |after: usize| {
        timestamp(&runs[after + 1]["started_at"]).duration_since(timestamp(&runs[after]["ended_at"])).as_millis()
    };
    assert!(pause(0) >= 500 && pause(1) >= 2000 && runs[3].is_null(), "{runs:#}");
    assert_contains(
        world.checkrein(&["log", "work"]),
        "work.2: crashed\n- It said: nothing\n- checkrein found: crashed: it ended with exit status 7",
    );
}

fn a_template_queues_a_task_at_each_turn(world: &World) {
    let model = fake_agent::install(world, [Step::say("Nothing new"), Step::shell(HOLD_AT_GATE)]);
    fake_agent::add(world, "nightly", "every = '1s'\nreport = 'exit-code'");
    // Each repetition uses the key that the task was added with.
    world.export("OPENAI_API_KEY", "");
    model.turn(2);
    world.wait_until_waiting_for("nightly", "nightly-2, its previous repetition, to end");
    assert_eq!((world.state_of("nightly-1"), world.json(&["list"]).as_array().unwrap().len()), (json!("done"), 3));
    assert_contains(world.expect_failure(2, &["add", "--after", "nightly", "--", "true"]), "which repeats");
    world.checkrein(&["kill", "nightly"]);
    world.approve_next_gate("nightly-2");
    world.add_file("weekly", "every = '7d'", "true");
    world.wait_until_waiting_for("weekly", "its next repetition, in 16");
    world.checkrein(&["wait"]);
    let ids: Vec<_> = world.json(&["list"]).as_array().unwrap().iter().map(|task| task["id"].clone()).collect();
    assert_eq!(ids, ["nightly", "nightly-1", "nightly-2", "weekly", "weekly-1"]);
}
