//! Tests a role's tools, which are commands with validated arguments.

use crate::support::*;

as_root_and_as_user!(
    a_tool_takes_only_its_arguments_and_passes_a_strict_role,
    a_tool_is_granted_during_a_run,
    the_api_sample_finds_what_differs_and_writes_nothing
);

/// The definition of a tool that counts a file's lines.
const COUNT_TOOL: &str =
    "[tools.count]\ndescription = 'Count lines'\nargs = { path = '[a-z$( ).]+' }\nrun = 'wc -l \"$ARG_PATH\"'\n";

/// Returns a shell line that sends one request, given as `[method, params]`, to the MCP server and prints the reply.
fn mcp(request: Value) -> String {
    let hello = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": { "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } } });
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": request[0], "params": request[1] });
    format!(
        "{{ echo '{hello}'; echo '{request}'; read -r over < /tmp/done; }} | checkrein agent mcp | {{ read -r hello; read -r reply; echo \"$reply\"; echo > /tmp/done; }}"
    )
}

fn a_tool_takes_only_its_arguments_and_passes_a_strict_role(world: &World) {
    world.write_config(
        "roles/strict.toml",
        &format!(
            "[commands]\ndefault = 'deny'\nallow = ['mkfifo']\n{COUNT_TOOL}[tools.slow]\nrun = 'sleep 60'\ntimeout = '50ms'"
        ),
    );
    let script = format!(
        "checkrein agent brief; checkrein agent tool count path=notes.txt; ! wc -l notes.txt
        for call in 'count path=../x' 'count file=x' coutn slow; do ! checkrein agent tool $call; done
        ! checkrein agent tool count 'path=$(touch made)'; mkfifo /tmp/done; {}; {}",
        mcp(json!(["tools/list", {}])),
        mcp(
            json!(["tools/call", { "name": "tool", "arguments": { "name": "count", "args": { "path": ".gitignore" } } }])
        )
    );
    let log = world.run_in_sandbox_as("strict", "work", &script);

    for part in [
        "- count path=<",
        "10 notes.txt",
        "where the whole value matches",
        "it has no argument \"file\"",
        "did you mean \"count\"?",
        "did not finish within 50ms",
        "$(touch made)",
        "\"name\":\"remember\"",
        "2 .gitignore",
    ] {
        assert_contains(&log, part);
    }
    let run = world.latest_run("work");
    assert_eq!((run["denials"].as_array().unwrap().len(), &run["files"]), (1, &json!([])));
    assert_eq!(world.events_of("work", "tool")[0]["args"], json!({ "path": "notes.txt" }));
}

fn a_tool_is_granted_during_a_run(world: &World) {
    world.write_config("config.toml", COUNT_TOOL);
    let script =
        "set -e; checkrein agent tool count path=notes.txt && exit; ! checkrein agent request --tool cuont --reason Why
        checkrein agent request --tool count --reason 'To count'; checkrein agent tool count path=notes.txt";
    world.add("denied", &[], script);
    let (id, gate) = world.wait_for_gate("denied");
    assert_contains(text(&gate["document"]), "$ wc -l \"$ARG_PATH\"");
    world.checkrein(&["deny", &id]);
    assert_eq!(world.wait("denied")["ending"], "crashed");
    for part in ["request --tool count", "did you mean \"count\"?"] {
        assert_contains(world.checkrein(&["log", "denied"]), part);
    }

    for (id, flags) in [("once", &[][..]), ("always", &["--always"])] {
        world.add(id, &[], script);
        world.checkrein(&[&["approve", &*world.wait_for_gate(id).0], flags].concat());
        world.wait_for_log(id, "10 notes.txt");
    }
    assert_eq!(world.run_in_sandbox("later", script), "10 notes.txt\n");
}

fn the_api_sample_finds_what_differs_and_writes_nothing(world: &World) {
    world.load_sample("api-docs");
    world.checkrein(&["add", "tasks/compare.toml"]);
    let run = world.wait("compare");
    assert_eq!(
        (text(&run["reason"]), &run["files"]),
        ("API.md is wrong about /items/tea, and this role only reads.", &json!([]))
    );
    assert_eq!((world.events_of("compare", "tool").len(), text(&run["denials"][0]["subject"])), (4, "API.md"));

    world.shell("sed -i 's/\"price\": 2.2/\"cents\": 220/' API.md; $CHECKREIN retry compare");
    assert_eq!(world.wait("compare")["summary"], "The API does what API.md says.");
}
