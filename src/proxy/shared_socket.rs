//! A TCP socket with several handles, so that the proxy can watch and shut down a connection that hyper is using.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A handle to a socket. The socket closes when its last handle is dropped.
#[derive(Clone)]
pub struct SharedSocket {
    stream: Arc<TcpStream>,
    /// Whether a write to a peer that has closed the connection counts as a success.
    ignores_broken_pipe: bool,
}

impl SharedSocket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream: Arc::new(stream), ignores_broken_pipe: false })
    }

    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }

    /// Returns a handle that discards what is written after the peer has closed the connection. A server may respond
    /// and close without reading all of a request, and a write error would make hyper drop that response.
    pub fn ignoring_broken_pipe(&self) -> Self {
        Self { stream: self.stream.clone(), ignores_broken_pipe: true }
    }

    /// Tells the peer that nothing more will be sent. Reading still works.
    pub fn shutdown_write(&self) -> io::Result<()> {
        Ok(rustix::net::shutdown(self.stream(), rustix::net::Shutdown::Write)?)
    }
}

impl AsyncRead for SharedSocket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.stream.poll_read_ready(context))?;
            match self.stream.try_read_buf(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result.map(drop)),
            }
        }
    }
}

impl AsyncWrite for SharedSocket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            let result = self.stream.try_write(bytes);
            match result.as_ref().map_err(io::Error::kind) {
                Err(ErrorKind::WouldBlock) => {}
                Err(ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) if self.ignores_broken_pipe => {
                    return Poll::Ready(Ok(bytes.len()));
                }
                _ => return Poll::Ready(result),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.shutdown_write())
    }
}
