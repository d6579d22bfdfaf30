//! Tests the gateway against the ways in which real providers limit, fail and bill.

use std::net::TcpListener;

use super::fake_agent::{self, message, post};
use super::gateway::{calls, with_keys};
use crate::support::model::errors::{self, DocumentedError, Handling};
use crate::support::*;

as_root_and_as_user!(
    the_scripted_model_refuses_what_the_real_ones_refuse,
    a_limit_before_any_output_is_waited_out_unseen,
    a_cap_needs_the_user_and_is_named,
    an_error_after_a_waited_limit_ends_the_stream,
    a_response_that_was_sent_again_keeps_its_first_id,
    every_iteration_costs_its_own_models_price,
    a_role_limits_advisors_and_fallbacks_too,
    being_offline_is_waited_out,
    a_silent_connection_is_probed,
    a_call_that_may_be_billed_is_not_sent_again,
);

fn errors_that(is_wanted: impl Fn(Handling) -> bool) -> impl Iterator<Item = DocumentedError> {
    errors::all().into_iter().filter(move |error| is_wanted(error.handling))
}

fn the_scripted_model_refuses_what_the_real_ones_refuse(world: &World) {
    let model = with_keys(world);
    let hello = json!({ "role": "user", "content": "Hello" });
    let thinking =
        json!({ "role": "assistant", "content": [{ "type": "thinking", "thinking": "", "signature": "other" }] });
    let call =
        json!({ "role": "assistant", "content": [{ "type": "tool_use", "id": "a", "name": "bash", "input": {} }] });
    let result = json!({ "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "a", "content": "" }] });
    let unsigned = json!([
        { "role": "user", "parts": [{ "text": "Hello" }] },
        { "role": "model", "parts": [{ "functionCall": { "name": "bash" } }] },
        { "role": "user", "parts": [{ "functionResponse": { "name": "bash" } }] },
    ]);
    let claude = |messages: Value| json!({ "model": "claude-opus-5-6", "messages": messages });
    for (number, (provider, path, body, refusal)) in [
        ("anthropic", "/v1/messages", claude(json!([hello, thinking, hello])), "bound to a different conversation"),
        ("anthropic", "/v1/messages", claude(json!([hello, call, hello, result])), "immediately after"),
        (
            "anthropic",
            "/v1/messages",
            json!({ "model": "claude-opus-5-6", "tool_choice": { "type": "any" } }),
            "tool_choice",
        ),
        (
            "openai",
            "/v1/chat/completions",
            json!({ "model": "gpt-6-sol", "tools": [{ "name": "bash" }] }),
            "/v1/responses",
        ),
        (
            "openai",
            "/v1/responses",
            json!({ "input": [{ "type": "function_call", "call_id": "a" }] }),
            "No tool output",
        ),
        (
            "gemini",
            "/v1beta/models/gemini-3.8-flash:generateContent",
            json!({ "contents": unsigned }),
            "thought_signature",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        world.run(&format!("call-{number}"), &["--provider", provider], &post(path, &body));
        assert_contains(&model.state().violations[number], refusal);
    }
}

fn a_limit_before_any_output_is_waited_out_unseen(world: &World) {
    let model = with_keys(world);
    let mut cases = Vec::new();
    for (provider, path, mut body) in [calls(true), calls(false)].into_iter().flatten() {
        let id = format!("case-{}", cases.len());
        body["metadata"] = json!(id);
        let limits: Vec<_> =
            errors_that(|handling| handling == Handling::Passes).filter(|error| error.provider == provider).collect();
        // The limits in the stream come first, so that the others come after the agent has had its status.
        model.script(&id, limits.into_iter().rev().map(|error| error.step).take(3).chain([Step::say("At last")]));
        world.add(&id, &["--provider", provider], &post(&path, &body));
        cases.push(id);
    }
    for id in &cases {
        let run = world.wait(id);
        let log = world.checkrein(&["log", id]);
        assert_eq!((text(&run["ending"]), &run["usage"]["model_calls"]), ("done", &json!(1)), "{log}");
        assert!(
            !log.contains("\"error\":{")
                && log.matches("event: message_start").count() + log.matches("event: response.created").count() <= 1,
            "{log}"
        );
        assert_eq!(world.events_of(id, "model-call")[0]["text"], "At last");
        assert_eq!(world.events_of(id, "model-error").len(), 1);
    }
}

fn a_cap_needs_the_user_and_is_named(world: &World) {
    let model = with_keys(world);
    for (number, error) in errors_that(|handling| matches!(handling, Handling::NeedsUser(_))).enumerate() {
        let Handling::NeedsUser(name) = error.handling else { unreachable!() };
        let (_, path, body) = calls(true).into_iter().find(|(provider, ..)| *provider == error.provider).unwrap();
        let id = format!("cap-{number}");
        model.script("", vec![error.step; 100]);
        world.add(&id, &["--provider", error.provider], &post(&path, &body));
        assert_eq!(world.wait_until_waiting_for(&id, name)["needs_you"], true);
        if number > 0 {
            world.checkrein(&["kill", &id]);
            assert_eq!(world.wait(&id)["usage"]["model_calls"], 0);
            continue;
        }
        Terminal::checkrein(world, &[]).see("Needs you (1)").see("monthly spending");
        model.script("", []);
        assert_eq!(world.wait(&id)["ending"], "done");
    }
}

fn an_error_after_a_waited_limit_ends_the_stream(world: &World) {
    let model = with_keys(world);
    let overloaded = Step::FailInStream(json!({ "type": "overloaded_error", "message": "Overloaded" }));
    model.script("", [overloaded, Step::refuse(400, &format!("The key {KEY} may not do that"))]);
    world.run("work", &["--provider", "anthropic"], &post("/v1/messages", &message("m", true)));
    assert_contains(
        world.checkrein(&["log", "work"]),
        "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"scripted\",\"message\":\"The key [the key] may",
    );
    assert_eq!(model.turns().len(), 2);
}

fn a_response_that_was_sent_again_keeps_its_first_id(world: &World) {
    let model = with_keys(world);
    let limit = Step::FailInStream(json!({ "code": "rate_limit_exceeded", "message": "Wait" }));
    model.script("", [Step::Delayed(Box::new(limit))]);
    // The scripted model's ids count its answers, and a failure is not one.
    let [first_id, real_id] = [1, 8].map(|number| format!("resp_{}x{number}", model.port));
    let request = json!({ "model": "m", "stream": true, "input": "Hello" });
    let next = json!({ "model": "m", "previous_response_id": first_id, "input": "More" });
    let script =
        [post("/v1/responses", &request), format!("{HOLD_AT_GATE} >/dev/null\n"), post("/v1/responses", &next)];
    world.add("work", &["--provider", "openai"], &script.concat());
    model.turn(1);
    model.state().totals[0] = 7;
    world.wait_for_gate("work");
    world.wait_for_log("work", "response.completed");
    let log = world.checkrein(&["log", "work"]);
    assert_eq!([log.matches(&first_id).count(), log.matches(&real_id).count()], [2, 0], "{log}");
    world.approve_next_gate("work");
    world.wait("work");
    assert_eq!(model.turns()[2].body["previous_response_id"], real_id);
}

fn every_iteration_costs_its_own_models_price(world: &World) {
    let model = with_keys(world);
    let iterations = |advisor: &str| {
        json!([
            { "type": "compaction", "input_tokens": 100_000, "output_tokens": 2_000 },
            { "type": "message", "model": "claude-haiku-4-5", "input_tokens": 1_000, "cache_read_input_tokens": 10_000, "output_tokens": 100 },
            { "type": "advisor_message", "model": advisor, "input_tokens": 50_000, "output_tokens": 1_000 },
        ])
    };
    for (id, stream) in [("whole", false), ("streamed", true)] {
        model.script("", [Step::WithIterations(Box::new(Step::say("Done")), iterations("claude-opus-4-6"))]);
        let usage = &world.run(
            id,
            &["--provider", "anthropic"],
            &post("/v1/messages", &message("claude-haiku-4-5", stream)),
        )["usage"];
        // Haiku costs $0.11 for the compaction and $0.0025 for the reply. Opus costs $0.275.
        assert_eq!(
            [&usage["input_tokens"], &usage["output_tokens"], &usage["cost"]],
            [&json!(161_000), &json!(3_100), &json!(0.3875)]
        );
    }
    world.write_config("roles/thrifty.toml", "budget.cost = 5");
    model.script("", [Step::WithIterations(Box::new(Step::say("Done")), iterations("claude-unknown"))]);
    let twice = post("/v1/messages", &message("claude-haiku-4-5", true)).repeat(2);
    let run = world.run("unpriced", &["--provider", "anthropic", "--role", "thrifty"], &twice);
    assert_eq!(run["usage"]["cost"], Value::Null);
    assert_contains(text(&run["reason"]), "the price of claude-unknown is unknown");
}

fn a_role_limits_advisors_and_fallbacks_too(world: &World) {
    let model = with_keys(world);
    world.write_config("roles/cheap.toml", "model = 'haiku'");
    let with = |key: &str, value: Value| {
        let mut body = message("claude-haiku-4-5", false);
        body[key] = value;
        post("/v1/messages", &body)
    };
    let script = [
        with("tools", json!([{ "type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5" }])),
        with("fallbacks", json!([{ "model": "claude-sonnet-5" }])),
        with("fallbacks", json!("default")),
    ];
    let run = world.run("work", &["--provider", "anthropic", "--role", "cheap"], &script.concat());
    assert_eq!(
        [&run["denials"][0]["subject"], &run["denials"][1]["subject"]],
        ["model claude-opus-5", "model claude-sonnet-5"]
    );
    assert_eq!(model.turns().iter().map(|turn| turn.body.get("fallbacks")).collect::<Vec<_>>(), [None]);
}

fn being_offline_is_waited_out(world: &World) {
    fake_agent::install(world, []);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    world.write_config("config.toml", &format!("[providers.openai]\nurl = 'http://127.0.0.1:{port}'"));
    fake_agent::add(world, "work", "");
    assert_eq!(world.wait_until_waiting_for("work", "a connection to openai: cannot reach")["needs_you"], false);
    Model::start_at(world, port, [Step::shell("touch made"), Step::Report]);
    let run = world.wait("work");
    assert_eq!((text(&run["id"]), text(&run["ending"]), &run["notes"]), ("work.1", "done", &json!([])));
    assert_eq!(world.events_of("work", "model-error").len(), 1);
}

fn a_silent_connection_is_probed(world: &World) {
    let model = fake_agent::install(world, [Step::Stalled(Box::new(Step::say("Slowly")))]);
    fake_agent::add(world, "work", "");
    model.turn(1);
    // The third column is a socket's peer, and the sixth starts with 02 while its keepalive timer runs.
    let is_probed = |line: &str| {
        let columns: Vec<_> = line.split_whitespace().collect();
        columns[2].ends_with(&format!(":{:04X}", model.port)) && columns[5].starts_with("02:")
    };
    eventually(|| ensure(world.read("/proc/net/tcp").lines().any(is_probed), "a keepalive timer"));
}

fn a_call_that_may_be_billed_is_not_sent_again(world: &World) {
    let model = with_keys(world);
    for (id, step) in [("unanswered", Step::HangUp), ("cut", Step::Cut(Box::new(Step::say("Half"))))] {
        model.state().requests.clear();
        model.script("", [Step::say("First"), step]);
        let run = world.run(id, &["--provider", "anthropic"], &post("/v1/messages", &message("m", true)).repeat(2));
        assert_eq!(model.turns().len(), 2);
        assert_contains(text(&run["notes"][0]), "the provider may have billed more than is counted");
        assert_contains(text(&world.events_of(id, "model-error")[0]["message"]), "the connection to anthropic broke");
    }
}
