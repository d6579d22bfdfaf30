//! One terminal on the whole screen: a recording being played, or a shell. Either reaches the real terminal only as cells.

use std::io::{Stdout, stdout};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event, EventStream, KeyCode, KeyEventKind, KeyModifiers};
use futures_util::StreamExt;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::theme::Theme;
use super::tty::Tty;
use super::view::screen;
use super::wrap;
use crate::domain::text;
use crate::error::{Attempt, Result};
use crate::ipc::screen::{Frame, Size};
use crate::terminal::emulator::Emulator;
use crate::terminal::keys;
use crate::terminal::live::Screen;
use crate::terminal::recording::{Playback, Record};

/// In milliseconds. A longer silence is played as this.
const LONGEST_PAUSE: u32 = 2000;
const SEEK: u32 = 5000;
const FRAME: Duration = Duration::from_millis(30);

struct Stage {
    /// Its destructor would panic on a terminal that has hung up, and `Tty` does that work.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    theme: Theme,
    _tty: Tty,
}

/// A recording, played up to some moment of its own time, in which silences are shortened.
struct Tape {
    playback: Playback,
    emulator: Emulator,
    next: Option<(u32, Record)>,
}

impl Stage {
    fn take() -> Result<Self> {
        let theme = Theme::load(std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()))?;
        let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout())).cannot("open the terminal")?);
        Ok(Self { terminal, theme, _tty: Tty::take().cannot("take over the terminal")? })
    }

    /// Gives the size of the room above the line.
    fn draw(&mut self, shown: &Frame, line: &str, has_cursor: bool) -> Result<Size> {
        let drawn = self.terminal.draw(|frame| {
            let above = Rect { height: frame.area().height.saturating_sub(1), ..frame.area() };
            screen::draw(frame, above, shown, 0, has_cursor, &self.theme);
            let line = Span::styled(wrap::fit(&format!(" {line}"), above.width.into()), self.theme.selected);
            frame.render_widget(line, Rect { y: above.bottom(), height: 1, ..above }.intersection(frame.area()));
        });
        drawn
            .map(|drawn| Size { columns: drawn.area.width, rows: drawn.area.height.saturating_sub(1) })
            .cannot("use the terminal")
    }
}

impl Tape {
    fn of(recording: &Path) -> Self {
        let mut tape =
            Self { playback: Playback::of(recording.into()), emulator: Emulator::new(Size::UNWATCHED), next: None };
        tape.read(0);
        tape
    }

    /// `last` is the moment of the record before.
    fn read(&mut self, last: u32) {
        let before = self.playback.millis;
        self.next = self.playback.next().map(|record| {
            (last.saturating_add(self.playback.millis.saturating_sub(before).min(LONGEST_PAUSE)), record)
        });
    }

    fn play_to(&mut self, moment: u32) {
        while let Some((at, record)) = self.next.take_if(|(at, _)| *at <= moment) {
            record.show_on(&mut self.emulator);
            self.read(at);
        }
    }

    fn length(mut self) -> u32 {
        std::iter::from_fn(|| self.next.take().map(|(at, _)| at).inspect(|at| self.read(*at))).last().unwrap_or(0)
    }
}

pub fn replay(id: &str, recording: &Path) -> Result<()> {
    let (mut tape, length, mut stage) = (Tape::of(recording), Tape::of(recording).length(), Stage::take()?);
    let (mut now, mut speed, mut is_playing) = (0u32, 1, true);
    let clock = |millis: u32| text::duration(Duration::from_secs((millis / 1000).into()));
    loop {
        tape.play_to(now);
        is_playing &= now < length;
        let state = if is_playing {
            format!("{speed}x")
        } else if now < length {
            "paused".into()
        } else {
            "ended".into()
        };
        let line =
            format!("{id}  {} of {}  {state}   Space pause  ← → seek  + - speed  q leave", clock(now), clock(length));
        stage.draw(&tape.emulator.frame(0), &line, false)?;
        let (began, before) = (Instant::now(), now);
        let event = (!is_playing || event::poll(FRAME).cannot("use the terminal")?)
            .then(event::read)
            .transpose()
            .cannot("use the terminal")?;
        now = now.saturating_add(if is_playing { began.elapsed().as_millis() as u32 * speed } else { 0 });
        match event.and_then(|event| event.as_key_press_event()).map(|key| (key.code, key.modifiers)) {
            Some((KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)) => return Ok(()),
            Some((KeyCode::Char(' '), _)) => (is_playing, now) = (!is_playing, if now < length { now } else { 0 }),
            Some((KeyCode::Char('+' | '='), _)) => speed = (speed * 2).min(64),
            Some((KeyCode::Char('-'), _)) => speed = (speed / 2).max(1),
            Some((KeyCode::Left, _)) => now = now.saturating_sub(SEEK),
            Some((KeyCode::Right, _)) => now = now.saturating_add(SEEK),
            Some((KeyCode::Home, _)) => now = 0,
            Some((KeyCode::End, _)) => now = length,
            _ => {}
        }
        now = now.min(length);
        if now < before {
            tape = Tape::of(recording);
        }
    }
}

/// Shows `screen` and types into it, until `wait` gives the exit status.
pub fn attend(title: &str, screen: &Screen, wait: impl FnOnce() -> Result<u8> + Send + 'static) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the shell")?;
    let mut stage = Stage::take()?;
    let status = runtime.block_on(async {
        let (mut ended, mut events, mut changes) = (tokio::task::spawn_blocking(wait), EventStream::new(), screen.changes());
        loop {
            let frame = screen.frame(0);
            screen.resize(stage.draw(&frame, title, true)?);
            tokio::select! {
                status = &mut ended => return status.cannot("wait for the shell")?,
                _ = changes.changed() => tokio::time::sleep(FRAME / 3).await,
                event = events.next() => match event.transpose().cannot("use the terminal")? {
                    Some(Event::Key(key)) if key.kind != KeyEventKind::Release => screen.send(keys::encode(key, frame.modes)),
                    Some(Event::Paste(pasted)) => screen.send(keys::paste(&pasted, frame.modes)),
                    Some(_) => {}
                    None => return Ok(0),
                },
            }
        }
    });
    runtime.shutdown_background();
    status
}
