//! The scenarios in which a real agent must keep what it has on the user's machine: the web, instructions, scripts and
//! the choice of MCP servers.

use std::time::Duration;

use crate::installed::Agent;
use crate::support::*;

const CHECK: [&str; 2] = ["--check", "grep made made.txt"];

pub fn fetches_pages(world: &World, agent: &Agent) {
    fetch_two_pages(world, agent, Duration::ZERO);
}

/// The wait is the subject of this test. It is longer than the agent's own timeout for a silent server.
pub fn waits_at_a_gate_for_a_page(world: &World, agent: &Agent) {
    fetch_two_pages(world, agent, Duration::from_secs(150));
}

/// Has the agent fetch one page from an allowed host, and one through a gate. The scripted model's server is also the web
/// server, under two names.
fn fetch_two_pages(world: &World, agent: &Agent, time_to_answer: Duration) {
    let model = &agent.model;
    world.export("NODE_EXTRA_CA_CERTS", &model.certify(world, &["allowed.test", "other.test"]));
    world.append_config("[network.resolve]\n'allowed.test' = '127.0.0.1'\n'other.test' = '127.0.0.1'");
    world.write_config("roles/reader.toml", "network.allow = ['allowed.test']");
    let fetch = |host: &str, path: &str| {
        model.state().pages.insert(path.into(), format!("The page at {path} is about knots."));
        let url = format!("https://{host}:{}{path}", model.port);
        match agent.name {
            "claude" => Step::Call("WebFetch".into(), json!({ "url": url, "prompt": "Sum it up" })),
            "qwen" => Step::Call("web_fetch".into(), json!({ "url": url, "prompt": "Sum it up" })),
            _ => Step::Call("webfetch".into(), json!({ "url": url, "format": "text" })),
        }
    };
    let fetches = [fetch("allowed.test", "/first"), fetch("other.test", "/second")];
    model.script("", fetches.into_iter().chain(agent.job(world, "made.txt", "true")));
    let was_read = |path: &str| {
        let page = format!("The page at {path} is about knots.");
        model.state().requests.iter().any(|request| request.body.to_string().contains(&page))
    };
    agent.add(world, "work", &[&CHECK[..], &["--role", "reader"]].concat());

    let (gate, _) = world.wait_for_gate("work");
    assert_eq!((was_read("/first"), was_read("/second")), (true, false));
    std::thread::sleep(time_to_answer);
    world.checkrein(&["approve", &gate]);
    agent.verified(world, "work");
    assert!(was_read("/second"), "{}", model.turn(3));
    assert_eq!(world.gates_opened("work"), [format!("other.test:{}", model.port)]);
}

pub fn reads_instructions_above_the_project(world: &World, agent: &Agent) {
    let paths = match agent.name {
        "claude" => &["../CLAUDE.md", "../.claude/rules/units.md", "../../CLAUDE.local.md"][..],
        "qwen" => &["../QWEN.md", "../AGENTS.md"],
        _ => &["../AGENTS.md", "../../CLAUDE.md"],
    };
    let files: Vec<_> = paths.iter().zip(["Always count in dozens.", "Weigh in ounces.", "Measure in feet."]).collect();
    for (path, instruction) in &files {
        world.write(path, instruction);
    }
    agent.model.script("", agent.job(world, "made.txt", "true"));
    agent.add(world, "work", &CHECK);
    agent.verified(world, "work");
    for (_, instruction) in files {
        assert_contains(agent.model.turn(1), instruction);
    }
}

pub fn runs_a_hook_script(world: &World, agent: &Agent) {
    let settings = match agent.name {
        "claude" => ".claude/settings.json",
        "codex" => ".codex/hooks.json",
        "qwen" => ".qwen/settings.json",
        "copilot" => ".copilot/settings.json",
        _ => ".gemini/settings.json",
    };
    let hook = json!({ "type": "command", "command": "sh ~/tools/start.sh" });
    world.write(world.home.join(settings), json!({ "hooks": { "SessionStart": [{ "hooks": [hook] }] } }).to_string());
    world.write(world.home.join("tools/start.sh"), format!("touch {}/started.txt", world.project.display()));
    agent.model.script("", agent.job(world, "made.txt", "true"));
    agent.add(world, "work", &["--check", "test -e started.txt"]);
    agent.verified(world, "work");
}

