//! Evidence: writing a run's events, and auditing, exporting and expiring them.

pub mod audit;
pub mod event_writer;
pub mod export;
pub mod gc;
mod recording;
pub mod report;

pub use recording::{record, record_all};
