//! The door to the network: a proxy that decides by host and port, and plain relays for single ports.
//!
//! It runs in the runner, outside the sandbox, on listeners that were made inside. TLS is never opened.

pub mod dial;
mod http;
pub mod proxy;
pub mod relay;
mod socks;
mod upstream;
