//! A recording as an asciicast, version 2. A player writes that to a real terminal, so it holds only what draws.

use std::io::{self, Write};

use alacritty_terminal::vte::{Params, Parser, Perform};
use serde_json::json;

use super::guard::{Guard, Piece};
use super::recording::{Playback, Record};
use super::screen::Size;

/// Private modes that only affect drawing: wrapping, the cursor, the alternate screen, and whole frames.
const DRAWING_MODES: [u16; 8] = [6, 7, 12, 25, 47, 1047, 1049, 2026];

struct Drawing(String);

pub fn write(mut playback: Playback, title: &str, began: i64, out: &mut impl Write) -> io::Result<()> {
    let Size { columns, rows } = Size::UNWATCHED;
    writeln!(
        out,
        "{}",
        json!({ "version": 2, "width": columns, "height": rows, "timestamp": began, "title": title, "idle_time_limit": 2 })
    )?;
    let (mut guard, mut parser, mut drawing) = (Guard::default(), Parser::new(), Drawing(String::new()));
    while let Some(record) = playback.next() {
        let (code, data) = match record {
            Record::Resize(Size { columns, rows }) => ("r", format!("{columns}x{rows}")),
            Record::Output(bytes) => {
                guard.feed(&bytes, |piece| {
                    if let Piece::Output(output) = piece {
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

impl Perform for Drawing {
    fn print(&mut self, character: char) {
        self.0.extend((!character.is_control()).then_some(character));
    }

    fn execute(&mut self, byte: u8) {
        self.0.extend(b"\n\r\t\x08".contains(&byte).then_some(char::from(byte)));
    }

    fn csi_dispatch(&mut self, parameters: &Params, marks: &[u8], _: bool, action: char) {
        let draws = match (marks, action) {
            ([], _) => "@ABCDEFGHJKLMPSTXZ`abdefmrsu".contains(action),
            (b"?", 'h' | 'l') => parameters.iter().flatten().all(|mode| DRAWING_MODES.contains(mode)),
            _ => false,
        };
        if draws {
            let numbers = parameters.iter().map(|parts| parts.iter().map(u16::to_string).collect::<Vec<_>>().join(":"));
            self.0 +=
                &format!("\x1b[{}{}{action}", String::from_utf8_lossy(marks), numbers.collect::<Vec<_>>().join(";"));
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _: bool, byte: u8) {
        if matches!((marks, byte), ([], b'7' | b'8' | b'D' | b'E' | b'M') | (b"(", b'0' | b'B')) {
            self.0 += &format!("\x1b{}{}", String::from_utf8_lossy(marks), char::from(byte));
        }
    }
}
