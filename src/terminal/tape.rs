//! A recording, played up to some moment.

use std::path::PathBuf;

use super::emulator::Emulator;
use super::recording::{Playback, Record};
use super::screen::{Frame, Size, Viewing};

pub struct Tape {
    path: PathBuf,
    playback: Playback,
    /// Read, and not due yet.
    next: Option<Record>,
    emulator: Emulator,
    /// The size that the program saw.
    size: Size,
    played: u32,
    /// Reads ahead, for the length.
    scout: Playback,
}

/// In milliseconds from the recording's start.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    pub length: u32,
    /// When the screen next changes.
    pub next: Option<u32>,
}

impl Tape {
    pub fn of(path: PathBuf) -> Self {
        let (playback, scout, size) = (Playback::of(path.clone()), Playback::of(path.clone()), Size::UNWATCHED);
        Self { path, playback, next: None, emulator: Emulator::new(size), size, played: 0, scout }
    }

    /// The screen at `moment`, or else at the end.
    pub fn show(&mut self, moment: Option<u32>, viewing: &Viewing) -> (Frame, Extent) {
        let moment = moment.unwrap_or(u32::MAX);
        if moment < self.played {
            *self = Self::of(std::mem::take(&mut self.path));
        }
        self.emulator.resize(self.size);
        loop {
            self.next = self.next.take().or_else(|| self.playback.next());
            match self.next.take_if(|_| self.playback.millis <= moment) {
                Some(Record::Output(bytes)) => drop(self.emulator.feed(&bytes)),
                Some(Record::Resize(size)) => {
                    self.size = size;
                    self.emulator.resize(size);
                }
                None => break,
            }
            self.played = self.playback.millis;
        }
        if self.next.is_none() {
            self.emulator.end_frame();
        }
        // Lines are wrapped anew with no loss. What a full-screen program has drawn would be cut for good.
        if !self.emulator.is_full_screen() {
            self.emulator.resize(viewing.size);
        }
        self.scout.by_ref().for_each(drop);
        let extent = Extent { length: self.scout.millis, next: self.next.as_ref().map(|_| self.playback.millis) };
        (self.emulator.frame(viewing.scroll, &viewing.sought), extent)
    }
}
