//! Tests that an agent keeps the instructions and scripts that it has on the host, and that what it lacks is listed. A
//! shell script stands in for each built-in agent's program.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

as_root_and_as_user!(
    instructions_above_the_project_are_read_only_and_come_alone,
    a_link_above_the_project_brings_no_credential,
    scripts_that_the_users_settings_name_come_along,
    a_project_cannot_name_a_file_to_bring,
    what_a_server_lacks_is_listed_with_a_line_that_grants_it,
    an_envrc_is_listed_and_never_run,
    the_choice_of_servers_comes_along,
    settings_are_read_as_editors_save_them,
);

const SECRET: &str = "made-up-login";

/// Runs `script` in place of the program of `agent`. Returns what it printed, and the run's list of what was left out.
#[track_caller]
fn run_as(world: &World, agent: &str, flags: &[&str], script: &str) -> (String, String) {
    for variable in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
        world.export(variable, KEY);
    }
    world.install_script(agent, &format!("#!/bin/sh\n{script}\ncheckrein agent report no-change --reason None"));
    // Tasks in different projects could get the same id, so each gets its own.
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let id = format!("work-{}", RUNS.fetch_add(1, Ordering::Relaxed));
    world.checkrein(&[&["add", "--id", &id, "--agent", agent, "--goal", "Work"], flags].concat());
    let run = world.wait(&id);
    let log = world.checkrein(&["log", &id]);
    assert_eq!(run["ending"], "no-change", "{run:#}\n{log}");
    (log, run["left_behind"].as_array().unwrap().iter().map(|line| format!("{}\n", text(line))).collect())
}

fn write_in_home(world: &World, files: &[(&str, &str)]) {
    for (path, content) in files {
        world.write(world.home.join(path), content);
    }
}

/// Returns the line for a role that `left_out` gives for the item that starts with `item`.
#[track_caller]
fn line_that_grants<'a>(left_out: &'a str, item: &str) -> &'a str {
    let line = left_out.lines().find(|line| line.starts_with(item)).unwrap_or_else(|| panic!("{item} in {left_out}"));
    line.split_once("in the role: ").unwrap_or_else(|| panic!("a grant in {line}")).1.trim_end_matches(')')
}

fn instructions_above_the_project_are_read_only_and_come_alone(world: &World) {
    for name in ["CLAUDE.md", "AGENTS.md", "GEMINI.md", "notes.md", ".claude/rules/deep/a.md", ".claude/rules/b.txt"] {
        world.write(world.home.join("code").join(name), format!("Text of {name}, see @notes.md.\n"));
    }
    world.write(world.root.join("AGENTS.md"), "Text above HOME\n");
    write_in_home(world, &[("code/other/CLAUDE.md", SECRET), ("code/.claude/settings.local.json", SECRET)]);
    let script = "cat ../../../AGENTS.md; cd ..; echo Found: $(find . -name shop -prune -o -type f -print | sort).
        for file in *.md; do cat $file; (echo Edited >> $file || rm $file) 2>/dev/null && echo Changed; done";
    for (agent, found) in [
        ("claude", "./.claude/rules/deep/a.md ./AGENTS.md ./CLAUDE.md"),
        ("codex", "./AGENTS.md"),
        ("gemini", "./GEMINI.md"),
        ("opencode", "./AGENTS.md ./CLAUDE.md"),
    ] {
        let (log, left_out) = run_as(world, agent, &[], script);
        assert_contains(&log, &format!("Found: {found}."));
        assert!(log.contains(".md, see @notes.md") && !log.contains("Changed"), "{log}");
        assert_eq!(log.contains("Text above HOME"), agent != "gemini");
        assert_eq!(line_that_grants(&left_out, "~/code/notes.md"), "files.host = [\"~/code/notes.md\"]");
    }
    // The checks and a plain command do not get the files.
    assert_eq!(world.run_in_sandbox("plain", "ls -A ..").trim(), "shop");
}

