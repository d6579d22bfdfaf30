//! Reads the data that the screen needs. Each kind of data has a thread of its own, so a slow read delays neither the
//! keys nor another read.

pub mod activity;
pub mod diff;
pub mod landing;
pub mod overview;
pub mod requests;
pub mod syntax;

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use super::state::{ConsoleMessage, MessageSender};
use crate::config::paths::Paths;
use crate::domain::change::Digest;
use crate::domain::event::RecordedEvent;
use crate::domain::review::ChangeSelection;
use crate::domain::run::RunKey;
use crate::domain::task::TaskKey;
use crate::domain::text;
use crate::engine::{Engine, FeatureStatus, GroupedStats, HistoryEntry, LessonStatus, OpenConflict, Target};
use crate::error::{ErrorContext, Result};
use crate::os::thread;
use crate::terminal::player::{RecordingPlayer, ReplayTiming};
use crate::terminal::screen::{ScreenFrame, Viewport};

const MAX_OUTPUT_LINES: usize = 300;
/// The forecasts are read again after this long, or after this many times as long as they took if that is longer.
const MIN_FORECAST_INTERVAL: Duration = Duration::from_secs(2);
const FORECAST_PAUSE_FACTOR: u32 = 100;
pub const MAX_HISTORY: usize = 1000;

/// A value that changes whenever the requested data may have changed. It makes a request differ from the previous one,
/// so that the data is read again. Each kind of request chooses its own two numbers, and they are only tested for
/// equality.
pub type RefreshKey = (i64, u64);

/// A request for data that the screen needs.
#[derive(Clone, PartialEq)]
pub enum DataRequest {
    /// The screen of a live run. The event loop serves this through a connection to the runner.
    Live(RunKey, Viewport),
    /// A run's recorded screen at a time in milliseconds, or at its end.
    Recording(RunKey, Viewport, Option<u32>),
    Activity {
        run: RunKey,
        refresh_key: RefreshKey,
        is_unfolded: bool,
        filter: String,
    },
    Diff {
        run: RunKey,
        refresh_key: RefreshKey,
        width: usize,
        is_split: bool,
    },
    /// The syntax highlighting of these files.
    Colours(Vec<Arc<diff::FileDiff>>),
    /// The output of some checks.
    Outputs(Vec<Digest>),
    Features(RunKey, RefreshKey),
    ListeningPorts(RunKey, RefreshKey),
    Claims(RefreshKey),
    Roles(PathBuf, RefreshKey),
    /// The finished runs that match a search.
    History(String, RefreshKey),
    Comparison([RunKey; 2]),
    Stats(RefreshKey),
    /// The options of the new-task form in a project.
    FormOptions(PathBuf),
    /// The forecasts for these tasks. They are read again now and then, because nothing announces the user's edits.
    Forecasts(Vec<TaskKey>, RefreshKey),
    /// The conflicts of the selected part of a run's change.
    Conflicts(RunKey, ChangeSelection),
    /// A candidate's group, with the index of the other candidate to compare it with.
    Group(TaskKey, usize, RefreshKey),
}

/// The answer to a [`DataRequest`].
pub enum LoadedData {
    Recording(RunKey, ScreenFrame, ReplayTiming),
    Activity(RunKey, Vec<activity::ActivityEntry>),
    /// How many files of a diff have been read, and how many there are.
    Progress(usize, usize),
    Diff(diff::DiffLayout),
    Outputs(HashMap<Digest, Vec<String>>),
    Features(RunKey, Vec<FeatureStatus>),
    ListeningPorts(RunKey, Vec<u16>),
    Claims(Box<overview::ClaimsData>),
    Roles(overview::RolesData),
    History(String, Vec<HistoryEntry>),
    Comparison(Box<[overview::ComparedRun; 2]>),
    Stats(Box<GroupedStats>, Vec<LessonStatus>),
    FormOptions(overview::FormOptions),
    Forecasts(landing::Forecasts),
    Conflicts(RunKey, Result<Vec<OpenConflict>>),
    Group(Box<landing::GroupData>),
    /// There is no data to store, but the screen needs to be redrawn.
    Nothing,
}

/// The reader threads, which are started on demand.
pub struct Readers {
    paths: Paths,
    messages: MessageSender,
    /// The channel to the thread for each kind of request.
    channels: HashMap<Discriminant<DataRequest>, Sender<DataRequest>>,
}

/// What a reader thread keeps from one request to the next.
#[derive(Default)]
struct ReaderCache {
    recording: Option<(RunKey, RecordingPlayer)>,
    /// The run whose events were last read, with those events.
    events: (RunKey, Vec<RecordedEvent>),
    files: Vec<Arc<diff::FileDiff>>,
    forecasts: landing::Forecasts,
}

impl Readers {
    pub fn new(paths: Paths, messages: MessageSender) -> Self {
        Self { paths, messages, channels: HashMap::new() }
    }

    /// Sends a request to the thread for its kind. The answer arrives as a message.
    pub fn ask(&mut self, request: DataRequest) {
        let reader = self.channels.entry(discriminant(&request)).or_insert_with(|| {
            let (request_sender, requests) = channel();
            let paths = self.paths.clone();
            let messages = self.messages.clone();
            let started = thread::spawn("console-reader", move || match Engine::open(paths) {
                Ok(engine) => serve(&engine, &requests, &messages),
                Err(error) => drop(messages.send(ConsoleMessage::Outcome(Err(error)))),
            });
            if let Err(error) = started.cannot("start a thread to read the store") {
                let _ = self.messages.send(ConsoleMessage::Outcome(Err(error)));
            }
            request_sender
        });
        let _ = reader.send(request);
    }
}

