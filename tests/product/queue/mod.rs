//! Tests scheduling tasks, ending them, and recovering from crashes.

pub mod admission;
pub mod after;
pub mod alarms;
pub mod basics;
pub mod chaos;
pub mod kill;
pub mod kill_phases;
pub mod leases;
pub mod notifications;
pub mod recovery;
pub mod watch;
