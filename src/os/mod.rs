//! Process plumbing that every other part uses: locks, flag files, sockets, child processes and cancellation.

pub mod cancel;
pub mod command;
pub mod flag;
pub mod flush;
pub mod lock;
pub mod message;
pub mod own_program;
pub mod parallel;
pub mod process;
pub mod progress;
pub mod socket;
pub mod thread;
