//! The console. `state` and `update` decide, `view` draws, and neither does I/O: that is for the threads here.

mod actions;
mod board;
mod card;
mod details;
mod event_loop;
mod layout;
mod link;
mod orders;
pub mod player;
mod state;
mod theme;
mod tty;
mod update;
mod view;
mod wrap;

use std::io::{IsTerminal, Write};

use crate::config::places::Places;
use crate::config::settings::Settings;
use crate::domain::text;
use crate::error::{Attempt, Error, Result};
use crate::ops::Context;
use state::State;

pub fn require_terminal() -> Result<()> {
    match std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        true => Ok(()),
        false => Err(Error::usage("the console needs a terminal")
            .hint("in a script use `checkrein list`; `checkrein --help` has the rest")),
    }
}

pub fn open(places: Places, is_demo: bool) -> Result<()> {
    require_terminal()?;
    Settings::load(&places)?;
    let context = Context::open(places)?;
    let mut state = State::new(is_demo, std::env::var("HOME").ok());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the console")?;
    runtime.block_on(event_loop::run(context, &mut state))?;

    let active = state.board.tasks.iter().filter(|status| status.task.state.is_active()).count();
    let farewell = match active {
        _ if is_demo => "The demo's runs and files are removed.\nIn a project of your own: checkrein add --help".into(),
        0 => return Ok(()),
        _ => format!("{} will go on without the console. `checkrein` opens it again.", text::count(active, "task")),
    };
    // The terminal may be gone, which is one way to leave.
    let _ = writeln!(std::io::stdout(), "{farewell}");
    Ok(())
}

#[cfg(test)]
mod tests;
