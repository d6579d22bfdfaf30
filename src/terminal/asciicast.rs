//! Exports a recording in the asciicast format, version 2. A player writes the output to a real terminal, so only text
//! and the escape sequences that draw are kept.

use std::io::{self, Write};

use alacritty_terminal::vte::{Params, Parser, Perform};
use serde_json::json;

use super::escape_filter::{EscapeFilter, FilteredChunk};
use super::recording::{RecordingReader, TerminalRecord};
use super::screen::TerminalSize;

/// The private modes that only affect drawing: wrapping, the cursor, the alternate screen, and synchronized updates.
const DRAWING_MODES: [u16; 8] = [6, 7, 12, 25, 47, 1047, 1049, 2026];

/// Collects the text and the drawing sequences that the parser finds, and drops everything else.
struct DrawingOutput(String);

/// Writes the asciicast to `out`. `started_at` is the start of the recording, in Unix seconds.
pub fn write(mut playback: RecordingReader, title: &str, started_at: i64, out: &mut impl Write) -> io::Result<()> {
    let TerminalSize { columns, rows } = TerminalSize::DEFAULT;
    writeln!(
        out,
        "{}",
        json!({ "version": 2, "width": columns, "height": rows, "timestamp": started_at, "title": title, "idle_time_limit": 2 })
    )?;
    let mut filter = EscapeFilter::default();
    let mut parser = Parser::new();
    let mut drawing = DrawingOutput(String::new());
    while let Some(record) = playback.next() {
        let (code, data) = match record {
            TerminalRecord::Resize(TerminalSize { columns, rows }) => ("r", format!("{columns}x{rows}")),
            TerminalRecord::Output(bytes) => {
                filter.feed(&bytes, |chunk| {
                    if let FilteredChunk::Output(output) = chunk {
                        parser.advance(&mut drawing, output);
                    }
                });
                ("o", std::mem::take(&mut drawing.0))
            }
        };
        if !data.is_empty() {
            writeln!(out, "{}", json!([f64::from(playback.millis) / 1000.0, code, data]))?;
        }
    }
    Ok(())
}

impl Perform for DrawingOutput {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.0.push(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        if b"\n\r\t\x08".contains(&byte) {
            self.0.push(char::from(byte));
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, intermediates: &[u8], _: bool, action: char) {
        let draws = match (intermediates, action) {
            ([], _) => "@ABCDEFGHJKLMPSTXZ`abdefmrsu".contains(action),
            (b"?", 'h' | 'l') => parameters.iter().flatten().all(|mode| DRAWING_MODES.contains(mode)),
            _ => false,
        };
        if draws {
            let numbers = parameters.iter().map(|parts| parts.iter().map(u16::to_string).collect::<Vec<_>>().join(":"));
            self.0 += &format!(
                "\x1b[{}{}{action}",
                String::from_utf8_lossy(intermediates),
                numbers.collect::<Vec<_>>().join(";")
            );
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        if matches!((intermediates, byte), ([], b'7' | b'8' | b'D' | b'E' | b'M') | (b"(", b'0' | b'B')) {
            self.0 += &format!("\x1b{}{}", String::from_utf8_lossy(intermediates), char::from(byte));
        }
    }
}
