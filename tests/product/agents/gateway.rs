//! Tests what the model gateway forwards, counts, records and holds.

use crate::agents::fake_agent::{self, message, post};
use crate::support::*;

as_root_and_as_user!(
    tokens_are_counted_as_the_provider_counts_them,
    a_stream_is_passed_on_as_it_comes,
    only_inference_with_the_roles_model_is_forwarded,
    a_provider_is_reached_through_tls_that_must_check_out,
    the_evidence_has_each_thing_once,
    the_model_waits_for_a_gate_and_hears_the_answer,
    a_providers_limit_is_waited_out,
);

/// Starts the scripted model, and exports a made-up key for each provider.
pub fn with_keys(world: &World) -> Model {
    for name in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
        world.export(name, KEY);
    }
    let model = Model::start(world, []);
    model.state().every_call_is_a_turn = true;
    model
}

/// Returns the provider, the path and the body of one request to each API.
pub fn calls(stream: bool) -> [(&'static str, String, Value); 4] {
    let verb = if stream { "streamGenerateContent?alt=sse" } else { "generateContent" };
    let with_tool = |mut body: Value| {
        body["tools"] = json!([{ "name": "bash" }]);
        body
    };
    [
        ("anthropic", "/v1/messages".into(), with_tool(message("claude-haiku-4-5-20251001", stream))),
        ("openai", "/v1/responses".into(), with_tool(json!({ "model": "gpt-4o", "stream": stream, "input": "Hello" }))),
        ("openai", "/v1/chat/completions".into(), with_tool(message("gpt-4o", stream))),
        (
            "gemini",
            format!("/v1beta/models/gemini-2.5-flash:{verb}"),
            with_tool(json!({ "contents": [{ "parts": [{ "text": "Hello" }] }] })),
        ),
    ]
}

fn tokens_are_counted_as_the_provider_counts_them(world: &World) {
    let model = with_keys(world);
    for (number, (provider, path, body)) in [calls(false), calls(true)].into_iter().flatten().enumerate() {
        let id = format!("call-{number}");
        model.state().totals = [0; 4];
        model.script("", [Step::shell("ls 日本"), Step::say("Nothing there")]);
        let run = world.run(&id, &["--provider", provider], &post(&path, &body).repeat(2));
        model.assert_metered(&run);
        assert_eq!(world.events_of(&id, "tool-call")[0]["input"], r#"{"command":"ls 日本"}"#, "{path}");
        assert_eq!(world.events_of(&id, "model-call")[1]["text"], "Nothing there", "{path}");
        assert_eq!(world.events_of(&id, "prompt").len(), 1, "{path}");
    }
    // The prices per million tokens are $1 for 203 fresh, $0.10 for 2,021 cached, $1.25 for 60 written and $5 for 49
    // output.
    assert_eq!(world.latest_run("call-4")["usage"]["cost"], 0.000_725_1);
    // The gateway asked for the Chat stream's token counts, and did not pass them on to the agent.
    let log = world.checkrein(&["log", "call-6"]);
    assert!(log.contains("[DONE]") && !log.contains("prompt_tokens"), "{log}");
    assert!(model.turns().iter().all(|turn| !format!("{:?}", turn.headers).contains("anything")));
    assert_eq!(model.state().connections, 8);
    assert_eq!(world.run("plain", &[], "true")["usage"]["input_tokens"], Value::Null);
}

fn a_stream_is_passed_on_as_it_comes(world: &World) {
    let model = with_keys(world);
    for (number, (provider, path, body)) in calls(true).into_iter().enumerate() {
        let id = format!("stream-{number}");
        model.script("", [Step::Stalled(Box::new(Step::say("Slowly")))]);
        world.add(&id, &["--provider", provider], &post(&path, &body));
        world.wait_for_log(&id, "data: {");
        assert_eq!(world.latest_run(&id)["usage"]["model_calls"], 0);
        model.release();
        assert_eq!(world.wait(&id)["usage"]["model_calls"], 1);
    }
    model.script("", [Step::Stalled(Box::new(Step::say("Never")))]);
    let hang_up =
        post("/v1/messages", &message("m", true)).replace("os.write(1, piece)", "b\"\\n\\n\" in piece and sys.exit()");
    world.add("cut", &["--provider", "anthropic"], &(hang_up + HOLD_AT_GATE));
    let call = eventually(|| world.events_of("cut", "model-call").pop().ok_or("the call to be counted".into()));
    assert_eq!((&call["is_whole"], &call["cached_tokens"]), (&json!(false), &json!(1035)));
}

fn only_inference_with_the_roles_model_is_forwarded(world: &World) {
    let model = with_keys(world);
    world.write_config("roles/cheap.toml", "model = ['claude-haiku-4-5', 'sonnet']");
    let script = [
        post("/v1/messages/batches", &message("claude-haiku-4-5", false)),
        post("/v1/organizations/api_keys", &json!({})),
        post("/v1/messages", &json!("no object")),
        post("/v1/messages", &message("claude-opus-5", false)),
        post("/v1/messages/count_tokens", &message("claude-haiku-4-5", false)),
        post("/v1/messages", &message("claude-sonnet-5", false)),
    ];
    let run = world.run("work", &["--provider", "anthropic", "--role", "cheap"], &script.concat());
    let log = world.checkrein(&["log", "work"]);
    let statuses: Vec<_> = log.lines().filter_map(|line| line.rsplit_once('[')).map(|(_, status)| status).collect();
    assert_eq!(statuses, ["404]", "404]", "400]", "403]", "200]", "200]"], "{log}");
    assert_eq!((model.state().requests.len(), &run["usage"]["model_calls"]), (2, &json!(1)));
    assert_eq!(run["denials"][0]["subject"], "model claude-opus-5");
    assert_contains(
        world.expect_failure(2, &["add", "--role", "cheap", "--model", "claude-opus-5", "--", "true"]),
        "choose from: claude-haiku-4-5, sonnet",
    );
}

fn a_provider_is_reached_through_tls_that_must_check_out(world: &World) {
    let model = with_keys(world);
    let authority = model.certify(world, &["model.test"]);
    let config = format!(
        "[providers.anthropic]\nurl = 'https://model.test:{}'\n[network.resolve]\n'model.test' = '127.0.0.1'",
        model.port
    );
    world.write_config("config.toml", &config);
    let script = post("/v1/messages", &message("m", true));
    let run = world.run("doubted", &["--provider", "anthropic"], &script);
    assert_contains(
        text(&run["reason"]),
        "its last model call failed: 502, anthropic was not reached: TLS with model.test",
    );
    assert!(model.state().requests.is_empty());
    world.export("SSL_CERT_FILE", &authority);
    model.assert_metered(&world.run("trusted", &["--provider", "anthropic"], &script));
    assert_eq!(model.turns().len(), 1);
}

fn the_evidence_has_each_thing_once(world: &World) {
    let steps = (0..12).map(|number| Step::Shell(format!("seq {number}000 {number}999 | tee made.txt")));
    let model = fake_agent::install(world, steps.chain([Step::shell("false"), Step::Report]));
    fake_agent::add(world, "work", "[[deliver]]\npath = 'made.txt'");
    assert_eq!(world.wait("work")["verdict"], "verified");
    let counts = ["prompt", "model-call", "tool-call", "tool-result"].map(|kind| world.events_of("work", kind).len());
    assert_eq!(counts, [2, 15, 14, 14]);
    assert_eq!(world.checkrein(&["events", "work", "--json"]).matches("1500\\n1501\\n").count(), 1);
    let failed: Vec<_> = world.events_of("work", "tool-result").iter().map(|result| result["failed"] == true).collect();
    assert_eq!(failed.iter().position(|failed| *failed), Some(12));
    model.assert_metered(&world.latest_run("work"));
    assert_contains(world.checkrein(&["events", "work"]), "tool call: bash false");
}

/// This works like the fake agent, but prints a line after it sends each call and before it waits for the reply.
const ANNOUNCING_AGENT: &str = r#"#!/usr/bin/env python3
import http.client, itertools, json, os, subprocess, sys, urllib.parse
url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
messages = [{"role": "system", "content": "You are a test agent."}, {"role": "user", "content": sys.argv[-1]}]
for number in itertools.count(1):
    body = {"model": os.environ["MODEL"], "messages": messages, "tools": [{"function": {"name": "bash"}}]}
    gateway = http.client.HTTPConnection(url.netloc)
    gateway.request("POST", url.path + "/chat/completions", json.dumps(body).encode())
    print("sent call", number, flush=True)
    messages.append(json.load(gateway.getresponse())["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or sys.exit():
        ran = subprocess.run(json.loads(call["function"]["arguments"])["command"], shell=True, capture_output=True, text=True)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"Exit code {ran.returncode}\n{ran.stdout}{ran.stderr}"})
"#;

fn the_model_waits_for_a_gate_and_hears_the_answer(world: &World) {
    // The agent gives the held command up, and asks its model what to do next.
    let model = fake_agent::install(
        world,
        [Step::shell("timeout -s KILL 1 git push 2>/dev/null"), Step::shell("echo on"), Step::Report],
    );
    world.install_script("fake", ANNOUNCING_AGENT);
    fake_agent::add(world, "work", "[budget]\ntime = '20s'");
    let (id, _) = world.wait_for_gate("work");
    eventually(|| ensure(world.wait_for_gate("work").1["asker_gone"] == true, "the asker to go"));
    // The second call is now at the gateway. If it were not held there, it would reach the model without the denial.
    world.wait_for_log("work", "sent call 2");
    assert_eq!(model.turns().len(), 1);
    world.checkrein(&["deny", &id, "--reason", "Not on a Friday"]);
    world.wait("work");
    let [second, third] = [1, 2].map(|turn| model.turns()[turn].body["messages"].as_array().unwrap().clone());
    assert_contains(text(&second[4]["content"]), "denied `git push`");
    assert_contains(text(&second[4]["content"]), "Not on a Friday");
    assert_eq!(third[..5], second[..]);
}

fn a_providers_limit_is_waited_out(world: &World) {
    let model = fake_agent::install(world, vec![Step::refuse(429, "Slow down"); 1000]);
    fake_agent::add(world, "work", "[budget]\ntime = '3s'\nmodel_calls = 3");
    let task = world.wait_until_waiting_for("work", "a limit at openai to pass: Slow down");
    assert_eq!((text(&task["state"]), &task["needs_you"]), ("running", &json!(false)));
    model.turn(5);
    model.script("", [Step::shell("touch made"), Step::Report]);
    let run = world.wait("work");
    assert_eq!((text(&run["ending"]), &run["usage"]["model_calls"]), ("done", &json!(3)));
    assert_eq!(world.events_of("work", "model-error").len(), 1);

    model.script(
        "",
        vec![Step::Refuse(429, json!({ "error": { "code": "insufficient_quota", "message": "Pay up" } })); 100],
    );
    fake_agent::add(world, "poor", "");
    assert_eq!(world.wait_until_waiting_for("poor", "more credit at openai, which says: Pay up")["needs_you"], true);
}
