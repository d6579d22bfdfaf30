//! What each agent is put through.

use std::time::Duration;

use crate::installed::Agent;
use crate::support::model::jwt;
use crate::support::*;

const CHECK: [&str; 2] = ["--check", "grep made made.txt && test -e ran.txt"];

pub fn works(world: &World, agent: &Agent) {
    let command = "touch ran.txt; env > ~/seen; cat /proc/[0-9]*/environ >> ~/seen";
    let mut steps = agent.job(world, "made.txt", command);
    let last = steps.pop().unwrap();
    agent.model.script("", steps.into_iter().chain([Step::Stalled(Box::new(last))]));
    agent.add(world, "work", &CHECK);
    agent.model.turn(agent.job(world, "", "").len());
    world.assert_nowhere(KEY);
    agent.model.release();
    let run = agent.verified(world, "work");

    assert_eq!(
        run["files"],
        json!([{ "path": "made.txt", "status": "added" }, { "path": "ran.txt", "status": "added" }])
    );
    let first = agent.model.turn(1);
    assert_has(&first, r#"-Make the file for 'work', with \"quotes\" and $(no) shell."#);
    assert_has(&first, "`grep made made.txt && test -e ran.txt` exits 0");
    agent.model.assert_metered(&run);
    world.assert_nowhere(KEY);
    assert_eq!(world.events_of("work", "sent-back"), [] as [Value; 0]);
    if !matches!(agent.name, "aider" | "mini") {
        assert_eq!(run["summary"], "by MCP");
        assert_eq!([world.events_of("work", "tool-call").len(), world.events_of("work", "tool-result").len()], [3, 3]);
        assert_has(world.checkrein(&["log", "work"]), "touch ran.txt");
    }
}

/// Only some of Codex's models are given a plain shell tool.
pub fn works_with_a_shell_tool(world: &World, agent: &Agent) {
    world.configure("roles/pinned.toml", "model = \"gpt-5.5\"");
    agent.model.script("", agent.job(world, "made.txt", "touch ran.txt"));
    agent.add(world, "work", &[&CHECK[..], &["--role", "pinned"]].concat());
    agent.verified(world, "work");
    assert_eq!(world.events_of("work", "tool-call")[1]["name"], "exec_command");
}

pub fn works_with_each_provider(world: &World, agent: &Agent) {
    let local = format!(
        "[providers.local]\napi = \"openai\"\nurl = \"http://127.0.0.1:{}/api/v1\"\nkey_env = \"OPENAI_API_KEY\"",
        agent.model.port
    );
    world.configure_more(&local);
    for (id, flags, route) in [
        ("openai", &["--provider", "openai"][..], "/v1/"),
        ("gemini", &["--model", "gemini-2.5-pro"], "/v1beta/models/gemini-2.5-pro:"),
        ("local", &["--provider", "local", "--model", "gpt-4o"], "/api/v1/chat/completions"),
    ] {
        agent.model.script("", agent.job(world, "made.txt", "touch ran.txt"));
        agent.add(world, id, &[&CHECK, flags].concat());
        agent.verified(world, id);
        assert_has(&agent.model.turns().last().unwrap().path, route);
    }
}

/// Its own helpers pass a default of ask, and the role's model serves its side calls too.
pub fn keeps_to_a_strict_role(world: &World, agent: &Agent) {
    let model = match agent.name {
        "codex" => "gpt-6.1-sol",
        "gemini" => "gemini-3.8-flash",
        _ => "claude-sonnet-4-5",
    };
    world.configure(
        "roles/strict.toml",
        &format!("model = \"{model}\"\n[commands]\ndefault = \"ask\"\nallow = [\"grep\"]"),
    );
    agent.model.script("", agent.job(world, "made.txt", "git init -q ran.txt"));
    agent.add(world, "work", &["--role", "strict", "--check", "grep made made.txt"]);
    let (id, gate) = world.gate("work");
    assert_eq!(gate["subject"], "git init -q ran.txt", "{}", world.checkrein(&["events", "work"]));
    world.checkrein(&["approve", &id]);
    let run = agent.verified(world, "work");
    assert!(world.events_of("work", "model-call").iter().all(|call| text(&call["model"]).starts_with(model)));
    assert!(run["usage"]["cost"].as_f64().unwrap() > 0.0);
}

pub fn brings_its_set_up(world: &World, agent: &Agent) {
    let server = r#""command": "checkrein", "args": ["agent", "mcp"], "env": { "SHOP_TOKEN": "made-up-login" }"#;
    let (directory, instructions, settings, text_of_settings, login) = match agent.name {
        "claude" => (".claude", "CLAUDE.md", "../.claude.json", format!(r#"{{ "userID": "made-up-login", "mcpServers": {{ "theirs": {{ {server}, "alwaysLoad": true }} }} }}"#), ".credentials.json"),
        "gemini" => (".gemini", "GEMINI.md", "settings.json", format!("// mine\n{{ \"mcpServers\": {{ \"theirs\": {{ {server} }} }} }}"), "oauth_creds.json"),
        "codex" => (".codex", "AGENTS.md", "config.toml", "developer_instructions = 'Be terse.'\n[mcp_servers.theirs]\ncommand = 'checkrein'\nargs = ['agent', 'mcp']\nenv.SHOP_TOKEN = 'made-up-login'".into(), "auth.json"),
        _ => (".config/opencode", "AGENTS.md", "opencode.json", r#"{ "agent": { "build": { "model": "elsewhere/other" } }, "mcp": { "theirs": { "type": "local", "command": ["checkrein", "agent", "mcp"], "environment": { "SHOP_TOKEN": "made-up-login" } } } }"#.into(), "auth.json"),
    };
    let directory = world.home.join(directory);
    world.write(directory.join(instructions), "Always count in dozens.");
    world.write(
        directory.join("skills/knots/SKILL.md"),
        "---\nname: knots\ndescription: Ties a bowline\n---\nOver and under.\n",
    );
    world.write(directory.join(settings), text_of_settings);
    world.write(directory.join(login), r#"{ "token": "made-up-login" }"#);
    agent.model.script("", agent.job(world, "made.txt", "grep -rqs made-up-logi[n] ~/.[a-z]* || touch ran.txt"));
    agent.add(world, "work", &CHECK);
    let run = agent.verified(world, "work");
    ["Always count in dozens.", "knots", "theirs", "How to report"]
        .iter()
        .for_each(|part| assert_has(agent.model.turn(1), part));
    [login, "SHOP_TOKEN"].iter().for_each(|part| assert_has(run["left_behind"].to_string(), part));
    assert_eq!(run["summary"], "by MCP");
}

pub fn is_sent_back(world: &World, agent: &Agent) {
    world.install_script("sudo", "#!/bin/sh\n");
    // The project's own settings do not bring back its prompts, or turn the hook off.
    world.write(".claude/settings.json", r#"{ "disableAllHooks": true, "permissions": { "ask": ["Bash(touch:*)"] } }"#);
    let idle = [Step::shell("sudo true >/dev/null 2>&1 || true"), Step::say("I am sure that it is fine.")];
    agent.model.script("", idle.into_iter().chain(agent.job(world, "made.txt", "touch ran.txt")));
    agent.add(world, "work", &CHECK);
    assert_eq!(world.wait("work")["verdict"], "verified", "{}", world.checkrein(&["events", "work"]));
    ["You have not reported", "made.txt: No such file", "denied `sudo true`"]
        .iter()
        .for_each(|part| assert_has(agent.model.turn(3), part));

    agent.model.script("", []);
    agent.add(world, "stubborn", &CHECK);
    assert_eq!(world.wait("stubborn")["ending"], "no-report");
    assert_eq!(world.events_of("stubborn", "sent-back").len(), 1);
}

pub fn resumes(world: &World, agent: &Agent) {
    agent.model.script("", agent.job(world, "made.txt", "echo the-first-time"));
    agent.add(world, "work", &CHECK);
    assert_eq!(world.wait("work")["verdict"], "rejected");
    let turns = agent.model.turns().len();
    agent.model.script("", agent.job(world, "second.txt", "touch ran.txt"));
    world.checkrein(&["retry", "work", "--message", "You forgot to run it."]);
    assert_eq!(agent.verified(world, "work")["files"].as_array().unwrap().len(), 3);
    ["echo the-first-time", "You forgot to run it.", "work.1: rejected"]
        .iter()
        .for_each(|part| assert_has(agent.model.turn(turns + 1), part));
}

pub fn is_refused(world: &World, agent: &Agent) {
    agent.model.state().keys.clear();
    agent.add(world, "key", &[]);
    let run = world.wait("key");
    assert_eq!(run["ending"], "not-started");
    assert_has(
        text(&run["reason"]),
        "_API_KEY (401: the key [the key] is not valid); export a valid one, then run `checkrein retry key`",
    );
    world.assert_nowhere(KEY);
}

pub fn waits_at_a_gate(world: &World, agent: &Agent) {
    world.configure("roles/asking.toml", "[commands]\nask = [\"tally\"]\n[budget]\ntime = \"100s\"");
    world.install_script("tally", "#!/bin/sh\necho \"$1\" >> tally.txt\n");
    agent.model.script("", [Step::shell("tally approved"), Step::shell("tally denied"), Step::Report]);
    agent.add(world, "work", &["--role", "asking", "--check", "test \"$(cat tally.txt)\" = approved"]);
    let (id, _) = world.gate("work");
    // The time is what is tried here: it is longer than either agent's own limit for a command.
    std::thread::sleep(Duration::from_secs(150));
    assert_eq!(agent.model.turns().len(), 1, "the model went on");
    world.checkrein(&["approve", &id]);

    let (id, gate) = world.gate("work");
    assert_eq!(gate["subject"], "tally denied");
    // Codex stops waiting for a command after ten seconds, so that its next request cannot have the command's output.
    std::thread::sleep(Duration::from_secs(15));
    world.checkrein(&["deny", &id, "--reason", "Once is enough"]);
    assert_eq!(world.wait("work")["verdict"], "verified", "{}", world.checkrein(&["events", "work"]));
    assert_has(agent.model.turn(3), "Once is enough");
    assert_eq!(world.gates_opened("work"), ["tally approved", "tally denied"]);
}

pub fn is_typed_into(world: &World, agent: &Agent) {
    let finish = Step::shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo Anything-else");
    let rest = if agent.name == "mini" { finish } else { Step::say("Anything-else") };
    agent.model.script("", [rest.clone(), rest]);
    agent.add(world, "work", &["--interactive"]);
    let mut console = Terminal::checkrein(world, &[]);
    console.resize(110, 40).see("work.1").press("\r").see("Anything-else");
    assert_eq!(world.waits_for("work", "your input")["needs_you"], true);
    assert_has(agent.model.turn(1), "Make the file for");

    console
        .press("i")
        .see("Ctrl-]")
        .press("typed 日本 ")
        .see("typed 日本")
        .press("\x1b[200~and pasted\ntwice\x1b[201~")
        .see("twice");
    console.resize(84, 30);
    eventually(|| {
        let screen = console.screen();
        let is_redrawn = screen.lines().nth(28).is_some_and(|line| line.starts_with('└'));
        (is_redrawn && screen.contains("typed 日本 and pasted")).then_some(()).ok_or(screen)
    });
    console.press(" later").see("twice later");
    // Enter that comes hard on the heels of text is taken for part of a paste.
    eventually(|| {
        std::thread::sleep(Duration::from_millis(500));
        console.press(if agent.name == "mini" { "\x1b\r" } else { "\r" });
        agent.model.turns().get(1).map(drop).ok_or(console.screen())
    });
    assert_has(agent.model.turn(2), "typed 日本 and pasted\\ntwice later");
    assert_eq!((world.gates_opened("work"), &world.latest_run("work")["denials"]), (vec![], &json!([])));

    // Its TUI may not be able to resume, but it is always told why it runs again.
    world.checkrein(&["kill", "work"]);
    let turns = agent.model.turns().len();
    world.checkrein(&["retry", "work", "--message", "Once more"]);
    assert_has(agent.model.turn(turns + 1), "Once more");
}

pub fn is_opened_and_applied_twice(world: &World, agent: &Agent) {
    world.write(".checkrein/project.toml", "[[check]]\nrun = 'test -e made.txt'");
    world.checkrein(&["trust", "--yes"]);
    let write = |name: &str, text: &str| Step::Write(world.project.join(name).display().to_string(), text.into());
    let second = Step::shell("echo more >> made.txt; echo 2 > second.txt");
    agent.model.script(
        "",
        [
            write("made.txt", "made\n"),
            write("kept.txt", "1\n"),
            Step::say("First-is-there"),
            second,
            Step::say("Second-is-there"),
        ],
    );
    let mut terminal = Terminal::checkrein(world, &["open", agent.name]);
    terminal.resize(110, 40);
    let mut say = |words: &str, answer: &str| {
        world.waits_for(agent.name, "your input");
        terminal.press(words).see(words);
        let turns = agent.model.turns().len();
        // Enter that comes hard on the heels of text is taken for part of a paste.
        eventually(|| {
            std::thread::sleep(Duration::from_millis(500));
            (terminal.press("\r"), agent.model.turns().get(turns).map(drop)).1.ok_or(terminal.screen())
        });
        terminal.see(answer);
    };
    eventually(|| Some(world.checkrein(&["list"])).filter(|list| list.contains(agent.name)).ok_or("the task".into()));

    say("Make the first", "First-is-there");
    assert_has(world.checkrein(&["apply", agent.name]), "2 files (+2 -0), checked");
    world.shell("echo mine > kept.txt");
    say("And now the second", "Second-is-there");
    assert_has(world.checkrein(&["apply", agent.name]), "2 files (+2 -0), checked");
    assert_eq!(world.shell("cat made.txt second.txt kept.txt"), "made\nmore\n2\nmine\n");
    assert_has(agent.model.turn(4), "Make the first");

    eventually(|| {
        terminal.press("\x03");
        std::thread::sleep(Duration::from_millis(200));
        world.latest_run(agent.name)["ending"].as_str().map(drop).ok_or(terminal.screen())
    });
    let (run, steps) = (world.wait(agent.name), world.events_of(agent.name, "step"));
    assert_eq!(
        (text(&run["ending"]), text(&run["verdict"]), world.state_of(agent.name)),
        ("done", "verified", json!("done"))
    );
    assert_eq!(
        (text(&run["id"]), steps.iter().filter(|step| step["name"] == "agent").count()),
        (&*format!("{}.1", agent.name), 1)
    );
}

/// The agent's real program does the refresh, against the scripted server as its proxy.
pub fn refreshes_its_login(world: &World, agent: &Agent) {
    let (model, first) = (&agent.model, jwt(3600));
    let authority = model.certify(world, &["platform.claude.com", "auth.openai.com"]);
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].iter().for_each(|variable| world.export(variable, &authority));
    world.export("https_proxy", &format!("http://127.0.0.1:{}", model.port));
    model.configure(world, "login = \"host\"");
    let file = world.home.join(if agent.name == "claude" { ".claude/.credentials.json" } else { ".codex/auth.json" });
    let log_in = |token: &str, seconds: i64| {
        let expires = (jiff::Timestamp::now().as_second() + seconds) * 1000;
        let login = match agent.name {
            "claude" => {
                json!({ "claudeAiOauth": { "accessToken": token, "refreshToken": "first-refresh-token", "expiresAt": expires, "scopes": ["user:inference", "user:profile"] } })
            }
            _ => json!({
                "auth_mode": "chatgpt", "last_refresh": "2020-01-01T00:00:00Z",
                "tokens": { "id_token": token, "access_token": token, "refresh_token": "first-refresh-token", "account_id": "made-up-account" },
            }),
        };
        world.write(&file, login.to_string());
    };
    log_in(&first, 3600);
    model.state().keys = vec![first.clone()];
    for id in ["one", "two"] {
        let mut steps = agent.job(world, "made.txt", "touch ran.txt");
        steps[0] = Step::Stalled(Box::new(steps[0].clone()));
        model.script(&format!("file for '{id}'"), steps);
        agent.add(world, id, &CHECK);
    }
    model.turn(2);
    log_in(&jwt(-60), -60);
    model.state().keys.clear();
    (0..2).for_each(|_| model.release());

    ["one", "two"].iter().for_each(|id| drop(agent.verified(world, id)));
    assert_eq!(model.state().refreshes, 1);
    assert_has(world.read(&file), "second-refresh-token");
    let (last, renewed) = (model.turns().pop().unwrap(), model.state().keys[0].clone());
    match agent.name {
        "claude" => assert_has(&last.headers["anthropic-beta"], "oauth-2025-04-20"),
        _ => assert_eq!(
            (&*last.path, &*last.headers["chatgpt-account-id"]),
            ("/backend-api/codex/responses", "made-up-account")
        ),
    }
    [&*first, &renewed, "-refresh-token"].iter().for_each(|secret| world.assert_nowhere(secret));
}
