//! npm, pnpm, Yarn, Bun and Deno.

use super::{assert_cold_task_is_verified, assert_task_is_verified, init, use_tools};
use crate::support::registry::Registry;
use crate::support::*;

as_user!(npm, npm_with_a_package_beside_the_project, pnpm, yarn, yarn_4, bun, deno);

/// Writes a project whose test needs `left`, and a `~/.npmrc` that has a token.
fn write_project(world: &World, tools: &[&str]) -> Registry {
    let registry = Registry::start_on_loopback(world);
    use_tools(world, tools);
    world.write(
        world.home.join(".npmrc"),
        format!(
            "registry=http://{0}/npm/\n//{0}/:_authToken=canary\naudit=false\nupdate-notifier=false\n",
            registry.host
        ),
    );
    world.write(".gitignore", "node_modules\n");
    world.write("package.json", r#"{ "name": "shop", "scripts": { "test": "node --test" } }"#);
    world
        .write("shop.test.js", "require('node:test')('left', () => require('assert').equal(require('left'), 'left'));");
    registry
}

fn npm(world: &World) {
    let registry = write_project(world, &["node/bin"]);
    world.shell("npm install left; npm test");
    assert_contains(init(world, "npm test"), ", 1 test\n");
    assert_cold_task_is_verified(world, &registry, "node_modules ~/.npm", "left.tgz");
}

fn npm_with_a_package_beside_the_project(world: &World) {
    write_project(world, &["node/bin"]);
    world.write("../left/package.json", r#"{ "name": "left", "version": "1.0.0" }"#);
    world.write("../left/index.js", "module.exports = 'left';");
    world.shell("npm install ../left; npm test");
    init(world, "npm test");
    assert_task_is_verified(world);
}

fn pnpm(world: &World) {
    let registry = write_project(world, &["node/bin"]);
    world.shell("pnpm add left; pnpm test");
    init(world, "pnpm test");
    assert_cold_task_is_verified(world, &registry, "node_modules ~/.local/share/pnpm", "left.tgz");
}

fn yarn(world: &World) {
    let registry = write_project(world, &["node/bin"]);
    world.write(world.home.join(".yarnrc"), format!("registry \"http://{}/npm/\"\n", registry.host));
    world.shell("export YARN_DISABLE_SELF_UPDATE_CHECK=true; yarn add left; yarn test");
    init(world, "yarn test");
    assert_cold_task_is_verified(world, &registry, "node_modules ~/.cache/yarn", "left.tgz");
}

fn yarn_4(world: &World) {
    let registry = write_project(world, &["yarn4/bin", "node/bin"]);
    world.write(
        world.home.join(".yarnrc.yml"),
        format!(
            "npmRegistryServer: http://{}/npm\nunsafeHttpWhitelist: [127.0.0.1]\nnpmMinimalAgeGate: 0\n",
            registry.host
        ),
    );
    world.write(".yarnrc.yml", "nodeLinker: node-modules\n");
    world.write(".gitignore", "node_modules\n.yarn\n");
    world.shell("export YARN_ENABLE_TELEMETRY=0; yarn add left; yarn test");
    init(world, "yarn test");
    assert_cold_task_is_verified(world, &registry, "node_modules .yarn ~/.yarn", "left.tgz");
}

fn bun(world: &World) {
    let registry = write_project(world, &["bun/bin", "node/bin"]);
    world.write("package.json", r#"{ "name": "shop" }"#);
    world.write("shop.test.js", "test('left', () => expect(require('left')).toBe('left'));");
    world.shell("bun add left; bun test");
    init(world, "bun test");
    assert_cold_task_is_verified(world, &registry, "node_modules ~/.bun", "left.tgz");
}

fn deno(world: &World) {
    let registry = write_project(world, &["deno/bin"]);
    world.export("DENO_NO_UPDATE_CHECK", "1");
    world.write("deno.json", r#"{ "imports": { "left": "npm:left@1" } }"#);
    world.write(
        "shop.test.js",
        "import left from 'left';\nDeno.test('left', () => { if (left !== 'left') throw left; });",
    );
    world.shell("rm package.json; deno install; deno test --allow-all");
    init(world, "deno test");
    assert_cold_task_is_verified(world, &registry, "~/.cache/deno", "left.tgz");
}
