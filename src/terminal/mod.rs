//! A run's terminal: the PTY, an emulator that tracks what is on the screen, the recording, and the encoding of keys.

pub mod asciicast;
pub mod emulator;
mod escape_filter;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod keys;
pub mod lines;
pub mod live;
pub mod plain;
pub mod player;
pub mod pty;
pub mod recording;
pub mod screen;
