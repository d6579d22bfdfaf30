//! Keeps from the emulator the two kinds of sequence that it cannot be trusted with.
//!
//! It would buffer an OSC string without limit, so the text of each is taken out, and read only for what it says of the
//! program's state: titles, links and the clipboard are not a sandbox's to set. And it panics on a deep stack of
//! keyboard modes, so that stack is kept here.

use crate::domain::agent::attention::ActivityCues;

const ESCAPE: u8 = 0x1b;
const DEEPEST_STACK: usize = 16;
const LONGEST_OSC: usize = 256;

/// Sent back as it is, it tells a program that its state is welcome.
const STATUS_QUERY: &str = "7501;?";

/// Only disambiguation is offered, which is what lets a program tell Shift+Enter from Enter.
const KITTY_FLAGS: u8 = 1;

#[derive(Default)]
pub struct Guard {
    state: State,
    /// The start of the control sequence in hand.
    parameters: Vec<u8>,
    keyboard: Vec<u8>,
    osc: Vec<u8>,
    pub cues: ActivityCues,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum State {
    #[default]
    Ground,
    Escape,
    Control,
    Osc,
}

pub enum Piece<'a> {
    Output(&'a [u8]),
    /// To go to the program, after the answers to all output before it.
    Reply(String),
}

impl Guard {
    pub fn keyboard_flags(&self) -> u8 {
        self.keyboard.last().copied().unwrap_or(0)
    }

    pub fn feed(&mut self, bytes: &[u8], mut take: impl FnMut(Piece<'_>)) {
        // The emulator's parser drops what follows the rest of a character that a read has cut, unless that comes alone.
        let mut start =
            bytes.iter().take_while(|byte| self.state == State::Ground && (0x80..0xc0).contains(*byte)).count();
        take(Piece::Output(&bytes[..start]));
        for (index, byte) in bytes.iter().copied().enumerate().skip(start) {
            self.cues.rang |= byte == 0x07 && self.state == State::Ground;
            if self.state == State::Osc && matches!(byte, ESCAPE | 0x07) {
                let text = String::from_utf8_lossy(&self.osc);
                self.cues.take_osc(&text);
                if text == STATUS_QUERY {
                    take(Piece::Reply(format!("\x1b]{STATUS_QUERY}\x1b\\")));
                }
            }
            self.state = match (self.state, byte) {
                (_, ESCAPE) => State::Escape,
                (State::Ground, _) | (_, 0x18 | 0x1a) | (State::Osc, 0x07) => State::Ground,
                (State::Osc, _) => {
                    take(Piece::Output(&bytes[start..index]));
                    start = index + 1;
                    self.osc.extend((self.osc.len() < LONGEST_OSC).then_some(byte));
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
                // The emulator acts on these, or passes over them, without leaving the sequence.
                (state, 0..0x20 | 0x7f..) => state,
                (State::Escape, last) => {
                    if last == b'c' {
                        self.keyboard.clear();
                    }
                    State::Ground
                }
                (State::Control, 0x20..0x40) => {
                    self.parameters.extend((self.parameters.len() < 16).then_some(byte));
                    State::Control
                }
                (State::Control, last) => {
                    if let Some(reply) = (last == b'u').then(|| self.keyboard_request()).flatten() {
                        take(Piece::Output(&bytes[start..=index]));
                        take(Piece::Reply(reply));
                        start = index + 1;
                    }
                    State::Ground
                }
            };
        }
        take(Piece::Output(&bytes[start..]));
    }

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
                let now = self.keyboard.pop().unwrap_or(0);
                self.keyboard.push(match number(1) {
                    Some(2) => now | flags,
                    Some(3) => now & !flags,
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
