//! Waits for a key, a message or a signal, lets the state take it, carries out the effects, and draws.

use std::io::{Stdout, stdout};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossterm::event::EventStream;
use futures_util::{FutureExt, StreamExt};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::details::{self, Wanted};
use super::link::Link;
use super::orders::{self, Order};
use super::state::{Effect, Message, Mode, Post, State};
use super::theme::Theme;
use super::tty::Tty;
use super::{board, update, view};
use crate::config::places::Places;
use crate::domain::run::Phase;
use crate::domain::text;
use crate::error::{Attempt, Error, Result};
use crate::ipc::live::LiveRun;
use crate::ipc::screen::ToRunner;
use crate::ipc::wake::Watcher;
use crate::ops::{self, Context};

/// Clocks on the screen, and a live diff, move on this often.
const TICK: Duration = Duration::from_secs(1);

struct Console<'a> {
    places: Places,
    state: &'a mut State,
    post: Post,
    orders: Sender<Order>,
    wishes: Sender<Wanted>,
    wanted: Option<Wanted>,
    link: Option<Link>,
    tty: Tty,
    /// Its destructor would panic on a terminal that has hung up, and `Tty` does that work.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
}

pub async fn run(context: Context, state: &mut State) -> Result<()> {
    let places = context.places.clone();
    let (post, inbox) = unbounded_channel();
    let ((orders, ordered), (wishes, wished)) = (channel(), channel());
    let watcher = Watcher::new(&places)?;
    start(context, &post, move |context, post| board::feed(context, &watcher, post))?;
    start(Context::open(places.clone())?, &post, move |context, post| details::serve(context, &wished, post))?;
    let clerk =
        start(Context::open(places.clone())?, &post, move |context, post| orders::serve(context, &ordered, post))?;

    let theme = Theme::load(std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()))?;
    let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout())).cannot("open the terminal")?);
    let tty = Tty::take().cannot("take over the terminal")?;
    let mut console = Console { places, state, post, orders, wishes, wanted: None, link: None, tty, terminal };
    let result = console.serve(inbox, &theme).await;

    // Nobody is left to answer the kill switch's question.
    if matches!(console.state.mode, Mode::KillSwitch(_)) {
        ops::pause::set_frozen(&console.places, false)?;
    }
    drop(console);
    let _ = clerk.join();
    result.cannot("use the terminal")
}

fn start(context: Context, post: &Post, work: impl FnOnce(&Context, &Post) + Send + 'static) -> Result<JoinHandle<()>> {
    let post = post.clone();
    std::thread::Builder::new().spawn(move || work(&context, &post)).cannot("start the console")
}

impl Console<'_> {
    async fn serve(&mut self, mut inbox: UnboundedReceiver<Message>, theme: &Theme) -> std::io::Result<()> {
        let mut events = EventStream::new();
        let (mut hung_up, mut terminated) = (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
        let (mut interrupted, mut quit) = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
        let mut stopped = signal(SignalKind::from_raw(libc::SIGTSTP))?;
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            self.draw(theme)?;
            let arming = self.state.card.as_ref().and_then(|card| card.time_to_arming(Instant::now()));
            let mut effects = tokio::select! {
                biased;
                _ = hung_up.recv() => return Ok(()),
                _ = terminated.recv() => return Ok(()),
                _ = interrupted.recv() => return Ok(()),
                _ = quit.recv() => return Ok(()),
                _ = stopped.recv() => vec![Effect::Suspend],
                event = events.next() => match event {
                    Some(event) => update::input(self.state, event?, Instant::now()),
                    None => return Ok(()),
                },
                Some(message) = inbox.recv() => self.state.receive(message),
                () = tokio::time::sleep(arming.unwrap_or_default()), if arming.is_some() => Vec::new(),
                _ = ticks.tick(), if self.state.has_clock() => {
                    self.wanted.take_if(|wanted| matches!(wanted, Wanted::Diff { phase: Phase::Working, .. }));
                    Vec::new()
                }
            };
            while let Some(Some(message)) = inbox.recv().now_or_never() {
                effects.extend(self.state.receive(message));
            }
            for effect in effects {
                if !self.carry_out(effect)? {
                    return Ok(());
                }
            }
        }
    }

    fn draw(&mut self, theme: &Theme) -> std::io::Result<()> {
        self.terminal.draw(|frame| {
            self.state.settle(frame.area(), Instant::now());
            view::draw(frame, self.state, theme);
        })?;
        self.fetch_wanted();
        Ok(())
    }

    /// Asks for whatever the screen needs and does not have.
    fn fetch_wanted(&mut self) {
        let wanted = self.state.wanted();
        if wanted == self.wanted {
            return;
        }
        self.link.take_if(|link| !matches!(wanted, Some(Wanted::LiveScreen { run, .. }) if run == link.run));
        self.wanted = wanted.clone();
        match wanted {
            Some(Wanted::LiveScreen { run, size, scroll }) => {
                self.link =
                    self.link.take().or_else(|| Link::connect(&LiveRun::of(&self.places, run), self.post.clone()).ok());
                match &self.link {
                    Some(link) => link.send(ToRunner::View { size, scroll }),
                    // The runner announces itself once it is ready, and this is then tried again.
                    None => self.wanted = None,
                }
            }
            Some(other) => drop(self.wishes.send(other)),
            None => {}
        }
    }

    /// False to leave.
    fn carry_out(&mut self, effect: Effect) -> std::io::Result<bool> {
        // The kill switch waits for no other order, since that one may be waiting for the store.
        match effect {
            Effect::Order(order) => drop(self.orders.send(*order)),
            Effect::Type(bytes) => self.link.iter().for_each(|link| link.send(ToRunner::Input(bytes.clone()))),
            Effect::Freeze(frozen) => {
                if let Err(error) = ops::pause::set_frozen(&self.places, frozen) {
                    self.state.receive(Message::Outcome(Err(error)));
                }
            }
            Effect::KillAll => {
                let killed = ops::kill::kill_all(&self.places)
                    .map(|ended| Some(format!("killed {}", text::count(ended, "run"))));
                self.state.receive(Message::Outcome(killed));
            }
            Effect::Attention { needs, ring } => self.tty.call_attention(needs, ring)?,
            Effect::Suspend if !self.tty.can_suspend() => {
                self.state.receive(Message::Outcome(Err(Error::refused("there is no shell to go back to; q leaves"))));
            }
            Effect::Suspend => {
                self.tty.suspend()?;
                self.terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?);
                self.state.card = None;
            }
            Effect::Quit => return Ok(false),
        }
        Ok(true)
    }
}
