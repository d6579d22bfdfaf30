//! A small agent of the developer's own, which runs the commands that a Chat model gives it.

use crate::support::*;

const PROGRAM: &str = r#"#!/usr/bin/env python3
import json, os, subprocess, sys, urllib.error, urllib.request
messages = [{"role": "system", "content": "You are a toy."}, {"role": "user", "content": sys.argv[-1]}]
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

pub fn install(world: &World, steps: impl IntoIterator<Item = Step>) -> Model {
    world.install_script("toy", PROGRAM);
    let definition =
        "program = 'toy'\nproviders = ['openai']\nheadless = ['{brief}']\nmodel = 'gpt-4o'\nenv.MODEL = '{model}'";
    world.configure("agents/toy.toml", definition);
    world.export("OPENAI_API_KEY", KEY);
    Model::start(world, steps)
}

/// `rest` is more of the task's file.
pub fn add(world: &World, id: &str, rest: &str) {
    let file = world.root.join(format!("{id}.toml"));
    world.write(&file, format!("goal = 'Make the file'\nagent = 'toy'\n{rest}"));
    world.checkrein(&["add", file.to_str().unwrap()]);
}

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

/// A shell line that posts `body` to the gateway, prints the reply as it comes and then `[STATUS]`, and fails unless that is 200.
pub fn post(path: &str, body: &Value) -> String {
    format!("python3 -c '{POST}' '{path}' '{body}'\n")
}

pub fn message(model: &str, stream: bool) -> Value {
    json!({ "model": model, "stream": stream, "messages": [{ "role": "user", "content": "Hello" }] })
}
