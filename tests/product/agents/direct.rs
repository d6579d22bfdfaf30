//! Tests direct mode with a stand-in for an agent. `tests/agents/direct.rs` uses the real ones.

use crate::support::*;

as_root_and_as_user!(
    add_offers_direct_mode_and_signs_in,
    only_that_agents_own_sandbox_has_the_login,
    a_metered_budget_refuses_direct_mode,
    an_agent_that_loses_the_race_to_refresh_is_resumed,
    a_failed_sign_in_says_why_and_changes_nothing,
    a_login_that_is_revoked_costs_no_attempt,
    the_agent_cannot_finish_while_a_gate_is_open,
    a_cloud_service_gets_its_variables_or_else_its_files,
);

const TOKEN: &str = "made-up-access-token-93";

/// The stand-in asks for a code when it signs in. In a run it executes the goal as a shell script.
const AGENT: &str = r#"#!/bin/sh -e
if [ "$1" = sign-in ]; then
    printf 'Open https://provider.test/%0300d\n\033]52;c;eA==\007Code: ' 7
    read -r code
    [ "$code" = right ] || { curl -s http://elsewhere.test/; exit 1; }
    echo '{ "tokens": { "accessToken": "made-up-access-token-93" } }' > "$LOGIN/auth.json"
else
    [ "$2" = again ] || sh -ec "$CHECKREIN_GOAL"
    checkrein agent report done --summary Done
fi
"#;

const DEFINITION: &str = "program = 'own'\nproviders = ['openai']\nheadless = ['work', '{resume}']\nresume = ['again']\nwith.direct.env.LOGIN = '{login}'\n\
    [direct]\nsign_in = ['sign-in']\nfile = 'auth.json'\nlink = '~/.own/auth.json'\nhosts = ['provider.test']";

fn install(world: &World) {
    world.install_script("own", AGENT);
    world.write_config("agents/own.toml", DEFINITION);
    world.resolve_locally(&["provider.test"]);
}

fn sign_in(world: &World) {
    install(world);
    let printed = world.shell("echo right | $CHECKREIN login own 2>&1");
    assert_contains(&printed, &format!("Open https://provider.test/{:0300}\nCode: ", 7));
    assert_contains(&printed, "Its tasks use direct mode");
}

fn add(world: &World, id: &str, agent: &str, script: &str, flags: &[&str]) {
    world.checkrein(&[&["add", "--id", id, "--agent", agent, "--goal", script], flags].concat());
}

fn add_offers_direct_mode_and_signs_in(world: &World) {
    install(world);
    let add = ["add", "--id", "work", "--agent", "own", "--goal", "touch made"];
    assert_contains(world.expect_failure(3, &add), "run `checkrein login own` to use a subscription");
    let mut terminal = Terminal::checkrein(world, &add);
    assert_ne!(terminal.resize(400, 30).see("from now on?").press("y\r").see("Code: ").press("wrong\r").exit_code(), 0);
    assert_contains(world.expect_failure(3, &add), "has no key");
    let mut terminal = Terminal::checkrein(world, &add);
    terminal.resize(400, 30).see("can then read that login, and checkrein cannot count tokens or cost").press("y\r");
    assert_eq!(terminal.see("Code: ").press("right\r").exit_code(), 0);

    let run = world.wait("work");
    assert_eq!((text(&run["ending"]), &run["usage"]["model_calls"]), ("done", &Value::Null));
    assert_contains(world.checkrein(&["show", "work"]), "direct mode: the agent and its commands can read its login");
    assert_eq!(world.json(&["show", "work"])["direct"], true);
    assert_contains(world.checkrein(&["agents"]), "its own login in direct mode");

    assert_contains(world.checkrein(&["login", "own", "--remove"]), "removed the login of own");
    assert_contains(
        world.expect_failure(3, &["retry", "work"]),
        "own is not signed in for direct mode; run `checkrein login own`",
    );
}

fn only_that_agents_own_sandbox_has_the_login(world: &World) {
    let model = Model::start(world, []);
    model.state().pages.insert("/page".into(), "from the provider".into());
    sign_in(world);
    let fetch = format!("curl -sf http://provider.test:{}/page", model.port);
    let script =
        format!("test -z \"$OPENAI_API_KEY\"; cat ~/.own/auth.json; echo shared > $LOGIN/mark; {fetch} > made");
    let check = format!("grep provider made && ! test -e /run/checkrein/login && ! {fetch}");
    add(world, "work", "own", &script, &["--check", &check]);
    assert_eq!(world.wait("work")["verdict"], "verified", "{}", world.checkrein(&["log", "work"]));
    let log = world.checkrein(&["log", "work"]);
    assert!(log.contains("[masked]") && !log.contains(TOKEN), "{log}");
    assert_contains(
        text(&world.events_of("work", "connection")[0]["rule"]),
        "the provider's host \"provider.test\" (direct mode)",
    );

    add(world, "second", "own", "cp $LOGIN/mark made", &[]);
    assert_eq!(world.wait("second")["ending"], "done");
    assert_eq!(world.run("command", &[], "! test -e /run/checkrein/login")["ending"], "done");
    world.write_config("agents/other.toml", "extends = 'own'");
    assert_contains(world.expect_failure(3, &["add", "--agent", "other", "--goal", "true"]), "checkrein login other");

    // The role's own denials and limits hold for the provider and for the shared directory too.
    world.write_config("roles/closed.toml", "network.deny = ['provider.test']\nlimits.disk = '2MB'");
    add(world, "denied", "own", &fetch, &["--role", "closed"]);
    assert_contains(text(&world.wait("denied")["denials"][0]["rule"]), "network.deny");
    add(world, "hog", "own", "head -c 3000000 /dev/urandom > $LOGIN/big", &["--role", "closed"]);
    assert_contains(text(&world.wait("hog")["reason"]), "limits.disk");
}

fn a_metered_budget_refuses_direct_mode(world: &World) {
    sign_in(world);
    for (key, limit) in [("cost", "2"), ("tokens", "'1M'"), ("model_calls", "9")] {
        world.write_config("roles/thrifty.toml", &format!("budget.{key} = {limit}"));
        let printed = world.expect_failure(2, &["add", "--agent", "own", "--role", "thrifty", "--goal", "true"]);
        assert_contains(printed, &format!("budget.{key} cannot be kept in direct mode"));
    }
    assert_eq!(world.json(&["list"]), json!([]));
}

fn an_agent_that_loses_the_race_to_refresh_is_resumed(world: &World) {
    sign_in(world);
    add(world, "crashes", "own", "exit 1", &[]);
    assert_eq!(world.wait("crashes")["ending"], "crashed");
    add(world, "loses", "own", "touch made; echo >> $LOGIN/auth.json; exit 1", &[]);
    let run = world.wait("loses");
    assert_eq!((text(&run["id"]), text(&run["ending"])), ("loses.1", "done"));
    assert_contains(text(&run["notes"][1]), "and was resumed");
}

fn a_login_that_is_revoked_costs_no_attempt(world: &World) {
    sign_in(world);
    let blank = r#"echo '{ "tokens": { "accessToken": "" } }' > "$LOGIN/auth.json"; exit 1"#;
    add(world, "work", "own", blank, &["--attempts", "3"]);
    let run = world.wait("work");
    assert_eq!((text(&run["id"]), text(&run["ending"])), ("work.1", "blocked"));
    assert_contains(text(&run["reason"]), "run `checkrein login own`");
    assert_contains(world.expect_failure(3, &["add", "--agent", "own", "--goal", "true"]), "has been signed out");
}

fn a_failed_sign_in_says_why_and_changes_nothing(world: &World) {
    install(world);
    let printed = world.shell("! echo wrong | $CHECKREIN login own 2>&1");
    assert_contains(&printed, "own did not sign in: it ended with");
    assert_contains(&printed, "if it needs elsewhere.test:80, add that to direct.hosts");
    assert!(!world.read(world.root.join("checkrein/config/config.toml")).contains("login"));
    assert_contains(world.expect_failure(2, &["login", "builtin"]), "cannot sign in for direct mode");
    assert_contains(world.expect_failure(2, &["login", "../..", "--remove"]), "../..");
}

fn the_agent_cannot_finish_while_a_gate_is_open(world: &World) {
    sign_in(world);
    world.write_config("roles/asking.toml", "commands.ask = ['tally']");
    world.install_script("tally", "#!/bin/sh\n");
    // The agent does not wait for its command, and is about to stop.
    add(
        world,
        "work",
        "own",
        "tally & checkrein agent ask Ready; echo stopping; checkrein agent stop-hook </dev/null; touch made",
        &["--role", "asking"],
    );
    let gate = |kind: &str| {
        eventually(|| {
            let gates = world.json(&["gates"]);
            gates
                .as_array()
                .unwrap()
                .iter()
                .find(|gate| gate["kind"] == kind)
                .map(|gate| gate["id"].to_string())
                .ok_or(gates.to_string())
        })
    };
    let command = gate("command");
    world.checkrein(&["answer", &gate("question"), "Yes"]);
    eventually(|| ensure(world.checkrein(&["events", "work"]).contains("checkrein agent stop-hook"), "the stop hook"));
    world.expect_failure(4, &["wait", "work", "--timeout", "1s"]);
    world.checkrein(&["approve", &command]);
    assert_eq!(world.wait("work")["ending"], "done");
}

fn a_cloud_service_gets_its_variables_or_else_its_files(world: &World) {
    world.install_script("claude", AGENT);
    world.write_config("config.toml", "[providers.anthropic]\nlogin = 'agent'");
    world.write(
        world.home.join(".claude/settings.json"),
        r#"{ "env": { "CLAUDE_CODE_USE_BEDROCK": 1, "AWS_REGION": "eu-west-1" } }"#,
    );
    world.write(world.home.join(".aws/credentials"), "canary");
    let has_settings = "test $CLAUDE_CODE_USE_BEDROCK-$AWS_REGION-$ANTHROPIC_BASE_URL = true-eu-west-1-; touch made";
    let check = ["--check", "! test -e ~/.aws/credentials && test -z \"$AWS_SECRET_ACCESS_KEY\""];
    add(world, "files", "claude", &format!("{has_settings}; grep canary ~/.aws/credentials"), &check);
    let run = world.wait("files");
    assert_eq!(run["verdict"], "verified");
    assert_contains(text(&run["notes"][0]), "/.aws/credentials, and checkrein cannot count");

    world.export("AWS_SECRET_ACCESS_KEY", TOKEN);
    add(
        world,
        "variables",
        "claude",
        &format!("{has_settings}; test ! -e ~/.aws; printenv AWS_SECRET_ACCESS_KEY"),
        &check,
    );
    let run = world.wait("variables");
    assert_eq!(run["verdict"], "verified");
    assert_contains(text(&run["notes"][0]), "can read AWS_SECRET_ACCESS_KEY, and");
    world.assert_secret_absent(TOKEN);
}
