//! Tests checkrein's built-in agent against the scripted model.

use crate::support::*;

as_root_and_as_user!(
    it_fixes_the_failing_test_sample_with_either_api,
    it_survives_malformed_calls_and_has_no_shell,
    it_stops_at_its_limits,
    it_speaks_each_api_as_current_models_require,
);

/// Returns a step that calls a tool.
fn call(name: &str, input: Value) -> Step {
    Step::Call(name.into(), input)
}

/// Starts the scripted model, and exports its keys.
fn start_model(world: &World) -> Model {
    for name in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
        world.export(name, KEY);
    }
    Model::start(world, [])
}

fn results(world: &World, id: &str) -> Vec<String> {
    world.events_of(id, "tool-result").iter().map(|event| text(&event["text"]).to_owned()).collect()
}

fn it_fixes_the_failing_test_sample_with_either_api(world: &World) {
    world.load_sample("fix-rounding");
    let model = start_model(world);
    let rule = "model = 'gpt-4o'\nextends = 'keeps-tests'\ncommands.default = 'deny'\ncommands.allow = ['python3']";
    world.write_config("roles/strict.toml", rule);
    for (id, flags, route) in
        [("messages", &[][..], "/v1/messages"), ("chat", &["--role", "strict"], "/v1/chat/completions")]
    {
        let fix = |old: &str| {
            call("write", json!({ "path": "shop/total.py", "replace": old, "content": old.replace("DOWN", "HALF_UP") }))
        };
        let source = world.read("shop/total.py");
        let [first, second] = source.lines().filter(|line| line.contains("ROUND_DOWN")).collect::<Vec<_>>()[..] else {
            panic!()
        };
        let done = call("report", json!({ "ending": "done", "summary": "Rounded" }));
        model.script(
            "",
            [
                call("list", json!({})),
                call("search", json!({ "pattern": "ROUND_\\w+", "path": "shop" })),
                call("read", json!({ "path": "shop/total.py" })),
                call("write", json!({ "path": "README.md", "content": "# shop\n" })),
                done.clone(),
                fix(first),
                fix(second),
                call("git_status", json!({})),
                call("git_diff", json!({})),
                done,
            ],
        );
        world.checkrein(&[&["add", "task.toml", "--id", id, "--agent", "builtin"], flags].concat());
        let run = world.wait(id);
        let results = results(world, id);

        assert_eq!(
            (text(&run["verdict"]), text(&run["summary"]), &run["denials"]),
            ("verified", "Rounded", &json!([])),
            "{run:#}"
        );
        for (index, part) in [
            (0, "shop/total.py\n"),
            (1, "shop/total.py:"),
            (2, &source),
            (4, "FAILED: `unit tests`"),
            (7, "?? README.md"),
            (8, "+++ b/shop/total.py"),
        ] {
            assert_contains(&results[index], part);
        }
        assert_eq!((&*model.turns().last().unwrap().path, &run["usage"]["model_calls"]), (route, &json!(10)));
    }
    world.assert_secret_absent(KEY);
}

fn it_survives_malformed_calls_and_has_no_shell(world: &World) {
    let model = start_model(world);
    world.write_config("roles/own.toml", "budget.repeats = 99\nfiles.protect = ['notes.txt']\n[tools.head]\nargs = { lines = '[0-9]+' }\nrun = 'head -n $ARG_LINES notes.txt'");
    world.shell("ln -s .git/hooks hooks; ln -s ~ home; printf '\\377' > data");
    let bad_calls = [
        (call("read", json!("{\"path\": \"notes")), "the arguments are not JSON"),
        (call("read", json!("[1]")), "not a JSON object"),
        (call("read", json!({ "file": "notes.txt" })), "missing field `path`"),
        (call("read", json!({ "path": 7 })), "expected a string"),
        (
            call("bash", json!({ "command": "touch ran" })),
            "there is no tool \"bash\"; choose from: read, write, list, search, git_status, git_diff, report, tool_head",
        ),
        (call("", json!({})), "there is no tool"),
        (call("read", json!({ "path": "/etc/passwd" })), "is not one of the project's files"),
        (call("write", json!({ "path": "new/../../x", "content": "" })), "is not one of the project's files"),
        (call("write", json!({ "path": ".git/config", "content": "" })), "is not one of the project's files"),
        (
            call("write", json!({ "path": "hooks/post-index-change", "content": "" })),
            "is not one of the project's files",
        ),
        (call("write", json!({ "path": "home/.gitconfig", "content": "" })), "is not one of the project's files"),
        (call("write", json!({ "path": "notes.txt", "content": "" })), "your role may not write notes.txt"),
        (call("write", json!({ "path": "src/app.txt", "replace": "o", "content": "" })), "2 times"),
        (call("read", json!({ "path": "data" })), "is not text"),
        (call("search", json!({ "pattern": "(" })), "unclosed group"),
        (call("tool_head", json!({ "lines": "1; touch ran" })), "where the whole value matches"),
        (call("report", json!({ "ending": "verified" })), "unknown variant"),
        (call("report", json!({ "ending": "blocked" })), "needs a reason"),
        (call("tool_head", json!("\"{\\\"lines\\\": 2}\"")), "one\ntwo"),
    ];
    let end = [
        Step::say("I would write {\"name\": \"write\"}"),
        Step::refuse(500, "Failed to parse the call"),
        Step::refuse(400, "This exceeds the context size"),
    ];
    let end = end.into_iter().chain([call("write", json!({ "path": "deep/made", "content": "1" })), Step::Report]);
    model.script("", bad_calls.iter().map(|(step, _)| step.clone()).chain(end));
    world.checkrein(&[
        "add",
        "--id",
        "work",
        "--agent",
        "builtin",
        "--provider",
        "openai",
        "--role",
        "own",
        "--goal",
        "Make it",
        "--deliver",
        "deep/made",
    ]);
    let run = world.wait("work");

    assert_eq!(
        (text(&run["verdict"]), &run["files"]),
        ("verified", &json!([{ "path": "deep/made", "status": "added" }])),
        "{run:#}"
    );
    let results = results(world, "work");
    assert!(results.len() >= bad_calls.len(), "{results:?}");
    for ((_, part), result) in bad_calls.iter().zip(results) {
        assert_contains(result, part);
    }
    let last = model.turns().pop().unwrap().body.to_string();
    assert!(
        last.contains("You called no tool")
            && last.contains("left out, to save room")
            && !last.contains("{\\\"path\\\": \\\"notes")
    );
}

