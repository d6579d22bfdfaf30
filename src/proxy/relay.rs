//! Accepting connections, and passing bytes between two of them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

/// Serves each client in a task of its own. One that finds no place waits, so a sandbox cannot use up the descriptors.
pub async fn each_client<Served>(listener: TcpListener, paths: Arc<Semaphore>, serve: impl Fn(TcpStream) -> Served)
where
    Served: Future<Output = io::Result<()>> + Send + 'static,
{
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(place) = paths.clone().acquire_owned().await else { return };
        let served = serve(client);
        tokio::spawn(async move {
            let _ = served.await;
            drop(place);
        });
    }
}

/// Until both sides have finished.
pub async fn join(mut one: TcpStream, mut other: TcpStream) -> io::Result<()> {
    one.set_nodelay(true)?;
    other.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, 32 * 1024, 32 * 1024).await.map(drop)
}

/// Until the server has finished. It gets `early` and then what the client sends, `most` bytes in all.
pub async fn join_after(mut client: TcpStream, mut server: TcpStream, early: &[u8], most: u64) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let send = async {
        // A server may answer without reading all of a request.
        let _ = tokio::io::copy(&mut early.chain(&mut from_client).take(most), &mut to_server).await;
        let _ = tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await;
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    tokio::select! {
        never = send => never,
        copied = tokio::io::copy(&mut from_server, &mut to_client) => copied.map(drop),
    }
}
