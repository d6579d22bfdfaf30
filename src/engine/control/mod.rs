//! Control over running work: the kill switch, pausing, alarms, and starting or stopping the scheduler.

pub mod alarms;
pub mod kill;
pub mod notify;
pub mod pause;
pub mod scheduler;
