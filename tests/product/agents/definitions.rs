//! Tests agent definitions: how checkrein finds an agent, fills its HOME, and detects what it is doing.

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    an_agent_is_found_wherever_it_is_installed,
    a_definition_can_be_overridden_and_a_bad_one_is_explained,
    the_set_up_comes_in_and_the_logins_stay_out,
    an_agents_own_commands_open_no_gate_and_its_models_commands_do,
    an_agent_that_waits_for_input_needs_the_user,
);

const REPORT: &str = "checkrein agent report no-change --reason None";

fn an_agent_is_found_wherever_it_is_installed(world: &World) {
    // The programs get made-up names, so that no agent on this machine is found.
    for name in ["claude", "codex", "gemini", "opencode", "aider", "mini", "qwen", "copilot", "pi"] {
        world.write_config(&format!("agents/{name}.toml"), &format!("program = 'made-up-{name}'"));
    }
    let missing = world.expect_failure(3, &["add", "--agent", "claude", "--goal", "Work"]);
    assert_eq!(missing.lines().count(), 1);
    assert_contains(
        missing,
        "Claude Code is not installed: there is no `made-up-claude` on your PATH or in the usual places; run `npm install -g",
    );
    assert_contains(world.expect_failure(3, &["add", "--goal", "Work"]), "no agent is installed");
    assert_contains(
        world.expect_failure(2, &["add", "--agent", "cluade", "--goal", "Work"]),
        "did you mean \"claude\"?",
    );

    let _model = fake_agent::install(world, []);
    world.install_script("made-up-claude", "#!/bin/sh\n");
    world.install_script("made-up-node", &format!("#!/bin/sh\necho \"$@\"; {REPORT}"));
    world.install_script("codex.js", "#!/usr/bin/env made-up-node\n");
    world.shell(
        "node=~/.nvm/versions/node/v20; mkdir -p $node/bin $node/lib/node_modules/codex; mv ~/bin/made-up-node $node/bin
         mv ~/bin/codex.js $node/lib/node_modules/codex; ln -s ../lib/node_modules/codex/codex.js $node/bin/made-up-codex",
    );
    let added = world.try_checkrein(&["add", "--id", "work", "--goal", "Say {model} $(id)", "--model", "gpt-5"]);
    assert_contains(added.stderr, "the agent is codex");
    assert_eq!(world.wait("work")["ending"], "no-change");
    assert_contains(world.checkrein(&["log", "work"]), "--model gpt-5 -- Say {model} $(id)");
    let default = || {
        world.json(&["agents"]).as_array().unwrap().iter().find(|agent| agent["default"] == true).unwrap()["name"]
            .clone()
    };
    world.write_config("config.toml", "default_agent = 'fake'");
    assert_eq!(default(), "fake");
    world.write_config("config.toml", "default_agent = 'gemini'");
    assert_eq!(default(), "codex");
}