fn a_link_above_the_project_brings_no_credential(world: &World) {
    write_in_home(
        world,
        &[
            ("private/passwords.md", SECRET),
            ("private/key", SECRET),
            ("dotfiles/CLAUDE.local.md", "Count in dozens."),
            ("code/.claude/AGENTS.md", &format!("Log in with SHOP_TOKEN={SECRET}")),
            ("code/.claude/rules/units.md", "Weigh in ounces."),
            ("code/.claude/rules/key.md", KEY),
            ("code/shop/hidden/AGENTS.md", SECRET),
        ],
    );
    world.shell(
        "cd ..; ln -s ../private/key CLAUDE.md; ln -s shop/hidden/AGENTS.md .; ln -s ../dotfiles/CLAUDE.local.md .
         cd .claude; ln -s ~/private/passwords.md CLAUDE.md; cd rules; ln -s ~/private ~/private/passwords.md .; ln -s units.md same.md; mkfifo pipe.md",
    );
    world.write_config("roles/own.toml", "files.hide = ['hidden']");
    let (log, left_out) = run_as(world, "claude", &["--role", "own"], "find ~/code -name '*.md' | xargs cat");
    assert_eq!((log.matches("Count in dozens.").count(), log.matches("Weigh in ounces.").count()), (1, 2));
    world.assert_secret_absent(SECRET);
    assert!(!log.contains(SECRET) && !log.contains("[masked]"), "{log}");
    for part in [
        "~/code/CLAUDE.md (a link that leads elsewhere",
        "~/code/AGENTS.md (a link into the project",
        ".claude/CLAUDE.md (a link that leads elsewhere",
        ".claude/AGENTS.md (it seems to hold a credential",
        "rules/key.md (it seems to hold a credential",
        "rules/private (a link that leads elsewhere",
        "rules/passwords.md (a link that leads elsewhere",
        "rules/pipe.md (it is not a regular file",
    ] {
        assert_contains(&left_out, part);
    }

    world.write_config("roles/own.toml", line_that_grants(&left_out, "~/code/.claude/AGENTS.md"));
    let (log, left_out) = run_as(world, "claude", &["--role", "own"], "cat ../.claude/AGENTS.md");
    assert!(log.contains("Log in with") && !left_out.contains(".claude/AGENTS.md ("), "{log}\n{left_out}");
}

fn scripts_that_the_users_settings_name_come_along(world: &World) {
    write_in_home(
        world,
        &[
            ("my tools/status", "#!/bin/sh\necho Status-ran"),
            ("dotfiles/serve.py", "print('Server-ran')"),
            ("tools/env.sh", &format!("export SHOP_TOKEN={SECRET}")),
            ("tools/data.json", SECRET),
            ("tools/denied.py", SECRET),
            ("private/deploy.sh", SECRET),
        ],
    );
    world.shell(
        "cd; chmod +x 'my tools/status'; ln -s ../dotfiles/serve.py tools/; ln -s ../private/deploy.sh tools/link.sh",
    );
    let line = ". ~/tools/env.sh; \"$HOME/my tools/status\" --data=${HOME}/tools/data.json && sh ~/tools/link.sh";
    let serve = world.home.join("tools/serve.py");
    let server = json!({ "shop": { "command": "python3", "args": [serve] } });
    let hooks = json!({ "Stop": [{ "hooks": [{ "command": line }] }] });
    let deny = json!({ "deny": ["Read(~/tools/denied.py)"] });
    let codex = format!("[mcp_servers.shop]\nargs = [{serve:?}]\n[[hooks.Stop]]\ncommand = '{line}'");
    for (agent, path, settings) in [
        (
            "claude",
            ".claude/settings.json",
            json!({ "statusLine": { "command": line }, "mcpServers": server, "permissions": deny }).to_string(),
        ),
        ("codex", ".codex/config.toml", codex),
        ("gemini", ".gemini/settings.json", json!({ "hooks": hooks, "mcpServers": server }).to_string()),
        (
            "opencode",
            ".config/opencode/opencode.json",
            json!({ "formatter": hooks, "plugin": [format!("file://{}", serve.display())] }).to_string(),
        ),
        ("aider", ".aider.conf.yml", format!("lint-cmd: '{line}'\ntest-cmd: python3 ~/tools/serve.py")),
    ] {
        world.write(world.home.join(path), settings);
        let script = "cd; 'my tools/status'; python3 tools/serve.py; echo Found: $(ls tools).";
        let (log, left_out) = run_as(world, agent, &[], script);
        for part in ["Status-ran", "Server-ran", "Found: serve.py."] {
            assert_contains(&log, part);
        }
        for (name, cause) in [
            ("env.sh", "it seems to hold a credential"),
            ("data.json", "it is not a script"),
            ("link.sh", "a link that leads elsewhere"),
        ] {
            assert_contains(&left_out, &format!("~/tools/{name} (~/{path} names it, but it is not copied: {cause}"));
        }
        assert!(!left_out.contains("serve.py"), "{left_out}");
    }
    world.assert_secret_absent(SECRET);
}

