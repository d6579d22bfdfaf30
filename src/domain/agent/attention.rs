//! Infers from an agent's terminal and model calls whether it is working, idle or waiting for input.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A program that has enabled bracketed paste and has been silent for this long is taken to be at its prompt. A program
/// that is working would be animating something.
pub const PROMPT_SILENCE: Duration = Duration::from_secs(4);

/// An agent that shows no activity for this long is shown as idle.
const IDLE_SILENCE: Duration = Duration::from_secs(60);

named_enum!(AgentState { Working = "working", Idle = "idle", Waiting = "waiting" });

/// Something other than a gate that a live run waits for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitReason {
    #[serde(rename = "what")]
    /// The text that follows "waits for" in a message.
    pub description: String,
    /// Whether the wait ends only when the user does something.
    #[serde(rename = "needs_developer")]
    pub needs_user: bool,
}

/// What a program has told its terminal about itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ActivityCues {
    /// The state that the program reported with the OSC 7501 escape sequence.
    pub status: Option<AgentState>,
    /// The state that the first character of the window title suggests.
    pub title: Option<AgentState>,
    /// The first character of the window title.
    pub title_glyph: Option<char>,
    /// Whether the program has rung the bell or sent a notification since the user last typed.
    pub has_alerted: bool,
}

/// Everything from which an agent's state is inferred.
#[derive(Debug, Clone, Copy, Default)]
pub struct ActivityTracker {
    pub is_interactive: bool,
    pub cues: ActivityCues,
    pub is_calling_model: bool,
    /// Whether the model's last reply called no tool, which means that the agent has nothing more to do.
    pub has_final_reply: bool,
    /// Whether the program has enabled bracketed paste, as programs do that read typed input.
    pub has_bracketed_paste: bool,
    /// Whether the agent has a goal and has not called its model yet.
    pub is_starting: bool,
    /// The time since the agent's last output, command, file write or model call.
    pub silence: Duration,
    /// Whether the agent is still carrying out a tool call of its model.
    pub is_running_tool: bool,
    /// How long the first character of the window title has stayed the same, without a model call.
    pub title_age: Duration,
}

impl ActivityCues {
    /// Updates the cues from an OSC escape sequence. `text` is the part between `ESC ]` and the sequence's end.
    pub fn handle_osc(&mut self, text: &str) {
        let (code, rest) = text.split_once(';').unwrap_or((text, ""));
        match code {
            "0" | "2" => {
                self.title_glyph = rest.trim_start().chars().next();
                self.title = self.title_glyph.and_then(state_by_glyph);
            }
            "7501" => match rest.split(':').find_map(|field| field.strip_prefix("state=")) {
                Some("working") => self.status = Some(AgentState::Working),
                Some("blocked") => self.status = Some(AgentState::Waiting),
                Some("idle" | "done" | "error") => self.status = Some(AgentState::Idle),
                Some(_) => self.status = None,
                None => {}
            },
            // These are notifications, except for `9;4`, which sets a progress bar.
            "9" | "99" | "777" => self.has_alerted |= !rest.starts_with("4;"),
            _ => {}
        }
    }
}

/// Recognizes the spinners and status symbols with which agents start their window titles.
fn state_by_glyph(first: char) -> Option<AgentState> {
    match first {
        '\u{2801}'..='\u{28ff}' | '◐'..='◓' | '✦' => Some(AgentState::Working),
        '✳' | '◇' => Some(AgentState::Idle),
        '✋' => Some(AgentState::Waiting),
        _ => None,
    }
}

impl ActivityTracker {
    /// Returns how long the agent must be silent to count as being at its prompt.
    fn prompt_silence(&self) -> Duration {
        if self.is_starting { 4 * PROMPT_SILENCE } else { PROMPT_SILENCE }
    }

    /// Returns how soon silence alone could change the state.
    pub fn next_change(&self) -> Option<Duration> {
        let time_until = |threshold: Duration| threshold.checked_sub(self.silence).filter(|left| !left.is_zero());
        let changes = [
            time_until(IDLE_SILENCE),
            time_until(self.prompt_silence()).filter(|_| self.is_interactive),
            PROMPT_SILENCE.checked_sub(self.title_age).filter(|_| self.cues.title == Some(AgentState::Working)),
            // Nothing announces the end of a tool call's command.
            (self.is_running_tool && self.is_interactive).then_some(PROMPT_SILENCE),
        ];
        changes.into_iter().flatten().min()
    }

