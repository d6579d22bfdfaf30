//! A run's terminal: the PTY, an emulator that knows what is on its screen, the recording, and keys as bytes.

pub mod cast;
pub mod emulator;
mod frame;
mod guard;
pub mod keys;
pub mod live;
pub mod plain;
pub mod recording;
pub mod screen;
pub mod tape;
