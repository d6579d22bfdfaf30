//! Replays a recording through an emulator, to show the screen as it was at any moment.

use std::path::PathBuf;

use super::emulator::Emulator;
use super::recording::{RecordingReader, TerminalRecord};
use super::screen::{ScreenFrame, TerminalSize, Viewport};

/// A player for one recording. Moving forward continues from the current position, and moving back starts again.
pub struct RecordingPlayer {
    path: PathBuf,
    playback: RecordingReader,
    /// A record that has been read but is later than the current position.
    next: Option<TerminalRecord>,
    emulator: Emulator,
    /// The terminal size that the recorded program had at the current position.
    size: TerminalSize,
    /// The time of the last record that was played, in milliseconds.
    played_millis: u32,
    /// A second reader that runs ahead to the end, to find the recording's length.
    lookahead: RecordingReader,
}

/// The length of a recording and the time of its next record, both in milliseconds from its start.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReplayTiming {
    pub length: u32,
    /// When the screen next changes, or `None` at the end.
    pub next: Option<u32>,
}

impl RecordingPlayer {
    pub fn new(path: PathBuf) -> Self {
        let size = TerminalSize::DEFAULT;
        Self {
            playback: RecordingReader::new(path.clone()),
            lookahead: RecordingReader::new(path.clone()),
            path,
            next: None,
            emulator: Emulator::new(size),
            size,
            played_millis: 0,
        }
    }

    /// Returns the screen at `moment`, in milliseconds, or at the end of the recording if that is `None`.
    pub fn frame_at(&mut self, moment: Option<u32>, view: &Viewport) -> (ScreenFrame, ReplayTiming) {
        let moment = moment.unwrap_or(u32::MAX);
        if moment < self.played_millis {
            *self = Self::new(std::mem::take(&mut self.path));
        }
        self.emulator.resize(self.size);
        loop {
            if self.next.is_none() {
                self.next = self.playback.next();
            }
            match self.next.take_if(|_| self.playback.millis <= moment) {
                Some(TerminalRecord::Output(bytes)) => {
                    self.emulator.feed(&bytes);
                }
                Some(TerminalRecord::Resize(size)) => {
                    self.size = size;
                    self.emulator.resize(size);
                }
                None => break,
            }
            self.played_millis = self.playback.millis;
        }
        if self.next.is_none() {
            self.emulator.end_synchronized_update();
        }
        // Ordinary lines can be rewrapped to the viewer's size and back without loss. What a full-screen program has
        // drawn would be cropped permanently.
        if !self.emulator.is_full_screen() {
            self.emulator.resize(view.size);
        }
        while self.lookahead.next().is_some() {}
        let timing =
            ReplayTiming { length: self.lookahead.millis, next: self.next.as_ref().map(|_| self.playback.millis) };
        (self.emulator.frame(view.scroll, &view.search), timing)
    }
}
