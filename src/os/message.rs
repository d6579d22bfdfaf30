//! Framed messages on a byte stream: a four-byte little-endian length, followed by the message encoded with postcard.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Writes one message, blocking.
pub fn write(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?)
}

/// Reads one message, blocking. No byte after the message is consumed.
pub fn read<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut body = allocate_body(length)?;
    stream.read_exact(&mut body)?;
    decode(&body)
}

/// Writes a reply that says that a request has succeeded.
pub fn write_reply(stream: impl Write, reply: &impl Serialize) -> io::Result<()> {
    write(stream, &Ok::<_, String>(reply))
}

/// Writes the cause of a failure. This can take the place of a reply of any type.
pub fn write_failure(stream: impl Write, cause: &str) -> io::Result<()> {
    write(stream, &Err::<(), _>(cause))
}

/// Reads what [`write_reply`] or [`write_failure`] has written.
pub fn read_reply<T: DeserializeOwned>(stream: impl Read) -> io::Result<T> {
    read::<Result<T, String>>(stream)?.map_err(io::Error::other)
}

/// Writes one message asynchronously.
pub async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?).await
}

/// Reads one message asynchronously. This is not cancel safe: dropping the future can lose half of a message.
pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).await?;
    let mut body = allocate_body(length)?;
    stream.read_exact(&mut body).await?;
    decode(&body)
}

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    Ok(bytes)
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Returns a zeroed buffer of the size that a length prefix gives.
fn allocate_body(length: [u8; 4]) -> io::Result<Vec<u8>> {
    match u32::from_le_bytes(length) as usize {
        length @ ..=MAX_MESSAGE_BYTES => Ok(vec![0; length]),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "the message is too long")),
    }
}
