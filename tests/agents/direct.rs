//! The scenarios in which a real agent calls its provider without the gateway. The providers' names all lead to the scripted
//! model, which is the upstream proxy, so nothing leaves this machine.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::installed::Agent;
use crate::support::*;

const CHECK: [&str; 2] = ["--check", "grep made made.txt && test -e ran.txt"];

/// Removes the keys and the providers' addresses, and makes the scripted model answer for `hosts`.
fn impersonate(world: &World, agent: &Agent, hosts: &[&str], config: &str) {
    for variable in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
        world.export(variable, "");
    }
    let authority = agent.model.certify(world, hosts);
    for variable in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
        world.export(variable, &authority);
    }
    world.export("https_proxy", &format!("http://127.0.0.1:{}", agent.model.port));
    world.write_config("config.toml", config);
}

/// Signs in through the agent's own flow, and plays the user's browser.
fn sign_in(world: &World, agent: &Agent) {
    impersonate(world, agent, &["api.anthropic.com", "platform.claude.com", "auth.openai.com", "chatgpt.com"], "");
    let account = json!({ "id": "made-up-account", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT" });
    agent
        .model
        .state()
        .pages
        .insert("/backend-api/wham/accounts/check".into(), json!({ "accounts": [account] }).to_string());
    // Codex waits for the browser on one fixed port. Tests run in several processes, so a socket's name is their lock.
    let lock_name = SocketAddr::from_abstract_name(format!("checkrein-test-sign-in-{}", agent.name)).unwrap();
    let _lock = eventually(|| UnixListener::bind_addr(&lock_name).map_err(|error| error.to_string()));
    let mut terminal = Terminal::checkrein(world, &["login", agent.name]);
    terminal.resize(1000, 30).see("/oauth/authorize?");
    if agent.name == "claude" {
        terminal.see("code here").press("made-up-code#made-up-state\r");
    } else {
        let screen = terminal.see("remote or headless").screen();
        let state = screen.split("&state=").nth(1).unwrap().split('&').next().unwrap();
        let browse = |path: &str| {
            let mut connection = TcpStream::connect(("127.0.0.1", 1455)).unwrap();
            write!(connection, "GET {path} HTTP/1.1\r\nHost: localhost:1455\r\nConnection: close\r\n\r\n").unwrap();
            connection.read_exact(&mut [0]).unwrap();
        };
        browse(&format!("/auth/callback?code=made-up-code&state={state}"));
        browse("/success");
    }
    assert_eq!(terminal.see("is signed in. Its tasks use direct mode").exit_code(), 0);
}

/// Waits for a run that must be verified at its first attempt, with no gate, no denial and no model evidence.
#[track_caller]
fn assert_verified_directly(world: &World, id: &str) {
    eventually(|| {
        assert_eq!(world.json(&["gates"]), json!([]));
        ensure(!matches!(text(&world.state_of(id)), "queued" | "running"), world.checkrein(&["log", id]))
    });
    let run = world.latest_run(id);
    let evidence = world.checkrein(&["events", id]) + &world.checkrein(&["log", id]);
    assert_eq!(
        (text(&run["id"]), &run["verdict"], &run["denials"]),
        (&*format!("{id}.1"), &json!("verified"), &json!([])),
        "{evidence}"
    );
    assert_contains(text(&run["notes"][0]), "direct mode: ");
    assert_eq!((&run["usage"]["cost"], world.events_of(id, "model-call").len()), (&Value::Null, 0));
}

pub fn shares_a_login_that_expires(world: &World, agent: &Agent) {
    let model = &agent.model;
    sign_in(world, agent);
    assert!(!world.home.join(".claude/.credentials.json").exists() && !world.home.join(".codex/auth.json").exists());
    for id in ["one", "two"] {
        let mut steps = agent.job(world, "made.txt", "touch ran.txt");
        steps[0] = Step::Stalled(Box::new(steps[0].clone()));
        model.script(&format!("file for '{id}'"), steps);
        agent.add(world, id, &CHECK);
    }
    eventually(|| ensure(model.turns().len() == 2, world.checkrein(&["log", "one"])));
    model.state().keys.clear();
    for _ in 0..2 {
        model.release();
    }
    for id in ["one", "two"] {
        assert_verified_directly(world, id);
    }
    assert!(model.state().refreshes > 0);
    let file = if agent.name == "claude" { "claude/.credentials.json" } else { "codex/auth.json" };
    assert_contains(world.read(world.state.join("logins").join(file)), "second-refresh-token");
}

/// The gate stays open for longer than Codex waits for a command.
pub fn is_gated_and_killed_in_direct_mode(world: &World, agent: &Agent) {
    sign_in(world, agent);
    world.write_config("roles/asking.toml", "commands.ask = ['tally']");
    world.install_script("tally", "#!/bin/sh\ntouch ran.txt\n");
    agent.model.script("", agent.job(world, "made.txt", "tally"));
    agent.add(world, "work", &[&CHECK[..], &["--role", "asking"]].concat());
    let (id, _) = world.wait_for_gate("work");
    if agent.name == "codex" {
        eventually(|| ensure(agent.model.turns().len() == 4, "the model to finish"));
    }
    world.checkrein(&["approve", &id]);
    assert_verified_directly(world, "work");

    agent.model.script("", [Step::shell("tally")]);
    agent.add(world, "killed", &["--role", "asking"]);
    world.wait_for_gate("killed");
    world.checkrein(&["kill", "--all"]);
    assert_eq!(world.wait("killed")["ending"], "killed");
}

pub fn gets_a_message_in_direct_mode(world: &World, agent: &Agent) {
    sign_in(world, agent);
    agent
        .model
        .script("", [Step::Stalled(Box::new(Step::shell("touch made"))), Step::Report, Step::say("That is all.")]);
    agent.add(world, "work", &["--check", "test -e made"]);
    agent.model.turn(1);
    world.checkrein(&["say", "work", "Mind the gap"]);
    agent.model.release();
    assert_contains(agent.model.turn(2), "Mind the gap");
    assert_verified_directly(world, "work");
}

pub fn uses_bedrock(world: &World, agent: &Agent) {
    let hosts = ["bedrock-runtime.eu-west-1.amazonaws.com", "bedrock.eu-west-1.amazonaws.com"];
    impersonate(world, agent, &hosts, "[providers.anthropic]\nlogin = 'agent'");
    world.write(
        world.home.join(".claude/settings.json"),
        r#"{ "env": { "CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1" } }"#,
    );
    world.export("AWS_BEARER_TOKEN_BEDROCK", KEY);
    agent.model.script("", agent.job(world, "made.txt", "touch ran.txt"));
    agent.add(world, "work", &CHECK);
    assert_verified_directly(world, "work");
    assert_eq!(agent.model.turns()[0].headers["host"], hosts[0]);
    world.assert_secret_absent(KEY);
}

pub fn uses_vertex(world: &World, agent: &Agent) {
    let hosts = ["europe-west1-aiplatform.googleapis.com", "aiplatform.googleapis.com", "oauth2.googleapis.com"];
    impersonate(world, agent, &hosts, "[providers.anthropic]\nlogin = 'agent'\n[providers.gemini]\nlogin = 'agent'");
    // The scripted model exchanges this for a token as often as it is asked.
    let credentials =
        json!({ "type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "made-up-code" });
    world.write(world.home.join(".config/gcloud/application_default_credentials.json"), credentials.to_string());
    let variables = match agent.name {
        "claude" => ["CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION"],
        _ => ["GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"],
    };
    for (variable, value) in variables.into_iter().zip(["true", "shop", "europe-west1"]) {
        world.export(variable, value);
    }
    agent.model.script("", agent.job(world, "made.txt", "touch ran.txt"));
    agent.add(world, "work", &CHECK);
    assert_verified_directly(world, "work");
    assert_contains(&agent.model.turns()[0].path, "/projects/shop/locations/europe-west1/");
}
