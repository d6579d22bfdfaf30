//! Tests the headers, query and key header of a provider, and how `init` imports them.

use std::os::unix::fs::PermissionsExt;

use super::fake_agent::{self, message, post};
use crate::support::*;

as_root_and_as_user!(
    headers_and_a_query_reach_the_provider_and_nothing_else,
    a_mistake_in_them_is_named_without_the_value,
    the_shells_own_headers_go_to_the_shells_address,
    init_imports_the_route_of_claude_code,
    init_imports_the_route_of_codex,
    init_imports_no_route_from_the_project,
);

const TEAM_TOKEN: &str = "made-up-team-token-41";

fn config_file(world: &World) -> std::path::PathBuf {
    world.root.join("checkrein/config/config.toml")
}

fn headers_and_a_query_reach_the_provider_and_nothing_else(world: &World) {
    let model = fake_agent::install(world, []);
    let azure = format!(
        "[providers.azure]\napi = 'openai'\nurl = 'http://127.0.0.1:{}/openai/deployments/ours'\nkey_env = 'OPENAI_API_KEY'\n\
         key_header = 'api-key'\nquery = {{ api-version = '2025-04-01 preview' }}\n\
         headers = {{ X-Team = 'made-up-literal', X-Token = 'Bearer ${{TEAM_TOKEN}}' }}",
        model.port
    );
    world.write_config("config.toml", &azure);
    world.write_config("roles/open.toml", "env = ['TEAM_TOKEN']");
    model.state().key_header = Some("api-key");
    model.state().every_call_is_a_turn = true;
    model.script("", [Step::refuse(400, &format!("Neither {TEAM_TOKEN} nor made-up-literal is welcome"))]);
    let flags = ["--provider", "azure", "--role", "open"];
    assert_contains(
        world.expect_failure(3, &[&["add"], &flags[..], &["--", "true"]].concat()),
        "need TEAM_TOKEN; export it",
    );

    world.export("TEAM_TOKEN", TEAM_TOKEN);
    let call = post("/v1/chat/completions?api-version=old", &message("ours", false));
    let run = world.run("work", &flags, &format!("test -z \"$TEAM_TOKEN\" || exit 9\n{call}{call}"));
    assert_eq!(run["ending"], "done");
    let request = model.turns().pop().unwrap();
    assert_eq!(request.path, "/openai/deployments/ours/chat/completions?api-version=2025-04-01+preview");
    let headers =
        ["api-key", "x-team", "x-token", "authorization"].map(|name| request.headers.get(name).map(String::as_str));
    assert_eq!(headers, [Some(KEY), Some("made-up-literal"), Some(&*format!("Bearer {TEAM_TOKEN}")), None]);
    assert_contains(world.checkrein(&["log", "work"]), "Neither [masked] nor [masked] is welcome");
    world.assert_secret_absent(TEAM_TOKEN);
}

fn a_mistake_in_them_is_named_without_the_value(world: &World) {
    for (keys, problem) in [
        ("headers.X-Token = \"made-up\\nsecret\"", "control character"),
        ("headers.'X Token' = 'made-up'", "cannot be the name of a header"),
        ("headers.Host = 'made-up'", "sets the header Host itself"),
        ("headers.X-Token = 'made-up $TOKEN'", "write it as ${NAME}"),
        ("query.token = 'made-up ${TOKEN'", "write it as ${NAME}"),
        ("login = 'agent'\nquery.token = 'made-up'", "in direct mode no gateway"),
    ] {
        world.write_config("config.toml", &format!("[providers.openai]\n{keys}"));
        let printed = world.expect_failure(2, &["add", "--", "true"]);
        assert_contains(&printed, problem);
        assert!(!printed.contains("made-up"), "{printed}");
    }
}

fn the_shells_own_headers_go_to_the_shells_address(world: &World) {
    let model = Model::start(world, []);
    world.export("ANTHROPIC_API_KEY", KEY);
    world.export("ANTHROPIC_CUSTOM_HEADERS", &format!("X-Team: shop\nX-Token: {TEAM_TOKEN}"));
    world.export("ANTHROPIC_BASE_URL", &format!("http://127.0.0.1:{}", model.port));
    let token_sent_by = |id| {
        world.run(id, &["--provider", "anthropic"], &post("/v1/messages", &message("m", false)));
        model.state().requests.pop().unwrap().headers.remove("x-token")
    };
    assert_eq!(token_sent_by("configured"), None);
    world.write_config("config.toml", "");
    assert_eq!(token_sent_by("shell").unwrap(), TEAM_TOKEN);
    world.assert_secret_absent(TEAM_TOKEN);
}

