//! The state of a gate's card, which is the box that asks the user to approve. It keeps a gate from being answered by
//! accident.

use std::time::{Duration, Instant};

use crate::console::view::wrap;
use crate::domain::gate::{GateId, GateKind, GateRequest};

/// A new card ignores answers for this long, because a key that was already on its way was not meant for it.
const ANSWER_DELAY: Duration = Duration::from_millis(300);

/// A second press of an answer key within this time counts as key repeat. It is longer than a keyboard waits before it
/// repeats a held key.
pub const REPEAT_GAP: Duration = Duration::from_millis(750);

pub struct GateCard {
    pub gate: GateId,
    shown_at: Instant,
    /// How many lines the request is scrolled down, if it is too long for the card.
    pub scroll: usize,
    /// Whether the request's last line has been on screen. A gate cannot be approved before that.
    pub was_read_to_end: bool,
}

/// A gate's request as wrapped lines. They are wrapped again only when the gate or the width changes.
#[derive(Default)]
pub struct WrappedRequest {
    pub gate: GateId,
    pub width: usize,
    pub lines: Vec<String>,
}

impl GateCard {
    pub fn new(gate: GateId, now: Instant) -> Self {
        Self { gate, shown_at: now, scroll: 0, was_read_to_end: false }
    }

    /// Returns how long the card still ignores answers, or `None` once it accepts them.
    pub fn answer_delay_left(&self, now: Instant) -> Option<Duration> {
        ANSWER_DELAY.checked_sub(now.saturating_duration_since(self.shown_at)).filter(|left| !left.is_zero())
    }

    /// Limits the scrolling to the `hidden_lines` that do not fit, and notes whether the end has been reached.
    pub fn clamp_scroll(&mut self, hidden_lines: usize) {
        self.scroll = self.scroll.min(hidden_lines);
        self.was_read_to_end |= self.scroll == hidden_lines;
    }
}

/// Returns the request's text, wrapped at `width`. The agent's reason can be long too, so it scrolls with the request.
pub fn lines(request: &GateRequest, width: usize) -> Vec<String> {
    let is_prose = matches!(request.kind, GateKind::Question | GateKind::Lesson | GateKind::Note | GateKind::Feature);
    let wrap_line = if is_prose { wrap::words } else { wrap::exactly };
    let wrap_indented = |line: &str| wrap_line(&collapse_repeats(line), width.saturating_sub(2).max(1));
    let mut lines = wrap_line(&collapse_repeats(&request.subject), width);
    if request.kind == GateKind::Action
        && let Some(script) = &request.program
    {
        for line in script.trim().lines() {
            for (index, part) in wrap_indented(line).iter().enumerate() {
                lines.push(format!("{} {part}", if index == 0 { '$' } else { ' ' }));
            }
        }
    }
    if let Some(reason) = &request.reason {
        lines.extend(wrap::words(&format!("“{}”", collapse_repeats(reason)), width));
    }
    if let Some(document) = &request.document {
        for line in document.lines().filter(|line| !line.trim().is_empty()) {
            lines.extend(wrap_indented(line).iter().map(|part| format!("│ {part}")));
        }
    }
    lines
}

/// Replaces each long repetition of one character with a count, so that padding cannot push the rest of a command out
/// of sight.
fn collapse_repeats(command: &str) -> String {
    const MAX_REPEATS: usize = 24;
    let characters: Vec<char> = command.chars().collect();
    let shown = characters.chunk_by(|a, b| a == b).map(|repeated| match repeated {
        [first, ..] if repeated.len() > MAX_REPEATS => format!("«{} × '{first}'»", repeated.len()),
        _ => repeated.iter().collect(),
    });
    shown.collect()
}
