//! Taking over the developer's terminal, and giving it back as it was.

use std::io::{self, Write, stdout};

use base64::prelude::{BASE64_STANDARD, Engine};
use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags, PopKeyboardEnhancementFlags,
    PushKeyboardEnhancementFlags,
};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, SetTitle};
use crossterm::{cursor, execute, queue};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Clicks and drags. crossterm would ask for every movement too, and each would cost a frame.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l\x1b[?1000l";
const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";

/// Dropping it restores the terminal.
pub struct Tty {
    takes_mouse: bool,
}

impl Tty {
    pub fn take(takes_mouse: bool) -> io::Result<Self> {
        // Under NO_COLOR crossterm would drop bold and reverse too. The mono theme has no colour to begin with.
        crossterm::style::force_color_output(true);
        let (earlier, main) = (std::panic::take_hook(), std::thread::current().id());
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() == main {
                leave();
                earlier(panic);
            }
        }));
        // An earlier reader of keys has left a wake-up behind, and crossterm would lose the keys that arrive together with it.
        let _ = crossterm::event::poll(std::time::Duration::ZERO);
        let mut tty = Self { takes_mouse };
        enter().and_then(|()| tty.take_mouse(takes_mouse)).map(|()| tty)
    }

    /// False when the console is the terminal's first program, with no shell to come back from.
    pub fn can_suspend(&self) -> bool {
        rustix::process::getsid(None).is_ok_and(|session| session != rustix::process::getpgrp())
    }

    /// Returns when the shell brings the console back.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        // The whole group, so that a `cargo run` in front of the console stops too.
        rustix::process::kill_current_process_group(rustix::process::Signal::STOP)?;
        enter().and_then(|()| self.take_mouse(self.takes_mouse))
    }

    pub fn take_mouse(&mut self, takes_mouse: bool) -> io::Result<()> {
        self.takes_mouse = takes_mouse;
        execute!(stdout(), Print(if takes_mouse { MOUSE_ON } else { MOUSE_OFF }))
    }

    /// By OSC 52, which also works through ssh.
    pub fn copy(&self, text: &str) -> io::Result<()> {
        execute!(stdout(), Print(format_args!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(text))))
    }

    pub fn call_attention(&self, needs: usize, ring: bool) -> io::Result<()> {
        let title = if needs == 0 { "checkrein".to_owned() } else { format!("({needs}) checkrein needs you") };
        execute!(stdout(), SetTitle(title), Print(if ring { "\x07" } else { "" }))
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        leave();
    }
}

/// The keyboard mode is asked for blindly: asking whether it is known would hold up the first frame.
fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    let keyboard = PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
    execute!(stdout(), Print(SAVE_TITLE), EnterAlternateScreen, EnableBracketedPaste, keyboard, Clear(ClearType::All))
}

fn leave() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(
            stdout(),
            Print(MOUSE_OFF),
            PopKeyboardEnhancementFlags,
            DisableBracketedPaste,
            LeaveAlternateScreen,
            cursor::Show,
            Print(RESTORE_TITLE)
        );
        let _ = stdout().flush();
        let _ = terminal::disable_raw_mode();
    }
}

/// The signals that ask a program to leave. Once one has been listened for it no longer ends the process.
pub struct ShutdownSignals([Signal; 4]);

impl ShutdownSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::hangup())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::quit())?,
        ]))
    }

    pub async fn wait(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// Has the terminal show all that `draw` writes at once.
pub fn in_one_frame<T>(draw: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    queue!(stdout(), terminal::BeginSynchronizedUpdate)?;
    draw().and_then(|drawn| execute!(stdout(), terminal::EndSynchronizedUpdate).map(|()| drawn))
}
