//! Filters terminal output before the emulator sees it, for two kinds of escape sequence that the emulator handles
//! unsafely.
//!
//! The emulator would buffer an OSC string without limit, so the text of each one is removed, and read only for what it
//! says about the program's state. A sandbox may not set titles, links or the clipboard anyway. The emulator also
//! panics on a deep stack of kitty keyboard modes, so that stack is kept here.

use crate::domain::agent::attention::ActivityCues;

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
const MAX_PARAMETER_BYTES: usize = 16;
const DEEPEST_STACK: usize = 16;
const LONGEST_OSC: usize = 256;

/// The OSC string with which a program asks whether it may report its status. Echoing the string means yes.
const STATUS_QUERY: &str = "7501;?";

/// The kitty keyboard flags that are supported. This is only disambiguation, which lets a program tell Shift+Enter from
/// Enter.
const KITTY_FLAGS: u8 = 1;

/// A small parser of escape sequences that runs ahead of the emulator.
#[derive(Default)]
pub struct Guard {
    state: State,
    /// The first parameter bytes of the current control sequence.
    parameters: Vec<u8>,
    /// The stack of kitty keyboard flags. The last entry is in effect.
    keyboard: Vec<u8>,
    /// The first bytes of the current OSC string.
    osc: Vec<u8>,
    /// What the output has revealed about whether the program is working or waiting.
    pub cues: ActivityCues,
}

/// The kind of sequence that the filter is in. `Ground` is ordinary text.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum State {
    #[default]
    Ground,
    Escape,
    Control,
    Osc,
}

/// One result of filtering.
pub enum Piece<'a> {
    /// Output to pass to the emulator.
    Output(&'a [u8]),
    /// A reply for the program. It must be sent after the emulator's replies to all earlier output.
    Reply(String),
}

impl Guard {
    pub fn keyboard_flags(&self) -> u8 {
        self.keyboard.last().copied().unwrap_or(0)
    }

    /// Filters `bytes`, and calls `emit` with each result in order.
    pub fn feed(&mut self, bytes: &[u8], mut emit: impl FnMut(Piece<'_>)) {
        // If the previous read ended inside a character, the rest of that character is emitted alone. Otherwise the
        // emulator's parser would drop the bytes after it.
        let mut start =
            bytes.iter().take_while(|byte| self.state == State::Ground && (0x80..0xc0).contains(*byte)).count();
        emit(Piece::Output(&bytes[..start]));
        for (index, byte) in bytes.iter().copied().enumerate().skip(start) {
            self.cues.rang |= byte == BELL && self.state == State::Ground;
            if self.state == State::Osc && matches!(byte, ESCAPE | BELL) {
                let text = String::from_utf8_lossy(&self.osc);
                self.cues.take_osc(&text);
                if text == STATUS_QUERY {
                    emit(Piece::Reply(format!("\x1b]{STATUS_QUERY}\x1b\\")));
                }
            }
            self.state = match (self.state, byte) {
                (_, ESCAPE) => State::Escape,
                // 0x18 and 0x1a are CAN and SUB, which abort any sequence.
                (State::Ground, _) | (_, 0x18 | 0x1a) | (State::Osc, BELL) => State::Ground,
                (State::Osc, _) => {
                    emit(Piece::Output(&bytes[start..index]));
                    start = index + 1;
                    if self.osc.len() < LONGEST_OSC {
                        self.osc.push(byte);
                    }
                    State::Osc
                }
                (State::Escape, b']') => {
                    self.osc.clear();
                    State::Osc
                }
                (State::Escape, b'[') => {
                    self.parameters.clear();
                    State::Control
                }
                // The emulator executes or skips these bytes without leaving the sequence.
                (state, 0..0x20 | 0x7f..) => state,
                (State::Escape, last) => {
                    // `ESC c` resets the terminal.
                    if last == b'c' {
                        self.keyboard.clear();
                    }
                    State::Ground
                }
                (State::Control, 0x20..0x40) => {
                    if self.parameters.len() < MAX_PARAMETER_BYTES {
                        self.parameters.push(byte);
                    }
                    State::Control
                }
                (State::Control, last) => {
                    if last == b'u'
                        && let Some(reply) = self.keyboard_request()
                    {
                        emit(Piece::Output(&bytes[start..=index]));
                        emit(Piece::Reply(reply));
                        start = index + 1;
                    }
                    State::Ground
                }
            };
        }
        emit(Piece::Output(&bytes[start..]));
    }

    /// Applies a kitty keyboard sequence, which queries, pushes, pops or sets the flags. Returns the reply to a query.
    fn keyboard_request(&mut self) -> Option<String> {
        let (kind, numbers) = self.parameters.split_first()?;
        let numbers = String::from_utf8_lossy(numbers);
        let number = |index: usize| numbers.split(';').nth(index).and_then(|number| number.parse::<u16>().ok());
        let flags = number(0).unwrap_or(0) as u8 & KITTY_FLAGS;
        match kind {
            b'?' => return Some(format!("\x1b[?{}u", self.keyboard_flags())),
            b'>' => self.keyboard.push(flags),
            b'<' => self.keyboard.truncate(self.keyboard.len().saturating_sub(number(0).unwrap_or(1).into())),
            b'=' => {
                let current = self.keyboard.pop().unwrap_or(0);
                self.keyboard.push(match number(1) {
                    Some(2) => current | flags,
                    Some(3) => current & !flags,
                    _ => flags,
                });
            }
            _ => {}
        }
        if self.keyboard.len() > DEEPEST_STACK {
            self.keyboard.remove(0);
        }
        None
    }
}
