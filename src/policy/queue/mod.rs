//! Decisions about the queue: which tasks start, whose claims conflict, and which alarms are raised.

pub mod admission;
pub mod claims;
pub mod guards;
#[cfg(test)]
mod properties;
