//! The fuzz target for the bytes that arrive from the other end of a link.

use std::time::Duration;

use super::resumable::ResumableStream;
use super::{Link, LinkEnd};
use crate::fuzz::FuzzTarget;

pub const WORKER_LINK: FuzzTarget =
    FuzzTarget { name: "worker_link", seeds: worker_link_seeds, check: check_worker_link };

fn worker_link_seeds() -> Vec<Vec<u8>> {
    let frame = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
    let heartbeat = frame(&[1, 0, 0]);
    let data = |bytes: &[u8]| [&frame(&[0, bytes.len() as u8]), bytes].concat();
    // These are yamux frames: one opens stream 2 with two bytes, one closes it, and one is a ping.
    let open = data(b"\0\0\0\x01\0\0\0\x02\0\0\0\x02hi");
    let close = data(b"\0\x01\0\x04\0\0\0\x02\0\0\0\0");
    let ping = data(b"\0\x02\0\x01\0\0\0\0\0\0\0\x07");
    vec![[heartbeat.clone(), open, close].concat(), [heartbeat.clone(), ping, heartbeat].concat()]
}

/// The link ends when its input does.
fn check_worker_link(input: &[u8], _: usize) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let (mut stream, connection) = ResumableStream::new();
        let (_link, carry_streams) = Link::over(connection, LinkEnd::Client, drop);
        let (_orders, status) = tokio::sync::watch::channel(false);
        let carry_bytes = async move {
            stream.carry((input, tokio::io::sink()), Duration::from_secs(60), status, |_: bool| {}).await
        };
        let both = async { tokio::join!(carry_bytes, carry_streams) };
        assert!(tokio::time::timeout(Duration::from_secs(30), both).await.is_ok(), "the link hangs");
    });
}
