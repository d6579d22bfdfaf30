//! The slow reading behind the screen. Each kind has a thread of its own, so none holds up a key, or another.

pub mod activity;
pub mod diff;
pub mod overview;
pub mod requests;
pub mod syntax;

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::state::{Message, Post};
use crate::config::paths::Paths;
use crate::domain::change::Digest;
use crate::domain::event::RecordedEvent;
use crate::domain::run::RunKey;
use crate::domain::text;
use crate::engine::{Engine, Known, Listed, Past, Summary};
use crate::error::Result;
use crate::os::thread;
use crate::terminal::player::{RecordingPlayer, ReplayTiming};
use crate::terminal::screen::{ScreenFrame, Viewport};

const MOST_OUTPUT_LINES: usize = 300;
pub const MOST_HISTORY: usize = 1000;

/// Changes whenever what it goes with may have.
pub type Stamp = (i64, u64);

#[derive(Clone, PartialEq)]
pub enum Wanted {
    Live(RunKey, Viewport),
    Tape(RunKey, Viewport, Option<u32>),
    Activity { run: RunKey, stamp: Stamp, is_unfolded: bool, filter: String },
    Diff { run: RunKey, stamp: Stamp, width: usize, is_split: bool },
    Colours(Vec<Arc<diff::FileDiff>>),
    Outputs(Vec<Digest>),
    Features(RunKey, Stamp),
    Claims(Stamp),
    Roles(PathBuf, Stamp),
    History(String, Stamp),
    Comparison([RunKey; 2]),
    Stats(Stamp),
    Offer(PathBuf),
}

pub enum Read {
    Tape(RunKey, ScreenFrame, ReplayTiming),
    Activity(RunKey, Vec<activity::Entry>),
    /// So many files, of so many.
    Progress(usize, usize),
    Diff(diff::Sheet),
    Outputs(HashMap<Digest, Vec<String>>),
    Features(RunKey, Vec<Known>),
    Claims(Box<overview::Holdings>),
    Roles(overview::Roles),
    History(String, Vec<Past>),
    Comparison(Box<[overview::Side; 2]>),
    Stats(Box<Summary>, Vec<Listed>),
    Offer(overview::Offer),
    /// There is nothing to keep, but the screen may look different.
    Nothing,
}

pub struct Readers {
    paths: Paths,
    post: Post,
    lanes: HashMap<Discriminant<Wanted>, Sender<Wanted>>,
}

/// What one thread keeps from one wish to the next.
#[derive(Default)]
struct Memory {
    tape: Option<(RunKey, RecordingPlayer)>,
    events: (RunKey, Vec<RecordedEvent>),
    files: Vec<Arc<diff::FileDiff>>,
}

impl Readers {
    pub fn new(paths: Paths, post: Post) -> Self {
        Self { paths, post, lanes: HashMap::new() }
    }

    pub fn ask(&mut self, wanted: Wanted) {
        let lane = self.lanes.entry(discriminant(&wanted)).or_insert_with(|| {
            let ((lane, wishes), paths, post) = (channel(), self.paths.clone(), self.post.clone());
            let _ = thread::spawn("console-reader", move || match Engine::open(paths) {
                Ok(engine) => serve(&engine, &wishes, &post),
                Err(error) => drop(post.send(Message::Outcome(Err(error)))),
            });
            lane
        });
        let _ = lane.send(wanted);
    }
}

/// Only the latest wish counts.
fn serve(engine: &Engine, wishes: &Receiver<Wanted>, post: &Post) {
    let mut memory = Memory::default();
    while let Ok(first) = wishes.recv() {
        let read = read(engine, wishes.try_iter().last().unwrap_or(first), &mut memory, post);
        let _ = post.send(read.map_or_else(|error| Message::Outcome(Err(error)), Message::Read));
    }
}

fn read(engine: &Engine, wanted: Wanted, memory: &mut Memory, post: &Post) -> Result<Read> {
    Ok(match wanted {
        Wanted::Live(..) => Read::Nothing,
        Wanted::Tape(run, viewing, moment) => {
            memory.tape.take_if(|(earlier, _)| *earlier != run);
            let (frame, extent) = memory
                .tape
                .get_or_insert_with(|| (run, RecordingPlayer::new(engine.paths().recording(run))))
                .1
                .frame_at(moment, &viewing);
            Read::Tape(run, frame, extent)
        }
        Wanted::Activity { run, is_unfolded, filter, .. } => {
            if memory.events.0 != run {
                memory.events = (run, Vec::new());
            }
            let events = &mut memory.events.1;
            while let page = engine.events(run, events.last().map_or(0, |last| last.seq))?
                && !page.is_empty()
                && events.len() < activity::MOST_EVENTS
            {
                events.extend(page);
            }
            Read::Activity(run, activity::entries(events, is_unfolded, &filter))
        }
        Wanted::Diff { run, width, is_split, .. } => {
            let tell = |done, all| drop(post.send(Message::Read(Read::Progress(done, all))));
            memory.files = diff::files(engine, run, &memory.files, tell)?;
            Read::Diff(diff::Sheet::of(run, memory.files.clone(), width, is_split))
        }
        Wanted::Colours(files) => {
            files.iter().for_each(|file| _ = file.colours.get_or_init(|| syntax::colours(file)));
            Read::Nothing
        }
        Wanted::Outputs(outputs) => Read::Outputs(outputs.into_iter().map(|it| (it, last_lines(engine, it))).collect()),
        Wanted::Claims(_) => Read::Claims(Box::new(overview::holdings(engine)?)),
        Wanted::Roles(project, _) => Read::Roles(overview::roles(engine, project)?),
        Wanted::History(search, _) => {
            let found = engine.search_history(&search.split_whitespace().take(12).collect::<Vec<_>>(), MOST_HISTORY)?;
            Read::History(search, found)
        }
        Wanted::Comparison([a, b]) => {
            Read::Comparison(Box::new([overview::side(engine, a)?, overview::side(engine, b)?]))
        }
        Wanted::Stats(_) => Read::Stats(Box::new(engine.stats(None)?), engine.lessons(None)?),
        Wanted::Features(key, _) => {
            let run = engine.run(key)?;
            Read::Features(key, engine.features(&engine.task(run.task)?, &run)?)
        }
        Wanted::Offer(project) => Read::Offer(overview::offer(engine, project)),
    })
}

fn last_lines(engine: &Engine, output: Digest) -> Vec<String> {
    let output = engine.check_output(output);
    let skipped = output.lines().count().saturating_sub(MOST_OUTPUT_LINES);
    let notice = (skipped > 0).then(|| format!("[{skipped} earlier lines: checkrein show --json]"));
    notice
        .into_iter()
        .chain(output.lines().skip(skipped).map(|line| text::shorten(&line.replace('\t', "    "), 500)))
        .collect()
}
