pub mod config;
pub mod domain;
mod error;
pub mod ipc;
pub mod policy;
pub mod store;
