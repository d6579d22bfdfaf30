//! Taking over the developer's terminal, and giving it back as it was.

use std::io::{self, Write, stdout};

use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags, PopKeyboardEnhancementFlags,
    PushKeyboardEnhancementFlags,
};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, SetTitle};
use crossterm::{cursor, execute};

const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";

/// Dropping it restores the terminal.
pub struct Tty(());

impl Tty {
    pub fn take() -> io::Result<Self> {
        // Under NO_COLOR crossterm would drop bold and reverse too. The mono theme has no colour to begin with.
        crossterm::style::force_color_output(true);
        let (earlier, main) = (std::panic::take_hook(), std::thread::current().id());
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() == main {
                leave();
                earlier(panic);
            }
        }));
        let tty = Self(());
        enter().map(|()| tty)
    }

    /// False when the console is the terminal's first program, with no shell to come back from.
    pub fn can_suspend(&self) -> bool {
        rustix::process::getsid(None).is_ok_and(|session| session != rustix::process::getpgrp())
    }

    /// Returns when the shell brings the console back.
    pub fn suspend(&self) -> io::Result<()> {
        leave();
        // The whole group, so that a `cargo run` in front of the console stops too.
        rustix::process::kill_current_process_group(rustix::process::Signal::STOP)?;
        enter()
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
