//! Tests when an interactive agent counts as waiting for the user.

use super::fake_agent;
use crate::support::*;

as_root_and_as_user!(a_running_tool_call_is_not_waiting_and_a_leftover_spinner_is);

/// This agent prints nothing while it works, and leaves a spinner in its title. At its prompt it draws a clock.
const QUIET_AGENT: &str = r#"#!/usr/bin/env python3
import json, os, subprocess, time, urllib.request
print("\x1b[?2004h\x1b]0;\u280b thinking\x07", flush=True)
messages = [{"role": "user", "content": "Work"}]
while messages[-1]["role"] != "assistant":
    body = {"model": "gpt-4o", "messages": messages, "tools": [{"function": {"name": "bash"}}]}
    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode())
    messages.append(json.load(reply)["choices"][0]["message"])
    for call in messages[-1].get("tool_calls", []):
        subprocess.run(json.loads(call["function"]["arguments"])["command"], shell=True)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": ""})
while True:
    print(time.time(), end="\r", flush=True)
    time.sleep(0.5)
"#;

fn a_running_tool_call_is_not_waiting_and_a_leftover_spinner_is(world: &World) {
    // The silence is the subject of this test. It is longer than the one after which an agent is at its prompt.
    fake_agent::install(world, [Step::shell("sleep 7"), Step::say("Done")]);
    world.install_script("fake", QUIET_AGENT);
    world.write_config("agents/fake.toml", "program = 'fake'\nproviders = ['openai']\ninteractive = []");
    fake_agent::add(world, "work", "interactive = true");
    assert_eq!(world.wait_until_waiting_for("work", "your input")["needs_you"], true);
    assert_eq!(world.events_of("work", "model-call").len(), 2);
    assert_eq!(world.events_of("work", "agent-state").len(), 1);
}
