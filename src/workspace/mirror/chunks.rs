//! Content whose length is not known in advance, as chunks that each start with their length. An empty chunk ends it.

use std::io::{self, Read, Write};

const MAX_CHUNK_BYTES: usize = 1 << 20;

pub struct ChunkWriter<W>(pub W);

impl<W: Write> ChunkWriter<W> {
    pub fn finish(mut self) -> io::Result<()> {
        self.0.write_all(&0u32.to_le_bytes())
    }
}

impl<W: Write> Write for ChunkWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(MAX_CHUNK_BYTES)];
        if !chunk.is_empty() {
            self.0.write_all(&(chunk.len() as u32).to_le_bytes())?;
            self.0.write_all(chunk)?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Reads the content, and no byte that follows it. Content that is cut short is an error.
pub struct ChunkReader<R> {
    inner: R,
    left_in_chunk: usize,
    has_ended: bool,
}

impl<R> ChunkReader<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, left_in_chunk: 0, has_ended: false }
    }
}

impl<R: Read> Read for ChunkReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left_in_chunk == 0 && !self.has_ended {
            let mut length = [0; 4];
            self.inner.read_exact(&mut length)?;
            self.left_in_chunk = u32::from_le_bytes(length) as usize;
            self.has_ended = self.left_in_chunk == 0;
        }
        let wanted = buffer.len().min(self.left_in_chunk);
        if wanted == 0 {
            return Ok(0);
        }
        let length = self.inner.read(&mut buffer[..wanted])?;
        self.left_in_chunk -= length;
        if length == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(length) }
    }
}
