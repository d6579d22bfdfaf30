//! Tests where keys and logins come from, and that they never reach a sandbox or the evidence.

use crate::agents::fake_agent::{self, message, post};
use crate::support::model::jwt;
use crate::support::*;

as_root_and_as_user!(
    the_key_reaches_the_provider_and_nothing_else,
    each_task_has_the_key_of_the_shell_that_added_it,
    after_a_restart_a_task_waits_for_its_key,
    a_missing_or_refused_key_gives_one_line,
    a_login_is_offered_and_used_in_place,
    an_expired_login_is_refreshed_once_or_waited_for,
);

fn the_key_reaches_the_provider_and_nothing_else(world: &World) {
    let model = fake_agent::install(world, []);
    world.write_config("roles/open.toml", "env = ['OPENAI_API_KEY']\nfiles.host = ['~/shown']");
    world.write(world.home.join("shown/key"), format!("\u{feff}{KEY}\r\n"));
    world.write(world.home.join("vault"), format!("{KEY}\nnotes, as a password manager has them"));
    for (id, source) in
        [("variable", ""), ("command", "key_command = 'cat ~/vault'"), ("file", "key_file = '~/shown/key'")]
    {
        model.configure(world, source);
        world.export("OPENAI_API_KEY", if source.is_empty() { KEY } else { "" });
        let dump_secrets = format!(
            "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline {}; {HOLD_AT_GATE}",
            if id == "file" { "~/shown/key" } else { "" }
        );
        model.script("", [Step::Shell(format!("{{ {dump_secrets}; }} | tee ~/seen"))]);
        fake_agent::add(world, id, "role = 'open'");
        world.wait_for_gate(id);
        world.assert_secret_absent(KEY);
        world.approve_next_gate(id);
        world.wait(id);
        let last = model.turns().pop().unwrap();
        assert_eq!(last.headers["authorization"], format!("Bearer {KEY}"));
        assert!(
            last.body.to_string().contains("OPENAI_API_KEY=checkrein-placeholder")
                && !last.body.to_string().contains(KEY)
        );
    }
    world.assert_secret_absent(KEY);
}

fn each_task_has_the_key_of_the_shell_that_added_it(world: &World) {
    let model = Model::start(world, []);
    let keys = [
        ("ANTHROPIC_API_KEY", "made-up-plain"),
        ("ANTHROPIC_AUTH_TOKEN", "made-up-bearer"),
        ("ANTHROPIC_API_KEY", "sk-ant-oat01-made-up"),
        ("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token"),
    ];
    world.checkrein(&["pause", "--all"]);
    for (variable, key) in keys {
        model.state().keys.push(key.into());
        world.export(variable, key);
        world.add(key, &["--provider", "anthropic"], &post("/v1/messages", &message(key, false)));
        world.export(variable, "");
    }
    world.checkrein(&["resume", "--all"]);
    world.checkrein(&["wait"]);
    for (index, (_, key)) in keys.into_iter().enumerate() {
        let headers =
            model.state().requests.iter().find(|request| request.body["model"] == key).unwrap().headers.clone();
        assert_contains(&headers[if index == 0 { "x-api-key" } else { "authorization" }], key);
        assert_eq!(headers.get("anthropic-beta").map(String::as_str), (index > 1).then_some("oauth-2025-04-20"));
    }
}

fn after_a_restart_a_task_waits_for_its_key(world: &World) {
    let model = fake_agent::install(world, []);
    world.checkrein(&["pause", "--all"]);
    fake_agent::add(world, "work", "");
    world.export("OPENAI_API_KEY", "");
    world.checkrein(&["shutdown"]);
    world.checkrein(&["resume", "--all"]);
    let task = world.wait_until_waiting_for("work", "the key in OPENAI_API_KEY");
    assert_eq!((text(&task["state"]), &task["needs_you"]), ("queued", &json!(true)));
    assert_eq!(world.run("other", &[], "true")["ending"], "done");
    world.export("OPENAI_API_KEY", KEY);
    world.checkrein(&["list"]);
    model.turn(1);
}

fn a_missing_or_refused_key_gives_one_line(world: &World) {
    let model = fake_agent::install(world, []);
    let refusal = |code| {
        let printed = world.expect_failure(code, &["add", "--agent", "fake", "--goal", "Work"]);
        assert_eq!(printed.lines().count(), 1, "{printed}");
        printed
    };
    world.export("OPENAI_API_KEY", "");
    assert_contains(
        refusal(3),
        "fake has no key; export OPENAI_API_KEY, or set key_command or key_file under [providers.openai]",
    );
    world.export("OPENAI_API_KEY", "Bearer made-up");
    assert!(!refusal(2).contains("made-up"));
    model.configure(world, "key_file = '~/nowhere'");
    assert_contains(refusal(3), "nowhere cannot be read");
    assert_eq!(world.json(&["list"]), json!([]));

    model.configure(world, "key_command = 'echo the vault is locked >&2; exit 1'");
    fake_agent::add(world, "locked", "");
    assert_contains(
        text(&world.wait("locked")["reason"]),
        "key_command failed with exit status: 1 (the vault is locked); fix it",
    );

    model.configure(world, "");
    world.export("OPENAI_API_KEY", "made-up-and-revoked");
    fake_agent::add(world, "work", "attempts = 3");
    let run = world.wait("work");
    let line = "openai refused the key in OPENAI_API_KEY (401: the key [the key] is not valid); export a valid one, then run `checkrein retry work`";
    assert_eq!((text(&run["id"]), text(&run["ending"]), text(&run["reason"])), ("work.1", "not-started", line));
    world.assert_secret_absent("made-up-and-revoked");
    world.export("OPENAI_API_KEY", KEY);
    world.checkrein(&["retry", "work"]);
    assert_eq!(world.wait("work")["usage"]["model_calls"], 1);

    // A key command may print a key that has expired, so checkrein runs the command again after a refusal.
    model.configure(
        world,
        &format!("key_command = 'test -e ~/asked && echo {KEY} || {{ touch ~/asked; echo made-up-and-old; }}'"),
    );
    fake_agent::add(world, "rotated", "");
    assert_eq!(world.wait("rotated")["usage"]["model_calls"], 1);
}

