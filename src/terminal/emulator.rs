//! A terminal emulator, which tracks what is on the screen and replies to a program's queries.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use alacritty_terminal::event::{Event, EventListener};
use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::term::{Config, Osc52, Term, TermMode};
use alacritty_terminal::vte::ansi::Processor;

use super::escape_filter::{EscapeFilter, FilteredChunk};
use super::frame;
use super::screen::{ScreenFrame, TerminalSize};
use crate::domain::agent::attention::ActivityCues;

const SCROLLBACK_LINES: usize = 2000;

/// alacritty's emulator, wrapped so that hostile output cannot crash it or make it use unbounded memory.
pub struct Emulator {
    term: Term<ReplySender>,
    parser: Processor,
    filter: EscapeFilter,
    size: TerminalSize,
    replies: Receiver<String>,
    /// How many lines have been dropped from the scrollback.
    dropped_lines: usize,
}

/// Collects the replies that the emulator wants to write to the program.
struct ReplySender(Sender<String>);

impl Emulator {
    pub fn new(size: TerminalSize) -> Self {
        let size = size.clamped();
        let (sender, replies) = channel();
        let config = Config { scrolling_history: 2 * SCROLLBACK_LINES, osc52: Osc52::Disabled, ..Config::default() };
        Self {
            term: Term::new(config, &size, ReplySender(sender)),
            parser: Processor::new(),
            filter: EscapeFilter::default(),
            size,
            replies,
            dropped_lines: 0,
        }
    }

    pub fn size(&self) -> TerminalSize {
        self.size
    }

    /// Returns what the output has revealed about whether the program is working or waiting.
    pub fn cues(&mut self) -> &mut ActivityCues {
        &mut self.filter.cues
    }

    pub fn is_full_screen(&self) -> bool {
        self.term.mode().contains(TermMode::ALT_SCREEN)
    }

    pub fn has_bracketed_paste(&self) -> bool {
        self.term.mode().contains(TermMode::BRACKETED_PASTE)
    }

    /// Processes a program's output, and returns the replies to send back to the program.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut answers = String::new();
        self.with_panic_recovery(|Self { term, parser, filter, replies, .. }| {
            filter.feed(bytes, |chunk| match chunk {
                FilteredChunk::Output([]) => {}
                FilteredChunk::Output(output) => {
                    parser.advance(term, output);
                    answers.extend(replies.try_iter());
                }
                FilteredChunk::Reply(reply) => answers += &reply,
            });
        });
        answers.into_bytes()
    }

    /// Returns when to stop waiting for the end of a synchronized update, if one is in progress. In such an update, a
    /// program asks that its output be shown only once it is complete.
    pub fn synchronized_update_deadline(&self) -> Option<Instant> {
        self.parser.sync_timeout().sync_timeout()
    }

    /// Shows a synchronized update that the program never ended. Returns replies, as [`Self::feed`] does.
    pub fn end_synchronized_update(&mut self) -> Vec<u8> {
        self.with_panic_recovery(|this| this.parser.stop_sync(&mut this.term));
        self.replies.try_iter().collect::<String>().into_bytes()
    }

    pub fn resize(&mut self, size: TerminalSize) {
        self.size = size.clamped();
        self.with_panic_recovery(|this| this.term.resize(this.size));
    }

    /// Returns the screen, scrolled back by `scroll` lines, and the positions of the lines that contain `search`.
    pub fn frame(&self, scroll: usize, search: &str) -> ScreenFrame {
        let frame = frame::capture(&self.term, scroll, search, self.filter.keyboard_flags());
        ScreenFrame { lines_scrolled_off: frame.lines_scrolled_off + self.dropped_lines, ..frame }
    }

    /// Runs `work`, and resets the emulator if that panics. Output is untrusted, and a bug that it triggers must lose
    /// only the screen's contents, not the run. Afterwards, it trims the scrollback.
    fn with_panic_recovery(&mut self, work: impl FnOnce(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| work(self))).is_err() {
            *self = Self::new(self.size);
        }
        // The scrollback is trimmed here because the emulator would drop old lines without saying how many, and a
        // viewer needs that count to keep its position. Lowering the limit trims, and raising it again leaves room to
        // grow.
        if let Some(excess @ 1..) = self.term.grid().history_size().checked_sub(SCROLLBACK_LINES) {
            self.dropped_lines += excess;
            self.term.grid_mut().update_history(SCROLLBACK_LINES);
            self.term.grid_mut().update_history(2 * SCROLLBACK_LINES);
        }
    }
}

impl EventListener for ReplySender {
    fn send_event(&self, event: Event) {
        if let Event::PtyWrite(reply) = event {
            // The receiver lives as long as the terminal does.
            let _ = self.0.send(reply);
        }
    }
}

impl Dimensions for TerminalSize {
    fn total_lines(&self) -> usize {
        self.screen_lines()
    }

    fn screen_lines(&self) -> usize {
        self.rows.into()
    }

    fn columns(&self) -> usize {
        self.columns.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_row(emulator: &Emulator) -> String {
        emulator.frame(0, "").rows[0].iter().map(|span| span.text.as_str()).collect()
    }

    #[test]
    fn queries_are_answered_in_order_however_the_output_is_split() {
        let mut emulator = Emulator::new(TerminalSize::DEFAULT);
        let answers: Vec<u8> = b"ab\x1b[>1u\x1b[?u\x1b[6n".iter().flat_map(|byte| emulator.feed(&[*byte])).collect();
        assert_eq!(answers, b"\x1b[?1u\x1b[1;3R");
    }

    #[test]
    fn endless_strings_and_stacks_leave_the_screen_alone() {
        let mut emulator = Emulator::new(TerminalSize::DEFAULT);
        emulator.feed(b"kept\x1b]52;c;");
        emulator.feed(&[b'x'; 100_000]);
        emulator.feed(b"\x07");
        emulator.feed(&b"\x1b[>1u".repeat(5000));
        emulator.feed(b" too\x1b[<99u");
        assert_eq!(first_row(&emulator), "kept too");
        assert_eq!(emulator.frame(0, "").modes.kitty_flags, 0);
    }

    #[test]
    fn a_wide_character_takes_two_columns() {
        let mut emulator = Emulator::new(TerminalSize::DEFAULT);
        emulator.feed("a日b".as_bytes());
        let frame = emulator.frame(0, "");
        assert_eq!(frame.rows[0].iter().map(|span| span.column).collect::<Vec<_>>(), [0, 1, 3]);
        assert_eq!(frame.cursor, Some((4, 0)));
    }
}
