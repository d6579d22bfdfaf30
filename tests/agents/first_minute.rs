//! Tests that two commands lead from a fresh clone to a verified change, with the real Claude Code and package
//! managers.

use crate::installed::Agent;
use crate::support::registry::Registry;
use crate::support::tools::install;
use crate::support::*;

as_root_and_as_user!(in_a_cargo_project, in_a_pnpm_monorepo, in_a_uv_project);

/// Runs `lock` to make the lockfile, clones the project with empty caches, and has the agent run `work`. Returns the
/// changed paths.
fn clone_and_work(world: &World, agent: &Agent, registry: &Registry, lock: &str, work: &str) -> Vec<String> {
    world.shell(&format!(
        "{} {lock}; git add -A; git commit -qm Shop; cd ..; mv shop upstream; git clone -q upstream shop
        rm -rf ~/.cargo/registry ~/.cache ~/.local/share/pnpm",
        registry.proxy_prefix
    ));
    agent.model.script("", [Step::shell(work), Step::Report, Step::say("That is all.")]);

    let printed = world.checkrein(&["init", "--yes"]);
    assert_contains(&printed, &format!("Allow {}", registry.host));
    let run = agent.verified(world, world.checkrein(&["add", "--goal", "Use the package right"]).trim());
    assert_eq!(run["checks"].as_array().unwrap().len(), 1);
    run["files"].as_array().unwrap().iter().map(|file| text(&file["path"]).to_owned()).collect()
}

/// Starts the registry, installs the agent, and puts `directory` below HOME on the PATH.
fn tools(world: &World, directory: &str) -> (Agent, Registry) {
    let registry = Registry::start(world);
    let agent = Agent::install(world, "claude");
    world.append_config("[network.resolve]\n\"registry.test\" = \"127.0.0.1\"");
    world.export("PATH", &format!("{0}/{directory}:{0}/bin:/usr/bin:/bin", world.home.display()));
    (agent, registry)
}

fn in_a_cargo_project(world: &World) {
    let (agent, registry) = tools(world, ".rustup/toolchains/stable/bin");
    install(world, "rust", ".rustup/toolchains/stable");
    let config = format!(
        "[source.crates-io]\nreplace-with = 'own'\n[registries.own]\nindex = 'sparse+http://{}/cargo/'",
        registry.host
    );
    world.write("../../.cargo/config.toml", config);
    world.write(".gitignore", "/target\n");
    world.write("Cargo.toml", "[package]\nname = 'shop'\nversion = '0.1.0'\nedition = '2021'\n[lib]\ndoctest = false\n[dependencies]\nleft = '1'\n");
    world.write("src/lib.rs", "#[test]\nfn both() { assert_ne!(left::NAME, right::NAME); }\n");

    let work = "echo \"right = '1'\" >> Cargo.toml; cargo test";
    assert_eq!(
        clone_and_work(world, &agent, &registry, "cargo generate-lockfile -q", work),
        ["Cargo.lock", "Cargo.toml"]
    );
}

fn in_a_pnpm_monorepo(world: &World) {
    let (agent, registry) = tools(world, ".nvm/versions/node/current/bin");
    install(world, "node", ".nvm/versions/node/current");
    world.write("../../.npmrc", format!("registry=http://{}/npm/\nupdate-notifier=false\n", registry.host));
    world.write(".gitignore", "node_modules\n");
    world.write("package.json", r#"{ "private": true }"#);
    world.write("pnpm-workspace.yaml", "packages: ['packages/*']\n");
    world.write(
        "packages/core/package.json",
        r#"{ "name": "core", "version": "1.0.0", "dependencies": { "left": "1" } }"#,
    );
    world.write("packages/core/index.js", "module.exports = require('left')");
    world.write(
        "packages/app/package.json",
        r#"{ "name": "app", "dependencies": { "core": "workspace:*" }, "scripts": { "test": "node test.js" } }"#,
    );
    world.write("packages/app/test.js", "require('assert').equal(require('core') + require('right'), 'leftright')");

    let changed =
        clone_and_work(world, &agent, &registry, "pnpm install --silent", "pnpm --filter app add right; pnpm -r test");
    assert_eq!(changed, ["packages/app/package.json", "pnpm-lock.yaml"]);
}

fn in_a_uv_project(world: &World) {
    let (agent, registry) = tools(world, ".local/bin");
    install(world, "uv", ".local/bin/uv");
    registry.add_pytest(world);
    let project = "[project]\nname = 'shop'\nversion = '1'\nrequires-python = '>=3.11'\ndependencies = []\n[dependency-groups]\ndev = ['pytest']\n\
        [tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n";
    world.write(
        "pyproject.toml",
        format!("{project}[[tool.uv.index]]\nurl = 'http://{}/simple/'\ndefault = true\n", registry.host),
    );
    world.write("test_shop.py", "import right\n\ndef test_it():\n    assert right.NAME == 'right'\n");

    let changed =
        clone_and_work(world, &agent, &registry, "uv lock -q --no-managed-python", "uv add right; uv run pytest");
    assert_eq!(changed, ["pyproject.toml", "uv.lock"]);
}
