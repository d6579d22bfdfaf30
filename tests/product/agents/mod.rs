//! Tests how agents start, and how they call a model.

pub mod brief;
pub mod budgets;
pub mod builtin;
pub mod context;
pub mod definitions;
pub mod fake_agent;
pub mod gateway;
pub mod keys;
pub mod routes;
