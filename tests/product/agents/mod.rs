//! Starting agents, and their calls to a model.

pub mod brief;
pub mod budgets;
pub mod builtin;
pub mod definitions;
pub mod gateway;
pub mod keys;
pub mod routes;
pub mod toy;
