//! Tests that a company's key and prompts never go to the vendor's public address when the user has set another route.

use crate::agents::fake_agent::{self, message, post};
use crate::support::*;

as_root_and_as_user!(
    every_variable_that_names_a_proxy_is_followed,
    a_route_that_is_not_followed_is_refused,
    a_key_or_a_retry_from_a_shell_with_another_route_is_not_used,
);

/// Resolves the vendors' names to the loopback address, so that even a wrong request stays on this machine. This also
/// removes the providers' addresses from the config.
fn keep_public_addresses_local(world: &World) {
    world.resolve_locally(&["api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com"]);
}

fn every_variable_that_names_a_proxy_is_followed(world: &World) {
    let model = Model::start(world, []);
    keep_public_addresses_local(world);
    world.export("OPENAI_API_KEY", KEY);
    world.export("ANTHROPIC_API_KEY", KEY);
    for (provider, variable, suffix, path) in [
        ("openai", "OPENAI_API_BASE", "/v1", "/v1/chat/completions"),
        ("anthropic", "ANTHROPIC_API_BASE", "/v1/messages", "/v1/messages"),
        ("anthropic", "ANTHROPIC_API_URL", "/", "/v1/messages"),
    ] {
        let id = variable.to_lowercase().replace('_', "-");
        world.export(variable, &format!("http://127.0.0.1:{}{suffix}", model.port));
        let run = world.run(&id, &["--provider", provider], &post(path, &message(&id, false)));
        assert_eq!(run["ending"], "done", "{}", world.checkrein(&["log", &id]));
        assert_eq!(model.state().requests.iter().find(|request| request.body["model"] == id).unwrap().path, path);
        world.export(variable, "");
    }
}