/// Installs a stand-in for Claude Code or Codex. On the host it refreshes the login, and in a sandbox it calls the
/// model twice. Returns a function that writes a login, given a file (empty for the agent's own), a token and its
/// lifetime in seconds.
fn log_in(world: &World, model: &Model, agent: &str) -> impl Fn(&str, &str, i64) {
    let (file, path) = if agent == "claude" {
        (".claude/.credentials.json", "/v1/messages")
    } else {
        (".codex/auth.json", "/v1/responses")
    };
    let call = post(path, &message("m", false));
    let refresh = format!("echo \"$*\" >> ~/refreshes; sleep 1; mv ~/renewed ~/{file}; exit");
    world.install_script(agent, &format!("#!/bin/sh -e\n[ $# != 2 ] || {{ {refresh}; }}\n! test -e ~/{file}\n{call}{HOLD_AT_GATE}\n{call}checkrein agent report no-change --reason None"));
    let home = world.home.clone();
    let model = model.clone();
    move |other_file, token, seconds| {
        let expires = (jiff::Timestamp::now().as_second() + seconds) * 1000;
        let login = json!({
            "claudeAiOauth": { "accessToken": token, "expiresAt": expires, "refreshToken": "made-up-refresh" },
            "tokens": { "access_token": token, "account_id": "made-up-account" },
        });
        let path = home.join(if other_file.is_empty() { file } else { other_file });
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, login.to_string())).unwrap();
        if seconds > 0 {
            model.state().keys.push(token.to_owned());
        }
    }
}

fn a_login_is_offered_and_used_in_place(world: &World) {
    let model = Model::start(world, []);
    let write_login = log_in(world, &model, "codex");
    let token = jwt(3600);
    let add = ["add", "--id", "work", "--agent", "codex", "--goal", "Work"];
    assert_contains(
        world.expect_failure(3, &add),
        "export OPENAI_API_KEY, or run `checkrein login codex` to use a subscription",
    );
    write_login("", &token, 3600);
    assert_contains(
        world.expect_failure(3, &add),
        "or use its own login: put login = \"host\" under [providers.openai]",
    );
    let mut terminal = Terminal::checkrein(world, &add);
    terminal.resize(400, 24).see("Use direct mode from now on?").press("n\r").see("Codex is logged in").press("y\r");
    assert_eq!(terminal.see("warning: the provider's terms may not allow").exit_code(), 0);
    assert_contains(
        world.read(world.root.join("checkrein/config/config.toml")),
        &format!("{}\"\nlogin = \"host\"", model.port),
    );
    world.wait_for_gate("work");
    for secret in [&*token, "made-up-refresh"] {
        world.assert_secret_absent(secret);
    }
    world.approve_next_gate("work");
    assert_eq!(world.wait("work")["ending"], "no-change");
    let request = model.state().requests[1].clone();
    assert_eq!(
        (&*request.path, &*request.headers["chatgpt-account-id"]),
        ("/backend-api/codex/responses", "made-up-account")
    );
    assert!(!world.home.join("refreshes").exists());
    assert!(!world.shell("$CHECKREIN retry work 2>&1").contains("terms"));
}

fn an_expired_login_is_refreshed_once_or_waited_for(world: &World) {
    let model = Model::start(world, []);
    model.configure(world, "login = 'host'");
    let write_login = log_in(world, &model, "claude");
    write_login("", "made-up-first", 3600);
    for id in ["one", "two", "three"] {
        world.checkrein(&["add", "--id", id, "--agent", "claude-code", "--goal", "Work"]);
        world.wait_for_gate(id);
    }
    model.state().keys.clear();
    write_login("", "made-up-first", -1);
    write_login("renewed", "made-up-second", 3600);
    for id in ["one", "two"] {
        world.approve_next_gate(id);
    }
    for id in ["one", "two"] {
        assert_eq!(world.wait(id)["ending"], "no-change");
    }
    assert_eq!(world.read(world.home.join("refreshes")), "auth status\n");

    write_login("", "made-up-second", -1);
    world.approve_next_gate("three");
    assert_eq!(
        world.wait_until_waiting_for("three", "you to run `claude auth login`: the login of Claude Code has expired")["needs_you"],
        true
    );
    Terminal::checkrein(world, &[]).see("Needs you (1)").see("claude auth login");
    write_login("", "made-up-third", 3600);
    assert_eq!(world.wait("three")["ending"], "no-change");
}
