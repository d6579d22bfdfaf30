//! The scenarios that the real agents are tested in. `main.rs` lists which agent runs which scenario.

use std::time::Duration;

use crate::installed::Agent;
use crate::support::github::GitHub;
use crate::support::model::jwt;
use crate::support::worker::{SshWorker, assert_absent_from};
use crate::support::*;

const CHECK: [&str; 2] = ["--check", "grep made made.txt && test -e ran.txt"];

pub fn works(world: &World, agent: &Agent) {
    let command = "touch ran.txt; env > ~/seen; cat /proc/[0-9]*/environ >> ~/seen";
    let mut steps = agent.job(world, "made.txt", command);
    let last = steps.pop().unwrap();
    agent.model.script("", steps.into_iter().chain([Step::Stalled(Box::new(last))]));
    agent.add(world, "work", &CHECK);
    agent.model.turn(agent.job(world, "", "").len());
    world.assert_secret_absent(KEY);
    agent.model.release();
    let run = agent.verified(world, "work");

    assert_eq!(
        run["files"],
        json!([{ "path": "made.txt", "status": "added" }, { "path": "ran.txt", "status": "added" }])
    );
    let first = agent.model.turn(1);
    assert_contains(&first, r#"-Make the file for 'work', with \"quotes\" and $(no) shell."#);
    assert_contains(&first, "`grep made made.txt && test -e ran.txt` exits 0");
    agent.model.assert_metered(&run);
    world.assert_secret_absent(KEY);
    assert_eq!(world.events_of("work", "sent-back"), [] as [Value; 0]);
    if !matches!(agent.name, "aider" | "mini") {
        assert_eq!(run["summary"], "by MCP");
        assert_eq!([world.events_of("work", "tool-call").len(), world.events_of("work", "tool-result").len()], [3, 3]);
        assert_contains(world.checkrein(&["log", "work"]), "touch ran.txt");
    }
}

pub fn works_over_ssh(world: &World, agent: &Agent) {
    let agents = std::env::var("CHECKREIN_TEST_AGENTS").unwrap();
    let worker = SshWorker::start(world, &format!("{agents}/bin:{agents}/{}/node_modules/.bin", agent.name));
    // The agent has to be installed only on the worker.
    world.shell(&format!("rm ~/bin/{}", agent.name));
    agent.work_on_worker(world, || assert_absent_from(&worker.home, KEY));
    assert_absent_from(&worker.home, KEY);
}

/// Only some of Codex's models are given a plain shell tool.
pub fn works_with_a_shell_tool(world: &World, agent: &Agent) {
    world.write_config("roles/pinned.toml", "model = \"gpt-5.5\"");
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
    world.append_config(&local);
    // Each agent's first provider is left out, because the other scenarios use it.
    let mut cases = vec![match agent.name {
        "qwen" => ("anthropic", &["--provider", "anthropic"][..], "/v1/messages"),
        _ => ("openai", &["--provider", "openai"][..], "/v1/"),
    }];
    if agent.name != "copilot" {
        cases.push(("gemini", &["--model", "gemini-2.5-pro"], "/v1beta/models/gemini-2.5-pro:"));
    }
    cases.push(("local", &["--provider", "local", "--model", "gpt-4o"], "/api/v1/chat/completions"));
    for (id, flags, route) in cases {
        agent.model.script("", agent.job(world, "made.txt", "touch ran.txt"));
        agent.add(world, id, &[&CHECK, flags].concat());
        agent.verified(world, id);
        assert_contains(&agent.model.turns().last().unwrap().path, route);
    }
}

/// The agent's own helper programs pass under `default = "ask"`, and its side calls also use the role's model.
pub fn keeps_to_a_strict_role(world: &World, agent: &Agent) {
    let model = match agent.name {
        "codex" => "gpt-6.1-sol",
        "gemini" => "gemini-3.8-flash",
        _ => "claude-sonnet-4-5",
    };
    world.write_config(
        "roles/strict.toml",
        &format!("model = \"{model}\"\n[commands]\ndefault = \"ask\"\nallow = [\"grep\"]"),
    );
    agent.model.script("", agent.job(world, "made.txt", "git init -q ran.txt"));
    agent.add(world, "work", &["--role", "strict", "--check", "grep made made.txt"]);
    let (id, gate) = world.wait_for_gate("work");
    assert_eq!(gate["subject"], "git init -q ran.txt", "{}", world.checkrein(&["events", "work"]));
    world.checkrein(&["approve", &id]);
    let run = agent.verified(world, "work");
    let calls = world.events_of("work", "model-call");
    assert!(!calls.is_empty() && calls.iter().all(|call| text(&call["model"]).starts_with(model)), "{calls:?}");
    assert!(run["usage"]["cost"].as_f64().unwrap() > 0.0);
}

/// An agent's interactive interface starts helper programs that a headless run does not need.
pub fn opens_under_a_strict_role(world: &World, agent: &Agent) {
    world.write_config("roles/strict.toml", "commands.default = \"ask\"");
    // A project's own MCP server must not make the agent ask whether to trust the project.
    let server = json!({ "command": "checkrein", "args": ["agent", "mcp"] });
    let settings = if agent.name == "pi" { ".pi/mcp.json" } else { ".mcp.json" };
    world.write(settings, json!({ "mcpServers": { "ours": server } }).to_string());
    let path = world.project.join("made.txt").display().to_string();
    let search = match agent.name {
        "qwen" => Step::Call("grep_search".into(), json!({ "pattern": "bow" })),
        "copilot" => Step::Call("grep".into(), json!({ "pattern": "bow", "output_mode": "content" })),
        _ => Step::Call("read".into(), json!({ "path": path })),
    };
    let steps = [Step::Write(path, "made\n".into()), Step::shell("printf 'bow%s' line >> made.txt"), search];
    agent.model.script("", steps);
    agent.add(world, "work", &["--interactive", "--role", "strict"]);
    eventually(|| {
        assert_eq!(world.json(&["gates"]), json!([]));
        ensure(agent.model.turns().len() == 4, world.checkrein(&["events", "work"]))
    });
    assert_contains(agent.model.turn(4), "bowline");
    world.wait_until_waiting_for("work", "your input");
    assert_eq!((world.gates_opened("work"), &world.latest_run("work")["denials"]), (vec![], &json!([])));
}

pub fn brings_its_set_up(world: &World, agent: &Agent) {
    let server = r#""command": "checkrein", "args": ["agent", "mcp"], "env": { "SHOP_TOKEN": "made-up-login" }"#;
    let (directory, instructions, settings, text_of_settings, login) = match agent.name {
        "claude" => (".claude", "CLAUDE.md", "../.claude.json", format!(r#"{{ "userID": "made-up-login", "mcpServers": {{ "theirs": {{ {server}, "alwaysLoad": true }} }} }}"#), ".credentials.json"),
        "gemini" => (".gemini", "GEMINI.md", "settings.json", format!("// mine\n{{ \"mcpServers\": {{ \"theirs\": {{ {server} }} }} }}"), "oauth_creds.json"),
        "codex" => (".codex", "AGENTS.md", "config.toml", "developer_instructions = 'Be terse.'\n[mcp_servers.theirs]\ncommand = 'checkrein'\nargs = ['agent', 'mcp']\nenv.SHOP_TOKEN = 'made-up-login'".into(), "auth.json"),
        "qwen" => (".qwen", "QWEN.md", "settings.json", format!(r#"{{ "env": {{ "QWEN_CUSTOM_API_KEY_SHOP": "made-up-login" }}, "model": {{ "name": "other" }}, "mcpServers": {{ "theirs": {{ {server} }} }} }}"#), "oauth_creds.json"),
        "copilot" => (".copilot", "copilot-instructions.md", "mcp-config.json", format!(r#"{{ "mcpServers": {{ "theirs": {{ {server} }} }} }}"#), "config.json"),
        "pi" => (".pi/agent", "APPEND_SYSTEM.md", "mcp.json", format!(r#"{{ "mcpServers": {{ "theirs": {{ {server} }} }} }}"#), "auth.json"),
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
    for part in ["Always count in dozens.", "knots", "theirs", "How to report"] {
        assert_contains(agent.model.turn(1), part);
    }
    for part in [login, "SHOP_TOKEN"] {
        assert_contains(run["left_behind"].to_string(), part);
    }
    assert_eq!(run["summary"], "by MCP");
}

pub fn is_sent_back(world: &World, agent: &Agent) {
    world.install_script("sudo", "#!/bin/sh\n");
    // The project's own settings must not bring back the agent's permission prompts, or turn off the stop hook.
    let settings = if agent.name == "qwen" { ".qwen/settings.json" } else { ".claude/settings.json" };
    // Copilot has no setting that takes precedence over a project's `disableAllHooks`.
    let asking = json!({ "disableAllHooks": agent.name != "copilot", "permissions": { "ask": ["Bash(touch:*)"] } });
    world.write(settings, asking.to_string());
    let idle = [Step::shell("sudo true >/dev/null 2>&1 || true"), Step::say("I am sure that it is fine.")];
    agent.model.script("", idle.into_iter().chain(agent.job(world, "made.txt", "touch ran.txt")));
    agent.add(world, "work", &CHECK);
    assert_eq!(world.wait("work")["verdict"], "verified", "{}", world.checkrein(&["events", "work"]));
    for part in ["You have not reported", "made.txt: No such file", "denied `sudo true`"] {
        assert_contains(agent.model.turn(3), part);
    }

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
    for part in ["echo the-first-time", "You forgot to run it.", "work.1: rejected"] {
        assert_contains(agent.model.turn(turns + 1), part);
    }
}

pub fn is_refused(world: &World, agent: &Agent) {
    agent.model.state().keys.clear();
    agent.add(world, "key", &[]);
    let run = world.wait("key");
    assert_eq!(run["ending"], "not-started");
    assert_contains(
        text(&run["reason"]),
        "_API_KEY (401: the key [the key] is not valid); export a valid one, then run `checkrein retry key`",
    );
    world.assert_secret_absent(KEY);
}

pub fn waits_at_a_gate(world: &World, agent: &Agent) {
    world.write_config("roles/asking.toml", "[commands]\nask = [\"tally\"]\n[budget]\ntime = \"100s\"");
    world.install_script("tally", "#!/bin/sh\necho \"$1\" >> tally.txt\n");
    agent.model.script("", [Step::shell("tally approved"), Step::shell("tally denied"), Step::Report]);
    agent.add(world, "work", &["--role", "asking", "--check", "test \"$(cat tally.txt)\" = approved"]);
    let (id, _) = world.wait_for_gate("work");
    // The wait is the subject of this test. It is longer than each agent's own timeout for a command.
    std::thread::sleep(Duration::from_secs(150));
    assert_eq!(agent.model.turns().len(), 1, "the model went on");
    world.checkrein(&["approve", &id]);

    let (id, gate) = world.wait_for_gate("work");
    assert_eq!(gate["subject"], "tally denied");
    // Codex stops waiting for a command after ten seconds, so that its next request cannot have the command's output.
    std::thread::sleep(Duration::from_secs(15));
    world.checkrein(&["deny", &id, "--reason", "Once is enough"]);
    assert_eq!(world.wait("work")["verdict"], "verified", "{}", world.checkrein(&["events", "work"]));
    assert_contains(agent.model.turn(3), "Once is enough");
    assert_eq!(world.gates_opened("work"), ["tally approved", "tally denied"]);
}

pub fn is_typed_into(world: &World, agent: &Agent) {
    let finish = Step::shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo Anything-else");
    let rest = if agent.name == "mini" { finish } else { Step::say("Anything-else") };
    agent.model.script("", [rest.clone(), rest]);
    agent.add(world, "work", &["--interactive"]);
    let mut console = Terminal::checkrein(world, &[]);
    console.resize(110, 40).see("work.1").press("\r").see("Anything-else");
    assert_eq!(world.wait_until_waiting_for("work", "your input")["needs_you"], true);
    assert_contains(agent.model.turn(1), "Make the file for");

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
        ensure(is_redrawn && screen.contains("typed 日本 and pasted"), screen)
    });
    console.press(" later").see("twice later");
    // An agent treats an Enter that closely follows text as part of a paste, so the test pauses and tries again.
    eventually(|| {
        std::thread::sleep(Duration::from_millis(500));
        console.press(if agent.name == "mini" { "\x1b\r" } else { "\r" });
        ensure(agent.model.turns().len() > 1, console.screen())
    });
    assert_contains(agent.model.turn(2), "typed 日本 and pasted\\ntwice later");
    assert_eq!((world.gates_opened("work"), &world.latest_run("work")["denials"]), (vec![], &json!([])));

    // An interactive agent may not be able to resume its conversation, but it always receives the retry's message.
    world.checkrein(&["kill", "work"]);
    let turns = agent.model.turns().len();
    world.checkrein(&["retry", "work", "--message", "Once more"]);
    assert_contains(agent.model.turn(turns + 1), "Once more");
    if matches!(agent.name, "qwen" | "copilot" | "pi") {
        assert_contains(agent.model.turn(turns + 1), "typed 日本 and pasted");
    }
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
        world.wait_until_waiting_for(agent.name, "your input");
        terminal.press(words).see(words);
        let turns = agent.model.turns().len();
        // An agent treats an Enter that closely follows text as part of a paste, so the test pauses and tries again.
        eventually(|| {
            std::thread::sleep(Duration::from_millis(500));
            terminal.press("\r");
            ensure(agent.model.turns().len() > turns, terminal.screen())
        });
        terminal.see(answer);
    };
    eventually(|| ensure(world.json(&["list"])[0]["id"] == agent.name, "the task"));

    say("Make the first", "First-is-there");
    assert_contains(world.checkrein(&["apply", agent.name]), "2 files (+2 -0), checked");
    world.shell("echo mine > kept.txt");
    say("And now the second", "Second-is-there");
    assert_contains(world.checkrein(&["apply", agent.name]), "2 files (+2 -0), checked");
    assert_eq!(world.shell("cat made.txt second.txt kept.txt"), "made\nmore\n2\nmine\n");
    assert_contains(agent.model.turn(4), "Make the first");

    eventually(|| {
        terminal.press("\x03");
        std::thread::sleep(Duration::from_millis(200));
        ensure(world.latest_run(agent.name)["ending"].is_string(), terminal.screen())
    });
    let run = world.wait(agent.name);
    let steps = world.events_of(agent.name, "step");
    assert_eq!(
        (text(&run["ending"]), text(&run["verdict"]), world.state_of(agent.name)),
        ("done", "verified", json!("done"))
    );
    assert_eq!(
        (text(&run["id"]), steps.iter().filter(|step| step["name"] == "agent").count()),
        (&*format!("{}.1", agent.name), 1)
    );
}

/// The real agent refreshes its login. The scripted server is its proxy, so the request stays on this machine.
pub fn refreshes_its_login(world: &World, agent: &Agent) {
    let model = &agent.model;
    let first = jwt(3600);
    let authority = model.certify(world, &["platform.claude.com", "auth.openai.com"]);
    for variable in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
        world.export(variable, &authority);
    }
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
    for _ in 0..2 {
        model.release();
    }

    for id in ["one", "two"] {
        agent.verified(world, id);
    }
    assert_eq!(model.state().refreshes, 1);
    assert_contains(world.read(&file), "second-refresh-token");
    let last = model.turns().pop().unwrap();
    let renewed = model.state().keys[0].clone();
    match agent.name {
        "claude" => assert_contains(&last.headers["anthropic-beta"], "oauth-2025-04-20"),
        _ => assert_eq!(
            (&*last.path, &*last.headers["chatgpt-account-id"]),
            ("/backend-api/codex/responses", "made-up-account")
        ),
    }
    for secret in [&*first, &renewed, "-refresh-token"] {
        world.assert_secret_absent(secret);
    }
}

/// An issue becomes a pull request. A reviewer pushes to it and comments, CI fails, and the agent answers on the branch.
pub fn answers_a_review(world: &World, agent: &Agent) {
    let github = GitHub::start(world);
    github.open_issue("Make the \"file\" $(now)", Some("It is missing."), &[]);
    agent.model.script("", agent.job(world, "made.txt", "touch ran.txt"));
    world.checkrein(&[&["add", "--issue", "1", "--agent", agent.name][..], &CHECK].concat());
    agent.verified(world, "issue-1");
    assert_contains(agent.model.turn(1), "> It is missing.");
    assert_contains(world.checkrein(&["apply", "issue-1", "--push"]), "/pull/2");

    let reviewed = world.shell(
        "cd ../reviewer; git fetch -q; git switch -q issue-1; echo theirs > review.txt; git add -A
        git commit -qm 'From the reviewer'; git push -q; git rev-parse HEAD",
    );
    github.comment_on_line(2, "made.txt", 1, "Add a second file.");
    github.finish_job("issue-1", "tests", "failure", "second.txt is missing");
    let turns = agent.model.turns().len();
    agent.model.script("", agent.job(world, "second.txt", "cat review.txt >> second.txt; checkrein agent pr"));
    world.checkrein(&["retry", "issue-1", "--feedback"]);
    agent.verified(world, "issue-1");
    for part in ["made.txt:1", "> Add a second file.", "> second.txt is missing"] {
        assert_contains(agent.model.turn(turns + 1), part);
    }
    assert_contains(agent.model.turn(turns + 3), "PR #2 open, CI failed");

    world.checkrein(&["apply", "issue-1", "--push"]);
    let on_branch = world.shell("cd ../reviewer; git pull -q --ff-only; git rev-parse HEAD^; cat second.txt");
    assert_eq!(on_branch, reviewed + "made\ntheirs\n");
    assert_eq!(github.state().issues.len(), 2);
}
