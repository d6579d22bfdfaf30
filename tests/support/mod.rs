//! The helpers that the test suites and the benchmarks share. Start with [`World`], which every test receives.

pub mod cluster;
pub mod github;
pub mod identity;
pub mod model;
pub mod registry;
mod server;
pub mod stall;
mod terminal;
pub mod tools;
pub mod worker;
mod world;

use std::time::{Duration, Instant};

pub use model::{KEY, Model, Step};
pub use serde_json::{Value, json};
pub use server::Server;
pub use terminal::{ESCAPE, LEAVE_TYPING, Terminal};
pub use world::{CommandOutput, HOLD_AT_GATE, World};

/// Makes two tests of each function: one as root, and one as an ordinary user.
#[macro_export]
macro_rules! as_root_and_as_user {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::support::identity::{Identity, run_as};

            #[test]
            fn as_root() {
                run_as(Identity::Root, module_path!(), super::$name);
            }

            #[test]
            fn as_user() {
                run_as(Identity::User, module_path!(), super::$name);
            }
        }
    )+};
}

/// Polls `attempt` until it returns `Ok`, and returns that value. After a timeout of 60 seconds, the test fails with
/// the last error. `CHECKREIN_TEST_TIMEOUT` sets another number of seconds, for a slow machine.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let seconds = std::env::var("CHECKREIN_TEST_TIMEOUT").map_or(60, |seconds| seconds.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        match attempt() {
            Ok(found) => return found,
            Err(error) if Instant::now() > deadline => panic!("timed out while waiting for: {error}"),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

/// Turns a condition into a result for [`eventually`]. `waiting_for` is shown if the condition never holds.
pub fn ensure(condition: bool, waiting_for: impl Into<String>) -> Result<(), String> {
    if condition { Ok(()) } else { Err(waiting_for.into()) }
}

/// Asserts that `text` contains `part`, and prints all of `text` if it does not.
#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}

/// Returns a JSON string's text, or an empty string for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the paths in a run's change.
pub fn changed_paths(run: &Value) -> Vec<&str> {
    run["files"].as_array().unwrap().iter().map(|file| text(&file["path"])).collect()
}

/// Returns the pid and the state letter (such as `S` or `T`) of each process whose command line contains `marker`.
pub fn processes_with(marker: &str) -> Vec<(i32, char)> {
    let process = |entry: std::fs::DirEntry| {
        let line = std::fs::read(entry.path().join("cmdline")).ok()?;
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let state = stat.rsplit_once(") ")?.1.chars().next()?;
        String::from_utf8_lossy(&line).contains(marker).then_some((pid, state))
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(process).collect()
}

/// Sends a signal to a process, which must exist.
pub fn signal(pid: i32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
}