    /// Returns the agent's state. What the program reports about itself overrides any guess, but an agent whose tool call
    /// is running waits only if it says that it is blocked. An interactive agent that has stopped working is waiting for
    /// the user.
    pub fn state(&self) -> AgentState {
        // A spinner that has stopped turning says nothing.
        let is_title_stale = self.cues.title == Some(AgentState::Working)
            && self.title_age >= PROMPT_SILENCE
            && (self.has_final_reply || self.silence >= PROMPT_SILENCE);
        match self.cues.status.or(self.cues.title.filter(|_| !is_title_stale)) {
            Some(AgentState::Waiting) => AgentState::Waiting,
            _ if self.is_running_tool && self.is_interactive => AgentState::Working,
            Some(AgentState::Idle) if self.is_interactive => AgentState::Waiting,
            Some(reported) => reported,
            None => self.guess_state(),
        }
    }

    fn guess_state(&self) -> AgentState {
        if self.is_calling_model {
            return AgentState::Working;
        }
        let is_long_silent = self.silence >= IDLE_SILENCE;
        let is_at_prompt = self.has_bracketed_paste && (is_long_silent || self.silence >= self.prompt_silence());
        if self.is_interactive && (self.cues.has_alerted || self.has_final_reply || is_at_prompt) {
            AgentState::Waiting
        } else if is_long_silent {
            AgentState::Idle
        } else {
            AgentState::Working
        }
    }
}

#[cfg(test)]
mod tests {
    use super::AgentState::*;
    use super::*;

    fn state_after(sequences: &[&str], tracker: ActivityTracker) -> AgentState {
        let mut cues = ActivityCues::default();
        for sequence in sequences {
            cues.handle_osc(sequence);
        }
        ActivityTracker { cues, ..tracker }.state()
    }

    #[test]
    fn what_a_program_reports_overrides_the_guesses() {
        let interactive = ActivityTracker { is_interactive: true, ..ActivityTracker::default() };
        let finished = ActivityTracker { has_final_reply: true, ..interactive };
        assert_eq!(state_after(&[], finished), Waiting);
        assert_eq!(state_after(&["7501;state=working:app=x", "0;✳ x"], finished), Working);
        assert_eq!(state_after(&["0;⠋ x"], finished), Working);
        assert_eq!(state_after(&["0;⠋ x", "0;x"], finished), Waiting);
        assert_eq!(state_after(&["9;4;1;50"], interactive), Working);
        assert_eq!(state_after(&["777;notify;a;b"], interactive), Waiting);
        assert_eq!(state_after(&["9;done", "7501;state=done"], ActivityTracker::default()), Idle);
        assert_eq!(state_after(&["7501;state=blocked:kind=question"], ActivityTracker::default()), Waiting);
    }

    #[test]
    fn a_running_tool_call_is_work_and_a_stopped_spinner_is_not() {
        let quiet = ActivityTracker {
            is_interactive: true,
            has_bracketed_paste: true,
            silence: PROMPT_SILENCE,
            ..ActivityTracker::default()
        };
        let busy = ActivityTracker { is_running_tool: true, ..quiet };
        assert_eq!(state_after(&[], busy), Working);
        assert_eq!(state_after(&["0;✳ x", "9;bell"], busy), Working);
        assert_eq!(state_after(&["7501;state=blocked"], busy), Waiting);
        assert_eq!(state_after(&["0;⠋ x"], quiet), Working);
        assert_eq!(state_after(&["0;⠋ x"], ActivityTracker { title_age: PROMPT_SILENCE, ..quiet }), Waiting);
    }

    #[test]
    fn silence_is_waiting_only_at_a_prompt() {
        let silent = ActivityTracker { is_interactive: true, silence: IDLE_SILENCE, ..ActivityTracker::default() };
        assert_eq!(silent.state(), Idle);
        assert_eq!(ActivityTracker { has_bracketed_paste: true, ..silent }.state(), Waiting);
        assert_eq!(ActivityTracker { has_bracketed_paste: true, is_calling_model: true, ..silent }.state(), Working);
    }
}
