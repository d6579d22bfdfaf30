//! Reads issues, pull requests and CI results through the commands of a forge's definition. They all run on the host,
//! so the user's login never enters a sandbox.

pub mod agent_reads;
pub mod client;
pub mod issues;
pub mod pull_requests;
