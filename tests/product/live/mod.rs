//! Tests working beside a live agent.

mod files;
mod finding;
mod interleaving;
mod messages;
mod ports;
mod sync;
