//! The suite that tests real toolchains and clients inside the sandbox. `.ci/run` installs them and runs it as root.

#[macro_use]
#[path = "../support/mod.rs"]
pub mod support;

/// Makes one test of each function, which runs as an ordinary user. It is for tests that start a real toolchain several
/// times, and whose subject the product suite also tests as root.
macro_rules! as_user {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::support::identity::{Identity, run_as};

            #[test]
            fn as_user() {
                run_as(Identity::User, module_path!(), super::$name);
            }
        }
    )+};
}

mod clients;
mod database;
mod editors;
mod git;
mod github;
mod installed;
mod names;
mod packages;
mod system;
mod toolchains;
mod verdicts;
mod workers;
