//! The door to the network: a proxy that decides by host and port, plain relays for single ports, and the model gateway.
//!
//! It runs in the runner, outside the sandbox, on listeners that were made inside. A sandbox's own TLS is never opened.

pub mod dial;
pub mod gateway;
mod http;
pub mod proxy;
pub mod relay;
mod socks;
mod upstream;
