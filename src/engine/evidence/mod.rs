//! Evidence: writing a run's events, and auditing, exporting and expiring them.

pub mod audit;
pub mod export;
pub mod gc;
pub mod journal;
mod recording;
pub mod report;

pub use self::recording::{record, record_all};