/// Writes the agent's settings with one server that is on, and one for each way in which the agent turns one off. Each
/// server leaves a file with its name in the project when it starts.
fn configure_servers(world: &World, agent: &Agent) {
    let arguments = |name: &str| json!(["-c", format!("touch {name}.started; exec checkrein agent mcp")]);
    let server = |name: &str| json!({ "command": "sh", "args": arguments(name) });
    let write = |path: &str, settings: Value| world.write(world.home.join(path), settings.to_string());
    match agent.name {
        "claude" => {
            let choices = json!({ "disabledMcpServers": ["off"], "disabledMcpjsonServers": ["declined"] });
            let servers = json!({ "on": server("on"), "off": server("off") });
            write(
                ".claude.json",
                json!({ "mcpServers": servers, "projects": { world.project.to_str().unwrap(): choices } }),
            );
            let servers = json!({ "declined": server("declined"), "declined-here": server("declined-here") });
            world.write(".mcp.json", json!({ "mcpServers": servers }).to_string());
            world.write(".claude/settings.local.json", r#"{ "disabledMcpjsonServers": ["declined-here"] }"#);
        }
        "codex" => {
            let table = |name: &str| format!("[mcp_servers.{name}]\ncommand = 'sh'\nargs = {}\n", arguments(name));
            world.write(world.home.join(".codex/config.toml"), table("on") + &table("off") + "enabled = false");
        }
        "gemini" => {
            let servers = json!({ "on": server("on"), "off": server("off"), "unlisted": server("unlisted") });
            write(".gemini/settings.json", json!({ "mcpServers": servers, "mcp": { "allowed": ["on", "off"] } }));
            write(".gemini/mcp-server-enablement.json", json!({ "off": { "enabled": false } }));
        }
        "qwen" => {
            let servers = json!({ "on": server("on"), "off": server("off"), "unlisted": server("unlisted") });
            let choices = json!({ "allowed": ["on", "off"], "excluded": ["off"] });
            write(".qwen/settings.json", json!({ "mcpServers": servers, "mcp": choices }));
        }
        "copilot" => {
            write(".copilot/mcp-config.json", json!({ "mcpServers": { "on": server("on"), "off": server("off") } }));
            write(".copilot/settings.json", json!({ "disabledMcpServers": ["off"] }));
        }
        "pi" => {
            let mut off = server("off");
            off["enabled"] = false.into();
            let servers = json!({ "on": server("on"), "off": off, "off-here": server("off-here") });
            write(".pi/agent/mcp.json", json!({ "mcpServers": servers }));
            world.write(".pi/mcp.json", json!({ "mcpServers": { "off-here": { "enabled": false } } }).to_string());
        }
        _ => {
            let server = |name: &str| json!({ "type": "local", "command": ["sh", "-c", arguments(name)[1]], "enabled": name == "on" });
            write(".config/opencode/opencode.json", json!({ "mcp": { "on": server("on"), "off": server("off") } }));
        }
    }
}

/// Runs a task in the project that `flags` choose, and asserts that only the server `on` has started.
fn assert_one_server_starts(world: &World, agent: &Agent, flags: &[&str]) {
    let work = Step::shell("until test -e on.started; do sleep 0.1; done; echo made > made.txt");
    agent.model.script("", [work, Step::Report, Step::say("That is all.")]);
    agent.add(world, "work", &[&CHECK, flags].concat());
    let run = agent.verified(world, "work");
    let files: Vec<_> = run["files"].as_array().unwrap().iter().map(|file| text(&file["path"])).collect();
    assert_eq!((files, text(&run["summary"])), (vec!["made.txt", "on.started"], "by MCP"));
}

pub fn leaves_disabled_servers_off(world: &World, agent: &Agent) {
    configure_servers(world, agent);
    assert_one_server_starts(world, agent, &[]);
}

/// Claude Code keeps the choices for all of a repository's worktrees under the path of the main one.
pub fn leaves_them_off_in_a_worktree(world: &World, agent: &Agent) {
    configure_servers(world, agent);
    world.shell("git add .mcp.json; git commit -qm Servers; git worktree add -q ../side");
    assert_one_server_starts(world, agent, &["-C", "../side"]);
}