fn it_stops_at_its_limits(world: &World) {
    let model = start_model(world);
    world.write_config("agents/builtin.toml", "env.CHECKREIN_MOST_TURNS = '5'");
    let run = |id, steps: Vec<Step>| {
        model.script("", steps);
        world.checkrein(&["add", "--id", id, "--agent", "builtin", "--goal", "Make it", "--check", "false"]);
        world.wait(id)
    };
    assert_eq!(
        run("turns", vec![call("list", json!({})); 9])["reason"],
        "it has had its 5 turns, by CHECKREIN_MOST_TURNS"
    );
    assert_eq!(run("talk", vec![])["reason"], "the model called no tool in 3 turns in a row");
    assert_eq!(run("stubborn", vec![Step::Report; 9])["verdict"], "rejected");
    assert_contains(text(&run("refused", vec![Step::refuse(404, "No such model")])["reason"]), "No such model");
    assert_contains(world.expect_failure(3, &["add", "--goal", "Make it"]), "no agent is installed");
}

fn it_speaks_each_api_as_current_models_require(world: &World) {
    let model = start_model(world);
    world.write("long.txt", "A line of text.\n".repeat(20));
    for (id, provider, name, route, sent_back) in [
        ("claude", "anthropic", "claude-opus-5-6", "/v1/messages", "\"signature\""),
        ("gpt", "openai", "gpt-6.1-sol", "/v1/responses", "made-up-reasoning"),
        ("gemini", "gemini", "gemini-3.8-flash", "/v1beta/models/gemini-3.8-flash:generateContent", "thoughtSignature"),
        ("proxied-gemini", "openai", "google/gemini-3.8-flash", "/v1/chat/completions", "thought_signature"),
        ("proxied-claude", "openai", "anthropic/claude-opus-5-6", "/v1/chat/completions", "cache_control"),
    ] {
        let read = call("read", json!({ "path": "long.txt" }));
        let write = call("write", json!({ "path": "made", "content": "1" }));
        let too_long = Step::refuse(400, "The prompt is too long");
        model.script("", [read.clone(), Step::say("Hm"), read, too_long, write, Step::Report]);
        world.checkrein(&[
            "add",
            "--id",
            id,
            "--agent",
            "builtin",
            "--provider",
            provider,
            "--model",
            name,
            "--goal",
            "Make it",
            "--deliver",
            "made",
        ]);
        assert_eq!(world.wait(id)["verdict"], "verified", "{}", world.checkrein(&["events", id]));
        assert_eq!(model.state().violations, [""; 0]);
        let last = model.turns().pop().unwrap();
        assert_eq!(last.path, route);
        for part in [sent_back, "left out, to save room"] {
            assert_contains(last.body.to_string(), part);
        }
    }
    let to_claude = &model.turns()[5].body;
    for cached in [&to_claude["system"][0], &to_claude["messages"].as_array().unwrap().last().unwrap()["content"][0]] {
        assert_eq!(cached["cache_control"], json!({ "type": "ephemeral" }));
    }

    // A company's own name for a model does not show which API it needs.
    model.script("", [Step::refuse(400, "Please use /v1/responses instead."), Step::Report]);
    world.checkrein(&[
        "add",
        "--id",
        "renamed",
        "--agent",
        "builtin",
        "--provider",
        "openai",
        "--model",
        "ours",
        "--goal",
        "Look",
    ]);
    assert_eq!(world.wait("renamed")["summary"], "by MCP");
    assert_eq!(model.turns().pop().unwrap().path, "/v1/responses");
}
