//! Tests `checkrein init` with stand-ins for the toolchains. `tests/tools/toolchains/` uses the real ones.

use crate::support::*;

as_root_and_as_user!(
    each_toolchain_is_known_by_its_files,
    a_package_whose_tool_is_missing_gets_no_check,
    an_installed_tool_and_an_existing_environment_are_preferred,
    the_yes_flag_takes_the_safe_choices_and_every_task_inherits_them,
    each_offer_is_asked_with_its_consequences,
    nothing_is_overwritten_or_trusted_unseen,
    a_look_up_that_times_out_and_a_broken_manifest_are_reported,
    a_users_toolchain_is_detected_and_a_built_in_one_is_overridden,
    the_packages_of_a_monorepo_are_found,
    a_private_mirror_is_offered_with_its_address,
);

/// Puts programs that do nothing on the PATH, so that `init` asks no real package manager for its registries.
fn install_stand_ins(world: &World, programs: &str) {
    world.shell(&format!("mkdir -p ~/bin; for name in {programs}; do ln -s /bin/true ~/bin/$name; done"));
}

/// Runs `init` without a trial in a new project that has `files`. Returns the setup and the first check.
fn detected(world: &World, name: &str, files: &[(&str, &str)]) -> (String, String) {
    for (file, text) in files {
        world.write(format!("../{name}/{file}"), text);
    }
    world.checkrein(&["-C", &format!("../{name}"), "init", "--yes", "--no-try"]);
    let written =
        json!(toml::from_str::<toml::Value>(&world.read(format!("../{name}/.checkrein/project.toml"))).unwrap());
    (text(&written["setup"]).into(), text(&written["check"][0]["run"]).into())
}

