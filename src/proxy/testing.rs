//! Helpers for unit tests that talk HTTP over loopback sockets.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// Runs `test` on a new runtime, and panics if it hangs.
pub fn with_timeout(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(30), test).await.expect("the test hung") });
}

/// Reads the head of a request or a response, or as much of it as arrives before the connection closes.
pub async fn read_head(stream: &mut TcpStream) -> String {
    read_through(stream, "\r\n\r\n").await
}

/// Reads up to and including `end`, or until the connection closes.
pub async fn read_through(stream: &mut TcpStream, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end)
        && let Ok(byte) = stream.read_u8().await
    {
        text.push(byte.into());
    }
    text
}
