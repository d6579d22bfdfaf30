//! Uses a real LiteLLM proxy as a company's route. The scripted model is behind it.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::process::Child;

use crate::installed::Agent;
use crate::support::*;

as_root_and_as_user!(it_carries_claude_code_codex_and_the_built_in_agent);

const COMPANY_KEY: &str = "sk-made-up-company-key-5d0c";

/// A running proxy, which ends when this is dropped.
struct LiteLlm {
    process: Child,
    port: u16,
}

impl LiteLlm {
    fn start(world: &World, model: &Model) -> Self {
        let directory = std::env::var("CHECKREIN_TEST_AGENTS").unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let route = |name: &str, provider: &str, path: &str| {
            let url = format!("http://127.0.0.1:{}{path}", model.port);
            json!({ "model_name": name, "litellm_params": { "model": format!("{provider}/{name}"), "api_base": url, "api_key": KEY } })
        };
        let config = json!({
            "model_list": [route("claude-sonnet-5-5", "anthropic", ""), route("gpt-5.5", "openai", "/v1"), route("gemini-3.8-flash", "gemini", "/v1beta")],
            "general_settings": { "master_key": COMPANY_KEY, "litellm_key_header_name": "X-Company-Authorization", "forward_client_headers_to_llm_api": true },
            "router_settings": { "num_retries": 0, "disable_cooldowns": true },
        });
        let config_file = world.root.join("litellm.yaml");
        world.write(&config_file, config.to_string());
        let log = File::create(world.root.join("litellm.log")).unwrap();
        let mut command = world.command(format!("{directory}/litellm/bin/litellm"));
        command.arg("--config").arg(config_file).args([
            "--host",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--telemetry",
            "False",
        ]);
        // It would otherwise download its tables. The scripted model is its proxy for anything else that it tries.
        command
            .envs(["LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"].map(|name| (name, "True")));
        command.env("HTTPS_PROXY", format!("http://127.0.0.1:{}", model.port));
        let proxy = Self { process: command.stderr(log.try_clone().unwrap()).stdout(log).spawn().unwrap(), port };
        eventually(|| {
            ensure(TcpStream::connect(("127.0.0.1", port)).is_ok(), world.read(world.root.join("litellm.log")))
        });
        proxy
    }
}

impl Drop for LiteLlm {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn it_carries_claude_code_codex_and_the_built_in_agent(world: &World) {
    let claude = Agent::install(world, "claude");
    let model = &claude.model;
    world.shell(&format!(
        "ln -s {}/codex/node_modules/.bin/codex ~/bin/",
        std::env::var("CHECKREIN_TEST_AGENTS").unwrap()
    ));
    let proxy = LiteLlm::start(world, model);
    let table = |name: &str, api: &str| {
        format!(
            "[providers.{name}]\napi = '{api}'\nurl = 'http://127.0.0.1:{}'\nkey_env = 'COMPANY_KEY'\n\
             key_header = 'X-Company-Authorization'\nheaders = {{ x-team = '${{TEAM}}' }}\n",
            proxy.port
        )
    };
    world.write_config("config.toml", &(table("messages", "anthropic") + &table("company", "openai")));
    world.export("COMPANY_KEY", COMPANY_KEY);
    world.export("TEAM", "made-up-team");

    for (id, name, provider, model_name) in [
        ("claude", "claude", "messages", "claude-sonnet-5-5"),
        ("codex", "codex", "company", "gpt-5.5"),
        ("own-gpt", "builtin", "company", "gpt-5.5"),
        ("own-claude", "builtin", "company", "claude-sonnet-5-5"),
        ("own-gemini", "builtin", "company", "gemini-3.8-flash"),
    ] {
        let agent = Agent { name, model: model.clone() };
        let steps = match name {
            "builtin" => {
                vec![Step::Call("write".into(), json!({ "path": "made.txt", "content": "made" })), Step::Report]
            }
            _ => agent.job(world, "made.txt", "true"),
        };
        model.script("", [Step::refuse(429, "Slow down")].into_iter().chain(steps));
        agent.add(world, id, &["--provider", provider, "--model", model_name, "--check", "grep made made.txt"]);
        let run = agent.verified(world, id);
        assert!(run["usage"]["input_tokens"].as_u64().unwrap() > 2000, "{run:#}");
        assert_eq!(world.events_of(id, "model-error")[0]["status"], 429);
        assert_eq!(model.state().violations, [""; 0]);
    }
    assert_eq!(model.turns()[0].headers["x-team"], "made-up-team");
    world.assert_secret_absent("made-up-team");
}
