//! Where the Terminal tab stands in a run's recording.

use std::time::Duration;

use crate::terminal::player::ReplayTiming;

/// In milliseconds. A longer silence is skipped.
const LONGEST_PAUSE: u32 = 2000;

#[derive(Default)]
pub struct Replay {
    /// In milliseconds. Absent for the live screen, or the last one.
    pub at: Option<u32>,
    pub is_playing: bool,
    /// Each step doubles the speed.
    pub gear: u32,
    /// Absent until the recording has been read.
    pub extent: Option<ReplayTiming>,
    /// The place in the activity from which it was opened.
    pub came_from: Option<usize>,
}

impl Replay {
    pub fn length(&self) -> u32 {
        self.extent.map_or(0, |extent| extent.length)
    }

    pub fn has_ended(&self) -> bool {
        self.extent.is_some() && self.at >= Some(self.length())
    }

    pub fn toggle(&mut self) {
        self.is_playing = !self.is_playing;
        if self.is_playing && (self.at.is_none() || self.has_ended()) {
            self.go_to(0);
        }
    }

    pub fn go_to(&mut self, moment: u32) {
        self.at = Some(moment);
        self.extent.iter_mut().for_each(|extent| extent.next = None);
    }

    /// By a twentieth of the whole, and by a second at least.
    pub fn seek(&mut self, is_forward: bool) {
        let (step, at) = ((self.length() / 20).max(1000), self.at.unwrap_or(u32::MAX).min(self.length()));
        self.go_to(if is_forward { at.saturating_add(step).min(self.length()) } else { at.saturating_sub(step) });
    }

    pub fn advance(&mut self, by: Duration) {
        let Some((at, extent)) = self.at.zip(self.extent).filter(|_| self.is_playing) else { return };
        let at = at.max(extent.next.unwrap_or(0).saturating_sub(LONGEST_PAUSE));
        self.at = Some(at.saturating_add((by.as_millis().min(1000) as u32) << self.gear).min(extent.length));
        self.is_playing = !self.has_ended();
    }
}
