//! The link to a worker: any number of streams over one byte stream, which may be cut and replaced at any moment.
//!
//! [`resumable`] hides the cuts, and yamux carries the streams on top of that. Code above this module therefore sees
//! ordinary sockets, which stall during a cut and lose nothing.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod resumable;

use std::future::poll_fn;
use std::io;
use std::os::unix::net::UnixStream;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
pub use yamux::Mode as LinkEnd;

const MAX_STREAMS: usize = 1024;
const COPY_BUFFER_BYTES: usize = 32 << 10;

/// A handle through which any thread can open a stream to the other end.
#[derive(Clone)]
pub struct Link(UnboundedSender<UnixStream>);

impl Link {
    /// Returns a handle, and the future that carries its streams over `connection`. `on_stream` is called with each
    /// stream that the other end opens. Dropping the future closes every stream.
    pub fn over(
        connection: DuplexStream,
        end: LinkEnd,
        on_stream: impl Fn(UnixStream),
    ) -> (Self, impl Future<Output = io::Error>) {
        let (sender, mut opened) = unbounded_channel();
        let mut config = yamux::Config::default();
        config.set_max_num_streams(MAX_STREAMS);
        let mut connection = yamux::Connection::new(connection.compat(), config, end);
        let mut bridges = JoinSet::new();
        let mut waiting = None;
        let carry = poll_fn(move |context| {
            loop {
                if waiting.is_none()
                    && let Poll::Ready(socket) = opened.poll_recv(context)
                {
                    waiting = socket;
                }
                let Some(socket) = waiting.take() else { break };
                match connection.poll_new_outbound(context) {
                    Poll::Ready(Ok(stream)) => drop(bridges.spawn(bridge(socket, stream))),
                    Poll::Ready(Err(error)) => return Poll::Ready(io::Error::other(error)),
                    Poll::Pending => {
                        waiting = Some(socket);
                        break;
                    }
                }
            }
            while let Poll::Ready(incoming) = connection.poll_next_inbound(context) {
                let stream = match incoming {
                    Some(Ok(stream)) => stream,
                    Some(Err(error)) => return Poll::Ready(io::Error::other(error)),
                    None => return Poll::Ready(io::ErrorKind::ConnectionAborted.into()),
                };
                // Without a socket the stream is dropped, and the other end sees it close.
                if let Ok((own, theirs)) = UnixStream::pair() {
                    bridges.spawn(bridge(own, stream));
                    on_stream(theirs);
                }
            }
            while bridges.try_join_next().is_some() {}
            Poll::Pending
        });
        (Self(sender), carry)
    }

    /// Opens a stream. The other end learns of it with its first bytes.
    pub fn open(&self) -> io::Result<UnixStream> {
        let (own, theirs) = UnixStream::pair()?;
        self.0.send(own).map_err(|_| io::Error::from(io::ErrorKind::NotConnected))?;
        Ok(theirs)
    }
}

/// Registers a blocking socket with the current tokio runtime.
pub fn into_async(socket: UnixStream) -> io::Result<tokio::net::UnixStream> {
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}

async fn bridge(socket: UnixStream, stream: yamux::Stream) -> io::Result<()> {
    join_streams(into_async(socket)?, stream.compat()).await;
    Ok(())
}

/// Copies bytes both ways until both directions have ended. A failure in one direction does not cut the other short,
/// because that may still hold a last reply.
pub async fn join_streams(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let (from_one, to_one) = tokio::io::split(one);
    let (from_other, to_other) = tokio::io::split(other);
    tokio::join!(copy_and_close(from_one, to_other), copy_and_close(from_other, to_one));
}

async fn copy_and_close(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    // Whichever side has failed, the reader learns of it when its stream closes.
    let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(COPY_BUFFER_BYTES, from), &mut to).await;
    let _ = to.shutdown().await;
}
