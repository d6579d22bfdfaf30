//! The console's main loop. It waits for a key, a message or a signal, updates the state, carries out the effects, and
//! draws.

use std::collections::HashMap;
use std::io::{self, Stdout, stdout};
use std::mem::ManuallyDrop;
use std::ops::ControlFlow;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossterm::event::EventStream;
use futures_util::StreamExt;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;

use super::commands::{self, EngineCommand};
use super::pull_requests::{self, WatchedBranch};
use super::reading::{DataRequest, Readers};
use super::state::modes::ConsoleMode;
use super::state::{ConsoleMessage, ConsoleState, Effect, ExternalProgram, MessageSender};
use super::tty::{self, ShutdownSignals, Tty};
use super::{board, ui_config, update, view};
use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::domain::task::TaskKey;
use crate::domain::text;
use crate::engine::{Controls, Engine, Subscription, TerminalConnection, Waker};
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;

/// How often the clocks on the screen and a live diff are refreshed.
const TICK: Duration = Duration::from_secs(1);
const REPLAY_FRAME: Duration = Duration::from_millis(40);

/// How the loop ended: with a program to hand the terminal to, or with `None` if the user has quit.
type LoopExit = Option<Box<ExternalProgram>>;

struct Console<'a> {
    paths: &'a Paths,
    state: &'a mut ConsoleState,
    messages: MessageSender,
    commands: Sender<EngineCommand>,
    readers: Readers,
    /// The data that has been requested for the current screen.
    requested: Vec<DataRequest>,
    /// The connections to the terminals of the live runs on screen.
    connections: HashMap<RunKey, TerminalConnection>,
    /// The input that has not been sent yet, because its run's terminal is not connected.
    unsent: Vec<(RunKey, Vec<u8>)>,
    /// The selected task, which the board includes however old it is.
    pinned: watch::Sender<Option<TaskKey>>,
    /// The branches whose pull requests are watched, and the way to the thread that does so.
    watched_branches: Vec<WatchedBranch>,
    pull_request_thread: Sender<Vec<WatchedBranch>>,
    /// Wakes the thread that reads the board.
    board_waker: Waker,
    controls: Controls,
    tty: Tty,
    /// This is never dropped, because its destructor would panic on a terminal that has hung up. `Tty` restores the
    /// terminal instead.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
}

/// Runs the console until the user quits or starts another program. The theme and the keys come from `user_paths`.
/// In the demo those differ from `paths`, which are the demo's own directories.
pub async fn run(paths: &Paths, user_paths: &Paths, state: &mut ConsoleState) -> Result<LoopExit> {
    let (messages, inbox) = unbounded_channel();
    let (commands, command_receiver) = channel();
    let subscription = Subscription::to_all_changes(paths)?;
    let board_waker = subscription.waker();
    let (pinned, pinned_receiver) = watch::channel(state.selected);
    spawn_worker(paths, &messages, move |engine, messages| {
        board::send_updates(engine, &subscription, &pinned_receiver, messages)
    })?;
    let command_thread =
        spawn_worker(paths, &messages, move |engine, messages| commands::serve(engine, &command_receiver, messages))?;
    let (pull_request_thread, lists) = channel();
    spawn_worker(paths, &messages, move |engine, messages| pull_requests::serve(engine, &lists, messages))?;
    let _config_watcher = ui_config::watch(user_paths, messages.clone());
    let readers = Readers::new(paths.clone(), messages.clone());
    let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout())).cannot("open the terminal")?);
    let tty = Tty::take_over(state.ui_config.captures_mouse).cannot("take over the terminal")?;
    let mut console = Console {
        paths,
        state,
        messages,
        commands,
        readers,
        requested: Vec::new(),
        connections: HashMap::new(),
        unsent: Vec::new(),
        pinned,
        watched_branches: Vec::new(),
        pull_request_thread,
        board_waker,
        controls: Controls::new(paths.clone()),
        tty,
        terminal,
    };
    let result = console.serve(inbox).await;
    // Nobody is left to answer the kill switch's dialog, so the runs must not stay frozen.
    if matches!(console.state.mode, ConsoleMode::KillSwitch(_)) {
        console.controls.set_frozen(false)?;
    }
    console.state.gate_card = None;
    console.board_waker.wake();
    drop(console);
    // Let the terminal connections send the last input.
    tokio::task::yield_now().await;
    let _ = command_thread.join();
    result.cannot("use the terminal")
}

/// Starts a thread that does `work` with an engine of its own.
fn spawn_worker(
    paths: &Paths,
    messages: &MessageSender,
    work: impl FnOnce(&Engine, &MessageSender) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let engine = Engine::open(paths.clone())?;
    let messages = messages.clone();
    thread::spawn("console-worker", move || work(&engine, &messages)).cannot("start the console")
}

fn connect(paths: &Paths, run: RunKey, messages: MessageSender) -> io::Result<TerminalConnection> {
    TerminalConnection::open(paths, run, move |frame| {
        // Sending fails only if the console has closed.
        let _ = messages.send(ConsoleMessage::Frame(run, frame));
    })
}

