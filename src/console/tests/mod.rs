//! State, update and view together, with plain values in place of a store and a terminal.

mod keys;
mod scene;
mod snapshots;
