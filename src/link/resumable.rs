//! A byte stream that survives the loss of the connection that carries it.
//!
//! Each end numbers the bytes that it sends, and keeps them until the other end has confirmed them. A new connection
//! starts with both ends saying how many bytes they have, so no byte is lost or delivered twice.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream, ReadHalf, WriteHalf};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};

use crate::os::message;

/// The most bytes that are sent and not yet confirmed. Beyond that, writers wait.
const WINDOW_BYTES: usize = 4 << 20;
const MAX_DATA_BYTES: usize = 64 << 10;
/// A heartbeat is sent early once this many bytes wait to be confirmed.
const CONFIRM_AFTER_BYTES: u64 = 256 << 10;
/// How many heartbeats in a row may fail to arrive before a connection counts as cut.
const MISSED_HEARTBEATS: u32 = 3;

#[derive(Serialize, Deserialize)]
enum Frame<Status> {
    /// This many bytes of the stream follow.
    Data(u32),
    /// How many bytes the sender has received in all, and its current status. A status is not part of the stream, so
    /// it arrives even while that is blocked.
    Heartbeat { received: u64, status: Status },
}

/// One end of the stream.
pub struct ResumableStream {
    from_user: ReadHalf<DuplexStream>,
    to_user: WriteHalf<DuplexStream>,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    /// How many bytes the other end has confirmed, and the bytes that follow those.
    confirmed: Cell<u64>,
    unconfirmed: RefCell<VecDeque<u8>>,
    received: Cell<u64>,
}

/// What the two directions of one connection share.
#[derive(Default)]
struct ConnectionState {
    /// The number of the next byte to send. It is known once the first heartbeat has arrived.
    next_to_send: Cell<Option<u64>>,
    reported: Cell<u64>,
    has_work: Notify,
}

impl ResumableStream {
    /// Returns one end of a new stream, and the socket through which its user reads and writes.
    pub fn new() -> (Self, DuplexStream) {
        let (own, users) = tokio::io::duplex(MAX_DATA_BYTES);
        let (from_user, to_user) = tokio::io::split(own);
        (Self { from_user, to_user, progress: Progress::default() }, users)
    }

    /// Carries the stream over one connection, until that fails or falls silent. The future may be dropped at any time.
    ///
    /// `status` goes out with each heartbeat, and whenever it changes. `on_heartbeat` gets the other end's status. An
    /// error of the kind `InvalidData` means that the other end has broken the protocol.
    pub async fn carry<Own: Serialize + Clone, Theirs: DeserializeOwned>(
        &mut self,
        (reader, writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
        heartbeat: Duration,
        status: watch::Receiver<Own>,
        on_heartbeat: impl FnMut(Theirs),
    ) -> io::Error {
        let Self { from_user, to_user, progress } = self;
        let connection = ConnectionState::default();
        let Err(error) = tokio::select! {
            biased;
            ended = progress.receive(&connection, reader, to_user, heartbeat * MISSED_HEARTBEATS, on_heartbeat) => ended,
            ended = progress.send(&connection, writer, from_user, heartbeat, status) => ended,
        };
        error
    }
}

impl Progress {
    async fn receive<Status: DeserializeOwned>(
        &self,
        connection: &ConnectionState,
        reader: impl AsyncRead + Unpin,
        to_user: &mut WriteHalf<DuplexStream>,
        max_silence: Duration,
        mut on_heartbeat: impl FnMut(Status),
    ) -> io::Result<Infallible> {
        let mut reader = BufReader::new(reader);
        loop {
            match timeout(max_silence, message::receive(&mut reader)).await?? {
                Frame::Heartbeat { received, status } => {
                    self.confirm(received)?;
                    connection.next_to_send.update(|next| next.max(Some(received)));
                    connection.has_work.notify_one();
                    on_heartbeat(status);
                }
                Frame::Data(length) if length as usize > MAX_DATA_BYTES => return Err(broken("a frame is too long")),
                Frame::Data(length) => {
                    let mut data = vec![0; length as usize];
                    timeout(max_silence, reader.read_exact(&mut data)).await??;
                    // Only what has been passed on counts as received, in case this future is dropped.
                    let mut rest = &data[..];
                    while !rest.is_empty() {
                        let written = to_user.write(rest).await?;
                        self.received.update(|received| received + written as u64);
                        rest = &rest[written..];
                    }
                    if self.owes_confirmation(connection) {
                        connection.has_work.notify_one();
                    }
                }
            }
        }
    }

