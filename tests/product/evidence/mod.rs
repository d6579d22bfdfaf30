//! Tests what checkrein stores about runs, and what it learns from that.

pub mod audit;
pub mod damage;
pub mod events;
pub mod lessons;
pub mod log;
pub mod masking;
pub mod notes;
pub mod retention;
pub mod stats;
pub mod upgrade;
