//! Accepts connections, and copies bytes between two connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

/// Accepts clients forever, and serves each in its own task. Each client needs one of the `permits` and waits if there
/// is none, so a sandbox cannot use up the runner's file descriptors.
pub async fn accept_loop<Served>(listener: TcpListener, permits: Arc<Semaphore>, serve: impl Fn(TcpStream) -> Served)
where
    Served: Future<Output = io::Result<()>> + Send + 'static,
{
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(permit) = permits.clone().acquire_owned().await else { return };
        let served = serve(client);
        tokio::spawn(async move {
            // An error affects only this client, which sees its connection close.
            let _ = served.await;
            drop(permit);
        });
    }
}

/// Copies bytes in both directions, without delaying small writes, until both sides have finished.
pub async fn relay_tcp(one: TcpStream, other: TcpStream) -> io::Result<()> {
    one.set_nodelay(true)?;
    other.set_nodelay(true)?;
    copy_both_ways(one, other).await
}

/// Copies bytes in both directions until both sides have finished.
pub(super) async fn copy_both_ways<S: AsyncRead + AsyncWrite + Unpin>(mut one: S, mut other: S) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, 32 * 1024, 32 * 1024).await?;
    Ok(())
}
