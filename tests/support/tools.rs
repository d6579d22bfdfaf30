//! Putting the tools that `.ci/run` has gathered under a made-up developer's HOME.

use super::World;

/// Copies `name` from the gathered tools to `to` below HOME.
pub fn install(world: &World, name: &str, to: &str) {
    let gathered = std::env::var("CHECKREIN_TEST_TOOLS").expect("this suite needs the tools that .ci/run gathers");
    world.shell(&format!(
        "mkdir -p \"$(dirname ~/{to})\" ~/bin; cp -R --preserve=mode,timestamps '{gathered}/{name}' ~/{to}"
    ));
}

/// As nvm would, with npm and pnpm installed globally. Gives the start of a line that has them on its PATH.
pub fn node(world: &World) -> &'static str {
    install(world, "node", ".nvm/versions/node/current");
    "PATH=~/.nvm/versions/node/current/bin:$PATH"
}
