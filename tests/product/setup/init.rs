//! Tests `checkrein init` with stand-ins for the toolchains. `tests/agents/first_minute.rs` uses the real ones.

use crate::support::*;

as_root_and_as_user!(
    each_toolchain_is_known_by_its_files,
    the_yes_flag_takes_the_safe_choices_and_every_task_inherits_them,
    each_offer_is_asked_with_its_consequences,
    nothing_is_overwritten_or_trusted_unseen,
);

fn each_toolchain_is_known_by_its_files(world: &World) {
    let tested = "\u{feff}{\"scripts\": {\"test\": \"node test.js\"}}";
    for (name, files, setup, check) in [
        ("cargo", &[("Cargo.toml", "[workspace]")][..], "", "cargo test --workspace"),
        ("npm", &[("package.json", tested), ("package-lock.json", "{}")], "npm ci", "npm test"),
        (
            "pnpm",
            &[("package.json", "{}"), ("pnpm-workspace.yaml", ""), ("pnpm-lock.yaml", "")],
            "CI=1 pnpm install",
            "pnpm -r test",
        ),
        ("yarn", &[("package.json", tested), ("yarn.lock", "")], "yarn install --frozen-lockfile", "yarn test"),
        (
            "uv",
            &[("pyproject.toml", "dev = ['pytest']"), ("uv.lock", "")],
            "uv sync --locked",
            "uv run python -m pytest",
        ),
        (
            "pip",
            &[("requirements.txt", "left")],
            "python3 -m venv .venv && .venv/bin/pip install -q -r requirements.txt",
            ".venv/bin/python -m unittest",
        ),
        ("go", &[("go.mod", "module shop")], "go mod download", "go test ./..."),
        ("make", &[("Makefile", "all:\r\ncheck: all\r\n")], "", "make check"),
        ("none", &[("package.json", "not JSON")], "npm install --no-package-lock", ""),
    ] {
        for (file, text) in files {
            world.write(format!("../{name}/{file}"), text);
        }
        world.checkrein(&["-C", &format!("../{name}"), "init", "--yes"]);
        let written: toml::Value = toml::from_str(&world.read(format!("../{name}/.checkrein/project.toml"))).unwrap();
        let written = json!(written);
        assert_eq!((text(&written["setup"]), text(&written["check"][0]["run"])), (setup, check));
    }
}

fn node_project(world: &World) {
    world.install_script("npm", "#!/bin/sh\ncase $1 in config) test -e package.json || echo https://own.example/npm/;; ci) mkdir -p build;; test) test -d build;; esac");
    world.write("package.json", r#"{ "scripts": { "test": "node test.js" } }"#);
    world.write("package-lock.json", "\"resolved\": \"https://files.example/a.tgz\"\n\"resolved\": \"http://127.0.0.1:2375/b.tgz\"\n\"url\": \"https://donate.example\"");
    world.write(".npmrc", "//files.example/:_authToken=${CLOUD_ACCOUNT}");
    world.write(world.home.join(".npmrc"), "@own:registry=http://localhost:4873/\n");
    world.write(world.home.join(".yarnrc.yml"), "npmAuthToken: made-up\n");
    world.write(".env", "made-up-secret\n");
    world.export("CLOUD_ACCOUNT", "made-up");
}

fn the_yes_flag_takes_the_safe_choices_and_every_task_inherits_them(world: &World) {
    node_project(world);
    world.install_script("claude", "#!/bin/sh\n");
    world.write_config("roles/coder.toml", "network.allow = ['docs.example']");
    assert_contains(world.expect_failure(2, &["init"]), "--yes takes the safe choices");
    let printed = world.checkrein(&["init", "--yes"]);
    for part in ["check   npm test", "agent   claude", "Show .env to tasks?\n  No: "] {
        assert_contains(&printed, part);
    }

    let role = world.json(&["roles", "careful"]);
    assert_eq!(
        [
            &role["network"]["allow"],
            &role["network"]["ports"],
            &role["files"]["host"],
            &role["files"]["show"],
            &role["env"]
        ],
        [
            &json!(["docs.example", "files.example:443", "own.example:443"]),
            &json!([4873]),
            &json!(["~/.npmrc"]),
            &json!([]),
            &json!([])
        ]
    );
    let run = world.run(
        "work",
        &[],
        "set -e; test -d build; test ! -e .env; test ! -e ~/.yarnrc.yml; grep -q own ~/.npmrc; touch made",
    );
    assert_eq!((text(&run["verdict"]), text(&run["checks"][0]["name"])), ("verified", "npm test"));
}

fn each_offer_is_asked_with_its_consequences(world: &World) {
    node_project(world);
    let mut terminal = Terminal::checkrein(world, &["init"]);
    terminal
        .see("Yes: an agent can read the secrets in it")
        .see("No: tests and servers that need it fail")
        .press("\x04");
    assert_eq!((terminal.exit_code(), world.project.join(".checkrein").exists()), (1, false));

    let mut terminal = Terminal::checkrein(world, &["init"]);
    terminal
        .see("[y/N]")
        .press("sure\r")
        .see("is neither y nor n")
        .press("y\r")
        .see("Pass ~/.npmrc in")
        .press("n\r\ry\r\r\r\rn\r");
    assert_eq!(terminal.see("Wrote .checkrein/project.toml").exit_code(), 0);
    assert_eq!(
        world.run_in_sandbox("work", "cat .env; ls -A ~ | grep rc || echo ${#CLOUD_ACCOUNT}"),
        "made-up-secret\n7\n"
    );
    assert_eq!(world.json(&["roles", "coder"])["network"]["allow"], json!(["files.example:443"]));
}

fn nothing_is_overwritten_or_trusted_unseen(world: &World) {
    world.write(".checkrein/roles/careful.toml", "host.prepare = 'touch ~/ran'");
    assert_contains(world.expect_failure(1, &["init", "--yes"]), "you have not trusted them");
    world.shell("rm -r .checkrein; mkdir ../elsewhere; ln -s ../elsewhere .checkrein");
    assert_contains(world.expect_failure(1, &["init", "--yes"]), "is a link");
    world.shell("rm .checkrein");

    assert_contains(world.checkrein(&["init"]), "none found, so nothing is verified");
    assert_contains(world.expect_failure(1, &["init", "--yes"]), "has .checkrein/project.toml already");
    world.shell("rm -r .checkrein; $CHECKREIN init");
    assert_contains(
        world.expect_failure(2, &["-C", world.home.to_str().unwrap(), "init", "--yes"]),
        "cannot be a project",
    );
}
