//! The gate that is on screen, and what keeps it from being answered by accident.

use std::time::{Duration, Instant};

use super::view::wrap;
use crate::domain::gate::{GateId, GateKind, GateRequest};

/// A key that was already on its way when the card appeared is not an answer to it.
const ARMING: Duration = Duration::from_millis(300);

/// Longer than a keyboard waits before it repeats a held key.
pub const REPEAT_GAP: Duration = Duration::from_millis(750);

pub struct Card {
    pub gate: GateId,
    shown_at: Instant,
    /// Lines down in a command that is too long for the card.
    pub scroll: usize,
    pub was_read_to_end: bool,
}

impl Card {
    pub fn new(gate: GateId, now: Instant) -> Self {
        Self { gate, shown_at: now, scroll: 0, was_read_to_end: false }
    }

    /// `None` once it takes answers.
    pub fn time_to_arming(&self, now: Instant) -> Option<Duration> {
        ARMING.checked_sub(now.saturating_duration_since(self.shown_at)).filter(|left| !left.is_zero())
    }

    pub fn keep_within(&mut self, hidden_lines: usize) {
        self.scroll = self.scroll.min(hidden_lines);
        self.was_read_to_end |= self.scroll == hidden_lines;
    }
}

/// What is held, in lines of `width`. An agent's own words can be long too, so they scroll with what it asks for.
pub fn lines(request: &GateRequest, width: usize) -> Vec<String> {
    let is_prose = matches!(request.kind, GateKind::Question | GateKind::Lesson | GateKind::Note | GateKind::Feature);
    let subject = if is_prose { wrap::words } else { wrap::exactly };
    let indented = |line: &str| subject(&without_padding(line), width.saturating_sub(2).max(1));
    let script =
        request.program.iter().filter(|_| request.kind == GateKind::Action).flat_map(|script| script.trim().lines());
    let script = script
        .flat_map(|line| indented(line).into_iter().enumerate())
        .map(|(part, line)| format!("{} {line}", if part == 0 { '$' } else { ' ' }));
    let why = request.why.iter().flat_map(|why| wrap::words(&format!("“{}”", without_padding(why)), width));
    let document = request.document.iter().flat_map(|document| document.lines()).filter(|line| !line.trim().is_empty());
    subject(&without_padding(&request.subject), width)
        .into_iter()
        .chain(script)
        .chain(why)
        .chain(document.flat_map(indented).map(|line| format!("│ {line}")))
        .collect()
}

/// Spells out each long run of one character, so that padding cannot push the rest of a command out of sight.
fn without_padding(command: &str) -> String {
    const LONGEST_RUN: usize = 24;
    let characters: Vec<char> = command.chars().collect();
    let shown = characters.chunk_by(|a, b| a == b).map(|run| match run {
        [first, ..] if run.len() > LONGEST_RUN => format!("«{} × '{first}'»", run.len()),
        _ => run.iter().collect(),
    });
    shown.collect()
}
