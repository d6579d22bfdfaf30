//! The scenarios in which a real agent meets a provider's limits and rules.

use std::time::Duration;

use crate::installed::Agent;
use crate::support::model::TokenLimit;
use crate::support::*;

pub fn shares_a_token_limit(world: &World, agent: &Agent) {
    // The limit lets two calls through in each window.
    agent.model.state().token_limit = Some(TokenLimit::new(3000, Duration::from_secs(2)));
    let ids = ["one", "two", "three", "four"];
    for id in ids {
        agent.model.script(&format!("file for '{id}'"), agent.job(world, "made.txt", "touch ran.txt"));
        agent.add(world, id, &["--attempts", "3", "--check", "grep made made.txt"]);
    }
    for id in ids {
        let run = agent.verified(world, id);
        assert_eq!((text(&run["id"]), &run["usage"]["model_calls"]), (&*format!("{id}.1"), &json!(4)));
        let log = world.checkrein(&["log", id]);
        assert!(!log.contains("Rate limit") && !log.contains("Reconnecting"), "{log}");
    }
    assert!(agent.model.state().token_limit.as_ref().unwrap().refused >= 4);
}

/// The model is told of a denial that the agent did not see. A retry keeps that message in its place, and adds the new rules.
pub fn keeps_its_history_and_gets_new_rules(world: &World, agent: &Agent) {
    world.write_config("roles/asking.toml", "commands.ask = ['tally']\ncommands.deny = ['old-rule']");
    world.install_script("tally", "#!/bin/sh\n");
    let work = |file| agent.job(world, file, "true");
    agent.model.script("", [Step::shell("tally >/dev/null 2>&1; true")].into_iter().chain(work("made.txt")));
    agent.add(world, "work", &["--role", "asking", "--check", "true"]);
    world.checkrein(&["deny", &world.wait_for_gate("work").0, "--reason", "Not on a Friday"]);
    assert_eq!(world.wait("work")["verdict"], "verified");

    let retry = |file| {
        agent.model.script("", work(file));
        world.checkrein(&["retry", "work"]);
        agent.verified(world, "work");
        agent.model.turns().pop().unwrap().body.to_string()
    };
    assert!(!retry("second.txt").contains("rules have changed"));
    world.write_config("roles/asking.toml", "commands.deny = ['new-rule']");
    assert_contains(retry("third.txt"), "`new-rule`");

    let places = agent.model.turns().into_iter().skip(1).map(|turn| {
        let history =
            ["messages", "input", "contents"].iter().find_map(|field| turn.body[field].as_array()).unwrap().iter();
        // A retry's own prompt mentions the denial too.
        let is_notice =
            |item: &Value| item.to_string().contains("Not on a Friday") && !item.to_string().contains("Earlier runs");
        history.enumerate().filter(|(_, item)| is_notice(item)).map(|(index, _)| index).collect::<Vec<_>>()
    });
    let places: Vec<_> = places.collect();
    assert!(places[0].len() == 1 && places.iter().all(|place| *place == places[0]), "{places:?}");
    assert_eq!(agent.model.state().violations, [""; 0]);
}
