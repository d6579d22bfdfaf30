//! What passes between checkrein's processes besides the store: messages, locks, flag files and wake-ups.

pub mod commands;
pub mod keys;
pub mod lease;
pub mod live;
pub mod logout;
pub mod spawn;
pub mod switches;
pub mod wake;
