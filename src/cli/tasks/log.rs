use crate::cli::{Here, output};
use crate::config::paths::Paths;
use crate::domain::run::{Phase, Run, RunKey};
use crate::engine::Subscription;
use crate::error::Result;
use crate::terminal::plain::PlainText;
use crate::terminal::recording::{RecordingReader, TerminalRecord};

pub fn log(here: &Here, name: &str, follow: bool, json: bool) -> Result<()> {
    let (engine, mut target) = (&here.engine, here.kept_target(name)?);
    let mut follower = None;
    let look = |subscription: &Subscription| {
        target = target.reread(engine)?;
        let Some(run) = &target.run else { return Ok((!follow || !target.task.state.is_active()).then_some(())) };
        let follower = follower.get_or_insert_with(|| Follower::new(engine.paths(), run.key, json));
        let going_on = follower.catch_up(run, follow.then_some(subscription))?;
        target.is_exact = true;
        Ok((!going_on).then_some(()))
    };
    engine.wait_until(look)
}

/// Prints a run's recording as it grows.
pub struct Follower {
    pub run: RunKey,
    playback: RecordingReader,
    text: PlainText,
    json: bool,
    connected: bool,
    /// As much of an unfinished line as has been printed.
    begun: String,
}

impl Follower {
    pub fn new(paths: &Paths, run: RunKey, json: bool) -> Self {
        let playback = RecordingReader::new(paths.recording(run));
        Self { run, playback, text: PlainText::default(), json, connected: false, begun: String::new() }
    }

    /// Prints what is new. Says whether there will be more, in which case `subscription` is woken for it.
    pub fn catch_up(&mut self, run: &Run, subscription: Option<&Subscription>) -> Result<bool> {
        let subscription = subscription.filter(|_| matches!(run.phase(), Phase::Admitted | Phase::Working));
        if let Some(subscription) = subscription
            && !self.connected
        {
            self.connected = subscription.include_output_of(self.run);
        }
        while let Some(record) = self.playback.next() {
            if let TerminalRecord::Output(bytes) = record {
                let lines = self.text.feed(&bytes);
                self.print(&lines)?;
            }
        }
        if subscription.is_none() {
            let last = self.text.finish();
            self.print(&last)?;
        } else if !self.json {
            // A prompt has no line end. A line that is being redrawn is left until it has settled.
            let unfinished = self.text.unfinished();
            if let Some(more) = unfinished.strip_prefix(&self.begun) {
                output::bytes(more.as_bytes())?;
                self.begun = unfinished;
            }
        }
        Ok(subscription.is_some())
    }

    fn print(&mut self, lines: &str) -> Result<()> {
        if self.json {
            return lines.lines().try_for_each(|line| output::json_line(&serde_json::json!({ "line": line })));
        }
        if lines.is_empty() {
            return Ok(());
        }
        match lines.strip_prefix(&std::mem::take(&mut self.begun)) {
            Some(rest) => output::bytes(rest.as_bytes()),
            None => output::bytes(format!("\n{lines}").as_bytes()),
        }
    }
}
