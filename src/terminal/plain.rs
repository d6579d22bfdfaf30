//! Converts terminal output to lines of plain text, with nothing left in them that a terminal would act on.

use alacritty_terminal::vte::{Params, Parser, Perform};

use super::escape_filter::{EscapeFilter, FilteredChunk};
use crate::domain::text::is_control_or_invisible;

const MAX_LINE_CHARS: usize = 1 << 16;
/// The most columns that one escape sequence may move the cursor.
const MAX_CURSOR_MOVE: usize = 1000;

/// A converter that takes terminal output in pieces of any size.
#[derive(Default)]
pub struct PlainText {
    parser: Parser,
    filter: EscapeFilter,
    lines: LineBuffer,
}

/// The completed lines that have not been returned yet, and the line that the cursor is on.
#[derive(Default)]
struct LineBuffer {
    completed: String,
    line: Vec<char>,
    column: usize,
}

impl PlainText {
    /// Converts a whole output at once.
    pub fn convert(bytes: &[u8]) -> String {
        let mut text = Self::default();
        text.feed(bytes) + &text.finish()
    }

    /// Adds `bytes`, and returns the lines that they complete.
    pub fn feed(&mut self, bytes: &[u8]) -> String {
        self.filter.feed(bytes, |chunk| {
            if let FilteredChunk::Output(output) = chunk {
                self.parser.advance(&mut self.lines, output);
            }
        });
        std::mem::take(&mut self.lines.completed)
    }

    /// Returns the line that has not ended yet, which may be a prompt.
    pub fn unfinished(&self) -> String {
        self.lines.line.iter().collect()
    }

    /// Returns the last line, if the output did not end with a line break.
    pub fn finish(&mut self) -> String {
        if !self.lines.line.is_empty() {
            self.lines.end_line();
        }
        std::mem::take(&mut self.lines.completed)
    }
}

impl LineBuffer {
    fn put(&mut self, character: char) {
        if self.column >= MAX_LINE_CHARS {
            self.end_line();
        }
        if self.line.len() <= self.column {
            self.line.resize(self.column + 1, ' ');
        }
        self.line[self.column] = character;
        self.column += 1;
    }

    fn end_line(&mut self) {
        self.completed.extend(self.line.drain(..));
        self.completed.push('\n');
        self.column = 0;
    }
}

impl Perform for LineBuffer {
    fn print(&mut self, character: char) {
        if !is_control_or_invisible(character) {
            self.put(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => self.end_line(),
            b'\r' => self.column = 0,
            b'\t' => self.put('\t'),
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, _: &[u8], _: bool, action: char) {
        let argument = usize::from(parameters.iter().flatten().next().copied().unwrap_or(0)).min(MAX_CURSOR_MOVE);
        match action {
            // `K` erases in the line. `G`, `C` and `D` move the cursor within the line.
            'K' if argument == 0 => self.line.truncate(self.column),
            'K' if argument == 2 => self.line.clear(),
            'G' => self.column = argument.saturating_sub(1),
            'C' => self.column += argument.max(1),
            'D' => self.column = self.column.saturating_sub(argument.max(1)),
            // These move the cursor to another row, so what a full-screen program draws there becomes a new line.
            'A' | 'B' | 'E' | 'F' | 'H' | 'd' | 'f' if !self.line.is_empty() => self.end_line(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overwritten_text_and_escape_sequences_are_removed() {
        let output = b"\x1b]0;title\x07\x1b[31m10%\r100%\x1b[m\r\nlong line\r\x1b[Kshort\r\nno end";
        assert_eq!(PlainText::convert(output), "100%\nshort\nno end\n");
    }

    #[test]
    fn nothing_is_lost_when_a_character_is_split_across_reads() {
        let mut text = PlainText::default();
        let (head, rest) = "я и ты\n".as_bytes().split_at(1);
        assert_eq!(text.feed(head) + &text.feed(rest), "я и ты\n");
    }
}
