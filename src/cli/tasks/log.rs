use std::os::unix::net::UnixStream;

use crate::cli::{Here, output};
use crate::config::paths::Paths;
use crate::domain::run::{Phase, Run, RunId};
use crate::engine::ipc::live::LiveRun;
use crate::engine::ipc::wake::{self, Watcher};
use crate::engine::tasks::wait;
use crate::error::Result;
use crate::os::{message, socket};
use crate::terminal::plain::PlainText;
use crate::terminal::recording::{Playback, Record};
use crate::terminal::screen::ToViewer;

pub fn log(here: &Here, name: &str, follow: bool, json: bool) -> Result<()> {
    let (context, mut target) = (&here.context, here.kept_target(name)?);
    let mut follower = None;
    let look = |watcher: &Watcher| {
        target = target.reread(context)?;
        let Some(run) = &target.run else { return Ok((!follow || !target.task.state.is_active()).then_some(())) };
        let follower = follower.get_or_insert_with(|| Follower::new(&context.paths, run.key, json));
        let going_on = follower.catch_up(run, follow.then_some(watcher))?;
        target.is_exact = true;
        Ok((!going_on).then_some(()))
    };
    wait::until(context, None, look).map(drop)
}

/// Prints a run's recording as it grows.
pub struct Follower {
    pub run: RunId,
    live: LiveRun,
    playback: Playback,
    text: PlainText,
    json: bool,
    connected: bool,
    /// As much of an unfinished line as has been printed.
    begun: String,
}

impl Follower {
    pub fn new(paths: &Paths, run: RunId, json: bool) -> Self {
        let (live, playback) = (LiveRun::of(paths, run), Playback::of(paths.recording(run)));
        Self { run, live, playback, text: PlainText::default(), json, connected: false, begun: String::new() }
    }

    /// Prints what is new. Says whether there will be more, in which case `watcher` is woken for it.
    pub fn catch_up(&mut self, run: &Run, watcher: Option<&Watcher>) -> Result<bool> {
        let watcher = watcher.filter(|_| matches!(run.phase, Phase::Admitted | Phase::Working));
        if let Some(watcher) = watcher.filter(|_| !self.connected)
            && let Ok(stream) = socket::at(&self.live.screen_socket(), |path| UnixStream::connect(path))
        {
            let path = watcher.path().to_owned();
            let forward = move || {
                while message::read::<ToViewer>(&stream).is_ok() {
                    let _ = wake::send(&path);
                }
            };
            self.connected = std::thread::Builder::new().spawn(forward).is_ok();
        }
        while let Some(record) = self.playback.next() {
            if let Record::Output(bytes) = record {
                let lines = self.text.feed(&bytes);
                self.print(&lines)?;
            }
        }
        if watcher.is_none() {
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
        Ok(watcher.is_some())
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