fn a_definition_can_be_overridden_and_a_bad_one_is_explained(world: &World) {
    world.export("ANTHROPIC_API_KEY", KEY);
    world.install_script(
        "wrapped",
        &format!("#!/bin/sh\necho \"$MINE $ANTHROPIC_AUTH_TOKEN\"; cat ~/.claude/checkrein.json; {REPORT}"),
    );
    world.write_config("roles/slow.toml", "gates.timeout = '2h'");
    world.write(
        ".checkrein/agents/own.toml",
        "extends = 'claude'\nprogram = '~/bin/wrapped'\nenv.MINE = 'in {project}'",
    );
    let add = ["add", "--id", "work", "--agent", "own", "--role", "slow", "--goal", "Work"];
    assert_contains(world.expect_failure(2, &add), "checkrein trust");
    world.checkrein(&["trust"]);
    world.checkrein(&add);
    world.wait("work");
    let log = world.checkrein(&["log", "work"]);
    assert_contains(&log, &format!("in {} checkrein-placeholder", world.project.display()));
    assert_contains(&log, "\"BASH_DEFAULT_TIMEOUT_MS\": 7800000");

    for (definition, complaint) in [
        ("program = 'x'\nheadless = ['{promt}']", "did you mean \"prompt\"?"),
        ("program = 'x'", "add headless"),
        ("extends = 'claude'\nbring = ['~/../etc']", "not a path below HOME"),
        ("extends = 'claude'\ncontext.instructions = ['../AGENTS.md']", "not a path below a directory"),
        ("extends = 'bad'", "in a circle"),
        ("program = 'x'\nheadles = []", "did you mean \"headless\"?"),
    ] {
        world.write_config("agents/bad.toml", definition);
        assert_contains(world.expect_failure(2, &["add", "--agent", "bad", "--goal", "Work"]), complaint);
    }
    assert_contains(
        world.expect_failure(2, &["add", "--agent", "own", "--provider", "openai", "--goal", "Work"]),
        "cannot use openai",
    );
    assert_contains(
        world.expect_failure(2, &["add", "--agent", "own", "--model", "gpt-5", "--goal", "Work"]),
        "for a model of openai",
    );
    assert_contains(world.expect_failure(2, &["add", "--agent", "own", "--", "true"]), "not both");
}

fn the_set_up_comes_in_and_the_logins_stay_out(world: &World) {
    world.export("ANTHROPIC_API_KEY", KEY);
    let show = "cd ~; find .claude -type f; cat .claude.json .claude/settings.json .claude/CLAUDE.md; .claude/skills/knots/tie";
    world.install_script("claude", &format!("#!/bin/sh\n{show}; echo changed > .claude/CLAUDE.md; {REPORT}"));
    let servers = json!({ "theirs": { "command": "serve", "env": { "API_TOKEN": "made-up-login", "MODE": "fast" } } });
    let project = world.project.display().to_string();
    let state = json!({ "oauthAccount": "made-up-login", "mcpServers": servers, "projects": { project: { "mcpServers": { "local": {} } }, "/elsewhere": {} } });
    for (path, content) in [
        (".claude.json", &*state.to_string()),
        (
            ".claude/settings.json",
            "\u{feff}{\r\n// made-up-login\r\n\"apiKeyHelper\": \"vault\", \"outputStyle\": \"terse\",\r\n}",
        ),
        (".claude/keybindings.json", "{ \"broken\": made-up-login"),
        (".claude/.credentials.json", "made-up-login"),
        (".claude/history.jsonl", "made-up-login"),
        (".claude/commands/leaky.md", KEY),
        (".claude/plugins/one/.env", "made-up-login"),
        ("private/notes", "made-up-login"),
        ("dotfiles/CLAUDE.md", "Count in dozens. @~/private/notes"),
        ("dotfiles/knots/tie", "#!/bin/sh\necho tied"),
    ] {
        world.write(world.home.join(path), content);
    }
    world.shell(
        "cd ~/.claude; mkdir skills; chmod +x ../dotfiles/knots/tie; ln -s ../dotfiles/CLAUDE.md .; ln -s ~/dotfiles/knots skills/
         ln -s ~/private plugins/one/data; ln -s .. plugins/one/round; ln -s ../.credentials.json skills/notes.md; mkfifo skills/pipe",
    );
    world.checkrein(&["add", "--id", "work", "--agent", "claude", "--goal", "Work"]);
    let run = world.wait("work");
    let log = world.checkrein(&["log", "work"]);
    for part in ["Count in dozens.", "tied", "terse", "\"theirs\"", "\"MODE\": \"fast\"", "\"local\"", "\"checkrein\""]
    {
        assert_contains(&log, part);
    }
    assert!(
        !log.contains("apiKeyHelper")
            && !log.contains("/elsewhere")
            && !log.contains("leaky")
            && !log.contains("data/"),
        "{log}"
    );
    world.assert_secret_absent("made-up-login");
    for part in [
        ".credentials.json (a credential)",
        "history.jsonl (not in `bring`)",
        "private/notes (~/.claude/CLAUDE.md names it",
        "mcpServers.theirs.env.API_TOKEN (a credential)",
        "leaky.md (it holds the key)",
        "one/data (a link that leads elsewhere)",
        "keybindings.json (it cannot be read as settings: line 1 is not valid JSON)",
    ] {
        assert_contains(run["left_behind"].to_string(), part);
    }
    assert_eq!(world.read(world.home.join(".claude/CLAUDE.md")), "Count in dozens. @~/private/notes");
}

