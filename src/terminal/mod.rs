//! A run's terminal: the PTY, an emulator that tracks what is on the screen, the recording, and the encoding of keys.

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