/// Answers requests until the console closes. When several are waiting, only the latest is answered.
fn serve(engine: &Engine, requests: &Receiver<DataRequest>, messages: &MessageSender) {
    let mut cache = ReaderCache::default();
    let mut next = requests.recv().ok();
    while let Some(first) = next {
        let latest = requests.try_iter().last().unwrap_or(first);
        let is_forecast = matches!(latest, DataRequest::Forecasts(..));
        let started = Instant::now();
        match read(engine, latest.clone(), &mut cache, messages) {
            Ok(LoadedData::Nothing) if is_forecast => {}
            Ok(data) => drop(messages.send(ConsoleMessage::Data(data))),
            Err(error) => drop(messages.send(ConsoleMessage::Outcome(Err(error)))),
        }
        next = match &latest {
            DataRequest::Forecasts(tasks, _) if !tasks.is_empty() => {
                let pause = MIN_FORECAST_INTERVAL.max(started.elapsed() * FORECAST_PAUSE_FACTOR);
                match requests.recv_timeout(pause) {
                    Err(RecvTimeoutError::Timeout) => Some(latest),
                    received => received.ok(),
                }
            }
            _ => requests.recv().ok(),
        };
    }
}

fn read(
    engine: &Engine,
    request: DataRequest,
    cache: &mut ReaderCache,
    messages: &MessageSender,
) -> Result<LoadedData> {
    Ok(match request {
        DataRequest::Live(..) => LoadedData::Nothing,
        DataRequest::Recording(run, viewport, moment) => {
            cache.recording.take_if(|(earlier, _)| *earlier != run);
            let (_, player) =
                cache.recording.get_or_insert_with(|| (run, RecordingPlayer::new(engine.paths().recording(run))));
            let (frame, timing) = player.frame_at(moment, &viewport);
            LoadedData::Recording(run, frame, timing)
        }
        DataRequest::Activity { run, is_unfolded, filter, .. } => {
            if cache.events.0 != run {
                cache.events = (run, Vec::new());
            }
            let events = &mut cache.events.1;
            while let page = engine.events(run, events.last().map_or(0, |last| last.seq))?
                && !page.is_empty()
                && events.len() < activity::MAX_EVENTS
            {
                events.extend(page);
            }
            LoadedData::Activity(run, activity::entries(events, is_unfolded, &filter))
        }
        DataRequest::Diff { run, width, is_split, .. } => {
            let on_progress =
                |done, total| drop(messages.send(ConsoleMessage::Data(LoadedData::Progress(done, total))));
            cache.files = diff::read_files(engine, run, &cache.files, on_progress)?;
            LoadedData::Diff(diff::DiffLayout::new(run, cache.files.clone(), width, is_split))
        }
        DataRequest::Colours(files) => {
            for file in &files {
                file.colours.get_or_init(|| syntax::colours(file));
            }
            LoadedData::Nothing
        }
        DataRequest::Outputs(outputs) => {
            LoadedData::Outputs(outputs.into_iter().map(|digest| (digest, last_lines(engine, digest))).collect())
        }
        // A run that is starting or ending does not answer, and the next request follows soon.
        DataRequest::ListeningPorts(run, _) => {
            engine.listening_ports(run).map_or(LoadedData::Nothing, |ports| LoadedData::ListeningPorts(run, ports))
        }
        DataRequest::Claims(_) => LoadedData::Claims(Box::new(overview::claims_data(engine)?)),
        DataRequest::Roles(project, _) => LoadedData::Roles(overview::roles_data(engine, project)?),
        DataRequest::History(search, _) => {
            let runs = engine.search_history(&search.split_whitespace().take(12).collect::<Vec<_>>(), MAX_HISTORY)?;
            LoadedData::History(search, runs)
        }
        DataRequest::Comparison([a, b]) => {
            LoadedData::Comparison(Box::new([overview::compared_run(engine, a)?, overview::compared_run(engine, b)?]))
        }
        DataRequest::Stats(_) => LoadedData::Stats(Box::new(engine.stats(None)?), engine.lessons(None)?),
        DataRequest::Features(key, _) => {
            let run = engine.run(key)?;
            LoadedData::Features(key, engine.features(&engine.task(run.task)?, &run)?)
        }
        DataRequest::Forecasts(tasks, _) => {
            let forecasts = landing::forecasts(engine, &tasks)?;
            let is_same = std::mem::replace(&mut cache.forecasts, forecasts.clone()) == forecasts;
            if is_same && !tasks.is_empty() { LoadedData::Nothing } else { LoadedData::Forecasts(forecasts) }
        }
        DataRequest::Conflicts(key, part) => {
            let run = engine.run(key)?;
            let target = Target { task: engine.task(run.task)?, run: Some(run), is_exact: true };
            LoadedData::Conflicts(key, engine.conflicts(&target, &part))
        }
        DataRequest::Group(task, other, _) => LoadedData::Group(Box::new(landing::group_data(engine, task, other)?)),
        DataRequest::FormOptions(project) => LoadedData::FormOptions(overview::form_options(engine, project)),
    })
}

/// Returns the end of a check's output, after a line that says how much is left out.
fn last_lines(engine: &Engine, output: Digest) -> Vec<String> {
    let output = engine.check_output(output);
    let skipped = output.lines().count().saturating_sub(MAX_OUTPUT_LINES);
    let mut lines = Vec::new();
    if skipped > 0 {
        lines.push(format!("[{skipped} earlier lines: checkrein show --json]"));
    }
    lines.extend(output.lines().skip(skipped).map(|line| text::shorten(&line.replace('\t', "    "), 500)));
    lines
}
