//! Tests the verdict on faked and on honest changes, with each real test runner.
//!
//! Every language has the same small project. It has the functions `total`, `discount` and `shipping`, and one test of
//! each. On a red base `discount` is wrong, and its test fails.

/// Makes one test of each function, which runs as an ordinary user. A verdict does not depend on the user, and each of
/// these tests starts a real toolchain several times.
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

mod go;
mod harness;
mod javascript;
mod python;
mod rust;
