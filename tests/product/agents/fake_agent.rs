//! A minimal custom agent for tests, which runs the commands that a model gives it through the Chat API.

use crate::support::*;

const PROGRAM: &str = r#"#!/usr/bin/env python3
import json, os, subprocess, sys, urllib.error, urllib.request
messages = [{"role": "system", "content": "You are a test agent."}, {"role": "user", "content": sys.argv[-1]}]
while True:
    body = {"model": os.environ["MODEL"], "messages": messages, "tools": [{"function": {"name": "bash"}}]}
    try:
        reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode())
    except urllib.error.HTTPError as error:
        sys.exit(f"{error.code} {error.read().decode()}")
    messages.append(json.load(reply)["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or sys.exit():
        ran = subprocess.run(json.loads(call["function"]["arguments"])["command"], shell=True, capture_output=True, text=True)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"Exit code {ran.returncode}\n{ran.stdout}{ran.stderr}"})
"#;

/// Installs the agent, and starts a model with the script `steps`.
pub fn install(world: &World, steps: impl IntoIterator<Item = Step>) -> Model {
    world.install_script("fake", PROGRAM);
    let definition =
        "program = 'fake'\nproviders = ['openai']\nheadless = ['{brief}']\nmodel = 'gpt-4o'\nenv.MODEL = '{model}'";
    world.write_config("agents/fake.toml", definition);
    world.export("OPENAI_API_KEY", KEY);
    Model::start(world, steps)
}

/// Queues a task for the agent. `settings` is the rest of the task file, in TOML.
pub fn add(world: &World, id: &str, settings: &str) {
    let file = world.root.join(format!("{id}.toml"));
    world.write(&file, format!("goal = 'Make the file'\nagent = 'fake'\n{settings}"));
    world.checkrein(&["add", file.to_str().unwrap()]);
}

/// The Python script behind [`post`].
const POST: &str = r#"
import http.client, os, sys
gateway = http.client.HTTPConnection("127.0.0.1", 61081)
gateway.request("POST", sys.argv[1], sys.argv[2].encode(), {"Authorization": "Bearer anything"})
reply = gateway.getresponse()
while piece := reply.read1():
    os.write(1, piece)
print(f"[{reply.status}]")
sys.exit(reply.status != 200)
"#;

/// Returns a shell line that posts `body` to the gateway, and prints the reply as it arrives and then `[STATUS]`. The
/// line fails unless the status is 200.
pub fn post(path: &str, body: &Value) -> String {
    format!("python3 -c '{POST}' '{path}' '{body}'\n")
}

/// Returns the body of a request with one short message.
pub fn message(model: &str, stream: bool) -> Value {
    json!({ "model": model, "stream": stream, "messages": [{ "role": "user", "content": "Hello" }] })
}
