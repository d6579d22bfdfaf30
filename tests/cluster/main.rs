//! The suite that runs tasks on a real Kubernetes. `.ci/try-cluster` starts one, and runs the suite beside it.

#[path = "../agents/installed.rs"]
pub mod installed;
#[macro_use]
#[path = "../support/mod.rs"]
pub mod support;

mod jobs;
