pub mod identity;
pub mod model;
pub mod registry;
mod server;
pub mod stall;
mod terminal;
pub mod tools;
mod world;

use std::time::{Duration, Instant};

pub use model::{KEY, Model, Step};
pub use serde_json::{Value, json};
pub use server::Server;
pub use terminal::{ESCAPE, LEAVE_TYPING, Terminal};
pub use world::{HOLD, Ran, World};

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

/// Waits until `look` succeeds, and fails with what it last saw if that never happens.
/// An emulated machine gives it more seconds in `CHECKREIN_TEST_PATIENCE`.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Result<T, String>) -> T {
    let seconds = std::env::var("CHECKREIN_TEST_PATIENCE").map_or(60, |seconds| seconds.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        match look() {
            Ok(found) => return found,
            Err(seen) if Instant::now() > deadline => panic!("it never happened: {seen}"),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The paths in a run's change.
pub fn changed(run: &Value) -> Vec<&str> {
    run["files"].as_array().unwrap().iter().map(|file| text(&file["path"])).collect()
}

/// The processes whose command line holds `marker`, each with its state letter.
pub fn processes_with(marker: &str) -> Vec<(i32, char)> {
    let process = |entry: std::fs::DirEntry| {
        let line = std::fs::read(entry.path().join("cmdline")).ok()?;
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let found = (entry.file_name().to_str()?.parse().ok()?, stat.rsplit_once(") ")?.1.chars().next()?);
        String::from_utf8_lossy(&line).contains(marker).then_some(found)
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(process).collect()
}

pub fn signal(pid: i32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
}
