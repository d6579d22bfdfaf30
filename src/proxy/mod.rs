//! A sandbox's way to the network: a proxy that allows or denies each connection by host and port, a DNS server that
//! asks no other, and plain relays for single ports.
//!
//! This code runs in the runner, outside the sandbox, and accepts connections on listeners that were created inside the
//! sandbox. It never decrypts a sandbox's TLS traffic.

pub mod dial;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod http;
pub mod names;
pub mod relay;
pub mod server;
mod shared_socket;
mod socks;
#[cfg(test)]
pub mod testing;
mod upstream;