impl Console<'_> {
    async fn serve(&mut self, mut inbox: UnboundedReceiver<ConsoleMessage>) -> io::Result<LoopExit> {
        let mut events = EventStream::new();
        let mut shutdown = ShutdownSignals::listen()?;
        let mut suspend_signal = signal(SignalKind::from_raw(libc::SIGTSTP))?;
        let mut ticks = tokio::time::interval(TICK);
        let mut frames = tokio::time::interval(REPLAY_FRAME);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        if let Some(effect) = self.state.deferred_effect.take()
            && let ControlFlow::Break(exit) = self.execute(effect)?
        {
            return Ok(exit);
        }
        loop {
            self.draw()?;
            let answer_delay =
                self.state.gate_card.as_ref().and_then(|card| card.answer_delay_left(self.state.instant()));
            let mut effects = tokio::select! {
                biased;
                () = shutdown.wait() => return Ok(None),
                _ = suspend_signal.recv() => vec![Effect::Suspend],
                event = events.next() => match event {
                    Some(event) => update::input(self.state, event?, Instant::now()),
                    None => return Ok(None),
                },
                _ = frames.tick(), if self.state.replay.is_playing => {
                    self.state.replay.advance(REPLAY_FRAME);
                    Vec::new()
                }
                _ = ticks.tick(), if self.state.needs_timer() => {
                    self.state.ticks += 1;
                    Vec::new()
                }
                Some(message) = inbox.recv() => self.state.receive(message),
                () = tokio::time::sleep(answer_delay.unwrap_or_default()), if answer_delay.is_some() => Vec::new(),
            };
            // Handle the messages that are already waiting too, so that they share one redraw.
            for _ in 0..inbox.len() {
                if let Ok(message) = inbox.try_recv() {
                    effects.extend(self.state.receive(message));
                }
            }
            for effect in effects {
                if let ControlFlow::Break(exit) = self.execute(effect)? {
                    return Ok(exit);
                }
            }
        }
    }

    fn draw(&mut self) -> io::Result<()> {
        tty::in_one_frame(|| {
            self.terminal
                .draw(|frame| {
                    self.state.prepare_frame(frame.area(), Instant::now(), jiff::Timestamp::now());
                    self.state.drawn = view::draw(frame, self.state);
                })
                .map(drop)
        })?;
        self.request_missing_data();
        Ok(())
    }

    /// Requests the data that the screen needs and has not requested yet, and sends the pending input.
    fn request_missing_data(&mut self) {
        let mut requests = self.state.data_requests();
        let selected = self.state.selected;
        if self.pinned.send_replace(selected) != selected && self.state.selected_task().is_none() {
            self.board_waker.wake();
        }
        let branches = self.state.watched_branches();
        if branches != self.watched_branches {
            // If the thread is gone, the PR tab goes on saying that it is reading.
            let _ = self.pull_request_thread.send(branches.clone());
            self.watched_branches = branches;
        }
        let is_watched =
            |run: &RunKey| requests.iter().any(|request| matches!(request, DataRequest::Live(key, _) if key == run));
        let shown = self.state.run().map(|run| run.key);
        self.connections.retain(|run, _| is_watched(run));
        self.state.cache.frames.retain(|run, _| is_watched(run) || Some(*run) == shown);
        requests.retain(|request| self.requested.contains(request) || self.send_request(request));
        self.requested = requests;
        self.unsent.retain(|(run, bytes)| {
            if Some(*run) != shown {
                return false;
            }
            let Some(connection) = self.connections.get(run) else { return true };
            connection.type_in(bytes.clone());
            false
        });
    }

    /// Sends one request for data. Returns false if it is for a run's terminal that cannot be reached yet. Such a
    /// request is tried again after the next redraw.
    fn send_request(&mut self, request: &DataRequest) -> bool {
        let DataRequest::Live(run, viewport) = request else {
            self.readers.ask(request.clone());
            return true;
        };
        let existing = self.connections.remove(run);
        let Some(connection) = existing.or_else(|| connect(self.paths, *run, self.messages.clone()).ok()) else {
            return false;
        };
        connection.view(viewport.clone());
        self.connections.insert(*run, connection);
        true
    }

    fn execute(&mut self, effect: Effect) -> io::Result<ControlFlow<LoopExit>> {
        match effect {
            // The kill switch does not go through the command thread, which may be waiting for the store.
            Effect::Freeze(frozen) => {
                if let Err(error) = self.controls.set_frozen(frozen) {
                    self.show_outcome(Err(error));
                }
            }
            Effect::KillAll => {
                let killed = self.controls.kill_all();
                self.show_outcome(killed.map(|count| format!("killed {}", text::count(count, "run"))));
            }
            Effect::RunExternal(program) => return Ok(ControlFlow::Break(Some(program))),
            Effect::Quit => return Ok(ControlFlow::Break(None)),
            Effect::Copy(text) => {
                self.tty.copy(&text)?;
                let lines = text::count(text.lines().count(), "line");
                self.show_outcome(Ok(format!("sent {lines} to your terminal's clipboard")));
            }
            Effect::Command(command) => {
                if self.commands.send(*command).is_err() {
                    self.show_outcome(Err(Error::host("the console can no longer run commands; open it again")));
                }
            }
            Effect::Attention { count, ring, desktop } => {
                self.tty.call_attention(count, ring)?;
                desktop.map(|message| self.tty.notify(&message)).transpose()?;
            }
            Effect::SetMouseCapture(is_enabled) => self.tty.set_mouse_capture(is_enabled)?,
            Effect::Type(run, bytes) => self.unsent.push((run, bytes)),
            Effect::Suspend if !self.tty.can_suspend() => {
                self.show_outcome(Err(Error::refused("there is no shell to go back to")));
            }
            Effect::Suspend => {
                self.tty.suspend()?;
                self.terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?);
                self.state.gate_card = None;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Shows a notice or an error in the footer.
    fn show_outcome(&mut self, outcome: Result<String>) {
        // An outcome never causes an effect, so the returned list is empty.
        self.state.receive(ConsoleMessage::Outcome(outcome.map(Some)));
    }
}
