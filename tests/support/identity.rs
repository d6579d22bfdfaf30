//! Runs a test as root or as an ordinary user, whichever of the two started the suite.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use super::World;

/// Passes the binary's path to a test that was started again as the other user.
const PROGRAM_VARIABLE: &str = "CHECKREIN_TEST_PROGRAM";

/// The uid and gid of the ordinary user. They have no entry in /etc/passwd.
const UNUSED_ID: u32 = 61_234;

/// The kind of user that a test runs as.
#[derive(Clone, Copy, PartialEq)]
pub enum Identity {
    Root,
    User,
}

/// Runs `test` as `identity`. If this process is the other kind of user, it starts the test again in a child process.
/// `module` is the test's module path, from which the test's name is taken.
pub fn run_as(identity: Identity, module: &str, test: fn(&World)) {
    let inherited_program = std::env::var_os(PROGRAM_VARIABLE).map(PathBuf::from);
    if rustix::process::geteuid().is_root() == (identity == Identity::Root) {
        return test(&World::new(inherited_program.unwrap_or(env!("CARGO_BIN_EXE_checkrein").into())));
    }
    assert!(inherited_program.is_none(), "the change of user did not take effect");

    // The other user may not be able to read the build directory, so the binary is linked or copied out of it.
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    let built = env!("CARGO_BIN_EXE_checkrein");
    let program = directory.path().join("checkrein");
    if fs::metadata(built).unwrap().permissions().mode() & 0o005 != 0o005 || fs::hard_link(built, &program).is_err() {
        assert!(Command::new("install").args(["-m", "755", built]).arg(&program).status().unwrap().success());
    }
    let (mut command, name) = match identity {
        Identity::User => (Command::new("/proc/self/exe"), "as_user"),
        Identity::Root => (Command::new("unshare"), "as_root"),
    };
    match identity {
        Identity::User => command.uid(UNUSED_ID).gid(UNUSED_ID).env_remove("TMPDIR"),
        Identity::Root => command.args(["--user", "--map-root-user"]).arg(std::env::current_exe().unwrap()),
    };
    let name = format!("{}::{name}", module.split_once("::").unwrap().1);
    let output = command.args(["--exact", &name]).env(PROGRAM_VARIABLE, program).current_dir("/").output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
}
