//! git's pkt-line framing, as its long-running filter protocol uses it. See gitattributes(5).

use std::io::{self, Read, Write};

const MAX_PAYLOAD_BYTES: usize = 65_516;
const FLUSH: &[u8] = b"0000";

/// One side of a conversation between git and a filter.
pub struct PacketChannel<R, W> {
    pub input: R,
    pub output: W,
}

impl<R: Read, W: Write> PacketChannel<R, W> {
    /// Reads lines up to the next flush packet. They are bytes, because one of them is a path.
    pub fn read_list(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let mut lines = Vec::new();
        while let Some(mut line) = self.read_packet()? {
            line.pop_if(|byte| *byte == b'\n');
            lines.push(line);
        }
        Ok(lines)
    }

    pub fn write_list(&mut self, lines: &[impl AsRef<[u8]>]) -> io::Result<()> {
        for line in lines {
            self.write_packet(&[line.as_ref(), b"\n"].concat())?;
        }
        self.flush()
    }

    pub fn read_content(&mut self, mut destination: impl Write) -> io::Result<()> {
        while let Some(packet) = self.read_packet()? {
            destination.write_all(&packet)?;
        }
        Ok(())
    }

    pub fn write_content(&mut self, mut source: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; MAX_PAYLOAD_BYTES];
        while let length @ 1.. = source.read(&mut buffer)? {
            self.write_packet(&buffer[..length])?;
        }
        self.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.write_all(FLUSH)?;
        self.output.flush()
    }

    /// Returns `None` for a flush packet.
    fn read_packet(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut header = [0; 4];
        self.input.read_exact(&mut header)?;
        if header == FLUSH {
            return Ok(None);
        }
        let length = usize::from_str_radix(&String::from_utf8_lossy(&header), 16).map_err(io::Error::other)?;
        let mut payload = vec![0; length.saturating_sub(header.len())];
        self.input.read_exact(&mut payload)?;
        Ok(Some(payload))
    }

    fn write_packet(&mut self, payload: &[u8]) -> io::Result<()> {
        write!(self.output, "{:04x}", payload.len() + 4)?;
        self.output.write_all(payload)
    }
}

/// Returns the value of the last `key=value` line for `key`.
pub fn value<'a>(lines: &'a [Vec<u8>], key: &str) -> Option<&'a [u8]> {
    lines.iter().rev().find_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b"="))
}