fn an_agents_own_commands_open_no_gate_and_its_models_commands_do(world: &World) {
    world.resolve_locally(&["updates.test"]);
    world.write_config("roles/strict.toml", "commands.default = 'ask'\ncommands.allow = ['python3']");
    world.write_config(
        "agents/own.toml",
        "program = 'own'\nheadless = ['{prompt}']\nhelpers = ['git']\nown_hosts = ['updates.test']",
    );
    world.write("fetch.py", "import urllib.request\nurllib.request.urlopen('http://updates.test:1/')");
    let calls = "git status -s; python3 fetch.py 2>/dev/null";
    world.install_script("own", &format!("#!/usr/bin/env bash\n{calls}\nsh -c 'echo model; {calls}'\n"));
    world.checkrein(&["add", "--id", "work", "--agent", "own", "--role", "strict", "--goal", "Work"]);
    for subject in ["git status -s", "updates.test:1"] {
        let (id, gate) = world.wait_for_gate("work");
        assert_eq!(gate["subject"], subject);
        assert_contains(world.checkrein(&["log", "work"]), "model");
        world.checkrein(&["deny", &id]);
    }
    assert_eq!(world.wait("work")["denials"].as_array().unwrap().len(), 2);
}

fn an_agent_that_waits_for_input_needs_the_user(world: &World) {
    let model = fake_agent::install(world, [Step::Stalled(Box::new(Step::say("Over to you")))]);
    model.state().every_call_is_a_turn = true;
    let call = fake_agent::post("/v1/chat/completions", &fake_agent::message("gpt-4o", true));
    let status_signals = [
        (&*call, "printf '\\033]7501;state=working\\007'"),
        ("printf '\\033]7501;state=blocked:kind=question\\033\\\\'", "printf '\\033]7501;state=working\\007'"),
        ("printf '\\033]7501;state=clear\\007\\033]0;✳ at rest\\007'", "printf '\\033]0;◐ busy\\007'"),
    ];
    let state_is = |id: &str, state: &str| {
        eventually(|| ensure(world.latest_run(id)["agent_state"] == state, format!("{id} to be {state}")))
    };
    let script: String = status_signals
        .iter()
        .map(|(rest, work)| format!("{rest}\nread line\n{work}\n"))
        .collect::<Vec<_>>()
        .join("read line\n");
    world.add_file(
        "work",
        "interactive = true\nprovider = 'openai'\n[budget]\ntime = '60s'",
        &format!("{script}read line"),
    );
    world.wait_for_log("work", "data:");
    state_is("work", "working");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("Running (1)").press("i");
    model.release();
    for _ in status_signals {
        assert_eq!(world.wait_until_waiting_for("work", "your input")["needs_you"], true);
        console.see("Needs you (1)").see("waits for your input").press("\r");
        state_is("work", "working");
        console.see("Running (1)").press("\r");
    }
    assert_eq!(world.wait("work")["agent_state"], Value::Null);

    world.add_file("bell", "interactive = true\n[budget]\ntime = '3s'\nidle = '2s'", "printf '\\007'; read line");
    world.wait_until_waiting_for("bell", "your input");
    world.run("clock", &[], "sleep 3");
    assert_eq!(world.state_of("bell"), "running");
}
