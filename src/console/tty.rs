//! Takes over the user's terminal, and restores it afterwards.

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

use crate::domain::text;

/// Turns on reports of clicks and drags. crossterm's own command would report every movement too, and each would cost a
/// frame.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l\x1b[?1000l";
const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";

/// The user's terminal in raw mode, on the alternate screen. Dropping this restores the terminal.
pub struct Tty {
    captures_mouse: bool,
}

impl Tty {
    /// Takes over the terminal, and makes a panic on this thread restore it before the message is printed.
    pub fn take_over(captures_mouse: bool) -> io::Result<Self> {
        // With NO_COLOR set, crossterm would drop bold and reverse too. The mono theme already leaves out the colours.
        crossterm::style::force_color_output(true);
        let earlier_hook = std::panic::take_hook();
        let main = std::thread::current().id();
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() == main {
                leave();
                earlier_hook(panic);
            }
        }));
        // Dropping an earlier `EventStream` may have left crossterm's internal waker signalled. Polling once clears it.
        // Otherwise crossterm would lose the keys that arrive together with that signal.
        let _ = crossterm::event::poll(std::time::Duration::ZERO);
        let mut tty = Self { captures_mouse };
        enter()?;
        tty.set_mouse_capture(captures_mouse)?;
        Ok(tty)
    }

    /// Returns false if the console's process group leads its session, because then there is no shell to resume it.
    pub fn can_suspend(&self) -> bool {
        rustix::process::getsid(None).is_ok_and(|session| session != rustix::process::getpgrp())
    }

    /// Suspends the process, as Ctrl-Z does. Returns when the shell resumes it.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        // Stop the whole process group, so that a `cargo run` that started the console stops too.
        rustix::process::kill_current_process_group(rustix::process::Signal::STOP)?;
        enter().and_then(|()| self.set_mouse_capture(self.captures_mouse))
    }

    pub fn set_mouse_capture(&mut self, captures_mouse: bool) -> io::Result<()> {
        self.captures_mouse = captures_mouse;
        execute!(stdout(), Print(if captures_mouse { MOUSE_ON } else { MOUSE_OFF }))
    }

    /// Copies text to the clipboard with the OSC 52 escape sequence, which also works through ssh.
    pub fn copy(&self, text: &str) -> io::Result<()> {
        execute!(stdout(), Print(format_args!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(text))))
    }

    /// Puts the number of things that need the user in the window title, and rings the bell if `ring` is set.
    pub fn call_attention(&self, count: usize, ring: bool) -> io::Result<()> {
        let title = if count == 0 { "checkrein".to_owned() } else { format!("({count}) checkrein needs you") };
        execute!(stdout(), SetTitle(title), Print(if ring { "\x07" } else { "" }))
    }

    /// Asks the terminal to show a desktop notification. A terminal that cannot do that ignores the request.
    pub fn notify(&self, message: &str) -> io::Result<()> {
        let message = text::escape_invisible(message);
        let has = |name: &str| std::env::var_os(name).is_some();
        let is_rxvt = std::env::var("TERM").is_ok_and(|term| term.starts_with("rxvt"));
        // Most terminals take OSC 9, and these take only OSC 777.
        let mut sequence = if is_rxvt || has("VTE_VERSION") || has("KONSOLE_VERSION") {
            format!("\x1b]777;notify;checkrein;{}\x1b\\", message.replace(';', ","))
        } else {
            format!("\x1b]9;checkrein: {message}\x1b\\")
        };
        if has("TMUX") {
            sequence = format!("\x1bPtmux;{}\x1b\\", sequence.replace('\x1b', "\x1b\x1b"));
        }
        execute!(stdout(), Print(sequence))
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        leave();
    }
}

/// Switches the terminal to the console's modes. The kitty keyboard mode is requested without asking whether it is
/// supported, because waiting for that answer would delay the first frame.
fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    let keyboard = PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
    execute!(stdout(), Print(SAVE_TITLE), EnterAlternateScreen, EnableBracketedPaste, keyboard, Clear(ClearType::All))
}

/// Restores the terminal, unless that has been done already. Errors are ignored, because the terminal may be gone.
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

/// The signals that ask a program to quit. Once they are listened for, they no longer end the process.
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

/// Makes the terminal show everything that `draw` writes at once, without flicker.
pub fn in_one_frame<T>(draw: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    queue!(stdout(), terminal::BeginSynchronizedUpdate)?;
    let drawn = draw()?;
    execute!(stdout(), terminal::EndSynchronizedUpdate)?;
    Ok(drawn)
}
