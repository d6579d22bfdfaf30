//! Whether an agent is working, idle or waiting for input, by the signs that it gives.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A program that takes pastes and has been still for this long is at its prompt. One that works animates something.
pub const AT_PROMPT: Duration = Duration::from_secs(4);

/// Without any sign of life for this long, a headless agent is shown as idle.
const SILENT: Duration = Duration::from_secs(60);

named_enum!(AgentState { Working = "working", Idle = "idle", Waiting = "waiting" });

/// Something other than a gate that a live run waits for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitReason {
    pub what: String,
    pub needs_developer: bool,
}

/// What a program has told its terminal about itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ActivityCues {
    /// By OSC 7501.
    pub status: Option<AgentState>,
    pub title: Option<AgentState>,
    /// A bell or a notification, since the developer last typed.
    pub rang: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ActivityTracker {
    pub is_interactive: bool,
    pub cues: ActivityCues,
    pub is_calling_model: bool,
    /// The model's last reply asked for no tool.
    pub turn_is_over: bool,
    pub takes_pastes: bool,
    /// It has a goal, and has not called its model yet.
    pub is_starting: bool,
    /// Since its last output, command, write or model call.
    pub quiet: Duration,
}

impl ActivityCues {
    /// `text` is what stands between `ESC ]` and the end of the sequence.
    pub fn take_osc(&mut self, text: &str) {
        let (code, rest) = text.split_once(';').unwrap_or((text, ""));
        match code {
            "0" | "2" => self.title = rest.trim_start().chars().next().and_then(state_by_glyph),
            "7501" => match rest.split(':').find_map(|field| field.strip_prefix("state=")) {
                Some("working") => self.status = Some(AgentState::Working),
                Some("blocked") => self.status = Some(AgentState::Waiting),
                Some("idle" | "done" | "error") => self.status = Some(AgentState::Idle),
                Some(_) => self.status = None,
                None => {}
            },
            // 9;4 is a progress bar.
            "9" | "99" | "777" => self.rang |= !rest.starts_with("4;"),
            _ => {}
        }
    }
}

fn state_by_glyph(first: char) -> Option<AgentState> {
    match first {
        '\u{2801}'..='\u{28ff}' | '◐'..='◓' | '✦' => Some(AgentState::Working),
        '✳' | '◇' => Some(AgentState::Idle),
        '✋' => Some(AgentState::Waiting),
        _ => None,
    }
}

impl ActivityTracker {
    fn at_prompt(&self) -> Duration {
        if self.is_starting { 4 * AT_PROMPT } else { AT_PROMPT }
    }

    /// How soon silence alone could change the state.
    pub fn next_change(&self) -> Option<Duration> {
        let marks = [self.at_prompt(), SILENT].into_iter().skip(usize::from(!self.is_interactive));
        marks.filter_map(|mark| mark.checked_sub(self.quiet)).find(|left| !left.is_zero())
    }

    /// The program's own word counts first. An interactive one that rests is waiting for the developer.
    pub fn state(&self) -> AgentState {
        let guess = match self.is_interactive {
            _ if self.is_calling_model => AgentState::Working,
            true if self.cues.rang || self.turn_is_over => AgentState::Idle,
            true if self.takes_pastes && self.quiet >= self.at_prompt() => AgentState::Idle,
            _ if self.quiet >= SILENT => AgentState::Idle,
            _ => AgentState::Working,
        };
        let is_only_silent = !self.cues.rang && !self.turn_is_over && !self.takes_pastes;
        match self.cues.status.or(self.cues.title) {
            Some(AgentState::Idle) if self.is_interactive => AgentState::Waiting,
            Some(told) => told,
            None if guess == AgentState::Idle && self.is_interactive && !is_only_silent => AgentState::Waiting,
            None => guess,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::AgentState::*;
    use super::*;

    fn after(sequences: &[&str], signs: ActivityTracker) -> AgentState {
        let mut cues = ActivityCues::default();
        sequences.iter().for_each(|text| cues.take_osc(text));
        ActivityTracker { cues, ..signs }.state()
    }

    #[test]
    fn a_programs_own_word_beats_the_guesses() {
        let typed_into = ActivityTracker { is_interactive: true, ..ActivityTracker::default() };
        let finished = ActivityTracker { turn_is_over: true, ..typed_into };
        assert_eq!(after(&[], finished), Waiting);
        assert_eq!(after(&["7501;state=working:app=x", "0;✳ x"], finished), Working);
        assert_eq!(after(&["0;⠋ x"], finished), Working);
        assert_eq!(after(&["0;⠋ x", "0;x"], finished), Waiting);
        assert_eq!(after(&["9;4;1;50"], typed_into), Working);
        assert_eq!(after(&["777;notify;a;b"], typed_into), Waiting);
        assert_eq!(after(&["9;done", "7501;state=done"], ActivityTracker::default()), Idle);
        assert_eq!(after(&["7501;state=blocked:kind=question"], ActivityTracker::default()), Waiting);
    }

    #[test]
    fn silence_is_waiting_only_at_a_prompt() {
        let silent = ActivityTracker { is_interactive: true, quiet: SILENT, ..ActivityTracker::default() };
        assert_eq!(silent.state(), Idle);
        assert_eq!(ActivityTracker { takes_pastes: true, ..silent }.state(), Waiting);
        assert_eq!(ActivityTracker { takes_pastes: true, is_calling_model: true, ..silent }.state(), Working);
    }
}
