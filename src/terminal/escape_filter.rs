//! Filters terminal output before the emulator sees it, for two kinds of escape sequence that the emulator handles
//! unsafely.
//!
//! The emulator would buffer an OSC (operating system command) string without limit, so the text of each one is
//! removed, and read only for what it says about the program's state. A sandbox may not set titles, links or the
//! clipboard anyway. The emulator also panics on a deep stack of modes of the kitty keyboard protocol, so that stack is
//! kept here.

use crate::domain::agent::attention::ActivityCues;

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
const MAX_PARAMETER_BYTES: usize = 16;
const MAX_KEYBOARD_STACK: usize = 16;
const MAX_OSC_BYTES: usize = 256;

/// The OSC string with which a program asks whether it may report its status. Echoing the string means yes.
const STATUS_QUERY: &str = "7501;?";

/// The kitty keyboard flags that are supported. This is only disambiguation, which lets a program tell Shift+Enter from
/// Enter.
const SUPPORTED_KITTY_FLAGS: u8 = 1;

/// A small parser of escape sequences that runs ahead of the emulator.
#[derive(Default)]
pub struct EscapeFilter {
    state: EscapeState,
    /// The first parameter bytes of the current control sequence.
    parameters: Vec<u8>,
    /// The stack of kitty keyboard flags. The last entry is in effect.
    keyboard_stack: Vec<u8>,
    /// The first bytes of the current OSC string.
    osc: Vec<u8>,
    /// What the output has revealed about whether the program is working or waiting.
    pub cues: ActivityCues,
}

/// The kind of sequence that the filter is in. `Ground` is ordinary text.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum EscapeState {
    #[default]
    Ground,
    Escape,
    Csi,
    Osc,
}

/// One result of filtering.
pub enum FilteredChunk<'a> {
    /// Output to pass to the emulator.
    Output(&'a [u8]),
    /// A reply for the program. It must be sent after the emulator's replies to all earlier output.
    Reply(String),
}

impl EscapeFilter {
    pub fn keyboard_flags(&self) -> u8 {
        self.keyboard_stack.last().copied().unwrap_or(0)
    }

    /// Filters `bytes`, and calls `emit` with each result in order.
    pub fn feed(&mut self, bytes: &[u8], mut emit: impl FnMut(FilteredChunk<'_>)) {
        // If the previous read ended inside a character, the rest of that character is emitted alone. Otherwise the
        // emulator's parser would drop the bytes after it.
        let mut start =
            bytes.iter().take_while(|byte| self.state == EscapeState::Ground && (0x80..0xc0).contains(*byte)).count();
        emit(FilteredChunk::Output(&bytes[..start]));
        for (index, byte) in bytes.iter().copied().enumerate().skip(start) {
            self.cues.has_alerted |= byte == BELL && self.state == EscapeState::Ground;
            if self.state == EscapeState::Osc && matches!(byte, ESCAPE | BELL) {
                let text = String::from_utf8_lossy(&self.osc);
                self.cues.handle_osc(&text);
                if text == STATUS_QUERY {
                    emit(FilteredChunk::Reply(format!("\x1b]{STATUS_QUERY}\x1b\\")));
                }
            }
            self.state = match (self.state, byte) {
                (_, ESCAPE) => EscapeState::Escape,
                // 0x18 and 0x1a are CAN and SUB, which abort any sequence.
                (EscapeState::Ground, _) | (_, 0x18 | 0x1a) | (EscapeState::Osc, BELL) => EscapeState::Ground,
                (EscapeState::Osc, _) => {
                    emit(FilteredChunk::Output(&bytes[start..index]));
                    start = index + 1;
                    if self.osc.len() < MAX_OSC_BYTES {
                        self.osc.push(byte);
                    }
                    EscapeState::Osc
                }
                (EscapeState::Escape, b']') => {
                    self.osc.clear();
                    EscapeState::Osc
                }
                (EscapeState::Escape, b'[') => {
                    self.parameters.clear();
                    EscapeState::Csi
                }
                // The emulator executes or skips these bytes without leaving the sequence.
                (state, 0..0x20 | 0x7f..) => state,
                (EscapeState::Escape, last) => {
                    // `ESC c` resets the terminal.
                    if last == b'c' {
                        self.keyboard_stack.clear();
                    }
                    EscapeState::Ground
                }
                (EscapeState::Csi, 0x20..0x40) => {
                    if self.parameters.len() < MAX_PARAMETER_BYTES {
                        self.parameters.push(byte);
                    }
                    EscapeState::Csi
                }
                (EscapeState::Csi, last) => {
                    if last == b'u'
                        && let Some(reply) = self.handle_keyboard_sequence()
                    {
                        emit(FilteredChunk::Output(&bytes[start..=index]));
                        emit(FilteredChunk::Reply(reply));
                        start = index + 1;
                    }
                    EscapeState::Ground
                }
            };
        }
        emit(FilteredChunk::Output(&bytes[start..]));
    }

    /// Applies a kitty keyboard sequence, which queries, pushes, pops or sets the flags. Returns the reply to a query.
    fn handle_keyboard_sequence(&mut self) -> Option<String> {
        let (kind, numbers) = self.parameters.split_first()?;
        let numbers = String::from_utf8_lossy(numbers);
        let number = |index: usize| numbers.split(';').nth(index).and_then(|number| number.parse::<u16>().ok());
        let flags = number(0).unwrap_or(0) as u8 & SUPPORTED_KITTY_FLAGS;
        match kind {
            b'?' => return Some(format!("\x1b[?{}u", self.keyboard_flags())),
            b'>' => self.keyboard_stack.push(flags),
            b'<' => {
                self.keyboard_stack.truncate(self.keyboard_stack.len().saturating_sub(number(0).unwrap_or(1).into()))
            }
            b'=' => {
                let current = self.keyboard_stack.pop().unwrap_or(0);
                self.keyboard_stack.push(match number(1) {
                    Some(2) => current | flags,
                    Some(3) => current & !flags,
                    _ => flags,
                });
            }
            _ => {}
        }
        if self.keyboard_stack.len() > MAX_KEYBOARD_STACK {
            self.keyboard_stack.remove(0);
        }
        None
    }
}
