//! Tests how agents start, and how they call a model.

pub mod attention;
mod brief;
pub mod budgets;
pub mod builtin;
pub mod company_routes;
mod context;
pub mod definitions;
mod direct;
pub mod fake_agent;
pub mod gateway;
pub mod keys;
mod providers;
pub mod routes;
