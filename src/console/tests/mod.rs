//! Tests of the state, the updates and the views together, with plain values instead of a store and a terminal.

mod fixture;
mod keys;
mod snapshots;