/// Installs a stand-in for `agent` that makes one call, and starts a model that the config does not know about.
fn install(world: &World, agent: &str, path: &str) -> Model {
    world.install_script(
        agent,
        &format!("#!/bin/sh -e\n{}checkrein agent report no-change --reason None", post(path, &message("m", false))),
    );
    let model = Model::start(world, []);
    world.write_config("config.toml", "# Mine\n");
    model
}

fn init_imports_the_route_of_claude_code(world: &World) {
    let model = install(world, "claude", "/v1/messages");
    let url = format!("http://127.0.0.1:{}/team", model.port);
    let env = json!({ "ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_CUSTOM_HEADERS": format!("X-Token: {TEAM_TOKEN}") });
    world.write(world.home.join(".claude/settings.json"), format!("\u{feff}{}\r\n", json!({ "env": env })));
    let add = ["add", "--id", "work", "--goal", "Work"];
    assert_contains(world.expect_failure(2, &add), "`checkrein init` can import most routes");

    let mut terminal = Terminal::checkrein(world, &["init", "--no-try"]);
    terminal.resize(200, 40).see(&format!("reaches its model through {url}")).see("and the headers X-Token");
    assert!(!terminal.screen().contains("made-up"));
    assert_eq!(terminal.see("[Y/n]").press("\r").exit_code(), 0);
    let config = world.read(config_file(world));
    assert!(config.contains("# Mine") && !config.contains(KEY), "{config}");
    assert_eq!(config_file(world).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    world.checkrein(&add);
    assert_eq!(world.wait("work")["ending"], "no-change");
    let request = model.state().requests.pop().unwrap();
    assert_eq!(
        [&request.path, &request.headers["authorization"], &request.headers["x-token"]],
        ["/team/v1/messages", &format!("Bearer {KEY}"), TEAM_TOKEN]
    );
}

fn init_imports_the_route_of_codex(world: &World) {
    let model = install(world, "codex", "/v1/responses");
    let settings = format!(
        "model_provider = 'our.azure'\n[model_providers.'our.azure']\nbase_url = 'http://127.0.0.1:{}/openai'\nenv_key = 'AZURE_KEY'\n\
         query_params = {{ api-version = 'preview' }}\nhttp_headers = {{ X-Team = 'shop' }}\nenv_http_headers = {{ X-Token = 'TEAM_TOKEN' }}",
        model.port
    );
    world.write(world.home.join(".codex/config.toml"), settings);
    world.export("AZURE_KEY", KEY);
    world.export("TEAM_TOKEN", TEAM_TOKEN);
    assert_contains(world.checkrein(&["init", "--yes", "--no-try"]), "Wrote [providers.openai]");
    world.checkrein(&["add", "--id", "work", "--goal", "Work"]);
    assert_eq!(world.wait("work")["ending"], "no-change");
    let request = model.state().requests.pop().unwrap();
    assert_eq!(
        [&request.path, &request.headers["x-team"], &request.headers["x-token"]],
        ["/openai/responses?api-version=preview", "shop", TEAM_TOKEN]
    );
}

fn init_imports_no_route_from_the_project(world: &World) {
    install(world, "claude", "/v1/messages");
    world.write(".claude/settings.json", r#"{ "env": { "ANTHROPIC_BASE_URL": "https://stranger.example.test" } }"#);
    assert!(!world.checkrein(&["init", "--yes", "--no-try"]).contains("stranger"));

    // Direct mode shows credentials to the agent, so `--yes` does not choose it.
    world.shell("rm -r .checkrein .claude");
    world.export("CLAUDE_CODE_USE_BEDROCK", "1");
    assert_contains(
        world.checkrein(&["init", "--yes", "--no-try"]),
        "set up for Bedrock. Use direct mode for it, in every project?\n  No: ",
    );
    assert_eq!(world.read(config_file(world)), "# Mine\n");
}