    async fn send<Status: Serialize + Clone>(
        &self,
        connection: &ConnectionState,
        mut writer: impl AsyncWrite + Unpin,
        from_user: &mut ReadHalf<DuplexStream>,
        heartbeat: Duration,
        mut status: watch::Receiver<Status>,
    ) -> io::Result<Infallible> {
        let mut next_heartbeat = Instant::now();
        let mut buffer = vec![0; MAX_DATA_BYTES];
        loop {
            let has_new_status = status.has_changed().map_err(io::Error::other)?;
            if has_new_status || next_heartbeat <= Instant::now() || self.owes_confirmation(connection) {
                let received = self.received.get();
                let frame = Frame::Heartbeat { received, status: status.borrow_and_update().clone() };
                message::send(&mut writer, &frame).await?;
                connection.reported.set(received);
                next_heartbeat = Instant::now() + heartbeat;
            }
            if let Some(frame) = self.next_data_frame(connection)? {
                writer.write_all(&frame).await?;
                continue;
            }
            let has_room = self.unconfirmed.borrow().len() < WINDOW_BYTES;
            tokio::select! {
                read = from_user.read(&mut buffer), if has_room => match read? {
                    0 => return Err(io::ErrorKind::NotConnected.into()),
                    length => self.unconfirmed.borrow_mut().extend(&buffer[..length]),
                },
                _ = status.changed() => next_heartbeat = Instant::now(),
                () = connection.has_work.notified() => {}
                () = sleep_until(next_heartbeat) => {}
            }
        }
    }

    fn owes_confirmation(&self, connection: &ConnectionState) -> bool {
        self.received.get() - connection.reported.get() >= CONFIRM_AFTER_BYTES
    }

    /// Forgets the bytes that the other end has.
    fn confirm(&self, received: u64) -> io::Result<()> {
        let mut unconfirmed = self.unconfirmed.borrow_mut();
        let count = received.checked_sub(self.confirmed.get()).and_then(|count| usize::try_from(count).ok());
        let count = count.filter(|count| *count <= unconfirmed.len());
        unconfirmed.drain(..count.ok_or_else(|| broken("it has confirmed other bytes than were sent"))?);
        self.confirmed.set(received);
        Ok(())
    }

    /// Encodes the next bytes that this connection has not carried yet, if there are any.
    fn next_data_frame(&self, connection: &ConnectionState) -> io::Result<Option<Vec<u8>>> {
        let Some(next) = connection.next_to_send.get() else { return Ok(None) };
        let unconfirmed = self.unconfirmed.borrow();
        let (front, back) = unconfirmed.as_slices();
        let offset = (next - self.confirmed.get()) as usize;
        let unsent = if offset < front.len() { &front[offset..] } else { &back[offset - front.len()..] };
        let data = &unsent[..unsent.len().min(MAX_DATA_BYTES)];
        if data.is_empty() {
            return Ok(None);
        }
        connection.next_to_send.set(Some(next + data.len() as u64));
        let mut frame = Vec::new();
        message::write(&mut frame, &Frame::<()>::Data(data.len() as u32))?;
        frame.extend_from_slice(data);
        Ok(Some(frame))
    }
}

fn broken(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEARTBEAT: Duration = Duration::from_secs(60);

    /// Connects the two ends until `budget` bytes have gone in either direction.
    async fn connect_briefly(one: &mut ResumableStream, other: &mut ResumableStream, budget: u64) {
        let (_sender, status) = watch::channel(());
        let (near, far) = tokio::io::duplex(5000);
        let cut_short = |end| {
            let (reader, writer) = tokio::io::split(end);
            (AsyncReadExt::take(reader, budget), writer)
        };
        let error = tokio::select! {
            error = one.carry(cut_short(near), HEARTBEAT, status.clone(), |()| {}) => error,
            error = other.carry(cut_short(far), HEARTBEAT, status, |()| {}) => error,
        };
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
    }

    #[tokio::test]
    async fn no_byte_is_lost_or_repeated_wherever_the_connection_is_cut() {
        let sent: Vec<u8> = (0..1_500_000u32).flat_map(u32::to_le_bytes).collect();
        let (mut one, one_user) = ResumableStream::new();
        let (mut other, other_user) = ResumableStream::new();
        let exchange = async |user| {
            let (mut reader, mut writer) = tokio::io::split(user);
            let mut received = vec![0; sent.len()];
            tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut received)).unwrap();
            assert!(received == sent);
            (reader, writer)
        };
        let cut_again_and_again = async {
            let mut seed = 1u64;
            loop {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                connect_briefly(&mut one, &mut other, (seed >> 33) % (1 << (seed >> 59).min(19))).await;
            }
        };
        tokio::select! {
            _ = async { tokio::join!(exchange(one_user), exchange(other_user)) } => {}
            () = cut_again_and_again => {}
        }
    }

    #[tokio::test]
    async fn confirming_bytes_that_were_never_sent_is_an_error() {
        let (mut stream, _user) = ResumableStream::new();
        let mut input = Vec::new();
        message::write(&mut input, &Frame::Heartbeat { received: 9, status: () }).unwrap();
        let (_sender, status) = watch::channel(());
        let error = stream.carry((&input[..], tokio::io::sink()), HEARTBEAT, status, |()| {}).await;
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