fn a_route_that_is_not_followed_is_refused(world: &World) {
    keep_public_addresses_local(world);
    world.checkrein(&["pause", "--all"]);
    for program in ["claude", "codex", "gemini", "opencode", "aider", "mini", "qwen", "copilot", "pi"] {
        world.install_script(program, "#!/bin/sh\n");
    }
    let refusal = |agent: &str| world.expect_failure(2, &["add", "--agent", agent, "--goal", "Anything"]);

    // Bedrock needs no key, so checkrein must not skip Claude Code in favour of an agent that has one.
    world.export("OPENAI_API_KEY", KEY);
    for variable in ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX"] {
        world.export(variable, "1");
        assert_contains(world.expect_failure(2, &["add", "--goal", "Anything"]), variable);
        world.export(variable, "0");
    }
    world.export("ANTHROPIC_API_KEY", KEY);
    world.export("GEMINI_API_KEY", KEY);
    world.export("OPENCODE_CONFIG", world.home.join("moved.json").to_str().unwrap());
    let proxy = r#"{ "env": { "ANTHROPIC_BASE_URL": "https://me:hunter2@proxy.example.test" } }"#;
    for (agent, file, content, named) in [
        ("claude", "../../.claude/settings.json", proxy, "env.ANTHROPIC_BASE_URL"),
        ("claude", ".claude/settings.local.json", &format!("\u{feff}{proxy}\r\n"), "env.ANTHROPIC_BASE_URL"),
        ("claude", ".claude/settings.json", r#"{ "env": { "CLAUDE_CODE_USE_VERTEX": 1 } }"#, "USE_VERTEX"),
        ("claude", "../../.claude/settings.json", &proxy[1..], "cannot be parsed"),
        (
            "codex",
            "../../.codex/config.toml",
            "model_provider = 'work'\n[model_providers.work]\nbase_url = 'https://proxy.example.test'",
            "model_provider",
        ),
        (
            "codex",
            "../../.codex/config.toml",
            "profile = 'work'\nprofiles.work.model_provider = 'azure'",
            "model_provider",
        ),
        ("codex", "../../.codex/config.toml", "model_providers.work.env_key = 'OPENAI_API_KEY'", "model_providers"),
        (
            "gemini",
            "../../.gemini/.env",
            "export GOOGLE_GEMINI_BASE_URL='https://proxy.example.test' # ours",
            "GOOGLE_GEMINI_BASE_URL",
        ),
        (
            "opencode",
            "opencode.json",
            r#"{ "provider": { "anthropic": { "options": { "baseURL": "https://proxy.example.test" } } } }"#,
            "baseURL",
        ),
        ("gemini", "../.env", "GOOGLE_GENAI_USE_VERTEXAI=true", "GOOGLE_GENAI_USE_VERTEXAI"),
        ("opencode", "../../moved.json", r#"{ "model": "amazon-bedrock/some-model" }"#, "model in"),
        (
            "aider",
            ".aider.model.settings.yml",
            "- name: ours\n  extra_params:\n    api_base: https://proxy.example.test",
            "api_base",
        ),
        ("aider", "../../.aider.conf.yml", "set-env:\n  - ANTHROPIC_API_BASE=https://proxy.example.test", "set-env"),
        (
            "mini",
            "../../.config/mini-swe-agent/.env",
            "ANTHROPIC_API_BASE=https://proxy.example.test",
            "ANTHROPIC_API_BASE",
        ),
        (
            "qwen",
            "../../.qwen/settings.json",
            r#"{ "modelProviders": { "openai": [{ "id": "ours", "baseUrl": "https://proxy.example.test/v1" }] } }"#,
            "modelProviders.*.baseUrl",
        ),
        ("qwen", ".qwen/.env", "OPENAI_BASE_URL=https://proxy.example.test/v1", "OPENAI_BASE_URL"),
        (
            "copilot",
            "../../.copilot/providers.json",
            r#"{ "providers": [{ "name": "ours", "baseUrl": "https://proxy.example.test" }] }"#,
            "providers.baseUrl",
        ),
        (
            "pi",
            "../../.pi/agent/models.json",
            r#"{ "providers": { "anthropic": { "baseUrl": "https://proxy.example.test" } } }"#,
            "providers.anthropic.baseUrl",
        ),
        ("pi", ".pi/settings.json", r#"{ "defaultProvider": "amazon-bedrock" }"#, "defaultProvider"),
    ] {
        world.write(file, content);
        let printed = refusal(agent);
        assert_contains(&printed, named);
        assert!(
            !printed.contains("hunter2") && (named == "cannot be parsed" || printed.contains("[providers.")),
            "{printed}"
        );
        std::fs::remove_file(world.project.join(file)).unwrap();
    }
    assert_eq!(world.json(&["list"]), json!([]));

    // Three cases are accepted: a provider that is not selected, the shell's own address, and an address in the config.
    world.write(
        "../../.codex/config.toml",
        "model_provider = 'openai'\nmodel_providers.local.base_url = 'http://localhost:1'",
    );
    world.checkrein(&["add", "--agent", "codex", "--goal", "Anything"]);
    world.write("../../.claude/settings.json", r#"{ "env": { "ANTHROPIC_BASE_URL": "https://proxy.example.test/" } }"#);
    world.export("ANTHROPIC_BASE_URL", "https://proxy.example.test");
    world.checkrein(&["add", "--agent", "claude", "--goal", "Anything"]);
    world.export("ANTHROPIC_BASE_URL", "");
    refusal("claude");
    world.append_config("[providers.anthropic]\nurl = 'https://proxy.example.test'");
    world.checkrein(&["add", "--agent", "claude", "--goal", "Anything"]);
}

fn a_key_or_a_retry_from_a_shell_with_another_route_is_not_used(world: &World) {
    let model = fake_agent::install(world, []);
    keep_public_addresses_local(world);
    let address = format!("http://127.0.0.1:{}/v1", model.port);
    world.export("OPENAI_API_BASE", &address);
    world.checkrein(&["pause", "--all"]);
    fake_agent::add(world, "work", "");
    world.checkrein(&["shutdown"]);

    world.export("OPENAI_API_BASE", "");
    world.export("OPENAI_API_KEY", "made-up-personal-key");
    world.checkrein(&["resume", "--all"]);
    world.wait_until_waiting_for("work", "the key in OPENAI_API_KEY");
    world.export("OPENAI_API_BASE", &address);
    world.export("OPENAI_API_KEY", KEY);
    world.wait("work");
    assert_eq!(model.turns()[0].headers["authorization"], format!("Bearer {KEY}"));

    world.export("OPENAI_API_BASE", "");
    assert_contains(world.expect_failure(2, &["retry", "work"]), &address);
}
