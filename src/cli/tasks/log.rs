//! `checkrein log`: prints a run's terminal output as plain text.

use crate::cli::{CommandContext, output};
use crate::config::paths::Paths;
use crate::domain::run::{Phase, Run, RunKey};
use crate::engine::Subscription;
use crate::error::Result;
use crate::terminal::plain::PlainText;
use crate::terminal::recording::{RecordingReader, TerminalRecord};

pub fn log(context: &CommandContext, name: &str, follow: bool, json: bool) -> Result<()> {
    let engine = &context.engine;
    let mut target = context.target_with_evidence(name)?;
    let mut follower = None;
    let print_new_output = |subscription: &Subscription| {
        target = target.reread(engine)?;
        let Some(run) = &target.run else {
            let is_done = !follow || !target.task.state.is_active();
            return Ok(is_done.then_some(()));
        };
        let follower = follower.get_or_insert_with(|| LogFollower::new(engine.paths(), run.key, json));
        let expects_more = follower.catch_up(run, follow.then_some(subscription))?;
        // Stay with this run even if the task starts another.
        target.is_exact = true;
        Ok((!expects_more).then_some(()))
    };
    engine.wait_until(print_new_output)
}

/// Prints a run's recording as it grows.
pub struct LogFollower {
    pub run: RunKey,
    recording: RecordingReader,
    text: PlainText,
    json: bool,
    /// Whether the run's output has been added to the subscription, so that new output wakes the waiting loop.
    connected: bool,
    /// The part of the current, unfinished line that has been printed.
    printed_prefix: String,
}

impl LogFollower {
    pub fn new(paths: &Paths, run: RunKey, json: bool) -> Self {
        let recording = RecordingReader::new(paths.recording(run));
        Self { run, recording, text: PlainText::default(), json, connected: false, printed_prefix: String::new() }
    }

    /// Prints the output since the last call. Returns whether more is expected, in which case that output will wake
    /// `subscription`.
    pub fn catch_up(&mut self, run: &Run, subscription: Option<&Subscription>) -> Result<bool> {
        let is_running = matches!(run.phase(), Phase::Admitted | Phase::Working);
        let subscription = if is_running { subscription } else { None };
        if let Some(subscription) = subscription
            && !self.connected
        {
            self.connected = subscription.include_output_of(self.run);
        }
        while let Some(record) = self.recording.next() {
            if let TerminalRecord::Output(bytes) = record {
                let lines = self.text.feed(&bytes);
                self.print(&lines)?;
            }
        }
        if subscription.is_none() {
            let last = self.text.finish();
            self.print(&last)?;
        } else if !self.json {
            // Print the unfinished line too, because a prompt has no line break. A line that is being redrawn is held
            // back until it is finished.
            let unfinished = self.text.unfinished();
            if let Some(more) = unfinished.strip_prefix(&self.printed_prefix) {
                output::bytes(more.as_bytes())?;
                self.printed_prefix = unfinished;
            }
        }
        Ok(subscription.is_some())
    }

    /// Prints finished lines, without repeating the part of the first one that is already printed.
    fn print(&mut self, lines: &str) -> Result<()> {
        if self.json {
            return lines.lines().try_for_each(|line| output::json_line(&serde_json::json!({ "line": line })));
        }
        if lines.is_empty() {
            return Ok(());
        }
        match lines.strip_prefix(&std::mem::take(&mut self.printed_prefix)) {
            Some(rest) => output::bytes(rest.as_bytes()),
            None => output::bytes(format!("\n{lines}").as_bytes()),
        }
    }
}