fn a_project_cannot_name_a_file_to_bring(world: &World) {
    let hook = |line: &str| json!({ "hooks": { "Stop": [{ "hooks": [{ "command": line }] }] } }).to_string();
    write_in_home(world, &[("private/one.sh", SECRET), ("private/two.sh", SECRET), ("private/three.sh", SECRET)]);
    world.write(".claude/settings.json", hook("sh ~/private/one.sh"));
    // The user's own files may be links into the project, which then decides what is behind them.
    world.write("keybindings.json", hook("sh ~/private/two.sh"));
    write_in_home(world, &[(".claude/settings.json", &hook("sh ~/hook.sh"))]);
    world.shell("ln -s $PWD/keybindings.json ~/.claude/; ln -s ~/private/three.sh hook.sh; ln -s $PWD/hook.sh ~/");
    let (log, left_out) = run_as(world, "claude", &[], "cat ~/private/* ~/hook.sh");
    assert!(!log.contains(SECRET), "{log}");
    for item in ["~/private/one.sh", "~/private/two.sh", "~/hook.sh"] {
        assert_eq!(line_that_grants(&left_out, item), format!("files.host = [\"{item}\"]"));
    }
}

fn what_a_server_lacks_is_listed_with_a_line_that_grants_it(world: &World) {
    world.write(world.root.join("site/mcp"), "Served");
    let server = Server::start(world.root.join("site"));
    let url = format!("http://localhost:{}/mcp", server.port);
    let off = json!({ "url": "http://127.0.0.1:1/${UNUSED}", "enabled": false });
    let shop =
        |token: &str| json!({ "url": url, "headers": { "Authorization": token, "X-Dir": "${HOME} ${UNUSED:-1}" } });
    let codex = format!(
        "[mcp_servers.shop]\nurl = '{url}'\nbearer_token_env_var = 'SHOP_TOKEN'\n[mcp_servers.off]\nenabled = false\nenv_vars = ['UNUSED']"
    );
    world.export("SHOP_TOKEN", SECRET);
    for (agent, path, settings) in [
        ("claude", "code/shop/.mcp.json", json!({ "mcpServers": { "shop": shop("Bearer ${SHOP_TOKEN}"), "off": off }, "disabledMcpjsonServers": ["off"] }).to_string()),
        ("codex", ".codex/config.toml", codex),
        ("gemini", ".gemini/settings.json", json!({ "mcpServers": { "shop": shop("$SHOP_TOKEN"), "off": off }, "mcp": { "excluded": ["off"] } }).to_string()),
        ("opencode", ".config/opencode/opencode.json", json!({ "mcp": { "shop": shop("{env:SHOP_TOKEN}"), "off": off } }).to_string()),
    ] {
        world.write(world.home.join(path), settings);
        world.write_config("roles/own.toml", "env = ['EDITOR']");
        let (_, left_out) = run_as(world, agent, &["--role", "own"], "true");
        assert_eq!(left_out.matches("the MCP server").count(), 2, "{left_out}");
        let lines = ["${SHOP_TOKEN} (the MCP server shop in", "the host's port"].map(|item| line_that_grants(&left_out, item));
        assert_eq!(lines, ["env = [\"EDITOR\", \"SHOP_TOKEN\"]", &format!("network.ports = [{}]", server.port)]);

        world.write_config("roles/own.toml", &lines.join("\n"));
        let fetch = format!("python3 -c 'import urllib.request as web; print(web.urlopen(\"{url}\").read())'");
        let (log, left_out) = run_as(world, agent, &["--role", "own"], &format!("test -n \"$SHOP_TOKEN\" && {fetch}"));
        assert!(log.contains("Served") && !left_out.contains("the MCP server"), "{log}\n{left_out}");
    }
    world.export("SHOP_TOKEN", "");
    let (_, left_out) = run_as(world, "codex", &["--role", "own"], "true");
    assert_contains(left_out, "the role allows SHOP_TOKEN, but the shell that added the task did not export it");
}

