//! Runs sandboxes on other machines. The runner stays here with the store, the keys and every decision, and a *daemon* on
//! the worker holds its sandboxes.
//!
//! A runner has one connection to its worker, which `connection` keeps alive through cuts. `remote` is the runner's half
//! of a sandbox, `daemon` is the worker's half, and `protocol` has what they say to each other.

mod connection;
mod daemon;
mod examine;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod kill;
mod protocol;
mod remote;
mod run_worker;
mod transport;

pub use daemon::run_worker;
pub use examine::examine_worker;
pub use protocol::SandboxDirectory;
pub use remote::{RemoteFiles, RemoteSandbox};
pub use run_worker::{RunWorker, end_leftover_sandboxes};
pub use transport::capture_environment;
