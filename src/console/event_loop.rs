//! Waits for a key, a message or a signal, lets the state take it, carries out the effects, and draws.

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

use super::commands::{self, Order};
use super::modes::Mode;
use super::reading::{Readers, Wanted};
use super::state::{Effect, Errand, Message, Post, State};
use super::tty::{self, ShutdownSignals, Tty};
use super::{board, ui_config, update, view};
use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::domain::task::TaskKey;
use crate::domain::text;
use crate::engine::{Controls, Engine, Subscription, TerminalConnection, Waker};
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;

/// Clocks on the screen, and a live diff, move on this often.
const TICK: Duration = Duration::from_secs(1);
const REPLAY_FRAME: Duration = Duration::from_millis(40);

/// What the console stops for, if it is to come back.
type Left = Option<Box<Errand>>;

struct Console<'a> {
    paths: &'a Paths,
    state: &'a mut State,
    post: Post,
    orders: Sender<Order>,
    readers: Readers,
    wanted: Vec<Wanted>,
    links: HashMap<RunKey, TerminalConnection>,
    /// Typed before the run's terminal could be reached.
    unsent: Vec<(RunKey, Vec<u8>)>,
    /// The selected task, which the board includes however old it is.
    pinned: watch::Sender<Option<TaskKey>>,
    /// Wakes the thread that reads the board.
    board_waker: Waker,
    controls: Controls,
    tty: Tty,
    /// Its destructor would panic on a terminal that has hung up, and `Tty` does that work.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
}

/// The theme and the keys are those in `own`.
pub async fn run(paths: &Paths, own: &Paths, state: &mut State) -> Result<Left> {
    let ((post, inbox), (orders, ordered)) = (unbounded_channel(), channel());
    let subscription = Subscription::to_all_changes(paths)?;
    let board_waker = subscription.waker();
    let (pinned, pin) = watch::channel(state.selected);
    start(paths, &post, move |engine, post| board::feed(engine, &subscription, &pin, post))?;
    let clerk = start(paths, &post, move |engine, post| commands::serve(engine, &ordered, post))?;
    let (_watch, readers) = (ui_config::watch(own, post.clone()), Readers::new(paths.clone(), post.clone()));
    let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout())).cannot("open the terminal")?);
    let tty = Tty::take(state.look.takes_mouse).cannot("take over the terminal")?;
    let mut console = Console {
        paths,
        state,
        post,
        orders,
        readers,
        wanted: Vec::new(),
        links: HashMap::new(),
        unsent: Vec::new(),
        pinned,
        board_waker,
        controls: Controls::new(paths.clone()),
        tty,
        terminal,
    };
    let result = console.serve(inbox).await;
    // Nobody is left to answer the kill switch's question.
    if matches!(console.state.mode, Mode::KillSwitch(_)) {
        console.controls.set_frozen(false)?;
    }
    console.state.card = None;
    console.board_waker.wake();
    drop(console);
    // The links send what was typed last.
    tokio::task::yield_now().await;
    let _ = clerk.join();
    result.cannot("use the terminal")
}

fn start(paths: &Paths, post: &Post, work: impl FnOnce(&Engine, &Post) + Send + 'static) -> Result<JoinHandle<()>> {
    let (engine, post) = (Engine::open(paths.clone())?, post.clone());
    thread::spawn("console-worker", move || work(&engine, &post)).cannot("start the console")
}

fn connect(paths: &Paths, run: RunKey, post: Post) -> io::Result<TerminalConnection> {
    TerminalConnection::open(paths, run, move |frame| {
        // Sending fails only if the console has closed.
        let _ = post.send(Message::Frame(run, frame));
    })
}

