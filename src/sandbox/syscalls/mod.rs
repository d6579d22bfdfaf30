//! The system call filter, and the code that reads the calls that it holds.

pub mod caller;
pub mod connect;
pub mod exec;
pub mod exit;
pub mod listener;
pub mod seccomp;
pub mod write;