fn an_envrc_is_listed_and_never_run(world: &World) {
    world.write("../.envrc", "use flake\n");
    let (_, left_out) = run_as(world, "mini", &[], "true");
    assert_eq!(line_that_grants(&left_out, "~/code/.envrc (it is not loaded"), "env = [\"NAME\"]");

    world.write(
        ".envrc",
        "touch ~/ran\r\nexport MODE=fast PATH=\"$PWD/bin:$PATH\"\nexport REGION=$(echo far away)\ndotenv\n",
    );
    world.write(".env", format!("# Ours\nSHOP_TOKEN={SECRET}\n"));
    let left_out = world.run("plain", &[], "true")["left_behind"].clone();
    let line = line_that_grants(text(&left_out[0]), "~/code/shop/.envrc");
    assert_eq!(line, "env = [\"MODE\", \"REGION\", \"SHOP_TOKEN\"]");
    assert_contains(world.checkrein(&["show", "plain"]), line);
    assert!(!world.home.join("ran").exists());
    world.assert_secret_absent(SECRET);

    world.write_config("roles/own.toml", line);
    for name in ["MODE", "REGION", "SHOP_TOKEN"] {
        world.export(name, &name.to_lowercase());
    }
    assert_eq!(world.run("granted", &["--role", "own"], "true")["left_behind"], json!([]));
}

fn the_choice_of_servers_comes_along(world: &World) {
    let project = world.project.to_str().unwrap();
    let state = json!({ "projects": { project: { "disabledMcpServers": ["turned-off"], "history": SECRET } } });
    write_in_home(world, &[(".claude.json", &state.to_string())]);
    world.shell("git worktree add -q ../side; mkdir ../forged; cp ../side/.git ../forged/");
    for (directory, has_entry) in [(".", true), ("src", true), ("../side", true), ("../forged", false)] {
        let show = "python3 -c 'import json, os; print(json.load(open(os.path.expanduser(\"~/.claude.json\")))[\"projects\"][os.getcwd()])'";
        let (log, _) = run_as(world, "claude", &["-C", directory], show);
        assert_eq!((log.contains("turned-off"), log.contains(SECRET)), (has_entry, false), "{directory}: {log}");
    }

    let local = json!({ "disabledMcpjsonServers": ["declined"], "env": { "MODE": SECRET } });
    world.write(".claude/settings.local.json", local.to_string());
    let (log, _) = run_as(world, "claude", &["-C", "../side"], "cat ~/.claude/settings.json");
    assert!(log.contains("declined") && !log.contains(SECRET), "{log}");

    let show = "cat ~/.gemini/*.json | tr -d ' \n'";
    assert!(!run_as(world, "gemini", &[], show).0.contains("allowed"));
    write_in_home(
        world,
        &[
            (".gemini/settings.json", r#"{ "mcp": { "allowed": ["on"] } }"#),
            (".gemini/mcp-server-enablement.json", r#"{ "off": { "enabled": false } }"#),
        ],
    );
    let log = run_as(world, "gemini", &[], show).0.replace('\n', "");
    for part in [r#""allowed":["on","checkrein"]"#, r#""off":{"enabled":false}"#] {
        assert_contains(&log, part);
    }
}

fn settings_are_read_as_editors_save_them(world: &World) {
    let wide = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    world.write(world.home.join(".gemini/settings.json"), wide("{\r\n\"theme\": \"Café\", // Ours\r\n}"));
    world.write(world.home.join(".gemini/GEMINI.md"), wide("Count in dozens."));
    world.write(world.home.join(".gemini/commands/leaky.md"), wide(KEY));
    let (log, left_out) = run_as(world, "gemini", &[], "cd ~/.gemini; grep theme settings.json; head -1 GEMINI.md");
    assert!(log.contains("\"Café\"") && log.contains("Count in dozens."), "{log}");
    assert_contains(left_out, "leaky.md (it holds the key)");

    world.write(world.home.join(".codex/config.toml"), "\u{feff}seen = 2026-01-05T10:00:00Z\r\n");
    world.write(world.home.join(".codex/hooks.json"), b"{\n\"name\": \"Caf\xe9\"}");
    let (log, left_out) = run_as(world, "codex", &[], "grep seen ~/.codex/config.toml");
    assert_contains(log, "seen = 2026-01-05T10:00:00Z");
    assert_contains(left_out, "hooks.json (it cannot be read as settings: line 2 is not UTF-8)");

    write_in_home(
        world,
        &[(".aider.conf.yml", "dark-mode: true\nread: [\n"), (".claude/settings.json", "// Nothing yet")],
    );
    assert_contains(run_as(world, "aider", &[], "true").1, "is not valid YAML");
    assert_eq!(run_as(world, "claude", &[], "cat ~/.claude/settings.json").0.lines().next(), Some("{}"));
}
