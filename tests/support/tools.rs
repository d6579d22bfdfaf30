//! Installs the tools that `.ci/gather-tools` has collected into a test's HOME.

use super::World;

/// Returns the path of the collected tool `name`, for a test that uses it in place.
pub fn gathered(name: &str) -> String {
    let directory = std::env::var("CHECKREIN_TEST_TOOLS").expect("this suite needs the tools that .ci/run gathers");
    format!("{directory}/{name}")
}

/// Copies the collected tool `name` to the path `destination` below HOME.
pub fn install(world: &World, name: &str, destination: &str) {
    let source = gathered(name);
    world.shell(&format!(
        "mkdir -p \"$(dirname ~/{destination})\" ~/bin; cp -R --preserve=mode,timestamps '{source}' ~/{destination}"
    ));
}

/// Installs Node, npm and pnpm where nvm would. Returns a shell prefix that puts them on a command's PATH.
pub fn node(world: &World) -> &'static str {
    install(world, "node", ".nvm/versions/node/current");
    "PATH=~/.nvm/versions/node/current/bin:$PATH"
}
