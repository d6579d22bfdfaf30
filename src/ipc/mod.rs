//! What passes between checkrein's processes besides the store: messages, locks, flags and wake-ups.

pub mod agent;
pub mod cancel;
pub mod command;
pub mod flag;
pub mod keys;
pub mod lease;
pub mod live;
pub mod lock;
pub mod logout;
pub mod message;
pub mod process;
pub mod screen;
pub mod socket;
pub mod spawn;
pub mod wake;
