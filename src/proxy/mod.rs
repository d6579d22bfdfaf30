//! The door to the network: a proxy that decides by host and port, plain relays for single ports, and the model gateway.
//!
//! It runs in the runner, outside the sandbox, on listeners that were made inside. A sandbox's own TLS is never opened.

pub mod dial;
mod http;
pub mod relay;
pub mod server;
mod socks;
mod upstream;