fn each_toolchain_is_known_by_its_files(world: &World) {
    install_stand_ins(
        world,
        "npm pnpm yarn bun deno python3 uv poetry pipenv conda go mvn gradle bundle ruby dotnet cmake make pre-commit",
    );
    let tested = "\u{feff}{\"scripts\": {\"test\": \"node test.js\"}}";
    let with_extra = "[project.optional-dependencies]\r\ndocs = []\r\ntests = ['pytest']\r\n";
    for (name, files, setup, check) in [
        ("cargo", &[("Cargo.toml", "[workspace]")][..], "", "cargo test --workspace"),
        ("npm", &[("package.json", tested), ("package-lock.json", "{}")], "npm ci", "npm test"),
        (
            "pnpm",
            &[("package.json", "{}"), ("pnpm-workspace.yaml", ""), ("pnpm-lock.yaml", "")],
            "CI=1 pnpm install",
            "CI=1 pnpm -r test",
        ),
        (
            "watcher",
            &[("package.json", r#"{"scripts": {"test": "vitest"}}"#)],
            "npm install --no-package-lock",
            "CI=1 npm test",
        ),
        ("yarn", &[("package.json", tested), ("yarn.lock", "")], "yarn install --frozen-lockfile", "yarn test"),
        ("bun", &[("package.json", "{}"), ("bun.lock", "")], "bun install --frozen-lockfile", "bun test"),
        ("deno", &[("deno.jsonc", "{ // Tasks\n\"tasks\": {\"test\": \"deno test\"}}")], "", "deno task test"),
        (
            "uv",
            &[("pyproject.toml", with_extra), ("uv.lock", "")],
            "uv sync --locked --extra tests",
            "uv run python -m pytest",
        ),
        (
            "poetry",
            &[("pyproject.toml", "[tool.poetry.group.test.dependencies]\npytest = '*'")],
            "poetry install --no-interaction --with test",
            "poetry run python -m pytest",
        ),
        ("pipenv", &[("Pipfile", ""), ("Pipfile.lock", "")], "pipenv sync --dev", "pipenv run python -m unittest"),
        (
            "conda",
            &[("environment.yml", "name: a; b\ndependencies: [pytest]")],
            "conda run -n 'a; b' sh -c '[ environment.yml -ot \"$CONDA_PREFIX\"/conda-meta/history ]' 2>/dev/null \
             || conda env update -q -f environment.yml || conda run -n 'a; b' true",
            "conda run -n 'a; b' python -m pytest",
        ),
        (
            "pip",
            &[("requirements.txt", "left")],
            "python3 -m venv .venv && .venv/bin/pip install -q -r requirements.txt",
            "PATH=$PWD/.venv/bin:$PATH .venv/bin/python -m unittest",
        ),
        (
            "extras",
            &[("pyproject.toml", with_extra)],
            "python3 -m venv .venv && .venv/bin/pip install -q -e '.[tests]' pytest",
            "PATH=$PWD/.venv/bin:$PATH .venv/bin/python -m pytest",
        ),
        ("go", &[("go.mod", "module shop")], "go mod download", "go test ./..."),
        ("maven", &[("pom.xml", ""), ("mvnw", "")], "", "mvn -B test"),
        ("gradle", &[("build.gradle.kts", "")], "", "gradle cleanTest test --no-build-cache"),
        ("bundler", &[("Gemfile", ""), (".rspec", "")], "bundle check || bundle install", "bundle exec rspec"),
        ("rspec", &[("Gemfile", ""), ("spec/a_spec.rb", "")], "bundle check || bundle install", "bundle exec rspec"),
        ("ruby", &[("shop.gemspec", ""), ("Rakefile", "Rake::TestTask.new")], "", "rake test"),
        ("dotnet", &[("My Shop.sln", "")], "dotnet restore 'My Shop.sln'", "dotnet test --no-restore 'My Shop.sln'"),
        ("make", &[("Makefile", "all:\r\ncheck: all\r\n"), (".pre-commit-config.yaml", "")], "", "make check"),
        ("hooks", &[(".pre-commit-config.yaml", "")], "", "pre-commit run --all-files"),
        ("none", &[("package.json", "{}")], "npm install --no-package-lock", ""),
    ] {
        assert_eq!(detected(world, name, files), (setup.into(), check.into()), "{name}");
    }
}

fn a_package_whose_tool_is_missing_gets_no_check(world: &World) {
    install_stand_ins(world, "go");
    world.write_config("toolchains/dotnet.toml", "program = 'dotnet-that-is-not-installed'");
    let files = [("api/go.mod", "module shop"), ("admin/Shop.sln", "")];
    assert_eq!(detected(world, "mixed", &files).1, "cd api && go test ./...");
}

fn an_installed_tool_and_an_existing_environment_are_preferred(world: &World) {
    install_stand_ins(world, "python3");
    world.write_config("toolchains/uv.toml", "program = 'uv-that-is-not-installed'");
    let files = [
        ("pyproject.toml", "[project]"),
        ("uv.lock", ""),
        ("env/pyvenv.cfg", ""),
        ("env/bin/python", ""),
        ("env/bin/pytest", ""),
    ];
    let (setup, check) = detected(world, "existing", &files);
    assert_contains(&setup, "|| env/bin/python -m pip install -q -e .");
    assert_eq!(check, "PATH=$PWD/env/bin:$PATH env/bin/python -m pytest");
}

fn node_project(world: &World) {
    world.install_script("npm", "#!/bin/sh\ncase $1 in config) test -e package.json || echo https://own.example/npm/;; ci) mkdir -p build;; test) test -d build;; esac");
    world.resolve_locally(&["own.example", "files.example"]);
    world.write("package.json", r#"{ "scripts": { "test": "node test.js" } }"#);
    world.write("package-lock.json", "\"resolved\": \"https://files.example/a.tgz\"\n\"resolved\": \"http://127.0.0.1:2375/b.tgz\"\n\"url\": \"https://donate.example\"");
    world.write(".npmrc", "//files.example/:_authToken=${CLOUD_ACCOUNT}");
    world.write(
        world.home.join(".npmrc"),
        "@own:registry=http://localhost:4873/\n//localhost:4873/:_authToken=canary\n",
    );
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
    for part in
        ["check   npm test", "agent   claude", "Show .env to tasks?\n  No: ", "✓ npm ci: passed", "✓ npm test: passed"]
    {
        assert_contains(&printed, part);
    }

    let role = world.json(&["roles", "careful"]);
    assert_eq!(role["network"]["allow"], json!(["docs.example", "files.example:443", "own.example:443"]));
    assert_eq!(role["network"]["ports"], json!([4873]));
    assert_eq!([&role["files"]["host"], &role["files"]["show"], &role["env"]], [&json!([]); 3]);
    let agent = "set -e; test -d build; test ! -e .env; test ! -e ~/.yarnrc.yml; cat ~/.npmrc; touch made";
    let run = world.run("work", &[], agent);
    assert_eq!((text(&run["verdict"]), text(&run["checks"][0]["name"])), ("verified", "npm test"));
    assert_eq!(world.checkrein(&["log", "work"]), "@own:registry=http://localhost:4873/\n");
}

fn each_offer_is_asked_with_its_consequences(world: &World) {
    node_project(world);
    let mut terminal = Terminal::checkrein(world, &["init"]);
    terminal
        .see("Yes: an agent can read the secrets in it")
        .see("No: tests and servers that need it fail")
        .press("\x04");
    assert_eq!((terminal.exit_code(), world.project.join(".checkrein").exists()), (1, false));

    let mut terminal = Terminal::checkrein(world, &["init", "--no-try"]);
    terminal
        .see("[y/N]")
        .press("sure\r")
        .see("is neither y nor n")
        .press("y\r")
        .see("Pass all of ~/.npmrc in")
        .press("y\ry\r\r\r\rn\r");
    assert_eq!(terminal.see("Wrote .checkrein/project.toml").exit_code(), 0);
    assert_eq!(
        world.run_in_sandbox("work", "cat .env; grep -c canary ~/.npmrc; echo ${#CLOUD_ACCOUNT}"),
        "made-up-secret\n1\n7\n"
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

fn a_look_up_that_times_out_and_a_broken_manifest_are_reported(world: &World) {
    world.install_script("npm", &format!("#!/bin/sh\nexec sleep {}", world.marker()));
    world.write("package.json", "{\n\"scripts\": oops }");
    let output = world.try_checkrein(&["init", "--yes", "--no-try"]);
    assert_eq!(output.code, 0);
    assert_contains(&output.stderr, "asking npm for its registries timed out after 10s");
    assert_contains(&output.stderr, "package.json cannot be parsed: line 2 is not valid JSON");
    assert_eq!(processes_with(&world.marker()), []);
}

fn a_users_toolchain_is_detected_and_a_built_in_one_is_overridden(world: &World) {
    world.write_config(
        "toolchains/zig.toml",
        "detect = [{ file = ['*.zig'] }]\ntest = [{ when = { file = ['*.zig'] }, use = 'cat {file} $ZIG_CACHE/warm' }]\n\
         caches = ['$ZIG_CACHE']",
    );
    world.write_config("toolchains/cargo.toml", "test = [{ use = 'echo overridden' }]");
    install_stand_ins(world, "cargo");
    world.write(world.root.join("zig/warm"), "");
    world.export("ZIG_CACHE", world.root.join("zig").to_str().unwrap());
    world.write("$(touch hit).zig", "");
    world.write("Cargo.toml", "");
    let printed = world.checkrein(&["init", "--yes"]);
    assert_contains(&printed, "✓ cat '$(touch hit).zig' $ZIG_CACHE/warm: passed");
    assert_contains(&printed, "✓ echo overridden: passed");

    world.write_config("toolchains/zig.toml", "\ndetect = [{ file = ['a'], contains = '(' }]");
    let error = world.expect_failure(2, &["add", "--", "true"]);
    assert_contains(&error, "is not a regular expression");
    assert_contains(&error, "zig.toml:2");
}

fn the_packages_of_a_monorepo_are_found(world: &World) {
    for package in ["services/api", "web", "examples/demo"] {
        world.write(format!("{package}/Makefile"), "test:\n");
    }
    world.install_script("make", "#!/bin/sh\ntest -e Makefile");
    let printed = world.checkrein(&["init", "--yes"]);
    assert_contains(&printed, "✓ cd services/api && make test: passed");
    assert_contains(&printed, "✓ cd web && make test: passed");
    assert!(!printed.contains("examples"), "{printed}");
    assert_eq!(world.run("work", &["--dir", "services/api"], "touch made")["verdict"], "verified");

    assert_contains(world.shell("rm -r .checkrein; cd web; $CHECKREIN init --yes"), "✓ make test: passed");
    assert_contains(world.read(".checkrein/project.toml"), "dir = \"web\"");
}

fn a_private_mirror_is_offered_with_its_address(world: &World) {
    world.install_script("npm", "#!/bin/sh\necho https://own.test/");
    world.write("package.json", "{}");
    world.write(
        "package-lock.json",
        "\"resolved\": \"https://other.test/a.tgz\"\n\"resolved\": \"https://link.test/a.tgz\"",
    );
    // Nothing connects to these addresses, because there is no trial.
    world.write("../hosts", "10.1.2.3 own.test\n10.1.2.4 other.test\n169.254.0.9 link.test\n");
    let printed = world.shell_after_mounting("mount --bind ../hosts /etc/hosts", "$CHECKREIN init --yes --no-try 2>&1");
    assert_contains(&printed, "Allow other.test:443, at the private address 10.1.2.4, which the project's");
    assert_contains(&printed, "link.test:443 is at the link-local or reserved address 169.254.0.9");
    assert_eq!(world.json(&["roles", "coder"])["network"]["allow"], json!(["own.test:443", "10.1.2.3:443"]));
}
