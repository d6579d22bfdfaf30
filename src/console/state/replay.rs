//! The Terminal tab's position in a run's recording, and whether the recording is playing.

use std::time::Duration;

use crate::terminal::player::ReplayTiming;

/// A replay shortens any longer gap in the output to this many milliseconds.
const MAX_PAUSE_MILLIS: u32 = 2000;

#[derive(Default)]
pub struct ReplayState {
    /// The position in milliseconds. `None` shows the live screen, or the last screen of a finished run.
    pub position: Option<u32>,
    pub is_playing: bool,
    /// How many times the speed has been doubled.
    pub speed_doublings: u32,
    /// The recording's length and the time of its next output, or `None` until it has been read.
    pub timing: Option<ReplayTiming>,
    /// The row of the Activity tab from which the replay was opened.
    pub activity_row: Option<usize>,
}

impl ReplayState {
    /// Returns the recording's length in milliseconds.
    pub fn length(&self) -> u32 {
        self.timing.map_or(0, |timing| timing.length)
    }

    pub fn has_ended(&self) -> bool {
        self.timing.is_some() && self.position >= Some(self.length())
    }

    /// Plays or pauses. A replay that has not begun, or has ended, plays from the start.
    pub fn toggle(&mut self) {
        self.is_playing = !self.is_playing;
        if self.is_playing && (self.position.is_none() || self.has_ended()) {
            self.go_to(0);
        }
    }

    pub fn go_to(&mut self, moment: u32) {
        self.position = Some(moment);
        if let Some(timing) = &mut self.timing {
            timing.next = None;
        }
    }

    /// Jumps by a twentieth of the recording, and by at least a second.
    pub fn seek(&mut self, is_forward: bool) {
        let step = (self.length() / 20).max(1000);
        let at = self.position.unwrap_or(u32::MAX).min(self.length());
        self.go_to(if is_forward { at.saturating_add(step).min(self.length()) } else { at.saturating_sub(step) });
    }

    /// Moves a playing replay on after `elapsed` of real time.
    pub fn advance(&mut self, elapsed: Duration) {
        if !self.is_playing {
            return;
        }
        let (Some(at), Some(timing)) = (self.position, self.timing) else { return };
        let at = at.max(timing.next.unwrap_or(0).saturating_sub(MAX_PAUSE_MILLIS));
        self.position =
            Some(at.saturating_add((elapsed.as_millis().min(1000) as u32) << self.speed_doublings).min(timing.length));
        self.is_playing = !self.has_ended();
    }
}
