//! Tests roles, gates, and what an agent can ask for.

pub mod actions;
pub mod gates;
pub mod proposals;
pub mod requests;
pub mod role_tools;
pub mod roles;
