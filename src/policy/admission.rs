//! Whether a queued task may start, and otherwise what it waits for.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    Open,
    Paused,
    Stopped,
}

#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub admission: Admission,
    pub slots: usize,
    pub running: usize,
}

impl Capacity {
    /// How many tasks may start now, from the head of the queue.
    pub fn free(&self) -> usize {
        if self.admission == Admission::Open { self.slots.saturating_sub(self.running) } else { 0 }
    }

    /// What the task at `position` in the queue waits for.
    pub fn waiting_for(&self, position: usize) -> String {
        match self.admission {
            Admission::Stopped => "admission, stopped by the kill switch until `checkrein resume --all`".into(),
            Admission::Paused => "admission, paused until `checkrein resume --all`".into(),
            Admission::Open if position < self.free() => "the scheduler".into(),
            Admission::Open => format!("a free slot ({} of {} in use)", self.running, self.slots),
        }
    }
}