impl Console<'_> {
    async fn serve(&mut self, mut inbox: UnboundedReceiver<Message>) -> io::Result<Left> {
        let mut events = EventStream::new();
        let mut dismissal = ShutdownSignals::listen()?;
        let mut stopped = signal(SignalKind::from_raw(libc::SIGTSTP))?;
        let [mut ticks, mut frames] = [TICK, REPLAY_FRAME].map(tokio::time::interval);
        [&mut ticks, &mut frames]
            .into_iter()
            .for_each(|it| it.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay));
        loop {
            self.draw()?;
            let arming = self.state.card.as_ref().and_then(|card| card.time_to_arming(self.state.instant()));
            let mut effects = tokio::select! {
                biased;
                () = dismissal.wait() => return Ok(None),
                _ = stopped.recv() => vec![Effect::Suspend],
                event = events.next() => match event {
                    Some(event) => update::input(self.state, event?, Instant::now()),
                    None => return Ok(None),
                },
                _ = frames.tick(), if self.state.replay.is_playing => {
                    self.state.replay.advance(REPLAY_FRAME);
                    Vec::new()
                }
                _ = ticks.tick(), if self.state.has_clock() => {
                    self.state.ticks += 1;
                    Vec::new()
                }
                Some(message) = inbox.recv() => self.state.receive(message),
                () = tokio::time::sleep(arming.unwrap_or_default()), if arming.is_some() => Vec::new(),
            };
            for _ in 0..inbox.len() {
                effects.extend(inbox.try_recv().into_iter().flat_map(|message| self.state.receive(message)));
            }
            for effect in effects {
                if let ControlFlow::Break(left) = self.carry_out(effect)? {
                    return Ok(left);
                }
            }
        }
    }

    fn draw(&mut self) -> io::Result<()> {
        tty::in_one_frame(|| {
            self.terminal
                .draw(|frame| {
                    self.state.settle(frame.area(), Instant::now(), jiff::Timestamp::now());
                    self.state.drawn = view::draw(frame, self.state);
                })
                .map(drop)
        })?;
        self.fetch_wanted();
        Ok(())
    }

    /// Asks for whatever the screen needs and does not have.
    fn fetch_wanted(&mut self) {
        let (mut wanted, selected) = (self.state.wanted(), self.state.selected);
        if self.pinned.send_replace(selected) != selected && self.state.status().is_none() {
            self.board_waker.wake();
        }
        let is_watched = |run: &RunKey| wanted.iter().any(|it| matches!(it, Wanted::Live(key, _) if key == run));
        let shown = self.state.run().map(|run| run.key);
        self.links.retain(|run, _| is_watched(run));
        self.state.known.frames.retain(|run, _| is_watched(run) || Some(*run) == shown);
        wanted.retain(|wish| match wish {
            _ if self.wanted.contains(wish) => true,
            // One that cannot be reached yet is tried again, when its runner announces itself.
            Wanted::Live(run, viewing) => {
                let link = self.links.remove(run).or_else(|| connect(self.paths, *run, self.post.clone()).ok());
                self.links.extend(link.map(|link| (*run, link)));
                self.links.get(run).map(|link| link.view(viewing.clone())).is_some()
            }
            other => {
                self.readers.ask(other.clone());
                true
            }
        });
        self.wanted = wanted;
        self.unsent.retain(|(run, bytes)| {
            Some(*run) == shown && self.links.get(run).map(|link| link.type_in(bytes.clone())).is_none()
        });
    }

    fn carry_out(&mut self, effect: Effect) -> io::Result<ControlFlow<Left>> {
        // The kill switch waits for no other order, since that one may be waiting for the store.
        let outcome = match effect {
            Effect::Freeze(frozen) => self.controls.set_frozen(frozen).err().map(Err),
            Effect::KillAll => {
                Some(self.controls.kill_all().map(|ended| Some(format!("killed {}", text::count(ended, "run")))))
            }
            Effect::Suspend if !self.tty.can_suspend() => Some(Err(Error::refused("there is no shell to go back to"))),
            Effect::StepOut(errand) => return Ok(ControlFlow::Break(Some(errand))),
            Effect::Quit => return Ok(ControlFlow::Break(None)),
            Effect::Copy(text) => self.tty.copy(&text).map(|()| {
                Some(Ok(Some(format!(
                    "sent {} to your terminal's clipboard",
                    text::count(text.lines().count(), "line")
                ))))
            })?,
            Effect::Order(order) => self
                .orders
                .send(*order)
                .err()
                .map(|_| Err(Error::host("the console can give no more orders; open it again"))),
            Effect::Attention { needs, ring } => self.tty.call_attention(needs, ring).map(|()| None)?,
            Effect::TakeMouse(takes) => self.tty.take_mouse(takes).map(|()| None)?,
            Effect::Type(run, bytes) => {
                self.unsent.push((run, bytes));
                None
            }
            Effect::Suspend => {
                self.tty.suspend()?;
                self.terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?);
                self.state.card = None;
                None
            }
        };
        outcome.into_iter().for_each(|outcome| drop(self.state.receive(Message::Outcome(outcome))));
        Ok(ControlFlow::Continue(()))
    }
}
