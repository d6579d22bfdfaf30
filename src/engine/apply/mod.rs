//! What the user can do with a run's change: apply it, undo that, edit it or discard it.
//!
//! A command stores an operation (see [`request`]), and a runner carries it out (see [`execute`]).

pub mod automatic;
pub mod changes;
pub mod conflicts;
pub mod diff;
pub mod discard;
pub mod edit;
pub mod editor;
pub mod execute;
pub mod install;
mod live_worker;
pub mod reapply;
pub mod recheck;
pub mod request;
pub mod working_tree;

pub use live_worker::LiveApplyWorker;
